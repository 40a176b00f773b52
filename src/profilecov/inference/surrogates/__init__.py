"""Building a `Surrogate` from exact points of a profile likelihood."""

from profilecov.inference.surrogates.building import surrogate

__all__ = ["surrogate"]
