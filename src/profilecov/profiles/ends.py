"""Likelihood-ratio intervals: the ends of the stretches in which q stays below given levels.

By Wilks's theorem q ≤ n² is the interval at n σ. MINOS defines its errors in the same way.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from profilecov.arrays import Array
from profilecov.intervals import Interval
from profilecov.profiles.crossings import FARTHEST, find_crossings
from profilecov.profiles.curve import Curve, level_crossings
from profilecov.profiles.walk import Fitter, extended

# Each look fits where the cubic dips between two points. One settles it, unless it finds more.
_MOST_LOOKS = 3
# A unit of so many widths of a bracket still leaves a position in it thirteen digits.
_MOST_WIDTHS = 1e3
# The search ends within 0.2% of its level, so a fit further off has met a jump.
_AT_LEVEL = 0.01
# The share of a bracket by which rounding can put a crossing outside it.
_ON_POINT = 1e-9


@dataclass(frozen=True, eq=False)
class End:
    """One end of a stretch. Its `value` is infinite if there is none, and NaN if a fit failed.

    Attributes
    ----------
    rise
        The level, unless a bound comes first or the likelihood drops to zero there.
    is_cut
        Whether it is the quantity's own bound.
    sample, gradient
        The last fit beside it, as a curve of one point, and the gradient of −ln L there if known.
    """

    value: float
    rise: float
    is_cut: bool
    sample: Curve
    gradient: Array | None


def intervals_between(ends: Sequence[End], bounds: Sequence[str | None]) -> tuple[Interval, ...]:
    """The stretches between pairs of ends, with the parameter whose bound sets each end."""
    return tuple(
        Interval(ends[low].value, ends[low + 1].value, bounds[low], bounds[low + 1])
        for low in range(0, len(ends), 2)
    )


def find_ends(
    curves: Sequence[Curve],
    levels: Sequence[Sequence[float]],
    fit: Fitter,
    guides: Sequence[tuple[Array, Array]] | None = None,
    farthest: float = FARTHEST,
) -> list[list[list[End]]]:
    """By curve and by each of its levels, all ends in rising order. They are sought together.

    The points of a curve bracket its ends, and each end is then fitted. Where to try first is read
    off the curves, or off `guides`: closely spaced values with rises that are only estimates.
    """
    for _ in range(0 if guides else _MOST_LOOKS):
        hidden = [_hidden(curve, own) for curve, own in zip(curves, levels, strict=True)]
        curves = extended(curves, hidden, fit)
    guides = guides or [curve.dense for curve in curves]
    ends: list[list[list[End]]] = [[[] for _ in own] for own in levels]
    brackets = [
        (column, number, level, *bracket)
        for column, curve in enumerate(curves)
        for number, level in enumerate(levels[column])
        for bracket in _brackets(curve, level, level_crossings(*guides[column], level))
    ]
    table = np.array(brackets).reshape(-1, 7)
    columns, numbers, inner = table[:, [0, 1, 3]].T.astype(int)
    wanted, sides, widths, guesses = table[:, [2, 4, 5, 6]].T
    samples = [
        curves[column].rows(np.array([row])) for column, row in zip(columns, inner, strict=True)
    ]
    gradients: list[Array | None] = [None] * len(table)
    origins = np.array([sample.values[0] for sample in samples])
    # The σ of a best fit that has run off is so large that a bracket would be lost in rounding.
    units = np.minimum(np.array([curve.scale for curve in curves])[columns], _MOST_WIDTHS * widths)
    lower, upper = np.array([curve.bounds for curve in curves])[columns].T
    walls = np.where(sides < 0, lower, upper)
    # An end that is a point on a bound needs no further fit.
    values, cut = walls.copy(), origins == walls
    lines = np.flatnonzero(~cut)

    def probe(chosen: Array, positions: Array) -> tuple[Array, Array]:
        rows = lines[chosen]
        steps = (sides * units)[rows]
        places = (origins[rows] + positions * steps).clip(lower[rows], upper[rows])
        points = fit(columns[rows], places)
        for row in np.flatnonzero(np.isfinite(points.rises)):
            figures = (
                each[[row]] for each in (places, points.rises, points.slopes[:, 0], points.x)
            )
            sample = samples[rows[row]]
            samples[rows[row]] = Curve(sample.centre, sample.scale, sample.bounds, *figures)
            gradients[rows[row]] = points.gradient[row]
        return points.rises, points.slopes[:, 0] * steps

    starts, outside, rooms, zeros = (
        (distances / units)[lines]
        for distances in (guesses, widths, np.abs(walls - origins), -sides * origins)
    )
    positions, cut[lines] = find_crossings(
        probe, wanted[lines], starts, 0 * starts, outside, rooms, zeros=zeros, farthest=farthest
    )
    values[lines] = np.where(
        cut[lines], walls[lines], origins[lines] + positions * (sides * units)[lines]
    )
    for row, sample in enumerate(samples):
        is_level = not cut[row] and abs(sample.rises[0] / wanted[row] - 1) < _AT_LEVEL
        rise = wanted[row] if is_level else sample.rises[0]
        end = End(float(values[row]), float(rise), bool(cut[row]), sample, gradients[row])
        ends[columns[row]][numbers[row]].append(end)
    return ends


def _hidden(curve: Curve, levels: Sequence[float]) -> Array:
    """Where the curve passes a level and comes back between two points, as far as it knows."""
    wanted, known = [], curve.values
    for level in levels:
        crossings = level_crossings(*curve.dense, level)
        stretches = np.searchsorted(known, crossings)
        twice = (stretches[1:] == stretches[:-1]) & (stretches[1:] % len(known) > 0)
        wanted.append((crossings[1:] + crossings[:-1])[twice] / 2)
    return np.concatenate(wanted)


def _brackets(curve: Curve, level: float, guesses: Array) -> list[tuple[float, ...]]:
    """For each end: the last point inside, the side, and how far outside and a guess are."""
    rows = np.flatnonzero(~np.isnan(curve.rises))
    values = np.array([-np.inf, *curve.values[rows], np.inf])
    within = np.array([False, *(curve.rises[rows] < level), False])
    brackets: list[tuple[float, ...]] = []
    for left in np.flatnonzero(within[:-1] != within[1:]):
        side, inner = (1, left) if within[left] else (-1, left + 1)
        width, ahead = values[left + 1] - values[left], side * (guesses - values[inner])
        # A point that lies on the level has its crossing beside it, on either side.
        slack = _ON_POINT * min(width, curve.scale)
        ahead = ahead[(ahead > -slack) & (ahead < width + slack)].clip(0, width)
        otherwise = width / 2 if width < np.inf else max(curve.scale, np.ptp(curve.values))
        brackets.append((rows[inner - 1], side, width, ahead.min() if len(ahead) else otherwise))
    return brackets
