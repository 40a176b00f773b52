"""The stretches of each B in which the profile stays below a level."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from profilecov.gaussian.arrays import Array
from profilecov.inference.profile.crossings import find_crossings
from profilecov.inference.profile.findings import Piece
from profilecov.inference.profile.survey import Samples, Survey

# By how much, in σ, the pull on a bound must change on the way to an end for the bound to matter.
_FELT = 0.02


@dataclass(frozen=True, eq=False)
class End:
    """One end of a piece, with the parameter whose bound sets it, and the last fit beside it.

    `rise` is the level, unless a bound comes first or the likelihood drops to zero there.
    """

    value: float
    rise: float
    bound: str | None
    sample: Samples


@dataclass(frozen=True, eq=False)
class Interval:
    """All ends of one B's interval at one level, in rising order: two for each piece."""

    ends: tuple[End, ...]

    @property
    def pieces(self) -> tuple[Piece, ...]:
        """The stretches between the ends."""
        return tuple(
            Piece(low.value, high.value, low.bound, high.bound)
            for low, high in zip(self.ends[::2], self.ends[1::2], strict=True)
        )


def find_intervals(survey: Survey, levels: Sequence[float]) -> list[list[Interval]]:
    """For each B, its interval at each rise in `levels`. All ends are sought together."""
    brackets = [
        (column, number, *bracket)
        for column, samples in enumerate(survey.samples)
        for number, found in enumerate(_brackets(samples, levels))
        for bracket in found
    ]
    table = np.array(brackets)
    columns, numbers = table[:, :2].T.astype(int)
    sides, origins, widths, guesses = table[:, 2:].T
    held, units = survey.pois[columns], survey.errors[columns]
    lower, upper = survey.bounds[columns].T
    walls = np.where(sides < 0, lower, upper)
    # For each end, the latest fit that had a finite rise.
    best, (tried, rises, slopes) = survey.branches.best, np.zeros((3, len(table)))
    x, gradient = np.tile(best.x, (len(table), 1)), np.tile(best.gradient, (len(table), 1))
    tried[:] = best.x[held]

    def probe(rows: Array, positions: Array) -> tuple[Array, Array]:
        steps = (sides * units)[rows]
        places = (origins[rows] + positions * steps).clip(lower[rows], upper[rows])
        points = survey.evaluate(columns[rows], places)
        found = np.isfinite(points.rises)
        kept = rows[found]
        tried[kept], rises[kept], x[kept] = places[found], points.rises[found], points.x[found]
        slopes[kept], gradient[kept] = points.slopes[found, 0], points.gradient[found]
        return points.rises, points.slopes[:, 0] * steps

    wanted = np.array(levels)[numbers]
    positions, cut = find_crossings(
        probe,
        wanted,
        np.where(np.isnan(guesses), 1.0, guesses / units),
        np.zeros(len(table)),
        widths / units,
        np.abs(walls - origins) / units,
    )
    values = np.where(cut, walls, origins + positions * sides * units)
    names, setters = survey.branches.fittable.names, _setters(survey, held, x, gradient)
    setters = np.where(cut, held, np.where(np.isfinite(values), setters, -1))
    reached = np.where(cut | (np.abs(rises / wanted - 1) > 0.01), rises, wanted)
    ends: list[list[list[End]]] = [[[] for _ in levels] for _ in survey.pois]
    for row, setter in enumerate(setters):
        sample = Samples(tried[[row]], rises[[row]], slopes[[row]], x[[row]])
        bound = names[setter] if setter >= 0 else None
        end = End(float(values[row]), float(reached[row]), bound, sample)
        ends[columns[row]][numbers[row]].append(end)
    return [[Interval(tuple(found)) for found in column] for column in ends]


def _brackets(samples: Samples, levels: Sequence[float]) -> list[list[tuple[float, ...]]]:
    """For each level and end: its side, the last value inside, and distances from there.

    The distances are to the first value outside and to a guess of the end.
    """
    known, spline = ~np.isnan(samples.rises), samples.spline()
    values = np.array([-np.inf, *samples.values[known], np.inf])
    found = []
    for level in levels:
        within = np.array([False, *(samples.rises[known] < level), False])
        roots = np.zeros(0) if spline is None else spline.solve(level)
        brackets: list[tuple[float, ...]] = []
        for left in np.flatnonzero(within[:-1] != within[1:]):
            side, origin = (1, values[left]) if within[left] else (-1, values[left + 1])
            width = values[left + 1] - values[left]
            # A sample that lies on the level has its root beside it, on either side.
            ahead = side * (roots - origin) / width
            ahead = ahead[(ahead > -1e-9) & (ahead < 1 + 1e-9)].clip(0, 1)
            guess = width * (ahead.min() if len(ahead) else 0.5) if width < np.inf else np.nan
            brackets.append((side, origin, width, guess))
        found.append(brackets)
    return found


def _setters(survey: Survey, held: Array, x: Array, gradient: Array) -> Array:
    """For each fit, the other parameter whose bound holds it back most, or −1.

    One that presses on its bound just as it does at the best fit has nothing to do with this B.
    """
    settings, best = survey.branches.fittable.settings, survey.branches.best
    sharpness = np.sqrt(np.abs(best.hessian.diagonal())).clip(1e-150)
    gaps = np.where(gradient > 0, x - settings.lower, settings.upper - x)
    pressing = ~settings.fixed & (gaps < 1e-6 * np.minimum(1 / sharpness, 1 + np.abs(x)))
    pressing[np.arange(len(held)), held] = False
    change = np.minimum(np.abs(gradient - best.gradient), np.abs(gradient)) / sharpness
    felt = np.where(pressing, np.nan_to_num(change), 0.0)
    return np.where(felt.max(axis=1) > _FELT, felt.argmax(axis=1), -1)
