"""The profile likelihood q(B) = −2 ln [L(B, θ̂(B)) / L(B̂, θ̂)], as the layers above work with it.

θ̂(B) is the conditional fit. Since the gradient along θ vanishes there, the slope of q is that of
−2 ln L along B (the envelope theorem), and so costs nothing more.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from profilecov.arrays import Array, read_only
from profilecov.errors import FitError, naming
from profilecov.intervals import Interval
from profilecov.likelihoods.defined import measuring
from profilecov.likelihoods.expansion import Expansion
from profilecov.likelihoods.fittable import Fittable
from profilecov.names import Patterns
from profilecov.profiles.ends import End, find_ends, intervals_between
from profilecov.profiles.minima import RIVAL_WITHIN, KnownMinima, ProfilePoints, Rival, pressures
from profilecov.profiles.walk import Walk, rough_scales

# Each move finds a lower minimum. A likelihood that offers more than these is falling without end.
MOST_MOVES = 4
# A rival is described by so many parameters, each moved by at least this share of the largest move.
_MOST_MOVED, _MOVED = 2, 0.2


class Profiler:
    """The profile of the parameters at the positions `pois`, above the best of the `known` fits."""

    def __init__(self, known: KnownMinima, pois: Sequence[int]) -> None:
        self.known, self.pois = known, list(pois)
        self.fittable, self.minimum = known.fittable, known.best
        self.names = tuple(self.fittable.names[index] for index in self.pois)
        self._ends: dict[float, list[list[End]]] = {}

    @classmethod
    def of_fit(cls, fittable: Fittable, pois: Patterns | None) -> "Profiler":
        """The profile that rises from the fit of `from_pyhf`, even if a lower minimum turns up."""
        fittable = measuring(fittable, pois)
        indices = fittable.choose(pois)
        return cls(KnownMinima(fittable, fittable.minimize()), indices)

    def settled(self) -> "Profiler":
        """The profile that rises from the lowest minimum which walking along it meets."""
        profiler, walk = self, self.walk
        for _ in range(MOST_MOVES):
            if (lowest := walk.known.at_lowest()) is walk.known:
                break
            profiler = Profiler(lowest, self.pois)
            walk = profiler.walk
        return profiler

    def at_lowest(self) -> "Profiler":
        """This profile, or the one that rises from a lower minimum if it has met one."""
        lowest = self.known.at_lowest()
        return self if lowest is self.known else Profiler(lowest, self.pois).settled()

    @cached_property
    def walk(self) -> Walk:
        """The walk along each parameter of interest, which intervals and contours start from."""
        return Walk(self.known, self.pois, self.scales)

    @property
    def has_walked(self) -> bool:
        """Whether `walk` is at hand without further fits."""
        return "walk" in vars(self)

    @cached_property
    def expansion(self) -> Expansion:
        """The best fit with its Gaussian summary; a `FitError` if it has none."""
        return self.fittable.expand(self.pois, self.minimum)

    @cached_property
    def values(self) -> Array:
        """Their best-fit values. One that the data drive ever further out is infinite."""
        return read_only(self.fittable.reported(self.minimum.x[None])[0, self.pois])

    @property
    def bounds(self) -> Array:
        """A row (lower, upper) for each of them."""
        settings = self.fittable.settings
        return read_only(np.column_stack([settings.lower, settings.upper])[self.pois])

    @cached_property
    def covariance(self) -> Array:
        """Only a guide to the first steps, so a rough one will do where there is no Gaussian."""
        try:
            inverse, pois = self.expansion.inverse, self.expansion.pois
        except FitError:
            return np.diag(rough_scales(self.known, self.pois) ** 2)
        matrix = inverse.shared[pois] @ inverse.shared[pois].T
        np.fill_diagonal(matrix, inverse.variances[pois])
        return matrix

    @property
    def scales(self) -> Array:
        """The size of one σ for each: the Gaussian's error, or a rough one if there is none."""
        return np.sqrt(np.diag(self.covariance))

    def __len__(self) -> int:
        return len(self.pois)

    def evaluate(
        self, values: ArrayLike, held: Any = None, *, search: bool = True, strict: bool = False
    ) -> ProfilePoints:
        """See `Profile.evaluate`."""
        columns = np.arange(len(self)) if held is None else np.asarray(held)
        rows = np.asarray(values, dtype=float)
        if self.has_walked and columns.shape[-1] == 1:
            each = np.broadcast_to(columns, rows.shape)[:, 0]
            points = self.walk.fit(each, rows[:, 0], search=search)
        else:
            points = self.known.evaluate(np.array(self.pois)[columns], rows, search=search)
        for row, problem in points.problems.items() if strict else ():
            place = ", ".join(f"{value:.6g}" for value in rows[row])
            with naming(self.fittable.label):
                raise FitError(f"The profile cannot be computed at {place}. {problem}")
        return points

    def ends(self, sigmas: Sequence[float]) -> list[list[list[End]]]:
        """For each of `sigmas` and each parameter, the ends of its interval with the fits there."""
        walk, wanted = self.walk, list(sigmas)
        if new := sorted(set(wanted) - self._ends.keys()):
            found = find_ends(walk.curves, [[sigma**2 for sigma in new]] * len(self), walk.fit)
            self._ends.update(zip(new, map(list, zip(*found, strict=True)), strict=True))
        return [self._ends[sigma] for sigma in wanted]

    def between(self, column: int, ends: Sequence[End]) -> tuple[Interval, ...]:
        """The stretches between the ends of one parameter, with the bounds that set them."""
        index, bounds = self.pois[column], []
        for end in ends:
            name = self.fittable.names[index] if end.is_cut else None
            if end.gradient is not None and np.isfinite(end.value) and not end.is_cut:
                felt = pressures(self.minimum, index, end.sample.x[0], end.gradient, changed=True)
                name = self.fittable.names[felt.argmax()] if felt.any() else None
            bounds.append(name)
        return intervals_between(ends, bounds)

    @property
    def rivals(self) -> tuple[Rival, ...]:
        """The other minima within 4 in −2 ln L, lowest first."""
        known = self.walk.known
        rises = np.where(known.are_lower(known.rises), known.rises, known.rises.clip(0))
        found = map(self._described, known.rivals.x, rises.tolist())
        return tuple(rival for rival in found if rival.rise < RIVAL_WITHIN)

    def _described(self, x: Array, rise: float) -> Rival:
        best, names, shown = self.minimum, self.fittable.names, self.fittable.reported(x[None])[0]
        moves = np.abs(x - best.x) * np.sqrt(np.abs(best.hessian.diagonal()))
        most = [i for i in np.argsort(-moves)[:_MOST_MOVED] if moves[i] > _MOVED * moves.max()]
        values, moved = ({names[i]: float(shown[i]) for i in some} for some in (self.pois, most))
        return Rival(rise, values, moved)
