"""Straightening each B by its own profile: u = ±√q, as a rising spline.

For a B that presses on a bound, q = (u + p)² − p², where p is the pull of its Gaussian there. The
other B that press on theirs are held, since the profile would have a kink where they let go.
"""

from dataclasses import dataclass, field

import numpy as np

from profilecov.gaussian.arrays import Array
from profilecov.gaussian.covariance import Covariance
from profilecov.gaussian.surrogate.splines import STEEPEST_END, Spline, Splines
from profilecov.inference.profile import Profile
from profilecov.inference.surrogates.samples import REACH, Samples, measure

_MOST_ROUNDS = 8
# The least rise of u for each factor e in distance, which leaves a fit no plateau to stop on.
_TILT = 0.02
# In units of the error. A profile that is still low this far out has levelled off.
_FURTHEST = 1e3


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

    def table(self) -> Array:
        """The distances, heights and slopes, outwards."""
        return np.array([(at, *self.known[at]) for at in sorted(self.known)]).T

    def add(self, distance: float, rise: float, slope: float, bent: bool) -> None:
        if np.isfinite(rise) and not bent:
            height = float(self.height(rise))
            self.known[distance] = height, slope / (2 * max(height + self.pull, 1e-9))
        elif distance > max(self.known) and distance <= self.end:
            self.wall = not np.isfinite(rise)
            self.end = distance if self.wall else max(self.known)

    def wanted(self, seeds: Array, tolerance: float) -> list[float]:
        """The distances to look at next: the seeds, then rough stretches and what lies beyond."""
        at, heights, slopes = self.table()
        if len(self.tried) == 1:
            # Nearer than this to the best fit, a rise is mostly rounding.
            nearest = 0.01 * self.height(1.0)
            distances = np.minimum(self.height(seeds**2), self.end) * (self.end > nearest)
        else:
            distances = self._rough(at, heights, slopes, tolerance)
            if heights[-1] < self.height(0.8 * seeds[-1] ** 2) and at[-1] < _FURTHEST:
                further = np.minimum(at[-1] * np.array([1.5, 2.5, 4.0]), self.end)
                if self.wall:
                    further = self.end - (self.end - at[-1]) * 0.3 ** np.arange(1, 4)
                distances = np.concatenate([distances, further])
        fresh = sorted(set(distances.tolist()) - self.tried)
        self.tried.update(fresh)
        return fresh

    def _rough(self, at: Array, heights: Array, slopes: Array, tolerance: float) -> Array:
        """A point halfway up each stretch whose cubic is far from a parabola."""
        widths, steps = np.diff(at), np.diff(heights)
        sigmas = np.sqrt(heights * (heights + 2 * self.pull))
        in_sigmas = (heights[1:] + self.pull + 1e-9) / (sigmas[1:] + 1e-9)
        cubic = np.abs((slopes[:-1] + slopes[1:]) * widths - 2 * steps) * in_sigmas
        allowed = tolerance * np.maximum(1.0, sigmas[:-1] / REACH) ** 4
        rough = (cubic > allowed) & (np.maximum(widths, np.abs(steps)) * in_sigmas > 0.1)
        flatness = np.clip(
            [steps / widths / np.maximum(s, 1e-9) for s in (slopes[:-1], slopes[1:])], 0, 3
        )
        return (at[:-1] + widths * (0.5 + (flatness[0] - flatness[1]) / 8))[rough]

    def rising(self) -> Array:
        """The table without the best fit, with the rising heights that are nearest at worst."""
        at, heights, slopes = self.table()
        tilt = _TILT * np.arcsinh(at)
        level = np.maximum(heights - tilt, 0.0)
        level = (np.maximum.accumulate(level) + np.minimum.accumulate(level[::-1])[::-1]) / 2
        slopes = np.where(np.abs(level + tilt - heights) < 1e-9, slopes, 0.0)
        return np.array([at, level + tilt, np.maximum(slopes, _TILT / np.hypot(1, at))])[:, 1:]


def _plan(size: int) -> tuple[Array, float]:
    """The first points in σ, and the roughness to accept. With one B the spline is all there is."""
    if size == 1:
        return np.array([0.7, 1.5, 2.3, 3.2, 4.5, 6.0, 8.0]), 0.01
    return (np.array([1.5, 3.0, 5.0]), 0.05) if size <= 12 else (np.array([2.0, 4.0]), 0.2)


def own_profiles(profile: Profile, gaussian: Covariance) -> tuple[Splines, Samples]:
    """A spline for each B, and the exact points that they were made from."""
    best, size, pressing = profile.values, len(profile), gaussian.slope != 0
    errors = _errors_with_others_held(gaussian.matrix, pressing)
    sides = [
        _Side(index, sign, abs(gaussian.slope[index]) * error, abs(bound - best[index]) / error)
        for index, error in enumerate(errors)
        for sign, bound in zip((-1.0, 1.0), profile.bounds[index], strict=True)
    ]
    samples, plan = Samples(np.empty((0, size)), np.empty(0), np.empty((0, size))), _plan(size)
    for _ in range(_MOST_ROUNDS):
        wanted = [(side, distance) for side in sides for distance in side.wanted(*plan)]
        if not wanted:
            break
        # One call holds the same number of B in every row.
        for presses in (False, True):
            if batch := [pair for pair in wanted if pressing[pair[0].index] == presses]:
                samples += _explore(profile, batch, errors, pressing)
    splines = Splines(
        _spline(*sides[2 * index : 2 * index + 2], best[index], errors[index])
        for index in range(size)
    )
    return splines, samples


def _errors_with_others_held(matrix: Array, held: Array) -> Array:
    """Each B's error when those in `held`, apart from itself, are fixed."""
    precision = np.linalg.inv(matrix[np.ix_(held, held)])
    variances = np.diag(matrix) - ((matrix[:, held] @ precision) * matrix[:, held]).sum(1)
    variances[held] = 1 / np.diag(precision)
    return np.sqrt(variances)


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
