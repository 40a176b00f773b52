"""An interval of one quantity, whether a profile or a limit gave it, and how it is worded."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from profilecov.display import rounded

# Where the rise is the square of these, one quantity has its 68.3% and its 95% interval.
SIGMA_68, SIGMA_95 = 1.0, 1.959963984540054


class Interval(NamedTuple):
    """An unbroken stretch of the values that the data allow.

    Attributes
    ----------
    lower, upper
        Its ends. An end is infinite if nothing beyond it is excluded.
    lower_bound, upper_bound
        The parameter whose bound sets that end, or None. It is the quantity itself where its own
        bound cuts the interval, and another one where that is pressed against its bound there. A
        covariance keeps only whether there is one.
    """

    lower: float
    upper: float
    lower_bound: str | bool | None = None
    upper_bound: str | bool | None = None

    def text(self, error: float | None = None) -> str:
        """Both ends, to the digits of `error` or of the width, starred where a bound sets one."""
        error = (self.upper - self.lower) / 2 if error is None else error
        return self.written(lambda end: rounded(end, error))

    def written(self, write: Callable[[float], str]) -> str:
        """The same with each end as `write` gives it."""
        ends = (self.lower, self.lower_bound), (self.upper, self.upper_bound)
        return " to ".join(write(end) + "*" * bool(bound) for end, bound in ends)


Piece = Interval
"""An `Interval`, as one of those that `Profile.pieces` returns."""


def piece_around(pieces: Iterable[Interval], value: float) -> Interval:
    """The stretch that holds the best fit."""
    return next(piece for piece in pieces if not piece.upper < value)
