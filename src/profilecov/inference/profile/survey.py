"""A walk along each B, near and far: what the profile looks like, and where else it dips."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
from scipy.interpolate import CubicHermiteSpline, CubicSpline

from profilecov.fitting.threads import numerics
from profilecov.gaussian.arrays import Array
from profilecov.inference.profile.branches import LOWER_BY, Branches, Points
from profilecov.inference.profile.crossings import FARTHEST

# Distances in σ. Each stage of the far ones is one batch of fits.
_NEAR = np.array([0.5, 1.0, 1.5, 2.0, 3.0])
_FAR = ((5.0,), (8.0,), (13.0, 20.0), (32.0, 50.0), (80.0, 130.0), (200.0, 400.0, 1000.0))
_SIDES = np.array([-1, 1])
_UNFITTED = np.geomspace(5.0, FARTHEST, 20)
# The rise at which a walk ends.
_CEILING, _CEILING_OF_BLACK_BOX = 16.0, 1000.0
_MOST_DESCENTS = 12
_WORTH_MAPPING = 25.0
CURVE_POINTS = 200


@dataclass(frozen=True, eq=False)
class Samples:
    """Points on the profile of one B, in rising order of B, with every parameter there."""

    values: Array
    rises: Array
    slopes: Array
    x: Array

    def merged(self, other: "Samples") -> "Samples":
        """The points of both. Of two at one value, ours is kept."""
        order = np.unique(np.concatenate([self.values, other.values]), return_index=True)[1]
        pairs = zip(vars(self).values(), vars(other).values(), strict=True)
        return Samples(*(np.concatenate(pair)[order] for pair in pairs))

    def spline(self) -> CubicHermiteSpline | None:
        """The curve through the finite points with their slopes, if there are two."""
        known = np.isfinite(self.rises) & np.isfinite(self.slopes)
        if known.sum() < 2:
            return None
        points = self.values[known], self.rises[known], self.slopes[known]
        return CubicHermiteSpline(*points, extrapolate=False)

    def path(self, values: Array) -> Array:
        """Every parameter at other values: along a spline, and straight on beyond its ends."""
        known = np.isfinite(self.rises)
        if known.sum() < 2:
            return self.x[known].repeat(len(values), axis=0)
        spline, within = (
            CubicSpline(self.values[known], self.x[known]),
            values.clip(*self.values[known][[0, -1]]),
        )
        return spline(within) + (values - within)[:, None] * spline(within, 1)

    def curve(self, low: float, high: float) -> tuple[Array, Array]:
        """Evenly spaced values with interpolated rises, for a plot."""
        values, spline = np.linspace(low, high, CURVE_POINTS), self.spline()
        return values, values * np.nan if spline is None else spline(values)


class Survey:
    """The profile of each B, sampled around every minimum. New minima are added to `branches`.

    `errors` are the rough sizes of one σ.
    """

    def __init__(self, branches: Branches, pois: Sequence[int], errors: Array) -> None:
        self.branches, self.pois, self.errors = branches, np.array(pois), errors
        settings, best = branches.fittable.settings, branches.best
        self.bounds = np.column_stack([settings.lower, settings.upper])[self.pois]
        self.values = best.x[self.pois]
        # A compiled fit has tried the far minima that its model allows. No other fit knows them.
        self._has_searched = branches.fittable.engine == "compiled"
        centres = [
            Samples(best.x[[index]], np.zeros(1), 2 * best.gradient[[index]], best.x[None])
            for index in pois
        ]
        known = list(branches.rivals)
        # A single B gains more from one batch fewer than it loses by searching at 5σ.
        near = self.around(self.values, np.append(_NEAR, _FAR[0]) if len(pois) == 1 else _NEAR)
        self.samples = self.extended(centres, near)
        with numerics():
            walks = self._far_walks()
            dips = [dip for column, walk in enumerate(walks) for dip in self._dips(column, walk)]
            starts = [x for _, x in sorted(dips, key=lambda dip: dip[0])][:_MOST_DESCENTS]
            branches.descend_from(starts)
            if not self._has_searched:
                branches.descend_from(self._axis_dips()[:_MOST_DESCENTS])
        if branches.rivals != known:
            self.samples = self.extended(centres, near)
        self._map_rivals()

    def extended(
        self, samples: Sequence[Samples], wanted: Sequence[Array], *, search: bool = True
    ) -> list[Samples]:
        """The samples of each B with further values added, from one batch of fits."""
        new = [
            np.setdiff1d(np.clip(values, *bounds), known.values)
            for values, bounds, known in zip(wanted, self.bounds, samples, strict=True)
        ]
        counts = [len(values) for values in new]
        if not any(counts):
            return list(samples)
        held, values = self._held(np.repeat(np.arange(len(new)), counts)), np.concatenate(new)
        points = self.branches.evaluate(held, values[:, None], search=search)
        columns = values, points.rises, points.slopes[:, 0], points.x
        parts = zip(*(np.split(column, np.cumsum(counts)[:-1]) for column in columns), strict=True)
        return [known.merged(Samples(*part)) for known, part in zip(samples, parts, strict=True)]

    def evaluate(self, columns: Array, values: Array, *, search: bool = True) -> Points:
        """The profile with one B held in each row. The fits start on the path that is known."""
        starts = None
        if not self.branches.rivals:
            starts = np.empty((len(values), len(self.branches.best.x)))
            for column in np.unique(columns):
                starts[columns == column] = self.samples[column].path(values[columns == column])
        held = self._held(columns)
        return self.branches.evaluate(held, values[:, None], search=search, starts=starts)

    def _held(self, columns: Array) -> Array:
        """The parameter that each row holds. A single B is named once, which makes fits cheaper."""
        return self.pois if len(self.pois) == 1 else self.pois[columns, None]

    def around(self, centres: Array, distances: Array) -> list[Array]:
        """For each B, the values at these distances in σ on both sides of its centre."""
        return list(centres[:, None] + np.outer(self.errors, [*-distances, *distances]))

    def _far_walks(self) -> list[Samples]:
        """Go on outwards for as long as the rise is moderate."""
        ceiling, walks = _CEILING if self._has_searched else _CEILING_OF_BLACK_BOX, self.samples
        for stage in _FAR:
            sides = [
                _SIDES[(walk.rises[[0, -1]] < ceiling) & (walk.values[[0, -1]] != bounds)]
                for walk, bounds in zip(walks, self.bounds, strict=True)
            ]
            if not any(map(len, sides)):
                break
            wanted = [
                value + error * np.outer(side, stage).ravel()
                for value, error, side in zip(self.values, self.errors, sides, strict=True)
            ]
            walks = self.extended(walks, wanted, search=False)
        return walks

    def _dips(self, column: int, walk: Samples) -> list[tuple[float, Array]]:
        """Where the profile falls or levels off on the way out, with the rise there."""
        dips = []
        for side in (-1, 1):
            distances = side * (walk.values - self.values[column])
            rows = np.flatnonzero((distances >= 0) & np.isfinite(walk.rises))[::side]
            rises, slopes = walk.rises[rows], side * walk.slopes[rows]
            widths = np.diff(distances[rows])
            gentlest = np.minimum(slopes[:-1], slopes[1:]).clip(0) * widths
            suspect = (slopes[1:] * widths < -LOWER_BY) | (np.diff(rises) < gentlest / 2 - LOWER_BY)
            found = np.flatnonzero(suspect) + 1
            for run in np.split(found, np.flatnonzero(np.diff(found) > 1) + 1):
                if len(run):
                    lowest = rows[run[rises[run].argmin()]]
                    dips.append((walk.rises[lowest], walk.x[lowest]))
        return dips

    def _axis_dips(self) -> list[Array]:
        """Much further out, where the likelihood dips when one B alone moves. It takes no fits."""
        value, best = self.branches.fittable.surface().value, self.branches.best.x
        dips: list[tuple[float, Array]] = []
        for index, error, bounds in zip(self.pois, self.errors, self.bounds, strict=True):
            for side in (-1, 1):
                places = np.unique((best[index] + side * error * _UNFITTED).clip(*bounds))[::side]
                points = np.tile(best, (len(places), 1))
                points[:, index] = places
                heights = np.full(len(places) + 1, np.inf)
                for row, point in enumerate(points):
                    # A user's function may not be defined this far out.
                    with suppress(ArithmeticError, ValueError):
                        heights[row] = np.nan_to_num(value(point), nan=np.inf, posinf=np.inf)
                middle = heights[1:-1]
                lowest = (middle < heights[:-2] - LOWER_BY) & (middle <= heights[2:])
                dips += zip(middle[lowest], points[1:][lowest], strict=True)
        return [x for _, x in sorted(dips, key=lambda dip: dip[0])]

    def _map_rivals(self) -> None:
        """Sample around each rival minimum, on the way to it, and on the ridges between."""
        branches = self.branches
        places = [r.x[self.pois] for r in branches.rivals if branches.rise(r) < _WORTH_MAPPING]
        if not places:
            return
        wanted: list[list[float]] = [[] for _ in self.pois]
        for place in places:
            around = self.around(place, _NEAR[[1, 3]])
            for column in np.flatnonzero(np.abs(place - self.values) > 0.1 * self.errors):
                way = np.linspace(self.values[column], place[column], 5)[1:]
                wanted[column] += [*way, *around[column]]
        self.samples = self.extended(self.samples, [np.array(values) for values in wanted])
        for _ in range(2):
            self.samples = self.extended(self.samples, [_ridges(walk) for walk in self.samples])


def _ridges(walk: Samples) -> Array:
    """Where a rising tangent meets the next, falling one. Two branches cross close to there."""
    left = np.flatnonzero((walk.slopes[:-1] > 0) & (walk.slopes[1:] < 0))
    widths, up, down = np.diff(walk.values)[left], walk.slopes[left], walk.slopes[left + 1]
    with numerics():
        share = ((walk.rises[left + 1] - walk.rises[left]) / widths - down) / (up - down)
    return walk.values[left] + widths * np.nan_to_num(share, nan=0.5).clip(0.05, 0.95)
