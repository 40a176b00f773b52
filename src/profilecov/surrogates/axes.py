"""Straightening each B by the signed root of its own profile, u = ±√q, as a rising spline.

For a B that presses on a bound, q = (u + p)² − p², where p is the pull of its Gaussian there. The
other B that press on theirs are held, since the profile would have a kink where they let go.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from profilecov.arrays import Array
from profilecov.covariances.covariance import Covariance
from profilecov.profiles.curve import Curve
from profilecov.profiles.minima import ProfilePoints
from profilecov.profiles.profiler import Profiler
from profilecov.profiles.walk import extended
from profilecov.surrogates.frame import REACH, Samples, above_best_fit, as_samples
from profilecov.surrogates.straightening import STEEPEST_END, Spline, Splines

# The least rise of u for each factor e in distance, which leaves a fit no plateau to stop on.
_TILT = 0.02
# In σ. A rise of 1e-4 is five times what counts as lower, and a smaller one has few digits.
_NEAREST = 0.01
# In σ. Nearer points lie on the Gaussian, which the map follows anyway.
_INFORMATIVE = 0.9
# In σ, the rounding of a height that was not moved to make the spline rise.
_UNCHANGED = 1e-9
# A slope stays this far within its limit, so that the spline still rises after rounding.
_SAFETY = 0.95


class _Plan(NamedTuple):
    """In σ: how far to follow a profile, and the roughness to accept, as in `Curve.next_values`."""

    far: float
    roughness: float
    rounds: int


# With one B the spline is all there is. With more, the terms mend what it misses.
_ALONE, _AMONG_OTHERS = _Plan(6.0, 0.05, 8), _Plan(3.3, 0.15, 4)


class _Axes:
    """The profile of each B with the pressing ones held, and all the points that were fitted."""

    def __init__(self, profile: Profiler, gaussian: Covariance) -> None:
        self._profile, self._pressing, size = profile, gaussian.slope != 0, len(profile)
        self.samples = Samples(np.empty((0, size)), np.empty(0), np.empty((0, size)))
        self.curves = []
        for column, error in enumerate(_errors_with_others_held(gaussian.matrix, self._pressing)):
            curve = Curve.at(profile.minimum, profile.pois[column], error)
            curve = replace(curve, slopes=2 * gaussian.slope[[column]])
            self.curves.append(self._with_walk(curve, column) if profile.has_walked else curve)

    def _with_walk(self, curve: Curve, column: int) -> Curve:
        """The curve with those points of the profile's own walk that held the same B."""
        walk = self._profile.walk.curves[column]
        on_bound, others = self._on_bounds(walk, column), np.arange(len(self._pressing)) != column
        distances = np.abs(walk.values - curve.centre) / curve.scale
        ours = distances > _NEAREST * (np.hypot(1, curve.pull) - curve.pull)
        ours &= on_bound[:, self._pressing & others].all(axis=1)
        points, slopes = walk.x[:, self._profile.pois], np.outer(walk.slopes, ~others)
        found = Samples(points, np.maximum(walk.rises, 0.0), slopes)
        self.samples += found.rows(ours & ~on_bound.any(axis=1) & (distances > _INFORMATIVE))
        walk = walk.rows(ours)
        return curve.merged(walk.values, walk.rises, walk.slopes, walk.x)

    def _on_bounds(self, curve: Curve, column: int) -> Array:
        """For each point, which other B lie on a bound."""
        on_bound = (curve.x[:, self._profile.pois, None] == self._profile.bounds).any(axis=2)
        on_bound[:, column] = False
        return on_bound

    def fit(self, columns: Array, values: Array) -> ProfilePoints:
        """The profile with one B at a value in each row, and the pressing ones on their bounds."""
        profile, rows = self._profile, np.arange(len(values))
        points, is_held = (
            np.tile(profile.values, (len(rows), 1)),
            np.tile(self._pressing, (len(rows), 1)),
        )
        points[rows, columns], is_held[rows, columns] = values, True
        rises, (x, gradient) = np.empty(len(rows)), np.empty((2, len(rows), len(profile.minimum.x)))
        # One call holds the same number of B in every row.
        for presses in np.unique(self._pressing[columns]):
            chosen = self._pressing[columns] == presses
            held = np.nonzero(is_held[chosen])[1].reshape(chosen.sum(), -1)
            found = above_best_fit(profile, np.take_along_axis(points[chosen], held, 1), held)
            rises[chosen], x[chosen], gradient[chosen] = found.rises, found.x, found.gradient
            self.samples += as_samples(profile, found)
        slopes = 2 * gradient[rows, np.array(profile.pois)[columns]]
        return ProfilePoints(rises, slopes[:, None], x, gradient, {})

    def usable(self, curve: Curve, column: int) -> Curve:
        """The part of a curve that a map can follow, with bounds that keep the walk within it.

        Where a bound stops another B, the profile bends although the likelihood does not. And
        behind a peak that is out of reach, no map with one minimum can follow it down again.
        """
        is_bent = self._on_bounds(curve, column)[:, ~self._pressing].any(axis=1)
        is_bent &= curve.values != curve.centre
        bounds = list(curve.bounds)
        for end, side in enumerate((-1, 1)):
            rows = np.flatnonzero(side * (curve.values - curve.centre) >= 0)[::side]
            if is_bent[rows[-1]]:
                rows = rows[~is_bent[rows]]
                bounds[end] = curve.values[rows[-1]]
            rises = np.where(np.isfinite(curve.rises[rows]), curve.rises[rows], np.nan)
            falls = np.flatnonzero((rises < REACH**2) & (np.fmax.accumulate(rises) > REACH**2))
            if len(falls):
                bounds[end] = curve.values[rows[np.nanargmax(rises[: falls[0]])]]
        kept = ~is_bent & (bounds[0] <= curve.values) & (curve.values <= bounds[1])
        return replace(curve.rows(kept), bounds=(bounds[0], bounds[1]))


