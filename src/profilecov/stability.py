"""Whether a χ² can be trusted, and what to do if not. Regularising is `Covariance.regularize`."""

from profilecov.gaussian.decorrelation import (
    DecorrelationRanking,
    decorrelate,
    rank_decorrelations,
)
from profilecov.gaussian.directions import UnstableDirections, unstable_directions
from profilecov.gaussian.lifting import RegularizedTwiceWarning, regularize_root
from profilecov.gaussian.mismatch import MeanChi2, first_order_bound, mean_chi2, sample_residuals
from profilecov.gaussian.regularization import Regularization
from profilecov.gaussian.safest import SafestCorrelation, safest_correlation
from profilecov.gaussian.scan import ThresholdScan, scan_thresholds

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
