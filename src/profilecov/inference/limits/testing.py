"""CLs, upper limits and significances for one model."""

import math
from concurrent.futures import Executor
from functools import partial
from numbers import Real
from typing import Any

import numpy as np
from scipy.special import ndtr, ndtri

from profilecov.errors import InputError
from profilecov.inference.adapters import as_compiled, as_fittable
from profilecov.inference.fittable import Fittable
from profilecov.inference.limits import formulas
from profilecov.inference.limits.asymptotic import Asymptotics
from profilecov.inference.limits.empirical import Distributions, ToyPlan, distributions, toy_limits
from profilecov.inference.limits.results import ClsCurve, HypoTest, Significance, UpperLimit
from profilecov.inference.limits.signal import SignalFits
from profilecov.inference.many.toys import checked_toys

_CURVE_POINTS = 31
_FEW_TOYS = 5
BEYOND_TOYS = "No background toy has as large a deficit as the data, so CLs is unknown. Throw more."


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
        The signal strength. It may lie beyond the parameter's upper bound.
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
    """
    value, plan = checked_value(value), toy_plan(toys, seed, executor, progress)
    fits = SignalFits(_likelihood(source, plan, options), poi, checked_statistic(test_stat))
    if plan:
        return toy_test(fits, value, plan)
    asymptotics = Asymptotics(fits)
    ((q, q_asimov),) = asymptotics.statistics([value])
    signal, background = formulas.log_tails(q, q_asimov, test_stat == "qtilde")
    cls, clsb, clb = map(math.exp, (signal - background, signal, background))
    notes = (*fits.notes(value), *fits.few_events(asymptotics.background, value))
    expected = formulas.expected_cls(q_asimov)
    return HypoTest(fits.name, value, test_stat, q, cls, clsb, clb, expected, notes=notes)


def toy_test(fits: SignalFits, value: float, plan: ToyPlan) -> HypoTest:
    """`hypotest` by toys."""

    def conclude(found: Distributions) -> HypoTest:
        (cls, error), (clsb, clb) = found.cls(), found.tails()
        notes, expected = fits.notes(value), found.expected_cls()
        if not clb:
            notes.append(BEYOND_TOYS)
        if not (cls and expected.all()):
            notes.append("A CLs of zero is below what this many toys can resolve.")
        figures = found.observed, cls, clsb, clb, expected, error
        return HypoTest(fits.name, value, fits.test_stat, *figures, found.toys, tuple(notes))

    return distributions(fits, value, plan, conclude)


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

    If the allowed values form several ranges, the asymptotic limit is the end of the highest.

    Parameters
    ----------
    level
        The CLs at the limit: 0.05 gives a limit at 95% confidence level.
    source, poi, test_stat, toys, seed, executor, progress, **options
        As for `hypotest`. The toys are thrown at each of about ten signal strengths.
    """
    plan = toy_plan(toys, seed, executor, progress)
    level = checked_level(level, plan)
    fits = SignalFits(_likelihood(source, plan, options), poi, checked_statistic(test_stat))
    asymptotics = Asymptotics(fits)
    limits = asymptotics.limits(level)
    trace, error, record = partial(_trace, asymptotics, limits), 0.0, None
    if plan:
        limits, error, curve, record = toy_limits(fits, level, limits, plan)
        trace = partial(ClsCurve, **curve.to_dict())
    largest = max((limit for limit in limits if limit < math.inf), default=0.0)
    notes = fits.notes(largest)
    if math.inf in limits:
        notes.append(
            f"An infinite limit means that no value of '{fits.name}' is excluded: it changes no "
            "yield, or a free parameter makes up for it."
        )
    if not plan:
        notes += fits.few_events(asymptotics.background, min(limits[3], largest))
    elif math.isnan(limits[0]):
        notes.append(BEYOND_TOYS)
    elif plan.count < (needed := math.ceil(_FEW_TOYS / (level * formulas.QUANTILES[0]))):
        notes.append(f"The lowest expected limit is rough with fewer than {needed} toys.")
    figures = limits[0], np.array(limits[1:]), fits.best_fit
    return UpperLimit(fits.name, level, test_stat, *figures, trace, error, record, tuple(notes))


def _trace(asymptotics: Asymptotics, limits: list[float]) -> ClsCurve:
    finite = [limit for limit in limits if limit < math.inf]
    values = np.union1d(np.linspace(0, 1.2 * max(finite, default=1.0), _CURVE_POINTS), finite)
    return ClsCurve(values, *asymptotics.cls(values.tolist()), np.zeros(len(values)))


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
        The signal strength for which the expected significance is found.
    source, poi, toys, seed, executor, progress, **options
        As for `hypotest`.
    """
    value, plan = checked_value(value), toy_plan(toys, seed, executor, progress)
    fits = SignalFits(_likelihood(source, plan, options), poi, "q0")
    if plan:
        return distributions(fits, value, plan, partial(_toy_significance, fits, value))
    (signal, _), (signal_nll, nll) = fits.hypotheses(value, 0.0)
    fits.require_possible(value, signal_nll)
    asimov_data, least = fits.model.asimov(signal)
    rise = 2 * (fits.at([], asimov_data, [0.0], signal[None]).nll[0] - least)
    observed, expected = math.sqrt(fits.statistic(0.0, nll)), math.sqrt(max(rise, 0.0))
    notes = (*fits.notes(), *fits.few_events(signal, value))
    figures = observed, float(ndtr(-observed)), expected, float(ndtr(-expected))
    return Significance(fits.name, value, *figures, notes=notes)


def _toy_significance(fits: SignalFits, value: float, found: Distributions) -> Significance:
    median = found.signal[(len(found.signal) - 1) // 2]
    shares = [float(found.tail(found.background, q)) for q in (found.observed, median)]
    notes, least = fits.notes(), 1 / len(found.background)
    if lacking := [kind for kind, p in zip(("observed", "expected"), shares, strict=True) if not p]:
        notes.append(
            f"No toy without signal reaches the {' or the '.join(lacking)} excess. The p-value "
            "shown is that of one toy, and the true significance is likely higher. Throw more toys."
        )
    p_value, expected_p = (max(share, least) for share in shares)
    # Without an excess q₀ is zero, which every toy reaches.
    observed, expected = (max(0.0, -float(ndtri(p))) for p in (p_value, expected_p))
    figures = observed, p_value, expected, expected_p, found.tail_error(found.background, p_value)
    return Significance(fits.name, value, *figures, found.toys, tuple(notes))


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
    if not isinstance(value, Real) or not 0 <= float(value) < math.inf:
        raise InputError(
            f"The signal strength must be a number, zero or above, not {value!r}. To choose the "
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
