"""CLs and the ranges that it allows, from the asymptotic formulas with as few fits as possible."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from profilecov.errors import FitError, naming
from profilecov.fitting.threads import numerics
from profilecov.gaussian.algebra.crossings import FARTHEST
from profilecov.gaussian.arrays import Array
from profilecov.inference.limits import formulas
from profilecov.inference.limits.signal import SignalFits
from profilecov.inference.profile.curve import Curve, level_crossings
from profilecov.inference.profile.ends import find_ends, intervals_between
from profilecov.inference.profile.minima import KnownMinima, Points
from profilecov.inference.profile.walk import Walk, extended, rough_scales
from profilecov.intervals import Interval

# The ranges that are allowed: by the data, and then for each of the five expected bands.
Allowed = list[tuple[Interval, ...]]

# In errors. A signal may be in any unit, and where it hardly matters its error is not known.
_FARTHEST_OF_PLAIN = 1e9
_MOST_MOVES = 4


class Asymptotics:
    """The test statistic on the observed data and on the background's Asimov data."""

    def __init__(self, fits: SignalFits) -> None:
        self.fits, self._tilde = fits, fits.test_stat == "qtilde"
        (self.background,), (nll,) = fits.hypotheses(fits.null)
        fits.require_possible(fits.null, nll)
        self.asimov_data, self._asimov_least = fits.model.asimov(self.background)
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
            np.setdiff1d(v, curve.values) for v, curve in zip(wanted, self._curves, strict=True)
        ]
        if not any(map(len, wanted)):
            return
        starts = np.vstack([curve.path(v) for curve, v in zip(self._guides, wanted, strict=True)])
        points, others = fits.at(wanted[0], self.asimov_data, wanted[1], starts, rough=rough)
        if fits.best is not self._best:
            self._begin()
        both = points, Points.of(others, np.array([fits.index]), self._asimov_least)
        new = [(v, p.rises, p.slopes[:, 0], p.x) for v, p in zip(wanted, both, strict=True)]
        # Rough fits give the next starts, but may be local minima, and so count for nothing else.
        self._guides = [curve.merged(*own) for curve, own in zip(self._guides, new, strict=True)]
        if not rough:
            self._curves = [
                curve.merged(*own) for curve, own in zip(self._curves, new, strict=True)
            ]

    def _statistics(self, values: Array, curves: Sequence[Curve]) -> Array:
        """By data set, q and its slope at these μ: fitted where they have been, else interpolated."""
        found = np.array([curve(values) for curve in curves])
        for own, curve in zip(found, curves, strict=True):
            own[0, np.isin(values, curve.values[np.isinf(curve.rises)])] = np.inf
        found[0] = np.where(self.fits.counts(values), found[0], 0.0)
        found[:, 0] = found[:, 0].clip(0)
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

    def _exclusion(self, values: Array, curves: Sequence[Curve]) -> tuple[Array, Array]:
        """The observed CLs as an equivalent rise, whose root is nearly straight, and its slope."""
        (q, slope), (q_asimov, asimov_slope) = self._statistics(values, curves)
        with numerics():
            steps = 1e-6 * (q + q_asimov) / (np.abs(slope) + np.abs(asimov_slope))
            steps = np.where(np.isfinite(steps), steps, 0.0) * [[0.0], [1.0]]
            beside = (q + steps * slope).clip(0), (q_asimov + steps * asimov_slope).clip(0)
            here, there = formulas.equivalent_rise(formulas.log_cls(*beside, self._tilde))
            return here, np.nan_to_num((there - here) / steps[1])

    def allowed(self, level: float, also: Sequence[float] = ()) -> Allowed:
        """The ranges in which CLs is above `level`. The values `also` are fitted on the way."""
        levels = [
            [float(formulas.equivalent_rise(math.log(level)))],
            formulas.expected_rises(level),
        ]
        is_thorough = self.fits.model.may_turn or bool(self.fits.signal.null)
        for _ in range(_MOST_MOVES):
            best = self._best
            found = self._ranges(levels, np.array(also), is_thorough)
            known = self.fits.known
            # No CLs is above `level` where q is above −2 ln level.
            places = known.rivals.x[known.rises < -2 * math.log(level), self.fits.index]
            is_beyond = [not any(i.lower <= place <= i.upper for i in found[0]) for place in places]
            if best is self._best and (
                is_thorough or not (is_beyond & self.fits.counts(places)).any()
            ):
                return found
            is_thorough |= best is self._best
        with naming(self.fits.likelihood.label):
            raise FitError(
                "The fits keep ending below the best fit, so there is no limit. Look at the "
                "likelihood with Profile, and bound or fix what runs away."
            )

    def _ranges(self, levels: list, also: Array, is_thorough: bool) -> Allowed:
        fits, guides = self.fits, None
        if is_thorough:
            self._walk()
            values, farthest = np.union1d(*(curve.values for curve in self._curves)), FARTHEST
        else:
            guides, values, farthest = (
                self._guess(levels),
                np.array([fits.null]),
                _FARTHEST_OF_PLAIN,
            )
        # For q, the fit may go on past no signal, but no test does.
        lower, upper = self._curves[0].bounds
        if not fits.signal.null:
            lower, upper = (0.0, upper) if fits.side > 0 else (lower, 0.0)
        values, blank = values[(lower <= values) & (values <= upper)], np.zeros((1, 0))
        tested = self._exclusion(values, self._curves), self._statistics(values, self._curves)[1]
        curves = [
            Curve(
                fits.null, curve.scale, (lower, upper), values, *own, blank.repeat(len(values), 0)
            )
            for curve, own in zip(self._curves, tested, strict=True)
        ]

        def fit(columns: Array, values: Array) -> Points:
            self._fit(np.append(values[columns == 0], also), np.append(values, also))
            both = self._exclusion(values, self._curves), self._statistics(values, self._curves)[1]
            rises, slopes = np.where(columns == 0, *both)
            return Points(rises, slopes[:, None], *[blank.repeat(len(values), 0)] * 2, {})

        observed, expected = find_ends(curves, levels, fit, guides, farthest)
        for end in (end for ends in (*observed, *expected) for end in ends if np.isnan(end.value)):
            problem = "The search for the limit does not settle. Scan the values with hypotest."
            raise fits.signal.failure(end.sample.values[0], problem)
        return [
            intervals_between(ends, [fits.name if e.is_cut and e.value else None for e in ends])
            for ends in (*observed, *expected)
        ]

    def _guess(self, levels: list) -> list[tuple[Array, Array]]:
        """Both statistics along μ, from rough fits around the limits that a Gaussian would have."""

        def guides() -> list[tuple[Array, Array]]:
            values = self._guides[0].dense[0]
            values = values[self.fits.side * values >= 0]
            return [(values, self._exclusion(values, self._guides)[0]), self._guides[1].dense]

        (observed, asimov), side = self._guides, self.fits.side
        spread = np.geomspace(*(asimov.scale * np.sqrt(levels[1][[0, -1]]) * [0.9, 1.4]), 5)
        start = max(side * observed.centre, 0.0)
        first = np.abs(level_crossings(*guides()[0], levels[0][0])).max(initial=start)
        around = start + (first - start) * np.array([0.9, 1.4])
        spread = np.append(spread, around[: 2 * (first > spread[-1])])
        self._fit(*((side * v).clip(*observed.bounds) for v in (around, spread)), rough=True)
        return guides()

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
