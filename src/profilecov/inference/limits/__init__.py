"""Hypothesis tests, upper limits and significances."""

from profilecov.inference.limits.patchsets import LimitTable, upper_limits
from profilecov.inference.limits.results import ClsCurve, HypoTest, Significance, Toys, UpperLimit
from profilecov.inference.limits.testing import hypotest, significance, upper_limit

__all__ = [
    "ClsCurve",
    "HypoTest",
    "LimitTable",
    "Significance",
    "Toys",
    "UpperLimit",
    "hypotest",
    "significance",
    "upper_limit",
    "upper_limits",
]
