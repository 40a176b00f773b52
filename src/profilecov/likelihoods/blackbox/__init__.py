"""Likelihoods that cannot be compiled, and are differentiated numerically."""
