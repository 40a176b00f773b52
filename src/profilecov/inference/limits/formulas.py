"""The asymptotic formulas of Cowan, Cranmer, Gross and Vitells, arXiv:1007.1727."""

import math

import numpy as np
from scipy.special import log_ndtr, ndtr, ndtri

from profilecov.gaussian.arrays import Array

# The expected results run from the strongest exclusion to the weakest, as pyhf's do.
BANDS = np.array([-2.0, -1.0, 0.0, 1.0, 2.0])
BAND_NAMES = ("-2σ", "-1σ", "median", "+1σ", "+2σ")
QUANTILES = ndtr(BANDS)


def log_tails(q: float, q_asimov: float, tilde: bool) -> tuple[float, float]:
    """ln CLs+b and ln CLb, from the statistic on the data and on the background's Asimov data."""
    root = math.sqrt(q_asimov)
    if math.isinf(q + q_asimov):
        return -math.inf, 0.0
    below_zero = tilde and q > q_asimov > 0
    deficit = (q - q_asimov) / (2 * root) if below_zero else math.sqrt(q) - root
    return float(log_ndtr(-deficit - root)), float(log_ndtr(-deficit))


def log_cls(q: float, q_asimov: float, tilde: bool) -> float:
    """ln CLs. Logarithms keep the ratio of two tails that would underflow."""
    with_signal, without = log_tails(q, q_asimov, tilde)
    return with_signal - without


def expected_cls(q_asimov: float) -> Array:
    """CLs = Φ(N − √q_A) / Φ(N) for each band N."""
    return ndtr(BANDS - math.sqrt(q_asimov)) / QUANTILES


def expected_roots(level: float) -> list[float]:
    """The √q_A at which each band's CLs equals `level`."""
    return (BANDS - ndtri(level * QUANTILES)).tolist()