def own_profiles(profile: Profiler, gaussian: Covariance) -> tuple[Splines, Samples]:
    """A spline for each B, and the exact points that they were made from."""
    axes, plan = _Axes(profile, gaussian), _ALONE if len(profile) == 1 else _AMONG_OTHERS
    curves = [axes.usable(curve, column) for column, curve in enumerate(axes.curves)]
    for _ in range(plan.rounds):
        count = len(axes.samples.rises)
        wanted = [curve.next_values(plan.far, plan.roughness, walls=True) for curve in curves]
        curves = extended(curves, wanted, axes.fit)
        curves = [axes.usable(curve, column) for column, curve in enumerate(curves)]
        if len(axes.samples.rises) == count:
            break
    # Points behind a peak would only spoil the near side.
    peaks = [
        np.where(curve.rises[[0, -1]] > REACH**2, curve.bounds, [-np.inf, np.inf])
        for curve in curves
    ]
    is_behind = axes.samples.points != axes.samples.points.clip(*np.transpose(peaks))
    return Splines(map(_spline, curves)), axes.samples.rows(~is_behind.any(axis=1))


def _errors_with_others_held(matrix: Array, held: Array) -> Array:
    """Each B's error when those in `held`, apart from itself, are fixed."""
    precision = np.linalg.inv(matrix[np.ix_(held, held)])
    variances = np.diag(matrix) - ((matrix[:, held] @ precision) * matrix[:, held]).sum(1)
    variances[held] = 1 / np.diag(precision)
    return np.sqrt(variances)


def _rising(curve: Curve, side: int) -> Array:
    """On one side: distances in σ, the rising heights that are nearest at worst, and slopes."""
    rows = np.flatnonzero(side * (curve.values - curve.centre) >= 0)[::side]
    at, (roots, slopes) = np.abs(curve.values[rows] - curve.centre) / curve.scale, curve.roots
    heights, slopes = roots[rows] - curve.pull, side * slopes[rows] * curve.scale
    tilt = _TILT * np.arcsinh(at)
    level = np.maximum(heights - tilt, 0.0)
    level = (np.maximum.accumulate(level) + np.minimum.accumulate(level[::-1])[::-1]) / 2
    slopes = np.where(np.abs(level + tilt - heights) < _UNCHANGED, slopes, 0.0)
    return np.array([at, level + tilt, np.maximum(slopes, _TILT / np.hypot(1, at))])[:, 1:]


def _spline(curve: Curve) -> Spline:
    curve = curve.rows(np.isfinite(curve.rises + curve.slopes))
    mirrored = _rising(curve, -1)[:, ::-1] * [[-1.0], [-1.0], [1.0]]
    at, heights, slopes = np.hstack([mirrored, [[0.0], [0.0], [1.0]], _rising(curve, 1)])
    knots = curve.centre + at * curve.scale
    # Near a wall, points can be too close for a float to part them.
    apart = np.concatenate([[True], (np.diff(knots) > 0) & (np.diff(heights) > 0)])
    knots, heights, slopes = knots[apart], heights[apart], slopes[apart] / curve.scale
    means = np.concatenate([[np.inf], np.diff(heights) / np.diff(knots), [np.inf]])
    steepest = _SAFETY * STEEPEST_END * np.minimum(means[:-1], means[1:])
    return Spline(knots, heights, np.minimum(slopes, steepest))
