"""CLs and the ranges that it allows, from the asymptotic formulas with as few fits as possible.

CLs = CLs+b / CLb (Read, J. Phys. G 28 (2002) 2693). By `formulas`, both tails follow from the test
statistic on the observed data and on the Asimov data. A limit is where CLs falls to its level.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from profilecov.arrays import Array
from profilecov.errors import FitError, naming
from profilecov.fitting.objective import LOWER
from profilecov.fitting.threads import numerics
from profilecov.intervals import Interval
from profilecov.limits import formulas
from profilecov.limits.results import ClsCurve
from profilecov.limits.signal import Signal, SignalFits
from profilecov.profiles.crossings import FARTHEST
from profilecov.profiles.curve import Curve
from profilecov.profiles.ends import find_ends, intervals_between
from profilecov.profiles.minima import KnownMinima, ProfilePoints
from profilecov.profiles.profiler import MOST_MOVES
from profilecov.profiles.walk import Walk, extended, rough_scales

# The ranges that are allowed: by the data, and then for each of the five expected bands.
Allowed = list[tuple[Interval, ...]]

# In errors. A signal may be in any unit, and where it hardly matters its error is not known.
_FARTHEST_OF_PLAIN = 1e9
# Each is two fits, and ln CLs is smooth enough between them to be drawn.
_CURVE_POINTS = 31
# The relative step for the slope of the formulas, which only steers the search.
_DIFFERENCE = 1e-6
# Rough fits bracket a Gaussian's limit by these factors. Poisson tails put the true one higher.
_BELOW, _ABOVE = 0.9, 1.4
# The guide goes this factor beyond those fits, in steps of some 2%. It takes no fits.
_GUIDE_RANGE, _GUIDE_POINTS = 30, 400


class Asymptotics:
    """The test statistic on the observed data and on the background's Asimov data."""

    def __init__(self, fits: SignalFits) -> None:
        self.fits, self._tilde = fits, fits.test_stat == "qtilde"
        (self.background,), (nll,) = fits.hypotheses(fits.null)
        fits.require_possible(fits.null, nll)
        self.asimov_data, self._asimov_least = fits.likelihood.asimov_data(self.background)
        self._begin()

    def _begin(self) -> None:
        """The two profiles, with only their minima."""
        fits, zero = self.fits, np.zeros(1)
        self._best, (scale,) = fits.best, rough_scales(fits.known, [fits.index], bounded=False)
        observed = Curve.at(fits.best, fits.index, scale)
        asimov = Curve(
            fits.null, scale, observed.bounds, zero + fits.null, zero, zero, self.background[None]
        )
        self._curves = self._guides = [observed, asimov]

    def _fit(self, observed: Array, asimov: Array, *, rough: bool = False) -> None:
        """Add fits at these μ, on the observed and the Asimov data, in one call of the engine."""
        fits, wanted = self.fits, [observed[self.fits.counts(observed)], asimov]
        wanted = [
            np.array(sorted({*values.tolist()}.difference(curve.values.tolist())))
            for values, curve in zip(wanted, self._curves, strict=True)
        ]
        if not any(map(len, wanted)):
            return
        starts = np.vstack([curve.path(v) for curve, v in zip(self._guides, wanted, strict=True)])
        points, others = fits.at(wanted[0], self.asimov_data, wanted[1], starts, rough=rough)
        if fits.best is not self._best:
            self._begin()
        both = points, ProfilePoints.of(others, np.array([fits.index]), self._asimov_least)
        new = [(v, p.rises, p.slopes[:, 0], p.x) for v, p in zip(wanted, both, strict=True)]
        # Rough fits give the next starts, but may be local minima, and so count for nothing else.
        self._guides = [curve.merged(*own) for curve, own in zip(self._guides, new, strict=True)]
        if not rough:
            self._curves = [
                curve.merged(*own) for curve, own in zip(self._curves, new, strict=True)
            ]

    def _statistics(self, values: Array, curves: Sequence[Curve]) -> Array:
        """By data set, q and its slope at these μ, which are interpolated if they are no points."""
        found = np.array([curve(values) for curve in curves])
        found[0] = np.where(self.fits.counts(values), found[0], 0.0)
        found[:, 0] = np.maximum(found[:, 0], 0.0)
        return found

    def statistics(self, values: Array) -> tuple[Array, Array]:
        """q on the observed and on the Asimov data, fitted at each of these μ."""
        for _ in range(2):  # If a fit moves μ̂, further values may lie beyond it.
            self._fit(values, values)
        q, q_asimov = self._statistics(values, self._curves)[:, 0]
        return q, q_asimov

    def cls(self, values: Array) -> tuple[Array, Array]:
        """The observed CLs at each of these μ, and a row of the five expected."""
        q, q_asimov = self.statistics(values)
        return np.exp(formulas.log_cls(q, q_asimov, self._tilde)), formulas.expected_cls(q_asimov)

    def _tested(self, values: Array, curves: Sequence[Curve]) -> Array:
        """The rises that decide the observed and the expected limits, each with its slope.

        For the first, CLs is put as an equivalent rise, whose root is nearly straight.
        """
        (q, slope), (q_asimov, asimov_slope) = found = self._statistics(values, curves)
        with np.errstate(all="ignore"):
            step = _DIFFERENCE * (q + q_asimov) / (np.abs(slope) + np.abs(asimov_slope))
            steps = np.where(np.isfinite(step), step, 0.0) * [[0.0], [1.0]]
            beside = np.abs(q + steps * slope), np.abs(q_asimov + steps * asimov_slope)
            here, there = formulas.equivalent_rise(formulas.log_cls(*beside, self._tilde))
            found[0] = here, np.where(steps[1] > 0, (there - here) / step, 0.0)
        return found

    def allowed(self, level: float, also: Sequence[float] = ()) -> Allowed:
        """The ranges in which CLs is above `level`. The values `also` are fitted on the way."""
        fits = self.fits
        is_thorough = fits.likelihood.may_turn or bool(fits.signal.null)
        for _ in range(MOST_MOVES):
            best = self._best
            with numerics():
                found = self._ranges(level, np.array(also), is_thorough)
            # No CLs is above `level` where q is above −2 ln level.
            places = fits.known.rivals.x[fits.known.rises < -2 * math.log(level), fits.index]
            places = places[fits.counts(places)]
            is_missed = any(all(not i.lower <= at <= i.upper for i in found[0]) for at in places)
            if best is self._best and (is_thorough or not is_missed):
                return found
            is_thorough |= best is self._best
        with naming(fits.likelihood.label):
            raise FitError(
                "The fits keep ending below the best fit, so there is no limit. Look at the "
                "likelihood with Profile, and bound or fix what runs away."
            )

    def _ranges(self, level: float, also: Array, is_thorough: bool) -> Allowed:
        fits, guides, farthest = self.fits, None, FARTHEST
        # For q, the fit may go on past no signal, but no test does.
        lower, upper = self._curves[0].bounds
        if not fits.signal.null:
            lower, upper = (0.0, upper) if fits.side > 0 else (lower, 0.0)
        if is_thorough:
            self._walk()
            values = self._curves[1].values
            values = values[(lower <= values) & (values <= upper)]
            tested = self._tested(values, self._curves)
        else:
            guides, farthest = self._guides_for(level), _FARTHEST_OF_PLAIN
            values, tested = np.zeros(1), np.zeros((2, 2, 1))
        nothing = np.zeros((len(values), 0))
        curves = [
            Curve(fits.null, curve.scale, (lower, upper), values, rises, slopes, nothing)
            for curve, (rises, slopes) in zip(self._curves, tested, strict=True)
        ]

        def fit(columns: Array, values: Array) -> ProfilePoints:
            self._fit(np.append(values[columns == 0], also), np.append(values, also))
            rises, slopes = np.where(columns == 0, *self._tested(values, self._curves))
            return ProfilePoints(
                rises, slopes[:, None], (nothing := np.zeros((len(values), 0))), nothing, {}
            )

        levels = [
            [float(formulas.equivalent_rise(math.log(level)))],
            formulas.expected_rises(level).tolist(),
        ]
        (observed,), expected = find_ends(curves, levels, fit, guides, farthest)
        for end in (end for ends in (observed, *expected) for end in ends if np.isnan(end.value)):
            problem = "The search for the limit does not settle. Scan the values with hypotest."
            raise fits.signal.failure(end.sample.values[0], problem)
        return [
            intervals_between(ends, [fits.name if e.is_cut and e.value else None for e in ends])
            for ends in (observed, *expected)
        ]

    def _guides_for(self, level: float) -> list[tuple[Array, Array]]:
        """Both tested rises along μ, from rough fits around the limits of a Gaussian."""
        observed, side = self._guides[0], self.fits.side
        roots, start = np.sqrt(formulas.expected_rises(level)), max(side * observed.centre, 0.0)
        spread = np.geomspace(_BELOW * roots[0], _ABOVE * roots[-1], 5) * observed.scale
        excess = side * observed.centre / observed.scale - observed.pull
        limit = formulas.gaussian_limit(excess, level) * observed.scale
        around = start + (limit - start) * np.array([_BELOW, _ABOVE])
        spread = np.append(spread, around[: 2 * (limit > spread[-1])])
        self._fit(*((side * v).clip(*observed.bounds) for v in (around, spread)), rough=True)
        values = (
            side
            * np.append(
                0.0,
                np.geomspace(spread[0] / _GUIDE_RANGE, spread[-1] * _GUIDE_RANGE, _GUIDE_POINTS),
            )[::side]
        )
        return [(values, rises) for rises, _ in self._tested(values, self._guides)]

    def _walk(self) -> None:
        """Follow both profiles around all their minima, and fit each where the other was."""
        fits = self.fits
        expected = fits.likelihood.with_data(self.asimov_data)
        background = expected.minimize(replace(fits.settings, inits=self.background))
        both = fits.known, KnownMinima(expected, background)
        walks = [Walk(known, [fits.index], rough_scales(known, [fits.index])) for known in both]
        values = np.unique([fits.null, *(value for w in walks for value in w.curves[0].values)])
        curves = [extended(walk.curves, [values], walk.fit)[0] for walk in walks]
        fits.known = fits.known.at_lowest()
        if fits.best is self._best:
            failed = np.concatenate([curve.values[np.isnan(curve.rises)] for curve in curves])
            self._curves = self._guides = [c.rows(~np.isin(c.values, failed)) for c in curves]
        else:
            self._begin()


