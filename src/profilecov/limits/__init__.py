"""Hypothesis tests, upper limits and significances."""
