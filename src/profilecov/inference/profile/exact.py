"""`Profile`: the one place where a likelihood is profiled for users."""

from collections.abc import Sequence
from dataclasses import asdict
from functools import cached_property
from itertools import zip_longest
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from profilecov.display import Table, Tabular, rounded
from profilecov.errors import FitError, InputError, listing, naming
from profilecov.fitting.minimum import Minimum
from profilecov.gaussian.arrays import Array, numbers, read_only, vector
from profilecov.gaussian.names import positions
from profilecov.inference.adapters import as_fittable
from profilecov.inference.expansion import Expansion
from profilecov.inference.fittable import Fittable, Patterns
from profilecov.inference.profile.branches import Branches, Points
from profilecov.inference.profile.contours import Plane
from profilecov.inference.profile.findings import (
    RIVAL_WITHIN,
    SIGMA_68,
    SIGMA_95,
    Piece,
    Rival,
    interval_notes,
    piece_around,
    pieces_text,
)
from profilecov.inference.profile.intervals import Interval, find_intervals
from profilecov.inference.profile.survey import Survey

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

    _survey: Survey | None

    def __init__(self, source: Any, pois: Patterns = None, **options: Any) -> None:
        fittable = as_fittable(source, **options).measuring(pois)
        self._begin(fittable.choose(pois), Branches(fittable, fittable.minimize()), pinned=False)
        # The walk may meet rivals, or a lower minimum. Later it would change values already given.
        self._survey = self._settled_survey()

    @classmethod
    def of_fit(cls, fittable: Fittable, expansion: Expansion) -> "Profile":
        """The profile that rises from a given fit, even if a lower minimum turns up."""
        profile = cls.__new__(cls)
        profile._begin(expansion.pois, Branches(fittable, expansion.minimum), pinned=True)
        profile.expansion = expansion
        return profile

    def at_lowest(self) -> "Profile":
        """This profile, or the one that rises from a lower minimum if it has met one."""
        if (lower := self.branches.lower) is None:
            return self
        profile = type(self).__new__(type(self))
        profile._begin(self.pois, self.branches.moved_to(lower), pinned=False)
        profile._survey = profile._settled_survey()
        return profile

    def _begin(self, pois: Sequence[int], branches: Branches, *, pinned: bool) -> None:
        vars(self).clear()
        self.pois, self.branches, self._pinned = list(pois), branches, pinned
        self._survey = None
        self._intervals: dict[float, list[Interval]] = {}

    def _settled_survey(self) -> Survey:
        survey = Survey(self.branches, self.pois, self.scales)
        for _ in range(_MOST_MOVES):
            if self._pinned or (lower := self.branches.lower) is None:
                break
            self._begin(self.pois, self.branches.moved_to(lower), pinned=False)
            survey = Survey(self.branches, self.pois, self.scales)
        return survey

    @property
    def survey(self) -> Survey:
        """The walk along each parameter of interest, which intervals and contours start from."""
        if self._survey is None:
            self._survey = self._settled_survey()
        return self._survey

    @property
    def surveyed(self) -> bool:
        """Whether `survey` is at hand without further fits."""
        return self._survey is not None

    @property
    def fittable(self) -> Fittable:
        """The likelihood."""
        return self.branches.fittable

    @property
    def minimum(self) -> Minimum:
        """The best fit of all parameters."""
        return self.branches.best

    @cached_property
    def expansion(self) -> Expansion:
        """The best fit with its Gaussian summary; a `FitError` if it has none."""
        return self.fittable.expand(self.pois, self.minimum)

    @cached_property
    def names(self) -> tuple[str, ...]:
        """The parameters of interest."""
        return tuple(self.fittable.names[index] for index in self.pois)

    @property
    def values(self) -> Array:
        """Their best-fit values."""
        return read_only(self.minimum.x[self.pois])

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
            rows = self.expansion.inverse.shared[self.pois]
            matrix = rows @ rows.T
            np.fill_diagonal(matrix, self.expansion.inverse.variances[self.pois])
        except FitError:
            curvatures = np.abs(self.minimum.hessian.diagonal()[self.pois])
            matrix = np.diag(1 / np.maximum(curvatures, (1 + np.abs(self.values)) ** -2.0))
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
        if self._survey and columns.shape[-1] == 1:
            each = np.broadcast_to(columns, rows.shape)[:, 0]
            points = self._survey.evaluate(each, rows[:, 0], search=search)
        else:
            points = self.branches.evaluate(np.array(self.pois)[columns], rows, search=search)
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

    def ends(self, sigmas: Sequence[float]) -> list[list[Interval]]:
        """For each of `sigmas`, the interval of each parameter, with the fits at its ends."""
        survey, wanted = self.survey, _checked(sigmas).tolist()
        if new := sorted(set(wanted) - self._intervals.keys()):
            found = find_intervals(survey, [sigma**2 for sigma in new])
            self._intervals.update(zip(new, map(list, zip(*found, strict=True)), strict=True))
        return [self._intervals[sigma] for sigma in wanted]

    def intervals(
        self, sigmas: Sequence[float] = (SIGMA_68, SIGMA_95)
    ) -> dict[str, list[tuple[Piece, ...]]]:
        """For each parameter, its `pieces` at each of `sigmas`: by default at 68% and 95%."""
        found = zip(self.names, zip(*self.ends(sigmas), strict=True), strict=True)
        return {name: [interval.pieces for interval in column] for name, column in found}

    def pieces(self, name: str, sigma: float = 1) -> tuple[Piece, ...]:
        """Every stretch of one parameter in which the rise is below sigma², in rising order."""
        return self.ends([sigma])[0][self._column(name)].pieces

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
        column, pieces = self._column(name), self.pieces(name, 2.5)
        samples = self.survey.samples
        ends = np.array([pieces[0].lower, pieces[-1].upper])
        ends = np.where(np.isfinite(ends), ends, samples[column].values[[0, -1]])
        low, high = ends[0] if low is None else low, ends[1] if high is None else high
        wanted = [np.linspace(low, high, 41 * (other == column)) for other in range(len(self))]
        return self.survey.extended(samples, wanted)[column].curve(low, high)

    def contour(self, first: str, second: str, sigma: Any = 1) -> Any:
        """The closed outline on which the rise is sigma², as rows (first, second).

        Where a bound cuts the region, the outline runs along it. Separate regions are parted by a
        row of NaN. A sequence of `sigma` gives a list of outlines. In two dimensions, 68% and 95%
        are at a `sigma` of 1.515 and 2.448.
        """
        pair = [self._column(first), self._column(second)]
        if pair[0] == pair[1]:
            raise InputError(f"A contour needs two different parameters, not '{first}' twice.")
        sigmas, survey = _checked(np.atleast_1d(sigma)), self.survey
        root = np.linalg.cholesky(self._covariance[np.ix_(pair, pair)])
        plane = Plane(survey.branches, survey.pois[pair], root)
        outlines = [plane.contour(each**2) for each in sigmas]
        return outlines if np.ndim(sigma) else outlines[0]

    @property
    def rivals(self) -> tuple[Rival, ...]:
        """The other minima within 4 in −2 ln L, lowest first."""
        branches = self.survey.branches
        found = map(self._described, branches.rivals)
        return tuple(rival for rival in found if rival.rise < RIVAL_WITHIN)

    def _described(self, rival: Minimum) -> Rival:
        best, names = self.minimum, self.fittable.names
        moves = np.abs(rival.x - best.x) * np.sqrt(np.abs(best.hessian.diagonal()))
        most = [i for i in np.argsort(-moves)[:_MOST_MOVED] if moves[i] > 0.2 * moves.max()]
        values, moved = ({names[i]: float(rival.x[i]) for i in some} for some in (self.pois, most))
        return Rival(self.branches.rise(rival), values, moved)

    def to_dict(self) -> dict[str, Any]:
        """The best fit, the intervals and the rival minima, for JSON."""
        found = self.intervals()
        by_level = [{n: list(map(asdict, both[i])) for n, both in found.items()} for i in (0, 1)]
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
            (name, self.best_fit[name], level, *asdict(piece).values())
            for name, both in self.intervals().items()
            for level, pieces in zip((68, 95), both, strict=True)
            for piece in pieces
        ]

    def tables(self) -> list[Table]:
        found = self.intervals()
        rows = [
            (name, rounded(value, error), *(pieces_text([p] if p else [], error) for p in pair))
            for name, value, error in zip(self.names, self.values, self.scales, strict=True)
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


def _checked(sigmas: ArrayLike) -> Array:
    given = numbers(sigmas, "sigma")
    if given.ndim != 1 or not np.all(given > 0):
        raise InputError(f"sigma must be a positive number, not {np.squeeze(given)}.")
    return given
