"""Combining measurements that share parameters, with each shared prior counted once."""

from profilecov.gaussian.combination.summation import combine

__all__ = ["combine"]
