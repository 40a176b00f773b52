"""The profile of one quantity: the points at which it has been fitted, and what lies between.

Between two points the rise q is the cubic Hermite polynomial through their values and slopes.
Beyond them its root is continued straight. For a parabola of width σ that a bound cuts off with
the pull p, that root is √(q + p²), which grows by 1 for each σ.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from profilecov.arrays import NOT_ZERO, Array
from profilecov.fitting.objective import Minimum
from profilecov.profiles.crossings import FARTHEST

# Straight lines between so many look smooth in a plot. They are interpolated, and take no fits.
CURVE_POINTS = 200
# Straight lines between so many points follow a stretch's cubic to better than it follows q.
_SHARES = np.linspace(0, 1, 16, endpoint=False)
# In units of the distance that is known, where to look for a crossing beyond it.
_BEYOND = np.geomspace(1e-2, 30, 40)
# In σ: between the points of a walk outwards, and the least stretch that is worth dividing.
_SPACING, _LEAST = 1.4, 0.2
# In σ, to which the height of a ridge is found. A gap in an interval that is shallower is lost.
_RIDGE = 0.005
# Beyond this many σ, a stretch may be the rougher the further out it lies.
_CORE = 3.0
# Far fits are slow, so a step aims only this far past its goal: enough that one step is usually
# all.
OVERSHOOT = 1.15
# In σ. Between points this near, the fits' own error would decide the slope.
_SAME_VALUE = 1e-6
# An end's slope is limited to this many times its neighbours', which keeps the cubic from swinging.
_STEEPEST = 10
# In σ: as good as zero, but safe to divide by.
_NO_ROOT = 1e-9
# Shares of the way left to a wall. The rise grows as the logarithm there, so they fall
# geometrically.
_TO_WALL = [0.3, 0.09, 0.027]
# In σ: the root of a rise that is below what tells two minima apart.
_AS_LOW = 1e-3
# A new point keeps this far within its stretch, so that the stretch shrinks.
_MARGINS = 0.05, 0.95
# Over this factor in the value and this rise in σ, halving would take too many rounds.
_WIDE, _STEEP = 30, 100


@dataclass(frozen=True, eq=False)
class Curve:
    """Points of a profile, in rising order of the quantity.

    Attributes
    ----------
    centre, scale, bounds
        The best fit, the rough size of one σ, and the values between which it may be fitted.
    values, rises, slopes, x
        For each point the quantity, the rise of −2 ln L with its slope, and every parameter.
    """

    centre: float
    scale: float
    bounds: tuple[float, float]
    values: Array
    rises: Array
    slopes: Array
    x: Array

    @classmethod
    def at(cls, best: Minimum, index: int, scale: float) -> "Curve":
        """The curve of one parameter that has only the best fit."""
        value, bounds = best.x[[index]], (best.settings.lower[index], best.settings.upper[index])
        slope = 2 * best.gradient[[index]] * (value[0] in bounds)
        return cls(float(value[0]), scale, bounds, value, np.zeros(1), slope, best.x[None])

    def rows(self, chosen: Array) -> "Curve":
        """The curve with only some of its points."""
        columns = self.values, self.rises, self.slopes, self.x
        return Curve(self.centre, self.scale, self.bounds, *(column[chosen] for column in columns))

    def merged(self, values: Array, rises: Array, slopes: Array, x: Array) -> "Curve":
        """The curve with further points. Of two at one value, the new one is kept."""
        pairs = (values, self.values), (rises, self.rises), (slopes, self.slopes), (x, self.x)
        both = Curve(self.centre, self.scale, self.bounds, *map(np.concatenate, pairs))
        return both.rows(np.unique(both.values, return_index=True)[1])

    def unknown(self, values: Array) -> Array:
        """Those of these values, moved within the bounds, that are no point yet."""
        values = np.unique(np.clip(values, *self.bounds))
        # Nearly equal values would give the cubic a wild slope.
        gaps = np.abs(values[:, None] - self.values).min(axis=1, initial=np.inf)
        return values[gaps > _SAME_VALUE * np.minimum(self.scale, np.abs(values))]

    @cached_property
    def finite(self) -> "Curve":
        """The points with a finite rise. At a bound the slope can be infinite, and is limited."""
        known = self.rows(np.isfinite(self.rises + self.slopes))
        if len(known.values) < 2:
            return known
        chords, slopes = np.diff(known.rises) / np.diff(known.values), known.slopes.copy()
        limits = _STEEPEST * (np.abs(chords[[0, -1]]) + np.abs(slopes[[1, -2]]))
        slopes[[0, -1]] = slopes[[0, -1]].clip(-limits, limits)
        return replace(known, slopes=slopes)

    @cached_property
    def pull(self) -> float:
        """p, which is zero unless the best fit presses against a bound."""
        return float(np.abs(self.slopes[self.values == self.centre]).sum() * self.scale / 2)

    @cached_property
    def roots(self) -> tuple[Array, Array]:
        """√(q + p²) at each point, and its slope. At the best fit, that is the one upwards."""
        roots = np.sqrt(self.rises.clip(0) + self.pull**2)
        with np.errstate(invalid="ignore"):
            slopes = self.slopes / (2 * roots.clip(_NO_ROOT))
        return roots, np.where(self.values == self.centre, 1 / self.scale, slopes)

    def __call__(self, values: Array) -> tuple[Array, Array]:
        """The rises and their slopes, interpolated unless all the values are points."""
        rows = np.minimum(np.searchsorted(self.values, values), len(self.values) - 1)
        if not (is_new := self.values[rows] != values).any():
            return self.rises[rows], self.slopes[rows]
        known = self.finite
        within = values.clip(known.values[0], known.values[-1])
        rises, slopes = _hermite(known.values, known.rises, known.slopes, within)
        if (beyond := np.flatnonzero(values != within)).size:
            ends, distances = -1 * (values > within)[beyond], (values - within)[beyond]
            roots, steepness = (column[ends] for column in known.roots)
            outwards = np.where(within[beyond] == self.centre, 1.0, np.sign(distances))
            steepness = (steepness * outwards).clip(0)
            roots = roots + steepness * np.abs(distances)
            rises[beyond] = roots**2 - known.pull**2
            slopes[beyond] = 2 * roots * steepness * np.sign(distances)
        return np.where(is_new, rises, self.rises[rows]), slopes

    def path(self, values: Array) -> Array:
        """Every parameter at other values, as a start for the fits there."""
        known = self.finite
        if len(known.values) < 2:
            return known.x.repeat(len(values), axis=0)
        within, span = values.clip(known.values[0], known.values[-1]), np.ptp(known.values)
        tangents = np.gradient(
            known.x, known.values, axis=0, edge_order=2 if len(known.x) > 2 else 1
        )
        x, tangents = _hermite(known.values, known.x, tangents, within)
        return x + (values - within).clip(-span, span)[:, None] * tangents

    def evenly(self, low: float, high: float) -> tuple[Array, Array]:
        """Evenly spaced values with interpolated rises, for a plot; NaN beyond the points."""
        values, known = np.linspace(low, high, CURVE_POINTS), self.finite.values
        return values, np.where(values == values.clip(known[0], known[-1]), self(values)[0], np.nan)

    @cached_property
    def dense(self) -> tuple[Array, Array]:
        """Closely spaced values, also beyond the points, with interpolated rises."""
        known = self.finite.values
        between = (known[:-1, None] + np.diff(known)[:, None] * _SHARES).ravel()
        beyond = max(np.ptp(known), self.scale) * _BEYOND
        values = np.concatenate([known[0] - beyond[::-1], between, known[-1:], known[-1] + beyond])
        return values, self(values)[0]

    def next_values(self, far: float, tolerance: float, *, walls: bool = False) -> Array:
        """Where to fit next, to follow the profile to a rise of far² and make it smooth.

        `tolerance` is the cubic term of the root to accept, in σ. It is some 20 times the error of
        the cubic. With `walls`, it also closes in on values at which the likelihood is zero.
        """
        wanted = [self._outwards(far), self._rough(far, tolerance)]
        is_low = self.rises < far**2
        for inner, outer in ((slice(-1), slice(1, None)), (slice(1, None), slice(-1)))[: 2 * walls]:
            is_wall = is_low[inner] & ~np.isfinite(self.rises[outer])
            gaps = (self.values[inner] - self.values[outer])[is_wall]
            wanted.append((self.values[outer][is_wall] + np.outer(_TO_WALL, gaps)).ravel())
        return np.concatenate(wanted)

    def _outwards(self, far: float) -> Array:
        """The next values beyond the points, on each side where the rise is still below far²."""
        (roots, steepness), wanted = self.roots, []
        goal = np.hypot(far, self.pull) - self.pull
        for end, side in ((0, -1), (-1, 1)):
            height, distance = roots[end] - self.pull, abs(self.values[end] - self.centre)
            if not height < goal or distance > FARTHEST * self.scale:
                continue
            slope = steepness[end] * (side if distance else 1) * self.scale
            step = min(
                (OVERSHOOT * goal - height) / max(slope, _NO_ROOT),
                8 * distance / self.scale + 2 * goal,
            )
            count = int(np.ceil((OVERSHOOT - height / goal) * far / _SPACING))
            wanted += [
                self.values[end] + side * self.scale * step * np.arange(1, count + 1) / count
            ]
        return np.concatenate([np.zeros(0), *wanted])

    def _rough(self, far: float, tolerance: float) -> Array:
        """A value in each low stretch that has a ridge, or whose root is far from a parabola."""
        known = self.rows(np.isfinite(self.rises + self.slopes))
        (roots, steepness), values = known.roots, known.values
        widths, steps, sigmas = np.diff(values), np.diff(roots), np.sqrt(known.rises.clip(0))
        first, last = steepness[:-1] * widths, steepness[1:] * widths
        last[values[1:] == self.centre] *= -1
        # At another minimum that is as low as the best fit, the root has no one slope.
        is_kink = (roots < _AS_LOW) & (values != self.centre)
        first, last = np.where(is_kink[:-1], steps, first), np.where(is_kink[1:], steps, last)
        lower, higher = np.sort([sigmas[:-1], sigmas[1:]], axis=0)
        in_sigmas = (np.hypot(higher, known.pull) + _NO_ROOT) / (higher + _NO_ROOT)
        cubic = np.abs(first + last - 2 * steps) * in_sigmas
        size = np.abs([first, last, steps]).max(axis=0) * in_sigmas
        middle = np.minimum((lower + higher) / 2, lower + 2)
        is_rough = (cubic > tolerance * np.maximum(1.0, middle / _CORE) ** 4) & (size > _LEAST)
        with np.errstate(all="ignore"):
            # About halfway up the stretch; on a ridge, where the tangents meet.
            halfway = 0.5 + np.subtract(*np.nan_to_num(steps / [first, last]).clip(0, 3)) / 8
            meeting = np.nan_to_num((steps - last) / (first - last)).clip(*_MARGINS)
            has_ridge = (first > 0) & (last < 0) & (higher < far)
            has_ridge &= (first * meeting - steps.clip(0)) * in_sigmas > _RIDGE
            wanted = values[:-1] + widths * np.where(has_ridge, meeting, halfway)
            # Over orders of magnitude, the middle is the geometric one.
            ratios = values[1:] / values[:-1]
            is_wide = (ratios > 0) & (np.abs(np.log(ratios)) > np.log(_WIDE)) & (size > _STEEP)
            wanted = np.where(is_wide, values[:-1] * np.sqrt(ratios), wanted)
        return wanted[is_rough & (lower < far) | has_ridge]

    def dips(self, tolerance: float) -> Array:
        """The lowest point of each run in which the profile falls or levels off on the way out."""
        dips = []
        for side in (-1, 1):
            distances = side * (self.values - self.centre)
            rows = np.flatnonzero((distances >= 0) & np.isfinite(self.rises))[::side]
            rises, slopes = self.rises[rows], side * self.slopes[rows]
            widths = np.diff(distances[rows])
            gentlest = np.minimum(slopes[:-1], slopes[1:]).clip(0) * widths
            falls = (slopes[1:] * widths < -tolerance) | (np.diff(rises) < gentlest / 2 - tolerance)
            found = np.flatnonzero(falls) + 1
            runs = np.split(found, np.flatnonzero(np.diff(found) > 1) + 1)
            dips += [rows[run[rises[run].argmin()]] for run in runs if len(run)]
        return np.array(dips, dtype=int)


def _hermite(knots: Array, heights: Array, slopes: Array, values: Array) -> tuple[Array, Array]:
    """The cubic Hermite spline and its slope. SciPy's takes longer to set up than a small fit."""
    if len(knots) == 1:
        return heights.repeat(len(values), axis=0), slopes.repeat(len(values), axis=0)
    left = (np.searchsorted(knots, values, "right") - 1).clip(0, len(knots) - 2)
    shape = (-1,) + (1,) * (heights.ndim - 1)
    width = (knots[left + 1] - knots[left]).reshape(shape)
    share = (values - knots[left]).reshape(shape) / width
    chord, first, last = (heights[left + 1] - heights[left]) / width, slopes[left], slopes[left + 1]
    square, cube = 3 * chord - 2 * first - last, first + last - 2 * chord
    rise = width * share * (first + share * (square + share * cube))
    return heights[left] + rise, first + share * (2 * square + 3 * share * cube)


def level_crossings(values: Array, rises: Array, level: float) -> Array:
    """Where closely spaced rises pass a level, with their roots joined by straight lines."""
    misses = np.sqrt(rises.clip(0, 1 / NOT_ZERO)) - np.sqrt(level)
    left = np.flatnonzero((misses[:-1] < 0) != (misses[1:] < 0))
    shares = misses[left] / (misses[left] - misses[left + 1])
    return values[left] + shares * (values[left + 1] - values[left])
