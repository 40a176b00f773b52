"""Straightening each B by its own profile: u = ±√q, as a rising spline.

For a B that presses on a bound, q = (u + p)² − p², where p is the pull of its Gaussian there. The
other B that press on theirs are held, since the profile would have a kink where they let go.
"""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from profilecov.gaussian.arrays import Array
from profilecov.gaussian.covariance import Covariance
from profilecov.gaussian.surrogate.splines import STEEPEST_END, Spline, Splines
from profilecov.inference.profile import Profile
from profilecov.inference.surrogates.samples import REACH, Samples, measure

# The least rise of u for each factor e in distance, which leaves a fit no plateau to stop on.
_TILT = 0.02
# In units of the error. A profile that is still low this far out has levelled off.
_FURTHEST = 1e3
# In σ, between the first points.
_SPACING = 1.4


class _Plan(NamedTuple):
    """In σ: how far to follow a profile, the cubic term to accept (some 20 times the error)."""

    far: float
    roughness: float
    rounds: int


# With one B the spline is all there is. With more, the terms mend what it misses.
_ALONE, _AMONG_OTHERS = _Plan(6.0, 0.05, 8), _Plan(3.3, 0.15, 4)


@dataclass
class _Side:
    """One B's profile on one side of the best fit, against the distance from it in errors."""

    index: int
    sign: float
    pull: float
    # The distance of the bound, or of the nearest point that turned out to be of no use.
    end: float
    # Whether that end is one that the profile rises to without limit.
    wall: bool = False
    known: dict[float, tuple[float, float]] = field(default_factory=lambda: {0.0: (0.0, 1.0)})
    tried: set[float] = field(default_factory=lambda: {0.0})

    def height(self, rise: Array | float) -> Array:
        return np.sqrt(rise + self.pull**2) - self.pull

    @property
    def nearest(self) -> float:
        """Nearer than this to the best fit, a rise is mostly rounding."""
        return 0.01 * float(self.height(1.0))

    def table(self) -> Array:
        """The distances, heights and slopes, outwards."""
        last = min(self.end, self.ridge)
        return np.array([(at, *self.known[at]) for at in sorted(self.known) if at <= last]).T

    @property
    def ridge(self) -> float:
        """The distance of a peak that is out of reach, and behind which the profile is in reach.

        No map with one minimum can follow it down, and trying would only spoil the near side.
        """
        reach, peak = self.height(REACH**2), 0.0
        for at, (height, _) in sorted(self.known.items()):
            if height < reach < self.known[peak][0]:
                return peak
            if height > self.known[peak][0]:
                peak = at
        return math.inf

    def add(self, distance: float, rise: float, slope: float, bent: bool) -> None:
        self.tried.add(distance)
        if np.isfinite(rise + slope) and not bent:
            if self.wall and distance > self.end:
                # What looked like a wall was one failed fit.
                self.end, self.wall = distance, False
            height = float(self.height(rise))
            self.known[distance] = height, slope / (2 * max(height + self.pull, 1e-9))
        elif max(self.known) < distance <= self.end:
            self.wall = not np.isfinite(rise + slope)
            self.end = distance if self.wall else max(self.known)

    def wanted(self, plan: _Plan) -> list[float]:
        """The distances to look at next: within rough stretches, and beyond the last point."""
        at, heights, slopes = self.table()
        distances, goal = self._rough(at, heights, slopes, plan), self.height(plan.far**2)
        if heights[-1] < goal and max(at[-1], self.nearest) < min(self.end, _FURTHEST):
            # Far fits are slow, so a step aims only just past the goal.
            step = min((1.15 * goal - heights[-1]) / max(slopes[-1], 1e-9), 8 * at[-1] + 2 * goal)
            count = math.ceil((1.15 - heights[-1] / goal) * plan.far / _SPACING)
            further = np.minimum(at[-1] + step * np.arange(1, count + 1) / count, self.end)
            if self.wall:
                further = self.end - (self.end - at[-1]) * 0.3 ** np.arange(1, 4)
            distances = np.concatenate([distances, further])
        fresh = sorted(set(distances.tolist()) - self.tried)
        self.tried.update(fresh)
        return fresh

    def _rough(self, at: Array, heights: Array, slopes: Array, plan: _Plan) -> Array:
        """A point about halfway up each stretch whose cubic is far from a parabola."""
        widths, steps = np.diff(at), np.diff(heights)
        sigmas = np.sqrt(heights * (heights + 2 * self.pull))
        in_sigmas = (heights[1:] + self.pull + 1e-9) / (sigmas[1:] + 1e-9)
        cubic = np.abs((slopes[:-1] + slopes[1:]) * widths - 2 * steps) * in_sigmas
        inner = np.minimum(sigmas[:-1], sigmas[1:])
        rough = cubic > plan.roughness * np.maximum(1.0, inner / REACH) ** 4
        rough &= (inner < plan.far) & (np.maximum(widths, np.abs(steps)) * in_sigmas > 0.2)
        ends = np.maximum([slopes[:-1], slopes[1:]], 1e-9)
        first, last = np.clip(steps / widths / ends, 0.0, STEEPEST_END)
        return (at[:-1] + widths * (0.5 + (first - last) / 8))[rough]

    def rising(self) -> Array:
        """The table without the best fit, with the rising heights that are nearest at worst."""
        at, heights, slopes = self.table()
        tilt = _TILT * np.arcsinh(at)
        level = np.maximum(heights - tilt, 0.0)
        level = (np.maximum.accumulate(level) + np.minimum.accumulate(level[::-1])[::-1]) / 2
        slopes = np.where(np.abs(level + tilt - heights) < 1e-9, slopes, 0.0)
        return np.array([at, level + tilt, np.maximum(slopes, _TILT / np.hypot(1, at))])[:, 1:]


