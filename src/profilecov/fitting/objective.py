"""What the minimisers ask of a function.

An objective must name its parameters and evaluate itself at one point and at many. Everything else
here has a default that suits a smooth function which is defined everywhere.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Protocol

import numpy as np

from profilecov.arrays import Array
from profilecov.fitting.hessian import Factorization, Hessian
from profilecov.fitting.settings import Settings

# This close to zero, a parameter is on one side of a kink there, yet no value changes.
TINY = 2.0**-200
# One fit is lower than another if its −ln L is lower by this. That is above what any of our fits
# leaves unconverged, and moves a result at 1σ by only 1e-5σ.
LOWER = 1e-5
# A difference counts if it is this many times the scatter of a function's values, which is itself
# only estimated from a few.
NOISE_MARGIN = 30
# Where between two minima to look for a ridge. In the middle a symmetric function could have a
# third one, which the golden section avoids.
OFF_MIDDLE = 0.382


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


# The allowance of a move that is followed however high it leads: no −ln L rises by so much.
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

    def suspects(self, points: Points, settings: Settings) -> Moves:
        """Where to look for other minima, given that these points of it are minima."""
        return NO_MOVES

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


@dataclass(frozen=True, eq=False)
class Minima:
    """Many minima, a row for each.

    `nll` is −ln L. It is infinite where no parameters can explain the data, and NaN where the fit
    failed; `problems` then has the message. The gradient along a fixed parameter is the slope of
    the profile.
    """

    x: Array
    nll: Array
    gradient: Array
    problems: Mapping[int, str] = field(default_factory=dict)
    evaluations: int = 0

    def __len__(self) -> int:
        return len(self.nll)

    def rows(self, chosen: Array) -> "Minima":
        """The minima at the given positions."""
        problems = (
            {new: self.problems[old] for new, old in enumerate(chosen) if old in self.problems}
            if self.problems
            else {}
        )
        return Minima(self.x[chosen], self.nll[chosen], self.gradient[chosen], problems)

    def lowered(self, others: "Minima", owners: Array) -> "Minima":
        """Each row, or the lowest of the `others` that it owns if that is lower."""
        both, rows = Minima.joined([self, others]), np.arange(len(self))
        owners = np.append(rows, owners)
        order = np.lexsort((both.nll, owners))
        lowest = both.rows(order[np.searchsorted(owners[order], rows)])
        return replace(lowest, evaluations=both.evaluations)

    @classmethod
    def joined(cls, parts: Sequence["Minima"]) -> "Minima":
        """One after the other."""
        starts = np.cumsum([0, *map(len, parts)]).tolist()
        return cls(
            np.concatenate([part.x for part in parts]),
            np.concatenate([part.nll for part in parts]),
            np.concatenate([part.gradient for part in parts]),
            {
                start + row: problem
                for start, part in zip(starts, parts, strict=False)
                for row, problem in part.problems.items()
            },
            sum(part.evaluations for part in parts),
        )


NO_MINIMA = Minima(np.zeros((0, 0)), np.zeros(0), np.zeros((0, 0)))


@dataclass(frozen=True, eq=False)
class Minimum:
    """A minimum of −ln L within `settings`.

    Attributes
    ----------
    sizes
        The scale on which the function bends along each parameter there.
    factorization
        That of the Hessian over the parameters that could move, if it is positive definite there.
    point
        Where the descent ended, on the stand-in for the objective that it followed last.
    edges
        What is pressed against the edge of the domain, in words.
    on_kink
        Whether it lies on a kink that no single parameter accounts for.
    noise
        The rounding error of −ln L, where that is more than usual.
    rivals
        The other minima that the search met, lowest first.
    evaluations
        At how many points the objective was evaluated on the way.
    """

    settings: Settings
    x: Array
    nll: float
    gradient: Array
    hessian: Hessian
    sizes: Array
    factorization: Factorization | None = None
    point: Point | None = None
    edges: tuple[str, ...] = ()
    on_kink: bool = False
    noise: float = 0.0
    rivals: Minima = NO_MINIMA
    evaluations: int = 0
    # The preconditioners made from this minimum, by the parameters that they leave free.
    preconditioners: dict[bytes, Any] = field(default_factory=dict, init=False, repr=False)

    @property
    def tolerance(self) -> float:
        """By how much another fit must be lower to count as lower."""
        return LOWER + NOISE_MARGIN * self.noise

    def as_row(self) -> Minima:
        """This minimum as the one row of many."""
        return Minima(self.x[None].copy(), np.array([self.nll]), self.gradient[None].copy())
