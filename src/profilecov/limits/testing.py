"""CLs, upper limits and significances for one model."""

import math
from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from dataclasses import replace
from functools import partial
from itertools import chain
from numbers import Real
from typing import Any

import numpy as np
from scipy.special import ndtr, ndtri

from profilecov.errors import InputError
from profilecov.likelihoods.building import as_compiled, with_model_options
from profilecov.likelihoods.covariances import as_fittable
from profilecov.likelihoods.fittable import Fittable
from profilecov.likelihoods.many.toys import checked_toys
from profilecov.limits import asymptotic as ranges
from profilecov.limits import caveats, formulas
from profilecov.limits.asymptotic import Asymptotics
from profilecov.limits.results import HypoTest, Significance, UpperLimit, figure
from profilecov.limits.signal import Signal, SignalFits
from profilecov.limits.toys import BEYOND_TOYS, Distributions, ToyLimits, ToyPlan, distributions


@with_model_options
def hypotest(
    source: Any,
    value: float = 1.0,
    *,
    poi: str | None = None,
    test_stat: str = "qtilde",
    toys: int | None = None,
    seed: int | None = None,
    executor: Executor | None = None,
    progress: bool = False,
    **options: Any,
) -> HypoTest:
    """Test one signal strength with CLs, observed and expected.

    Parameters
    ----------
    source, **options
        As for `from_pyhf`.
    value
        The signal strength. It may lie beyond the parameter's upper bound, and for a coefficient
        of a formula below zero.
    poi
        The parameter that is the signal strength; by default the measurement's POI.
    test_stat
        "qtilde", for which the signal strength cannot be negative, or "q", for which it can fall
        as far as the yields allow. With formulas or custom modifiers it keeps its lower bound.
    toys, seed
        How many toys to throw under each hypothesis, in place of the asymptotic formulas. Without
        a seed a fresh one is drawn, and kept in the result.
    executor, progress
        Where to fit the toys, as for `fit_many`, and whether to show a progress bar.

    Examples
    --------
    >>> model = pyhf.simplemodels.uncorrelated_background([10], [50], [5])
    >>> data = [62, *model.config.auxdata]
    >>> round(pc.hypotest(model, 3, data=data).cls, 3)
    0.036
    """
    value, plan = checked_value(value), toy_plan(toys, seed, executor, progress)
    fits = _fits(_likelihood(source, plan, options), poi, checked_statistic(test_stat), value)
    if plan:
        return toy_test(fits, value, plan)
    asymptotics = Asymptotics(fits)
    (q,), (q_asimov,) = statistics = asymptotics.statistics(np.array([value]))
    (signal,), (background,) = formulas.log_tails(*statistics, test_stat == "qtilde")
    cls, clsb, clb = map(math.exp, (min(signal - background, 0.0), signal, background))
    figures = float(q), cls, clsb, clb, formulas.expected_cls(q_asimov)
    notes = caveats.on_signal(fits, value), (asymptotics.background, value)
    return HypoTest(fits.name, value, test_stat, *figures, **_about(fits, value, _cls, *notes))


def toy_test(fits: SignalFits, value: float, plan: ToyPlan) -> HypoTest:
    """`hypotest` by toys."""

    def conclude(found: Distributions) -> HypoTest:
        (cls, error), (clsb, clb) = found.cls(), found.tails()
        notes, expected = caveats.on_signal(fits, value), found.expected_cls()
        if found.is_beyond_toys:
            notes.append(BEYOND_TOYS)
        if not (cls and expected.all()):
            notes.append("A CLs of zero is below what this many toys can resolve.")
        figures = fits.test_stat, found.observed, cls, clsb, clb, expected
        about = _about(fits, value, _cls, notes)
        return HypoTest(fits.name, value, *figures, error=error, toys=found.toys, **about)

    return distributions(fits, value, plan, conclude)


