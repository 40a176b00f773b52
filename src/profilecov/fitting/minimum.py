"""Where minimisers end: one minimum with its curvature, or many without."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from profilecov.arrays import Array
from profilecov.fitting.hessian import Factorization, Hessian
from profilecov.fitting.objective import Point
from profilecov.fitting.settings import Settings

# One fit is lower than another if its −ln L is lower by this. That is above what any of our fits
# leaves unconverged, and moves a result at 1σ by only 1e-5σ.
LOWER = 1e-5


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
        return LOWER + 30 * self.noise

    def as_row(self) -> Minima:
        """This minimum as the one row of many."""
        return Minima(self.x[None].copy(), np.array([self.nll]), self.gradient[None].copy())
