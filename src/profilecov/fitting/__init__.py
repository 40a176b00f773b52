"""Minimisers and the Hessian's algebra, for any objective that meets a small protocol."""
