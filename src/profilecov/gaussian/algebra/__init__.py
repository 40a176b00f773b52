"""Eigenvalues, square roots and bounded minima, on plain arrays."""
