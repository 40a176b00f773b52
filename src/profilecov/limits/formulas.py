"""The asymptotic formulas of Cowan, Cranmer, Gross and Vitells, arXiv:1007.1727, section 3.

With q on the data and q_A on the background's Asimov data, CLs+b = Φ(−√q) and CLb = Φ(√q_A − √q).
For q̃ above q_A, (q − q_A) / 2√q_A takes the place of √q − √q_A.
"""

import numpy as np
from scipy.special import log_ndtr, ndtr, ndtri, ndtri_exp

from profilecov.arrays import Array

# The expected results run from the strongest exclusion to the weakest, as pyhf's do.
BANDS = np.array([-2.0, -1.0, 0.0, 1.0, 2.0])
BAND_NAMES = ("-2σ", "-1σ", "median", "+1σ", "+2σ")
QUANTILES = ndtr(BANDS)
# As q_A falls to zero, CLs tends to exp(−q̃/2). It is that close by here, and below this the two
# tails lose their digits.
_LEAST_ROOT = 1e-4
# In errors. Beyond this, a limit is a small difference of large numbers.
_LARGEST_DEFICIT = -1e3


def log_tails(q: Array, q_asimov: Array, tilde: bool) -> tuple[Array, Array]:
    """ln CLs+b and ln CLb, from the statistic on the data and on the background's Asimov data."""
    root, is_impossible = np.sqrt(q_asimov), np.isinf(q + q_asimov)
    below_zero = tilde & (q > q_asimov)
    root = np.where(below_zero, np.maximum(root, _LEAST_ROOT), root)
    with np.errstate(all="ignore"):
        deficit = np.where(below_zero, (q - q_asimov) / (2 * root), np.sqrt(q) - root)
        with_signal, without = log_ndtr(-deficit - root), log_ndtr(-deficit)
    return np.where(is_impossible, -np.inf, with_signal), np.where(is_impossible, 0.0, without)


def log_cls(q: Array, q_asimov: Array, tilde: bool) -> Array:
    """ln CLs. Logarithms keep the ratio of two tails that would underflow."""
    with_signal, without = log_tails(q, q_asimov, tilde)
    return np.minimum(with_signal - without, 0.0)


def equivalent_rise(log_cls: Array | float) -> Array:
    """The q that gives this CLs if the data are as expected: CLs = 2 Φ(−√q)."""
    return ndtri_exp(log_cls - np.log(2)) ** 2


def expected_cls(q_asimov: Array) -> Array:
    """CLs = Φ(N − √q_A) / Φ(N), with a column for each band N."""
    return ndtr(BANDS - np.sqrt(q_asimov)[..., None]) / QUANTILES


def expected_rises(level: float) -> Array:
    """The q_A at which each band's CLs equals `level`."""
    return (BANDS - ndtri(level * QUANTILES)) ** 2


def gaussian_limit(excess: float, level: float) -> float:
    """The limit from q, in errors, for a best fit that lies `excess` errors above zero."""
    excess = max(excess, _LARGEST_DEFICIT)
    return excess - float(ndtri_exp(np.log(level) + log_ndtr(excess)))