def allowed_on(
    signal: Signal, side: int, test_stat: str, level: float, also: Sequence[float] = ()
) -> tuple[Asymptotics, Allowed]:
    """The allowed ranges on one side. An upper bound that would cut one short is lifted."""
    asymptotics = Asymptotics(SignalFits(signal, test_stat, side, max(also, default=0.0)))
    allowed = asymptotics.allowed(level, also)
    if side > 0 and any(ranges[-1].upper_bound for ranges in allowed):
        asymptotics = Asymptotics(SignalFits(signal, test_stat, side, math.inf))
        allowed = asymptotics.allowed(level, also)
    return asymptotics, allowed


def joined(ranges: Iterable[Interval]) -> tuple[Interval, ...]:
    """The ranges in rising order, with those that touch made one."""
    found: list[Interval] = []
    for stretch in sorted(ranges, key=lambda each: each[:2]):
        if not found or found[-1].upper < stretch.lower:
            found.append(stretch)
        elif found[-1].upper < stretch.upper:
            found[-1] = found[-1]._replace(upper=stretch.upper, upper_bound=stretch.upper_bound)
    return tuple(found)


def highest(ranges: Sequence[Interval]) -> float:
    """The upper limit: the end of the highest range, unless that is as far as a formula goes."""
    return math.inf if ranges[-1].upper_bound else ranges[-1].upper


