"""A profile likelihood as a Gaussian in straightened coordinates."""

from profilecov.gaussian.surrogate.result import Surrogate

__all__ = ["Surrogate"]
