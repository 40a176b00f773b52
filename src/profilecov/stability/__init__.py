"""Whether a χ² can be trusted, and what to do if not. Regularising is `Covariance.regularize`."""

from profilecov.gaussian.regularization.eigenvalues import RegularizedTwiceWarning, regularize_root
from profilecov.gaussian.regularization.report import Regularization
from profilecov.stability.decorrelation import (
    DecorrelationRanking,
    decorrelate,
    rank_decorrelations,
)
from profilecov.stability.directions import UnstableDirections, unstable_directions
from profilecov.stability.mismatch import MeanChi2, first_order_bound, mean_chi2, sample_residuals
from profilecov.stability.safest import SafestCorrelation, safest_correlation
from profilecov.stability.thresholds import ThresholdScan, scan_thresholds

__all__ = [
    "DecorrelationRanking",
    "MeanChi2",
    "Regularization",
    "RegularizedTwiceWarning",
    "SafestCorrelation",
    "ThresholdScan",
    "UnstableDirections",
    "decorrelate",
    "first_order_bound",
    "mean_chi2",
    "rank_decorrelations",
    "regularize_root",
    "safest_correlation",
    "sample_residuals",
    "scan_thresholds",
    "unstable_directions",
]
