"""`Profile`: the one place where a likelihood is profiled for users."""

from collections.abc import Sequence
from dataclasses import asdict
from functools import cached_property
from itertools import zip_longest
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from profilecov.arrays import Array, numbers, read_only, vector
from profilecov.display import Table, Tabular, rounded
from profilecov.errors import FitError, InputError, listing, naming
from profilecov.fitting.minimum import Minimum
from profilecov.inference.adapters import as_fittable
from profilecov.inference.expansion import Expansion
from profilecov.inference.fittable import Fittable, Patterns
from profilecov.inference.likelihoods.defined import measuring
from profilecov.inference.profile.contours import Plane
from profilecov.inference.profile.ends import End, find_ends, intervals_between
from profilecov.inference.profile.findings import RIVAL_WITHIN, Rival, interval_notes, pressures
from profilecov.inference.profile.minima import KnownMinima, Points
from profilecov.inference.profile.walk import Walk, extended, rough_scales
from profilecov.intervals import SIGMA_68, SIGMA_95, Interval, as_dicts, piece_around
from profilecov.names import positions

_MOST_MOVES = 4
_MOST_MOVED = 2


class Profile(Tabular):
    """The exact profile likelihood of the parameters of interest.

    `profile(values)` is the rise of −2 ln L from the best fit, with every other parameter
    refitted. It is the lowest of several fits: one that continues the best fit and searches for
    lower minima, and one that continues each rival minimum. Earlier calls have no effect on it.

    Parameters
    ----------
    source, pois, **options
        As for `from_pyhf`. The source may also be an `iminuit.Minuit`, which is not changed.
    """

    _walk: Walk | None

    def __init__(self, source: Any, pois: Patterns = None, **options: Any) -> None:
        fittable = measuring(as_fittable(source, **options), pois)
        self._begin(fittable.choose(pois), KnownMinima(fittable, fittable.minimize()), pinned=False)
        # The walk may meet rivals, or a lower minimum. Later it would change values already given.
        self._walk = self._settled_walk()

    @classmethod
    def of_fit(cls, fittable: Fittable, pois: Patterns) -> "Profile":
        """The profile that rises from the fit of `from_pyhf`, even if a lower minimum turns up."""
        profile, fittable = cls.__new__(cls), measuring(fittable, pois)
        indices, minimum = fittable.choose(pois), fittable.minimize()
        profile._begin(indices, KnownMinima(fittable, minimum), pinned=True)
        profile.expansion = fittable.expand(indices, minimum)
        return profile

    def at_lowest(self) -> "Profile":
        """This profile, or the one that rises from a lower minimum if it has met one."""
        if (lowest := self.known.at_lowest()) is self.known:
            return self
        profile = type(self).__new__(type(self))
        profile._begin(self.pois, lowest, pinned=False)
        profile._walk = profile._settled_walk()
        return profile

    def _begin(self, pois: Sequence[int], known: KnownMinima, *, pinned: bool) -> None:
        vars(self).clear()
        self.pois, self.known, self._pinned = list(pois), known, pinned
        self._walk = None
        self._ends: dict[float, list[list[End]]] = {}

    def _settled_walk(self) -> Walk:
        walk = Walk(self.known, self.pois, self.scales)
        for _ in range(_MOST_MOVES):
            if self._pinned or (lowest := self.known.at_lowest()) is self.known:
                break
            self._begin(self.pois, lowest, pinned=False)
            walk = Walk(self.known, self.pois, self.scales)
        return walk

    @property
    def walk(self) -> Walk:
        """The walk along each parameter of interest, which intervals and contours start from."""
        if self._walk is None:
            self._walk = self._settled_walk()
        return self._walk

    @property
    def has_walked(self) -> bool:
        """Whether `walk` is at hand without further fits."""
        return self._walk is not None

    @property
    def fittable(self) -> Fittable:
        """The likelihood."""
        return self.known.fittable

    @property
    def asimov(self) -> bool:
        """Whether it is from Asimov data."""
        return self.fittable.origin.asimov

    @property
    def minimum(self) -> Minimum:
        """The best fit of all parameters."""
        return self.known.best

    @cached_property
    def expansion(self) -> Expansion:
        """The best fit with its Gaussian summary; a `FitError` if it has none."""
        return self.fittable.expand(self.pois, self.minimum)

    @cached_property
    def names(self) -> tuple[str, ...]:
        """The parameters of interest."""
        return tuple(self.fittable.names[index] for index in self.pois)

    @cached_property
    def values(self) -> Array:
        """Their best-fit values. One that the data drive ever further out is infinite."""
        return read_only(self.fittable.reported(self.minimum.x[None])[0, self.pois])

    @property
    def best_fit(self) -> dict[str, float]:
        """The same by name."""
        return dict(zip(self.names, self.values.tolist(), strict=True))

    @property
    def bounds(self) -> Array:
        """A row (lower, upper) for each of them."""
        settings = self.fittable.settings
        return read_only(np.column_stack([settings.lower, settings.upper])[self.pois])

    @cached_property
    def _covariance(self) -> Array:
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
        return np.sqrt(np.diag(self._covariance))

    def __len__(self) -> int:
        return len(self.pois)

    def evaluate(
        self, values: ArrayLike, held: Any = None, *, search: bool = True, strict: bool = False
    ) -> Points:
        """The rises and their exact slopes at many points, in one batch of fits.

        Parameters
        ----------
        values
            A row for each point. The values may lie beyond the bounds.
        held
            The positions among the parameters of interest that the columns stand for, by default
            all. It may have a row for each point. The others are fitted within their bounds.
        search
            Also search for lower minima at each point, besides continuing the known ones.
        strict
            Raise a `FitError` if a fit fails, in place of giving NaN.
        """
        columns = np.arange(len(self)) if held is None else np.asarray(held)
        rows = np.asarray(values, dtype=float)
        if self._walk and columns.shape[-1] == 1:
            each = np.broadcast_to(columns, rows.shape)[:, 0]
            points = self._walk.fit(each, rows[:, 0], search=search)
        else:
            points = self.known.evaluate(np.array(self.pois)[columns], rows, search=search)
        for row, problem in points.problems.items() if strict else ():
            place = ", ".join(f"{value:.6g}" for value in rows[row])
            with naming(self.fittable.label):
                raise FitError(f"The profile cannot be computed at {place}. {problem}")
        return points

    def _rises(self, values: Array, held: Sequence[int] | None = None) -> Array:
        return self.evaluate(values, held, strict=True).rises

    def __call__(self, values: Any) -> Any:
        """The rise of −2 ln L at one point, in order or by name, or at each row of an array."""
        if hasattr(values, "keys") or (given := numbers(values, "The values")).ndim < 2:
            one = vector([values] if np.isscalar(values) else values, self.names, "The values")
            return float(self._rises(one[None])[0])
        if given.shape[1:] != (len(self),):
            raise InputError(f"Give a column for each of {listing(self.names)}, not {given.shape}.")
        return self._rises(given)

    def _column(self, name: str) -> int:
        return positions([name], self.names, "the parameters of interest")[0]

    def scan(self, name: str, values: ArrayLike) -> Array:
        """The rises at several values of one parameter, with all the others refitted."""
        given = numbers(values, "The values")
        return self._rises(given.reshape(-1, 1), [self._column(name)]).reshape(given.shape)

    def ends(self, sigmas: Sequence[float]) -> list[list[list[End]]]:
        """For each of `sigmas` and each parameter, the ends of its interval with the fits there."""
        walk, wanted = self.walk, _checked(sigmas).tolist()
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

    def _pieces(self, column: int, ends: Sequence[End]) -> tuple[Interval, ...]:
        if failed := [end.sample.values[0] for end in ends if np.isnan(end.value)]:
            with naming(self.fittable.label):
                raise FitError(
                    f"An end of the interval of '{self.names[column]}' cannot be found, since the "
                    f"fits beyond {failed[0]:.6g} fail. Bound it to where the model holds."
                )
        return self.between(column, ends)

    def intervals(
        self, sigmas: Sequence[float] = (SIGMA_68, SIGMA_95)
    ) -> dict[str, list[tuple[Interval, ...]]]:
        """For each parameter, its `pieces` at each of `sigmas`: by default at 68% and 95%."""
        found = self.ends(sigmas)
        return {
            name: [self._pieces(column, level[column]) for level in found]
            for column, name in enumerate(self.names)
        }

    def pieces(self, name: str, sigma: float = 1) -> tuple[Interval, ...]:
        """Every stretch of one parameter in which the rise is below sigma², in rising order."""
        column = self._column(name)
        return self._pieces(column, self.ends([sigma])[0][column])

    def interval(self, name: str, sigma: float = 1) -> tuple[float, float]:
        """Where the rise reaches sigma² on either side of the best fit, or the bound before it.

        A rival minimum can add further stretches to the interval: `pieces` gives them all.
        """
        piece = piece_around(self.pieces(name, sigma), self.best_fit[name])
        return piece.lower, piece.upper

    def curve(
        self, name: str, low: float | None = None, high: float | None = None
    ) -> tuple[Array, Array]:
        """Values and interpolated rises for a plot, by default out to a rise of 6.25."""
        column, pieces, walk = self._column(name), self.pieces(name, 2.5), self.walk
        ends = np.array([pieces[0].lower, pieces[-1].upper])
        # Without an end, it goes well past the last value at which anything happens.
        values, rises = walk.curves[column].finite.values, walk.curves[column].finite.rises
        moving = values[np.abs(rises - np.where(values < 0, rises[0], rises[-1])) > 0.1]
        ends = np.where(np.isfinite(ends), ends, (moving if len(moving) else values)[[0, -1]] * 2)
        low, high = ends[0] if low is None else low, ends[1] if high is None else high
        wanted = [np.linspace(low, high, 41 * (other == column)) for other in range(len(self))]
        return extended(walk.curves, wanted, walk.fit)[column].evenly(low, high)

    def contour(self, first: str, second: str, sigma: Any = 1) -> Any:
        """The closed outline on which the rise is sigma², as rows (first, second).

        Where a bound cuts the region, the outline runs along it. Separate regions are parted by a
        row of NaN. A sequence of `sigma` gives a list of outlines. In two dimensions, 68% and 95%
        are at a `sigma` of 1.515 and 2.448.
        """
        pair = [self._column(first), self._column(second)]
        if pair[0] == pair[1]:
            raise InputError(f"A contour needs two different parameters, not '{first}' twice.")
        sigmas, walk = _checked(np.atleast_1d(sigma)), self.walk
        if np.isinf(self.values[pair]).any():
            raise FitError(
                "The best fit lies at infinity, so the contour has no outline. Bound the parameter."
            )
        root = np.linalg.cholesky(self._covariance[np.ix_(pair, pair)])
        plane = Plane(walk.known, walk.pois[pair], root)
        outlines = [plane.contour(each**2) for each in sigmas]
        return outlines if np.ndim(sigma) else outlines[0]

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
        most = [i for i in np.argsort(-moves)[:_MOST_MOVED] if moves[i] > 0.2 * moves.max()]
        values, moved = ({names[i]: float(shown[i]) for i in some} for some in (self.pois, most))
        return Rival(rise, values, moved)

    def to_dict(self) -> dict[str, Any]:
        """The best fit, the intervals and the rival minima, for JSON."""
        found = self.intervals()
        by_level = [
            {name: as_dicts(both[level]) for name, both in found.items()} for level in (0, 1)
        ]
        return {
            "names": self.names,
            "best_fit": self.values,
            "twice_nll": 2 * self.minimum.nll,
            "intervals68": by_level[0],
            "intervals95": by_level[1],
            "rivals": [asdict(rival) for rival in self.rivals],
        }

    def to_rows(self) -> list[Sequence[Any]]:
        """A row for each piece of each interval, for CSV."""
        headings = ("name", "best_fit", "level", "lower", "upper", "lower_bound", "upper_bound")
        return [headings] + [
            (name, self.best_fit[name], level, *piece)
            for name, both in self.intervals().items()
            for level, pieces in zip((68, 95), both, strict=True)
            for piece in pieces
        ]

    def tables(self) -> list[Table]:
        found = self.intervals()
        rows = [
            (name, rounded(value, error), *(piece.text(error) if piece else "" for piece in pair))
            for name, value, scale in zip(self.names, self.values, self.scales, strict=True)
            for error in [_precision(found[name][1], scale)]
            for pair in zip_longest(*found[name])
        ]
        every = [piece for both in found.values() for pieces in both for piece in pieces]
        columns = ("name", "best fit", "68% interval", "95% interval")
        return [Table("Profile likelihood", columns, rows, interval_notes(every, self.rivals))]

    def __repr__(self) -> str:
        return f"<Profile of {listing(self.names)}>"


def as_profile(source: Any, pois: Patterns = None, **options: Any) -> Profile:
    """`source` if it is a `Profile`, else the profile of `source`."""
    if not isinstance(source, Profile):
        return Profile(source, pois, **options)
    if pois is None and not options:
        return source
    return Profile(source.fittable, source.names if pois is None else pois, **options)


def _precision(pieces: Sequence[Interval], scale: float) -> float:
    """The size to round to: one σ, unless the profile is far steeper than at the best fit."""
    sizes = np.abs([(piece.upper - piece.lower, piece.lower, piece.upper) for piece in pieces])
    widest = np.where(np.isinf(sizes[:, 0]), sizes[:, 1:].min(axis=1), sizes[:, 0]).max()
    return min(scale, widest) or scale


def _checked(sigmas: ArrayLike) -> Array:
    given = numbers(sigmas, "sigma")
    if given.ndim != 1 or not np.all(given > 0):
        raise InputError(f"sigma must be a positive number, not {np.squeeze(given)}.")
    return given