def own_profiles(profile: Profile, gaussian: Covariance) -> tuple[Splines, Samples]:
    """A spline for each B, and the exact points that they were made from."""
    best, size, pressing = profile.values, len(profile), gaussian.slope != 0
    errors = _errors_with_others_held(gaussian.matrix, pressing)
    sides = [
        _Side(index, sign, abs(gaussian.slope[index]) * error, abs(bound - best[index]) / error)
        for index, error in enumerate(errors)
        for sign, bound in zip((-1.0, 1.0), profile.bounds[index], strict=True)
    ]
    samples = Samples(np.empty((0, size)), np.empty(0), np.empty((0, size)))
    if profile.surveyed:
        samples = sum((_surveyed(profile, side, errors, pressing) for side in sides), samples)
    plan = _ALONE if size == 1 else _AMONG_OTHERS
    for _ in range(plan.rounds):
        wanted = [(side, distance) for side in sides for distance in side.wanted(plan)]
        if not wanted:
            break
        # One call holds the same number of B in every row.
        for presses in (False, True):
            if batch := [pair for pair in wanted if pressing[pair[0].index] == presses]:
                samples += _explore(profile, batch, errors, pressing)
    splines = Splines(
        _spline(sides[2 * index], sides[2 * index + 1], best[index], errors[index])
        for index in range(size)
    )
    for side in sides:
        distances = side.sign * (samples.points - best)[:, side.index] / errors[side.index]
        samples = samples.rows(~(distances > side.ridge))
    return splines, samples


def _errors_with_others_held(matrix: Array, held: Array) -> Array:
    """Each B's error when those in `held`, apart from itself, are fixed."""
    precision = np.linalg.inv(matrix[np.ix_(held, held)])
    variances = np.diag(matrix) - ((matrix[:, held] @ precision) * matrix[:, held]).sum(1)
    variances[held] = 1 / np.diag(precision)
    return np.sqrt(variances)


def _surveyed(profile: Profile, side: _Side, errors: Array, pressing: Array) -> Samples:
    """Tell a side what the profile's own walk has found already."""
    index, walk = side.index, profile.survey.samples[side.index]
    points, others = walk.x[:, profile.pois], np.arange(len(errors)) != index
    distances = side.sign * (walk.values - profile.values[index]) / errors[index]
    on_bound = (points[..., None] == profile.bounds).any(-1) & others
    ours = (distances > side.nearest) & on_bound[:, pressing & others].all(1)
    rises, slopes = np.maximum(walk.rises, 0.0), walk.slopes * side.sign * errors[index]
    for row in np.flatnonzero(ours)[:: int(side.sign)]:
        side.add(distances[row], rises[row], slopes[row], on_bound[row, ~pressing].any())
    samples = Samples(points, rises, np.outer(walk.slopes, ~others))
    return samples.rows(ours & ~on_bound.any(1) & (distances > 0.9))


def _explore(
    profile: Profile, batch: list[tuple[_Side, float]], errors: Array, pressing: Array
) -> Samples:
    """Fit at these distances, and tell each side what was found."""
    points = np.tile(profile.values, (len(batch), 1))
    is_held = np.tile(pressing, (len(batch), 1))
    for row, (side, distance) in enumerate(batch):
        points[row, side.index] += side.sign * distance * errors[side.index]
        is_held[row, side.index] = True
    points = np.clip(points, *profile.bounds.T)
    held = np.nonzero(is_held)[1].reshape(len(batch), -1)
    found = measure(profile, np.take_along_axis(points, held, 1), held)
    # Where a bound stops another B, the profile bends although the likelihood does not.
    stopped = (found.points[..., None] == profile.bounds).any(-1) & ~is_held
    for row, (side, distance) in enumerate(batch):
        slope = found.gradients[row, side.index] * side.sign * errors[side.index]
        side.add(distance, found.rises[row], slope, stopped[row].any())
    return found


def _spline(below: _Side, above: _Side, best: float, error: float) -> Spline:
    mirrored = below.rising()[:, ::-1] * [[-1.0], [-1.0], [1.0]]
    at, heights, slopes = np.hstack([mirrored, [[0.0], [0.0], [1.0]], above.rising()])
    knots = best + at * error
    # Near a wall, points can be too close for a float to part them.
    apart = np.concatenate([[True], (np.diff(knots) > 0) & (np.diff(heights) > 0)])
    knots, heights, slopes = knots[apart], heights[apart], slopes[apart] / error
    means = np.concatenate([[np.inf], np.diff(heights) / np.diff(knots), [np.inf]])
    steepest = 0.95 * STEEPEST_END * np.minimum(means[:-1], means[1:])
    return Spline(knots, heights, np.minimum(slopes, steepest))