@with_model_options
def upper_limit(
    source: Any,
    *,
    poi: str | None = None,
    level: float = 0.05,
    test_stat: str = "qtilde",
    toys: int | None = None,
    seed: int | None = None,
    executor: Executor | None = None,
    progress: bool = False,
    **options: Any,
) -> UpperLimit:
    """The upper limit on a signal strength, observed and expected. It needs no range to search.

    If the allowed values form several ranges, the limit is the end of the highest, and `allowed`
    lists them all.

    Parameters
    ----------
    level
        The CLs at the limit: 0.05 gives a limit at 95% confidence level.
    source, poi, test_stat, toys, seed, executor, progress, **options
        As for `hypotest`. The toys are thrown at each of about ten signal strengths.

    Examples
    --------
    >>> model = pyhf.simplemodels.uncorrelated_background([10], [50], [5])
    >>> data = [62, *model.config.auxdata]
    >>> limit = pc.upper_limit(model, data=data)
    >>> round(limit.observed, 2), limit.expected.round(2)
    (2.84, array([0.97, 1.31, 1.84, 2.61, 3.58]))
    """
    plan = toy_plan(toys, seed, executor, progress)
    level = checked_level(level, plan)
    signal = Signal(_likelihood(source, plan, options), poi)
    return limit_of(signal, checked_statistic(test_stat), level, plan)[0]


def limit_of(
    signal: Signal, test_stat: str, level: float, plan: ToyPlan | None, also: Sequence[float] = ()
) -> tuple[UpperLimit, Asymptotics, ToyLimits | None]:
    """The limit, the fits of its last side, and any toys. `also` are fitted on the way."""
    found = [
        ranges.allowed_on(signal, side, test_stat, level, also if side > 0 else ())
        for side in signal.sides
    ]
    sides = [asymptotics for asymptotics, _ in found]
    by_toys = ToyLimits(level, plan) if plan else None
    by_side = [by_toys.allowed(side.fits, own) if by_toys else own for side, own in found]
    allowed = [ranges.joined(chain(*band)) for band in zip(*by_side, strict=True)]
    limits, fits = [ranges.highest(band) for band in allowed], sides[-1].fits
    # For a mass scale, the end that matters is the lower one.
    ends = [band[-1].lower for band in by_side[-1]] if signal.null else limits
    largest = max((end for end in ends if end < math.inf), default=0.0)
    notes = [*caveats.on_signal(fits, largest), *caveats.on_ranges(fits, allowed)]
    trace, few = (
        partial(ranges.trace, sides, allowed),
        (sides[-1].background, min(ends[3], largest)),
    )
    if by_toys:
        trace = partial(replace, by_toys.curve)
        notes += by_toys.notes()
    limit = UpperLimit(
        fits.name,
        level,
        test_stat,
        limits[0],
        np.array(limits[1:]),
        allowed[0],
        tuple(allowed[1:]),
        ranges.best_fit(sides),
        trace,
        error=by_toys.error if by_toys else 0.0,
        toys=by_toys.toys if by_toys else None,
        **_about(fits, ends[0], partial(_limit, level), notes, None if plan else few),
    )
    return limit, sides[-1], by_toys


@with_model_options
def significance(
    source: Any,
    *,
    poi: str | None = None,
    value: float = 1.0,
    toys: int | None = None,
    seed: int | None = None,
    executor: Executor | None = None,
    progress: bool = False,
    **options: Any,
) -> Significance:
    """The significance of an excess over the background, from the test statistic q₀.

    Parameters
    ----------
    value
        The signal strength for which the expected significance is found. For a coefficient of a
        formula, a negative one asks about an excess on the negative side.
    source, poi, toys, seed, executor, progress, **options
        As for `hypotest`.

    Examples
    --------
    >>> model = pyhf.simplemodels.uncorrelated_background([10], [50], [5])
    >>> data = [62, *model.config.auxdata]
    >>> round(pc.significance(model, data=data).observed, 2)
    1.32
    """
    value, plan = checked_value(value), toy_plan(toys, seed, executor, progress)
    fits = _fits(_likelihood(source, plan, options), poi, "q0", value)
    if plan:
        return distributions(fits, value, plan, partial(_toy_significance, fits, value))
    (signal, _), (signal_nll, nll) = fits.hypotheses(value, fits.null)
    fits.require_possible(value, signal_nll)
    asimov_data, least = fits.likelihood.asimov_data(signal)
    rise = 2 * (fits.at([], asimov_data, [fits.null], signal[None])[1].nll[0] - least)
    observed, expected = math.sqrt(fits.statistic(fits.null, nll)), math.sqrt(max(rise, 0.0))
    figures = observed, float(ndtr(-observed)), expected, float(ndtr(-expected))
    about = _about(fits, value, _sigmas, caveats.on_signal(fits), (signal, value))
    return Significance(fits.name, value, *figures, **about)


