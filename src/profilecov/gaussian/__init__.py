"""Covariances: joint form, profiling, breakdown, stability and combination."""
