"""The values that a test allows, on both sides of zero if a coefficient has both."""

import math
from collections.abc import Iterable, Sequence

import numpy as np

from profilecov.fitting.minimum import LOWER
from profilecov.inference.limits.asymptotic import Allowed, Asymptotics
from profilecov.inference.limits.results import ClsCurve
from profilecov.inference.limits.signal import Signal, SignalFits
from profilecov.intervals import Interval

_CURVE_POINTS = 31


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
