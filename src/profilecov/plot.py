"""Plots of results. Each takes an optional `ax` and returns it. They need the 'plot' extra."""

from profilecov.report.plot_contours import contours
from profilecov.report.plot_matrices import correlation, ratio
from profilecov.report.plot_profile import profile
from profilecov.report.plot_ranking import ranking
from profilecov.report.plot_stability import spectrum, threshold_scan

__all__ = ["contours", "correlation", "profile", "ranking", "ratio", "spectrum", "threshold_scan"]
