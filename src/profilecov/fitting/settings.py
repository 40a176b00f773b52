"""Where a fit starts, and where it may go."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from profilecov.arrays import Array
from profilecov.errors import InputError


@dataclass(frozen=True, eq=False)
class Settings:
    """A start, two bounds and a flag for each parameter. A fixed parameter stays at its start.

    For many fits at once each array has a second axis, with a column for each fit or one for all.
    """

    inits: Array
    lower: Array
    upper: Array
    fixed: Array

    @classmethod
    def checked(cls, names: tuple[str, ...], inits: Any, bounds: Any, fixed: Any) -> "Settings":
        """Settings from lists in pyhf's form. A bound of None is no bound."""
        try:
            start = np.array(inits, dtype=float).reshape(len(names))
            lower, upper = np.array(bounds, dtype=float).reshape(len(names), 2).T
            held = np.array(fixed, dtype=bool).reshape(len(names))
        except (TypeError, ValueError) as error:
            raise InputError(
                f"Each of the {len(names)} parameters needs one start value and two bounds."
            ) from error
        lower = np.where(np.isnan(lower), -np.inf, lower)
        upper = np.where(np.isnan(upper), np.inf, upper)
        if (wrong := ~np.isfinite(start) | (lower > upper)).any():
            index = wrong.argmax()
            raise InputError(
                f"Parameter '{names[index]}' starts at {start[index]} with bounds "
                f"[{lower[index]}, {upper[index]}]. Give a finite start, and the lower bound first."
            )
        start = np.where(held, start, np.clip(start, lower, upper))
        return cls(start, lower, upper, held | (lower == upper))

    @classmethod
    def within(cls, inits: Array, lower: Any = -np.inf, upper: Any = np.inf) -> "Settings":
        """Settings in which every parameter is free."""
        return cls(inits, lower + 0 * inits, upper + 0 * inits, np.zeros(len(inits), dtype=bool))

    def fixing(self, parameters: Any, values: Any, start: Array | None = None) -> "Settings":
        """These settings with more parameters fixed, and optionally another start."""
        inits, fixed = np.array(self.inits if start is None else start), self.fixed.copy()
        inits[parameters], fixed[parameters] = values, True
        return Settings(inits, self.lower, self.upper, fixed)

    def blocked(self, x: Array, direction: Array) -> Array:
        """The parameters that sit on a bound, with `direction` leading out."""
        return (x <= self.lower) & (direction < 0) | (x >= self.upper) & (direction > 0)

    def clip(self, x: Array) -> Array:
        """x within the bounds."""
        return np.minimum(np.maximum(x, self.lower), self.upper)

    def pinned(self) -> "Settings":
        """These settings with both bounds of each fixed parameter at its value."""
        lower = np.where(self.fixed, self.inits, self.lower)
        return Settings(self.inits, lower, np.where(self.fixed, self.inits, self.upper), self.fixed)

    def first(self, count: int) -> "Settings":
        """The settings of the first `count` parameters."""
        return Settings(*(array[:count] for array in vars(self).values()))

    def columns(self) -> "Settings":
        """The settings of one fit, in the form that many fits have."""
        return Settings(*(array[:, None] for array in vars(self).values()))

    def of_fits(self, fits: Array | int) -> "Settings":
        """The settings of some of many fits; for an integer, in the form of a single fit."""
        return Settings(*(of_fits(array, fits) for array in vars(self).values()))


def of_fits(array: Array, fits: Array | int) -> Array:
    """The columns that belong to some fits, from an array that may have one column for all."""
    if isinstance(fits, int):
        return array[:, min(fits, array.shape[1] - 1)].copy()
    return array if array.shape[1] == 1 else array.take(fits, 1)
