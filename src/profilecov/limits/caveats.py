"""What a user should know about the fits behind a test. Some of it takes further fits."""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from profilecov.arrays import NOT_ZERO, Array
from profilecov.errors import FitError, listing
from profilecov.intervals import Interval
from profilecov.limits.signal import SignalFits
from profilecov.profiles.minima import KnownMinima, pressures

# With fewer events the asymptotic formulas are off by 10% or more.
_FEW_EVENTS = 5.0
# In −2 ln L. A fitter that stops in a minimum this little higher gives a plausible wrong result.
_CLOSE_BY = 1.0


def on_signal(fits: SignalFits, largest: float = -math.inf) -> list[str]:
    """What the data are, and how μ's own bounds bear on a result that reaches up to `largest`."""
    given, index, name = fits.signal.likelihood.settings, fits.index, fits.name
    notes, asimov = [], fits.likelihood.asimov
    if asimov and asimov.values and name in asimov.values:
        value = asimov.values[name]
        is_none = abs(value) == fits.signal.null and (value or not fits.signal.is_coefficient)
        signal = "no signal" if is_none else f"{name} = {value:g}"
        notes.append(f"These are not the observed data, but those expected with {signal}.")
    if (
        fits.signal.is_coefficient
        and not fits.signal.null
        and any(fits.signal.vanishes_at(side) for side in (-1, 1))
    ):
        notes.append(
            f"The test is against {name} = 0, where its formula is not zero. To test against no "
            "signal at all, test the formula itself."
        )
    inner = fits.side * (given.lower if fits.side > 0 else given.upper)[index]
    if fits.signal.is_coefficient and inner > 0 and not fits.signal.null:
        notes.append(
            f"The bound of '{name}' at {fits.side * inner:g} was lifted, since a test needs every "
            "value from zero."
        )
    if fits.side < 0:
        return notes
    if (
        fits.test_stat == "qtilde"
        and given.lower[index] < 0 == fits.best_fit
        and -1 not in fits.signal.sides
    ):
        notes.append(
            f"The data prefer a negative '{name}', which q̃ counts as zero. The test statistic "
            "q lets it fall below zero."
        )
    if fits.test_stat == "q" and fits.best_fit == fits.settings.lower[index]:
        notes.append(
            f"'{name}' is best fitted on its lower bound, which q assumes it never reaches. "
            "Widen the bound, or use the test statistic qtilde."
        )
    elif fits.test_stat == "q" and fits.best_fit < 0 and fits.best.edges:
        notes.append(
            f"'{name}' falls until a yield is zero, which q assumes it never does. Use the "
            "test statistic qtilde."
        )
    elif fits.test_stat == "q" and fits.best_fit < given.lower[index]:
        notes.append(f"The lower bound of '{name}', {given.lower[index]:g}, was lifted.")
    if fits.best_fit == fits.settings.upper[index]:
        notes.append(
            f"'{name}' is best fitted as high as its formula goes, which lowers the result."
        )
    elif max(largest, fits.best_fit) > given.upper[index] and not fits.signal.null:
        notes.append(f"The upper bound of '{name}', {given.upper[index]:g}, was lifted.")
    return notes


def on_ranges(fits: SignalFits, allowed: Sequence[Sequence[Interval]]) -> list[str]:
    """What an infinite limit means, and what a range that is one-sided leaves out."""
    if fits.signal.null:
        return [f"'{fits.name}' gives no signal at infinity, so only low values are excluded."]
    notes = []
    if any(ranges[-1].upper == math.inf for ranges in allowed):
        notes.append(
            f"An infinite limit means that no value of '{fits.name}' is excluded once it is large "
            "enough: it changes no yield, levels off, or a free parameter makes up for it."
        )
    if -1 in fits.signal.sides:
        notes.append(
            "CLs is one-sided, so it excludes nothing between zero and the best fit on each side. "
            "Profile gives two-sided intervals."
        )
    return notes


def on_other_side(fits: SignalFits) -> list[str]:
    """For a significance, that the excess is larger on the other side of zero."""
    if len(fits.signal.sides) == 1:
        return []
    other = SignalFits(fits.signal, fits.test_stat, -fits.side)
    if not other.best.nll < fits.best.nll - fits.best.tolerance:
        return []
    sigmas = math.sqrt(other.statistic(other.null, other.hypotheses(other.null)[1][0]))
    return [
        f"The data prefer the other sign of '{fits.name}', where the asymptotic significance is "
        f"{sigmas:.3f}σ. To test that side, give value (--value) its sign."
    ]