def best_fit(sides: Sequence[Asymptotics]) -> float:
    """The value that fits best on either side. Of two that tie, it is the positive one."""
    fits = min((side.fits for side in sides), key=lambda own: own.best.nll + LOWER * (own.side < 0))
    return float(fits.likelihood.reported(fits.best.x[None])[0, fits.index])


def trace(sides: Sequence[Asymptotics], allowed: Allowed) -> ClsCurve:
    """CLs over all the ranges, with points at their ends."""
    ends = np.array([stretch[:2] for ranges in allowed for stretch in ranges])
    marks = np.append(ends, ends.mean(axis=1)[ends.all(axis=1)])
    marks, parts = marks[np.isfinite(marks)], []
    for asymptotics in sides:
        fits = asymptotics.fits
        own = np.abs(marks[fits.side * marks > 0])
        sizes = np.linspace(0, 1.2 * (own.max(initial=0) or 1.0), _CURVE_POINTS)
        if fits.signal.null:
            sizes = np.linspace(own.min(initial=1) / 2, 3 * own.max(initial=1), _CURVE_POINTS)
        values = fits.side * np.append(sizes, own) + 0.0
        values = values.clip(fits.settings.lower[fits.index], fits.settings.upper[fits.index])
        parts.append((values, *asymptotics.cls(values)))
    values, observed, expected = map(np.concatenate, zip(*parts, strict=True))
    values, rows = np.unique(values, return_index=True)
    return ClsCurve(values, observed[rows], expected[rows], np.zeros(len(values)))
