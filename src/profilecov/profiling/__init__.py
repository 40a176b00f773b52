"""From models to covariances, and the cross-check of the result."""
