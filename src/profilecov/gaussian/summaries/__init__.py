"""What is said about a covariance: its fit, check, sources and tables."""
