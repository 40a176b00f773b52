"""`Profile`: the one place where a likelihood is profiled for users."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import zip_longest
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from profilecov.arrays import Array, numbers, vector
from profilecov.display import Table, rounded
from profilecov.errors import FitError, InputError, checking_options, listing, naming
from profilecov.intervals import SIGMA_68, SIGMA_95, Interval, piece_around
from profilecov.likelihoods.building import with_model_options
from profilecov.likelihoods.covariances import as_fittable
from profilecov.names import Patterns, positions
from profilecov.profiles.contours import Plane
from profilecov.profiles.ends import End
from profilecov.profiles.minima import (
    ProfilePoints,
    Rival,
    interval_notes,
)
from profilecov.profiles.profiler import Profiler
from profilecov.profiles.walk import extended
from profilecov.results import Result

# A plotted curve is fitted at so many points, and reaches this many σ: a little beyond 95%.
_PLOTTED_POINTS, _PLOTTED_SIGMAS = 41, 2.5
# A change of the rise that shows in a plot whose axis goes to about 6.
_VISIBLE = 0.1


class Profile(Result):
    """The exact profile likelihood of the parameters of interest.

    `profile(values)` is the rise of −2 ln L from the best fit, with every other parameter
    refitted. It is the lowest of several fits: one that continues the best fit and searches for
    lower minima, and one that continues each rival minimum. Earlier calls have no effect on it.

    Parameters
    ----------
    source, pois, **options
        As for `from_pyhf`. The source may also be an `iminuit.Minuit`, which is not changed.

    Examples
    --------
    >>> model = pyhf.simplemodels.uncorrelated_background([10], [50], [5])
    >>> data = [62, *model.config.auxdata]
    >>> profile = pc.Profile(model, data=data)
    >>> np.round(profile.interval("mu"), 2)
    array([0.28, 2.15])
    >>> round(profile(0), 2)
    1.74
    """

    @with_model_options
    def __init__(self, source: Any, pois: Patterns | None = None, **options: Any) -> None:
        # The walk may meet rivals, or a lower minimum. Later it would change values already given.
        self._profiler = Profiler.of_fit(as_fittable(source, **options), pois).settled()

    @classmethod
    def _of(cls, profiler: Profiler) -> "Profile":
        profile = cls.__new__(cls)
        profile._profiler = profiler
        return profile

    @property
    def asimov(self) -> bool:
        """Whether it is from Asimov data."""
        return self._profiler.fittable.origin.asimov

    @property
    def names(self) -> tuple[str, ...]:
        """The parameters of interest."""
        return self._profiler.names

    @property
    def values(self) -> Array:
        """Their best-fit values. One that the data drive ever further out is infinite."""
        return self._profiler.values

    @property
    def best_fit(self) -> dict[str, float]:
        """The same by name."""
        return dict(zip(self.names, self.values.tolist(), strict=True))

    @property
    def bounds(self) -> Array:
        """A row (lower, upper) for each of them."""
        return self._profiler.bounds

    @property
    def scales(self) -> Array:
        """The size of one σ for each: the Gaussian's error, or a rough one if there is none."""
        return self._profiler.scales

    @property
    def rivals(self) -> tuple[Rival, ...]:
        """The other minima within 4 in −2 ln L, lowest first."""
        return self._profiler.rivals

    def __len__(self) -> int:
        return len(self.names)

    @checking_options
    def evaluate(
        self, values: ArrayLike, held: Any = None, *, search: bool = True, strict: bool = False
    ) -> ProfilePoints:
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
        return self._profiler.evaluate(values, held, search=search, strict=strict)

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

    def _pieces(self, column: int, ends: Sequence[End]) -> tuple[Interval, ...]:
        if failed := [end.sample.values[0] for end in ends if np.isnan(end.value)]:
            with naming(self._profiler.fittable.label):
                raise FitError(
                    f"An end of the interval of '{self.names[column]}' cannot be found, since the "
                    f"fits beyond {failed[0]:.6g} fail. Bound it to where the model holds."
                )
        return self._profiler.between(column, ends)

    @checking_options
    def intervals(
        self, sigmas: Sequence[float] = (SIGMA_68, SIGMA_95)
    ) -> dict[str, list[tuple[Interval, ...]]]:
        """For each parameter, its `pieces` at each of `sigmas`: by default at 68% and 95%."""
        found = self._profiler.ends(_checked(sigmas).tolist())
        return {
            name: [self._pieces(column, level[column]) for level in found]
            for column, name in enumerate(self.names)
        }

    @checking_options
    def pieces(self, name: str, sigma: float = 1) -> tuple[Interval, ...]:
        """Every stretch of one parameter in which the rise is below sigma², in rising order."""
        column = self._column(name)
        return self._pieces(column, self._profiler.ends(_checked([sigma]).tolist())[0][column])

    @checking_options
    def interval(self, name: str, sigma: float = 1) -> tuple[float, float]:
        """Where the rise reaches sigma² on either side of the best fit, or the bound before it.

        A rival minimum can add further stretches to the interval: `pieces` gives them all.
        """
        piece = piece_around(self.pieces(name, sigma), self.best_fit[name])
        return piece.lower, piece.upper

    @checking_options
    def curve(
        self, name: str, low: float | None = None, high: float | None = None
    ) -> tuple[Array, Array]:
        """Values and interpolated rises for a plot, by default out to a rise of 6.25."""
        column, pieces, walk = (
            self._column(name),
            self.pieces(name, _PLOTTED_SIGMAS),
            self._profiler.walk,
        )
        ends = np.array([pieces[0].lower, pieces[-1].upper])
        # Without an end, it goes well past the last value at which anything happens.
        values, rises = walk.curves[column].finite.values, walk.curves[column].finite.rises
        moving = values[np.abs(rises - np.where(values < 0, rises[0], rises[-1])) > _VISIBLE]
        ends = np.where(np.isfinite(ends), ends, (moving if len(moving) else values)[[0, -1]] * 2)
        low, high = ends[0] if low is None else low, ends[1] if high is None else high
        wanted = [
            np.linspace(low, high, _PLOTTED_POINTS * (other == column))
            for other in range(len(self))
        ]
        return extended(walk.curves, wanted, walk.fit)[column].evenly(low, high)

    @checking_options
    def contour(self, first: str, second: str, sigma: Any = 1) -> Any:
        """The closed outline on which the rise is sigma², as rows (first, second).

        Where a bound cuts the region, the outline runs along it. Separate regions are parted by a
        row of NaN. A sequence of `sigma` gives a list of outlines. In two dimensions, 68% and 95%
        are at a `sigma` of 1.515 and 2.448.
        """
        pair = [self._column(first), self._column(second)]
        if pair[0] == pair[1]:
            raise InputError(f"A contour needs two different parameters, not '{first}' twice.")
        sigmas, walk = _checked(np.atleast_1d(sigma)), self._profiler.walk
        if np.isinf(self.values[pair]).any():
            raise FitError(
                "The best fit lies at infinity, so the contour has no outline. Bound the parameter."
            )
        root = np.linalg.cholesky(self._profiler.covariance[np.ix_(pair, pair)])
        plane = Plane(walk.known, walk.pois[pair], root)
        outlines = [plane.contour(each**2) for each in sigmas]
        return outlines if np.ndim(sigma) else outlines[0]

    def _figures(self) -> dict[str, Any]:
        found = self.intervals()
        by_level = [{name: both[level] for name, both in found.items()} for level in (0, 1)]
        return {
            "names": self.names,
            "best_fit": self.values,
            "twice_nll": 2 * self._profiler.minimum.nll,
            "intervals68": by_level[0],
            "intervals95": by_level[1],
            "rivals": self.rivals,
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


def profiler_of(source: Any, pois: Patterns | None = None, **options: Any) -> Profiler:
    """What is behind `source` if it is a `Profile`, else the profile of `source`."""
    if isinstance(source, Profile):
        if pois is None and not options:
            return source._profiler
        source, pois = source._profiler.fittable, source.names if pois is None else pois
    return Profile(source, pois, **options)._profiler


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


@dataclass(frozen=True, eq=False)
class ProfileTable(Result):
    """A profile's intervals, with the rows (value, rise) of `scans` and the points of `contours`.

    `contours` maps two names and a number of σ to an outline.
    """

    profile: Profile
    scans: Mapping[str, Array]
    contours: Mapping[tuple[str, str, float], Array]

    @property
    def asimov(self) -> bool:
        """Whether it is from Asimov data."""
        return self.profile.asimov

    def _figures(self) -> dict[str, Any]:
        return {
            **self.profile._figures(),
            "scans": {n: {"values": r[:, 0], "rises": r[:, 1]} for n, r in self.scans.items()},
            "contours": [
                {"names": names, "sigma": sigma, "points": points}
                for (*names, sigma), points in self.contours.items()
            ],
        }

    def to_rows(self) -> list[Sequence[Any]]:
        """For CSV: the points of the scans and contours, or without any the intervals."""
        if not (self.scans or self.contours):
            return self.profile.to_rows()
        rows: list[Sequence[Any]] = [("name", "value", "second_name", "second_value", "rise")]
        for name, scan in self.scans.items():
            rows += [(name, value, None, None, rise) for value, rise in scan.tolist()]
        for (first, second, sigma), points in self.contours.items():
            rows += [(first, x, second, y, sigma**2) for x, y in points.tolist()]
        return rows

    def tables(self) -> list[Table]:
        tables = self.profile.tables()
        for name, scan in self.scans.items():
            rows = [(f"{value:.6g}", f"{rise:.4f}") for value, rise in scan]
            tables.append(Table(f"Scan of {name}", ("value", "rise of -2 ln L"), rows))
        for (first, second, sigma), points in self.contours.items():
            rows = [(f"{x:.6g}", f"{y:.6g}") for x, y in points]
            tables.append(Table(f"Contour at a rise of {sigma**2:.4g}", (first, second), rows))
        return tables
