"""The ranges that CLs allows, from toys thrown around the ends of the asymptotic ones."""

import math

import numpy as np

from profilecov.arrays import Array
from profilecov.inference.limits.asymptotic import Allowed
from profilecov.inference.limits.empirical import BEYOND_TOYS, Distributions, ToyPlan, distributions
from profilecov.inference.limits.formulas import QUANTILES
from profilecov.inference.limits.results import ClsCurve, Toys
from profilecov.inference.limits.signal import SignalFits
from profilecov.inference.many.jobs import Interrupted
from profilecov.intervals import Interval

# Between two steps ln CLs is a straight line to within the error of some thousand toys.
_GRID_RATIO = 1.2
# Toys do not move an end by a factor of a thousand, unless they find none.
_MOST_STEPS = 40
# With fewer toys than this in the tail that decides it, a limit is off by tens of percent.
_FEW_TOYS = 5


class ToyLimits:
    """Toys on a geometric grid in the distance from the middle of a range, or from no signal.

    They are thrown only at the steps that lead from each asymptotic end to the true one.

    Attributes
    ----------
    error
        The statistical error of the last end of the observed ranges.
    is_beyond_toys
        Whether an observed end rests on a point at which no background toy is like the data.
    """

    def __init__(self, level: float, plan: ToyPlan) -> None:
        self._level, self._plan = level, plan
        self.error, self.is_beyond_toys = 0.0, False
        self._points: dict[float, tuple[Array, float, int, bool]] = {}
        self._anchors: dict[tuple[float, bool], float] = {}

    def allowed(self, fits: SignalFits, guesses: Allowed) -> Allowed:
        """The ranges on one side, given the asymptotic ones."""
        try:
            return [
                tuple(filter(None, (self._range(fits, band, guess) for guess in ranges)))
                for band, ranges in enumerate(guesses)
            ]
        except Interrupted:
            raise Interrupted from None  # The toys of one grid point are no part of a limit.

    @property
    def curve(self) -> ClsCurve:
        """CLs at every value that has toys."""
        values = sorted(self._points)
        table = np.reshape([self._points[value][0] for value in values], (-1, 6))
        errors = np.array([self._points[value][1] for value in values])
        return ClsCurve(np.array(values), table[:, 0], table[:, 1:], errors)

    @property
    def toys(self) -> Toys:
        """The record of all the toys."""
        failed = sum(failed for _, _, failed, _ in self._points.values())
        return Toys(self._plan.count, self._plan.seed, failed)

    def notes(self) -> list[str]:
        """What this many toys cannot resolve."""
        notes = [BEYOND_TOYS] * self.is_beyond_toys
        if self._plan.count < (needed := math.ceil(_FEW_TOYS / (self._level * QUANTILES[0]))):
            notes.append(f"The lowest expected limit is rough with fewer than {needed} toys.")
        return notes

    def _range(self, fits: SignalFits, band: int, guess: Interval) -> Interval | None:
        """The range by toys; None if they exclude all of it."""
        ends = [guess.lower, guess.upper]
        starts_at_zero = 0 in ends and not fits.null
        for side, is_cut in enumerate([guess.lower_bound, guess.upper_bound]):
            end, other = (guess.upper, guess.lower) if side else (guess.lower, guess.upper)
            if is_cut or not 0 < abs(end) < math.inf:
                continue
            middle = (
                (end + other) / 2 if math.isfinite(other) else end + math.copysign(end / 2, other)
            )
            found = self._end(fits, band, 0.0 if starts_at_zero else middle, end)
            if found is None and not starts_at_zero:
                return None
            ends[side] = found or 0.0
        return guess._replace(lower=ends[0], upper=ends[1])

    def _end(self, fits: SignalFits, band: int, middle: float, guess: float) -> float | None:
        """Where CLs falls to the level on the way out from `middle`; None if it starts below."""
        anchor = self._anchors.setdefault((middle, guess > middle), guess - middle)
        bounds = fits.settings.lower[fits.index], fits.settings.upper[fits.index]

        def at(step: int) -> float:
            value = float(np.clip(middle + anchor * _GRID_RATIO**step, *bounds))
            if value not in self._points:
                self._points[value] = distributions(fits, value, self._plan, _summary)
            return value

        step = round(math.log((guess - middle) / anchor, _GRID_RATIO))
        direction = 1 if self._points[at(step)][0][band] > self._level else -1
        for _ in range(_MOST_STEPS):
            inner, outer = map(at, sorted([step, step := step + direction]))
            (allowed, inner_error, _, _), (excluded, outer_error, _, is_beyond) = (
                self._points[inner],
                self._points[outer],
            )
            if inner == outer and direction > 0:
                return outer
            if allowed[band] > self._level >= excluded[band]:
                share, slope = _crossing(allowed[band], excluded[band], self._level)
                if band == 0:
                    error = (1 - share) * inner_error + share * outer_error
                    self.error = float(error / slope * abs(outer - inner))
                    self.is_beyond_toys |= is_beyond
                return float(inner + share * (outer - inner))
        return math.copysign(math.inf, anchor) if direction > 0 else None


def _summary(found: Distributions) -> tuple[Array, float, int, bool]:
    cls, error = found.cls()
    return np.array([cls, *found.expected_cls()]), error, found.toys.failed, found.is_beyond_toys


def _crossing(allowed: float, excluded: float, level: float) -> tuple[float, float]:
    """At what share of a step CLs falls to `level`, and by how much it falls per step there."""
    if not excluded:
        return 1 - level / allowed, allowed
    fall = math.log(allowed / excluded)
    return math.log(allowed / level) / fall, level * fall
