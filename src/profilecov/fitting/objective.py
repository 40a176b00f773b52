"""What the minimisers ask of a function.

An objective must name its parameters and evaluate itself at one point and at many. Everything else
here has a default that suits a smooth function which is defined everywhere.
"""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, NamedTuple, Protocol

import numpy as np

from profilecov.arrays import Array
from profilecov.fitting.hessian import Hessian
from profilecov.fitting.settings import Settings

if TYPE_CHECKING:
    from profilecov.fitting.minimum import Minimum

# This close to zero, a parameter is on one side of a kink there, yet no value changes.
TINY = 2.0**-200


class Moves(NamedTuple):
    """Moves of one parameter in one fit that may lead towards another minimum.

    A move is worth following if the objective rises by no more than a few times its `allowance`.
    After a `pinned` move the other parameters settle first, lest the moved one just fall back.
    """

    parameters: Array
    fits: Array
    distances: Array
    allowances: Array
    pinned: Array

    @classmethod
    def joined(cls, parts: Sequence["Moves"]) -> "Moves":
        """One after the other."""
        parts = [part for part in parts if len(part.fits)] or parts[:1]
        return cls(*map(np.concatenate, zip(*parts, strict=True))) if len(parts) > 1 else parts[0]


# The allowance of a move that is followed however high it leads.
ALWAYS = 1e12
NO_MOVES = Moves(*(np.zeros(0, dtype=kind) for kind in (int, int, float, float, bool)))


class Points(Protocol):
    """The objective at a point for each of many fits. Arrays are by parameter and fit."""

    values: Array

    @property
    def gradients(self) -> Array: ...

    def outside(self) -> Array:
        """Which points lie beyond the domain, where the values only continue the true ones."""
        return ~np.isfinite(self.values)

    def own_curvatures(self) -> Array | None:
        """A part of the Hessian's diagonal that is cheap to know and varies much between fits."""
        return None

    def suspects(self, settings: Settings) -> Moves:
        """Where to look for other minima, given that these points are minima."""
        return NO_MOVES


class Point(Points, Protocol):
    """The objective at one point."""

    x: Array
    value: float

    @property
    def gradient(self) -> Array: ...

    def hessian(self, *, exact: bool = True) -> Hessian:
        """The Hessian. Unless it must be `exact`, one with no negative direction serves better."""

    def moved(self, x: Array) -> "Point":
        """The same function at x. Its value may be infinite, to forbid that step from here."""

    def escaped(self) -> bool:
        """Whether a descent that comes here must stop, and hand back to `Objective.confine`."""
        return False

    def bending(self, step: Array) -> Callable[["Point", float], Array] | None:
        """For a point at some length along `step`, the gradient that a valley's bend causes."""
        return None


class Objective(Protocol):
    """−ln L, up to `constant`, for one fit or for each of many.

    Attributes
    ----------
    widths
        The scale on which the function bends along each parameter; inf where none is known.
    units
        That scale for a parameter without a width, unless its own value is larger.
    kinked, has_other_kinks
        The parameters along which the slope jumps at zero, and whether it can jump elsewhere.
    """

    @property
    def names(self) -> tuple[str, ...]: ...

    def at(self, x: Array) -> Point: ...

    def at_many(self, x: Array) -> Points: ...

    @property
    def constant(self) -> Array | float:
        return 0.0

    @property
    def widths(self) -> Array:
        return np.full(len(self.names), np.inf)

    @property
    def units(self) -> Array:
        return np.ones(len(self.names))

    @property
    def kinked(self) -> Array:
        return np.zeros(len(self.names), dtype=bool)

    @property
    def has_other_kinks(self) -> bool:
        return False

    @property
    def remedy(self) -> str:
        """What to tell a user whose fit does not converge along some parameters."""
        return "Check their bounds and start values, or fix them."

    @property
    def size(self) -> int:
        """About how many numbers one evaluation handles, which sets how many go into a batch."""
        return len(self.names)

    @property
    def has_formula_minima(self) -> bool:
        """Whether it may have minima that only `distant_starts` lead to."""
        return False

    def sizes(self, x: Array) -> Array:
        """The scale on which the function bends along each parameter, around x."""
        return np.where(np.isinf(self.widths), np.maximum(np.abs(x), self.units), self.widths)

    def distant_starts(
        self, x: Array, settings: Settings, near: "Minimum", free: Array, *, every: bool
    ) -> tuple[Array, Array]:
        """Starts far from the columns of x that may lead lower, and the column that each is for.

        `near` is a fit in which the parameters `free` may move. With `every`, the starts also lead
        to minima that are somewhat higher.
        """
        return x[:, :0], np.zeros(0, dtype=int)

    def of_fits(self, fits: Array | int) -> "Objective":
        """The objective of some of the fits, if they have different data."""
        return self

    def centred(self, x: Array) -> Array:
        """The points x, with each parameter that has a prior at its centre."""
        return x

    def confine(self, descend: Callable[["Objective", Array], "Minimum"], x: Array) -> "Minimum":
        """The minimum within the domain, by as many descents of stand-ins as that takes."""
        return descend(self, x)