def _toy_significance(fits: SignalFits, value: float, found: Distributions) -> Significance:
    median = found.signal[(len(found.signal) - 1) // 2]
    shares = [float(found.tail(found.background, q)) for q in (found.observed, median)]
    notes, least = caveats.on_signal(fits), 1 / len(found.background)
    if lacking := [kind for kind, p in zip(("observed", "expected"), shares, strict=True) if not p]:
        notes.append(
            f"No toy without signal reaches the {' or the '.join(lacking)} excess. The p-value "
            "shown is that of one toy, and the true significance is likely higher. Throw more toys."
        )
    p_value, expected_p = (max(share, least) for share in shares)
    # Without an excess q₀ is zero, which every toy reaches.
    observed, expected = (max(0.0, -float(ndtri(p))) for p in (p_value, expected_p))
    figures, error = (
        (observed, p_value, expected, expected_p),
        found.tail_error(found.background, p_value),
    )
    about = _about(fits, value, _sigmas, notes)
    return Significance(fits.name, value, *figures, error=error, toys=found.toys, **about)


def _fits(likelihood: Fittable, poi: str | None, test_stat: str, value: float) -> SignalFits:
    """The fits for a test of one value."""
    signal = Signal(likelihood, poi)
    fits = SignalFits(signal, test_stat, signal.side_of(value), abs(value))
    signal.require_within(value, fits.settings)
    return fits


# Words the asymptotic result of a test on another likelihood, given its fits and the tested value.
_Figure = Callable[[SignalFits, float, Fittable], str]


def _cls(fits: SignalFits, value: float, other: Fittable) -> str:
    found = hypotest(other, value, poi=fits.name, test_stat=fits.test_stat)
    return f"the asymptotic CLs is {figure(found.cls)}"


def _limit(level: float, fits: SignalFits, _: float, other: Fittable) -> str:
    found = upper_limit(other, poi=fits.name, level=level, test_stat=fits.test_stat)
    end = found.allowed[-1].lower if fits.signal.null else found.observed
    return f"the asymptotic limit is {figure(end)}"


def _sigmas(fits: SignalFits, value: float, other: Fittable) -> str:
    found = significance(other, poi=fits.name, value=value)
    return (
        f"the asymptotic significance is {found.observed:.3f}σ, with {found.expected:.3f}σ expected"
    )


def _about(
    fits: SignalFits, value: float, redo: _Figure, notes: Sequence[str], few: Any = None
) -> dict[str, Any]:
    """What every result has besides its figures. `few` is a fit and a signal to count events in."""
    later = partial(_notes, fits, value, redo, notes, few)
    return {"_notes": later, "asimov": fits.likelihood.asimov is not None}


def _notes(
    fits: SignalFits, value: float, redo: _Figure, first: Sequence[str], few: Any
) -> list[str]:
    few_events = caveats.on_few_events(fits, *few) if few else []
    other_side = caveats.on_other_side(fits) if fits.test_stat == "q0" else []
    return [
        *first,
        *other_side,
        *few_events,
        *caveats.on_fits(fits, value, partial(redo, fits, value)),
    ]


def _likelihood(source: Any, plan: ToyPlan | None, options: dict[str, Any]) -> Fittable:
    """Only a compiled model can throw toys."""
    return (as_compiled if plan else as_fittable)(source, **options)


def toy_plan(
    toys: int | None, seed: int | None, executor: Executor | None, progress: bool
) -> ToyPlan | None:
    """The plan for the toys, if any are asked for."""
    return None if toys is None else ToyPlan(*checked_toys(toys, seed), executor, progress)


def checked_value(value: Any) -> float:
    """A signal strength that can be tested."""
    if not isinstance(value, Real) or not math.isfinite(value):
        raise InputError(
            f"The signal strength must be a finite number, not {value!r}. To choose the "
            "parameter, use poi (--poi)."
        )
    return float(value)


def checked_level(level: Any, plan: ToyPlan | None) -> float:
    """A level of CLs that a limit can be found for."""
    if not isinstance(level, Real) or not 0 < float(level) < 1:
        raise InputError(
            f"The level must lie between 0 and 1, not at {level!r}. For a limit at 95% confidence "
            "level it is 0.05."
        )
    if plan and plan.count * float(level) < 1:
        raise InputError(
            f"{plan.count} toys cannot resolve a CLs of {float(level):g}. Throw at least "
            f"{math.ceil(1 / float(level))}, and better a hundred times as many."
        )
    return float(level)


def checked_statistic(test_stat: Any) -> str:
    """The name of a test statistic for limits."""
    if test_stat not in ("qtilde", "q"):
        raise InputError(
            f"test_stat must be 'qtilde' or 'q', not {test_stat!r}. For q0, use significance."
        )
    return test_stat
