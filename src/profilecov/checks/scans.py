"""What a cross-check keeps of the profile of each B, beside the Gaussian's."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from profilecov.arrays import Array
from profilecov.checks.parabola import Parabola
from profilecov.display import Table
from profilecov.intervals import SIGMA_68, SIGMA_95, Interval, piece_around
from profilecov.profiles.profiler import Profiler
from profilecov.profiles.walk import around, extended
from profilecov.results import Result

# The walk has fitted most of these already, and a cubic through them is smooth enough to draw.
_STEPS_PER_SIGMA = 2


@dataclass(frozen=True, eq=False)
class Scan(Result):
    """The profile likelihood of one parameter of interest, with every other parameter refitted.

    Attributes
    ----------
    points, rises, parabola
        Its values within the span, with the exact rise of −2 ln L there and the Gaussian's.
    interval
        Where the rise is 1 on either side of the best fit.
    cut
        Whether each of those ends is the parameter's own bound instead.
    pieces68, pieces95
        Every stretch in which the rise is below 1, and below 3.84.
    gaussian68, gaussian95
        The Gaussian's intervals, within the same bounds.
    confirmed
        A row for each end of an interval: its value, the rise there by MIGRAD, which is NaN if
        MIGRAD failed, and that by the exact profile.
    curve, curve_rises, curve_parabola
        Values over the span and the 95% interval, with both rises interpolated, for a plot.
    """

    points: Array
    rises: Array
    parabola: Array
    interval: tuple[float, float]
    cut: tuple[bool, bool]
    pieces68: tuple[Interval, ...]
    pieces95: tuple[Interval, ...]
    gaussian68: tuple[float, float]
    gaussian95: tuple[float, float]
    confirmed: Array
    curve: Array
    curve_rises: Array
    curve_parabola: Array

    @property
    def levels(self) -> tuple[tuple[int, tuple[Interval, ...], tuple[float, float]], ...]:
        """For 68 and 95: that number, the pieces of the interval, and the Gaussian's."""
        return (68, self.pieces68, self.gaussian68), (95, self.pieces95, self.gaussian95)

    @property
    def has_gaps(self) -> bool:
        """Whether a failed fit has left an end of an interval unknown."""
        return bool(np.isnan([(p.lower, p.upper) for p in self.pieces68 + self.pieces95]).any())

    def _figures(self) -> dict[str, Any]:
        return {key: it for key, it in super()._figures().items() if not key.startswith("curve")}

    def tables(self) -> list[Table]:
        columns = self.points, self.rises, self.parabola
        rows = [[f"{number:.4g}" for number in row] for row in zip(*columns, strict=True)]
        return [Table("Rise of -2 ln L", ("value", "profile", "Gaussian"), rows)]


def collect_scans(
    profile: Profiler, parabola: Parabola, span: float, confirmed: Sequence[Array]
) -> dict[str, Scan]:
    """The scan of each B to ± `span` errors. Most of its points are known from the intervals."""
    reach = np.append(np.arange(1, _STEPS_PER_SIGMA * span) / _STEPS_PER_SIGMA, span)
    walk = profile.walk
    grids = [around(curve, reach) for curve in walk.curves]
    sampled = extended(walk.curves, grids, walk.fit)
    narrow, wide = profile.ends([SIGMA_68, SIGMA_95])
    gaussian = np.stack([parabola.intervals(SIGMA_68), parabola.intervals(SIGMA_95)], axis=1)
    scans = {}
    for column, (name, samples) in enumerate(zip(profile.names, sampled, strict=True)):
        for last in (end.sample for end in (*narrow[column], *wide[column])):
            if len(samples.unknown(last.values)):
                samples = samples.merged(last.values, last.rises, last.slopes, last.x)
        pieces = [profile.between(column, ends[column]) for ends in (narrow, wide)]
        rises, slopes = parabola.profile(np.full(len(samples.values), column), samples.values)
        main = piece_around(pieces[0], profile.values[column])
        low, high = grids[column].min(), grids[column].max()
        within = (low <= samples.values) & (samples.values <= high)
        shown = np.array([low, high, *(end.value for end in wide[column])])
        shown = shown[np.isfinite(shown)].clip(*samples.values[[0, -1]])
        curve, curve_rises = samples.evenly(shown.min(), shown.max())
        scans[name] = Scan(
            samples.values[within],
            samples.rises[within],
            rises[within],
            (main.lower, main.upper),
            (main.lower_bound == name, main.upper_bound == name),
            pieces[0],
            pieces[1],
            tuple(gaussian[column, 0].tolist()),
            tuple(gaussian[column, 1].tolist()),
            confirmed[column],
            curve,
            curve_rises,
            replace(samples, rises=rises, slopes=slopes).evenly(curve[0], curve[-1])[1],
        )
    return scans
