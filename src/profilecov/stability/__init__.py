"""Whether a χ² can be trusted, and what to do if not. Regularising is `Covariance.regularize`."""

from profilecov.covariances.regularization import regularize_root
from profilecov.covariances.regularization_report import Regularization
from profilecov.stability.decorrelation import (
    DecorrelationRanking,
    decorrelate,
    rank_decorrelations,
)
from profilecov.stability.directions import UnstableDirections, unstable_directions
from profilecov.stability.mismatch import (
    MeanChi2,
    SafestCorrelation,
    first_order_bound,
    mean_chi2,
    safest_correlation,
    sample_residuals,
)
from profilecov.stability.thresholds import ThresholdScan, scan_thresholds

__all__ = [
    "DecorrelationRanking",
    "MeanChi2",
    "Regularization",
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
