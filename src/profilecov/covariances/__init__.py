"""Covariances: profiling, regularisation, breakdown and combination."""