def on_few_events(fits: SignalFits, x: Array, value: float) -> list[str]:
    """A note if the bins that are sensitive to a signal of `value` have little background."""
    if not math.isfinite(value):
        return []
    points = [fits.signal.at_strength(x, mu) for mu in (fits.null, value)]
    if fits.likelihood.untied is not fits.likelihood:  # A formula moves only with its parameters.
        points = list(fits.hypotheses(fits.null, value)[0])
    background, total = map(fits.likelihood.yields, points)
    weights = (total - background) ** 2 / (np.abs(total) + np.abs(background) + NOT_ZERO)
    if not weights @ background < _FEW_EVENTS * weights.sum():
        return []
    typical = weights @ background / weights.sum()
    return [
        f"The sensitive bins expect only about {typical:.2g} background events, so the "
        "asymptotic formulas are rough. Check the result with toys."
    ]


def on_fits(fits: SignalFits, value: float, figure: Callable[[Any], str]) -> list[str]:
    """Notes on the other bounds, and on the second minima, that the fits behind a test meet.

    They are the best fit, and those without signal and at `value`, of the data and of the Asimov
    data. `figure` words the result for another likelihood.
    """
    notes, index, settings = [], fits.index, fits.settings
    values = [fits.null, value] if math.isfinite(value) and value != fits.null else [fits.null]
    x, nll = fits.hypotheses(*values)
    known = [("The best fit", fits.known)]
    places = [f"The fit with {fits.name} = {v:.4g}" for v in values]
    places[0] = "The fit without signal"
    jobs = [(*job, fits.likelihood) for job in zip(places, values, x, strict=True)]
    truth = len(values) - 1 if fits.test_stat == "q0" else 0
    if len(values) > 1 and np.isfinite(nll[truth]):
        expected = fits.likelihood.with_data(fits.likelihood.asimov_data(x[truth])[0])
        jobs.append(
            (f"{places[1 - truth]} to the Asimov data", values[1 - truth], x[truth], expected)
        )
    for place, held, start, likelihood in jobs:
        with suppress(FitError):
            own = replace(likelihood, settings=settings.fixing([index], [held]))
            minima = KnownMinima(own, own.minimize(settings.fixing([index], [held], start)))
            minima.descend_from([settings.inits])  # Where other fitters start.
            known.append((place, minima.at_lowest()))

    lower, upper = settings.lower.copy(), settings.upper.copy()
    for place, minima in known:
        best = minima.best
        pressing = pressures(best, index, best.x, best.gradient) > 0
        lower[pressing & (best.gradient > 0)], upper[pressing & (best.gradient < 0)] = (
            -np.inf,
            np.inf,
        )
        rises = minima.rises[minima.rises > 2 * best.tolerance]
        if len(rises) and rises[0] < _CLOSE_BY:
            notes.append(
                f"{place} has a second minimum, {rises[0]:.2g} higher in -2 ln L. A fitter that "
                "stops there, as pyhf's can, gives another result."
            )
    lifted = fits.likelihood.confined(replace(settings, lower=lower, upper=upper), index)
    return _on_bounds(fits, lifted.lower, lifted.upper, figure) + notes


def _on_bounds(
    fits: SignalFits, lower: Array, upper: Array, figure: Callable[[Any], str]
) -> list[str]:
    given, own = fits.signal.likelihood, fits.settings
    sides: Sequence[tuple[str, Array, Array]] = (
        ("lower", own.lower, lower),
        ("upper", own.upper, upper),
    )
    pressed = {
        given.names[index]: f"its {side} bound of {bounds[index]:g}"
        for side, bounds, lifted in sides
        for index in np.flatnonzero(bounds != lifted)
    }
    if not pressed:
        return []
    (name, bound), *others = pressed.items()
    what = f"{listing(pressed)} end on their bounds" if others else f"'{name}' ends on {bound}"
    note = f"{what} in a fit behind this result."
    settings = replace(
        given.settings,
        lower=np.where(lower != own.lower, lower, given.settings.lower),
        upper=np.where(upper != own.upper, upper, given.settings.upper),
    )
    plain = given.untied
    with suppress(FitError):
        lifted = replace(plain.with_data(given.data), settings=settings.first(len(plain.names)))
        note += f" Without {'those bounds' if others else 'that bound'}, {figure(lifted)}."
    return [note]
