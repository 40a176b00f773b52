"""Raising the small eigenvalues of a covariance, and the report of what that did."""
