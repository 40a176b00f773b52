"""Plots of results. Each takes an optional `ax` and returns it. They need the 'plot' extra."""

from profilecov.report.plots.contours import contours
from profilecov.report.plots.matrices import correlation, ratio
from profilecov.report.plots.profile import profile
from profilecov.report.plots.ranking import ranking
from profilecov.report.plots.stability import spectrum, threshold_scan

__all__ = ["contours", "correlation", "profile", "ranking", "ratio", "spectrum", "threshold_scan"]
