"""The fit: Newton descent, with yields kept non-negative and kinks crossed one side at a time."""

from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from profilecov.errors import FitError, ZeroLikelihoodError
from profilecov.fitting.hessian import Arrow, Factorization
from profilecov.fitting.newton import Descent, Region, descend
from profilecov.fitting.threads import numerics
from profilecov.gaussian.arrays import Array
from profilecov.histfactory.nll import Objective, Point
from profilecov.histfactory.rates import TINY
from profilecov.histfactory.rivals import rival_starts
from profilecov.workspaces.pyhf_json.parameters import Settings

# An empty bin whose yield would fall below zero is lent a count, whose logarithm keeps the yield
# positive. The loan is sized to what the descent has yet to gain. It then shrinks step by step,
# and in the end moves −ln L by no more than its last size.
_FIRST_LOAN, _LAST_LOAN, _REPAYMENT = 0.1, 1e-8, 30.0
_ALMOST_EMPTY = 1e-4
KNEE = 1e-4
_LEAST_KNEE = 1e-10
_MOST_ROUNDS = 100
_MOST_MOVES = 6
_LOWER = 1e-6


@dataclass(frozen=True, eq=False)
class Minimum:
    """A minimum of `objective` within `settings`.

    `point` belongs to the softened objective that the descent ended on. `zero_yields` are the
    Poisson terms whose rate is pressed against zero. `factorization` is damped unless `definite`.
    """

    objective: Objective
    settings: Settings
    x: Array
    nll: float
    point: Point
    hessian: Arrow
    factorization: Factorization
    definite: bool
    zero_yields: Array


def minimize(objective: Objective, settings: Settings) -> Minimum:
    """Descend from the start, then from wherever a lower minimum may lie, and keep the lowest."""
    with numerics():
        best = nearest_minimum(objective, settings)
        for _ in range(_MOST_MOVES):
            for start in rival_starts(best.point, best.factorization, settings):
                with suppress(FitError):
                    rival = nearest_minimum(objective, replace(settings, inits=start))
                    if rival.nll < best.nll - _LOWER:
                        best = replace(rival, settings=settings)
                        break
            else:
                break
    return best


def nearest_minimum(
    objective: Objective, settings: Settings, guide: Factorization | None = None
) -> Minimum:
    """The minimum that the start leads to. `guide` is the factorisation from a similar fit."""
    with numerics():
        descent, pressed = _across_kinks(objective, settings, guide)
        x = np.where(np.abs(descent.point.x) <= TINY, 0.0, descent.point.x)
        lent = not np.array_equal(descent.point.objective.counts, objective.counts)
        value = Point(objective.softened(KNEE), x).value if lent else descent.point.value
    assert descent.hessian is not None
    assert descent.factorization is not None
    return Minimum(
        objective,
        settings,
        x,
        value + objective.constant,
        descent.point,
        descent.hessian,
        descent.factorization,
        descent.definite,
        np.flatnonzero(pressed),
    )


def _across_kinks(
    objective: Objective, settings: Settings, guide: Factorization | None
) -> tuple[Descent, Array]:
    """Treat each kink as a bound, and cross it whenever the far side leads further down."""
    x, free = settings.inits, ~settings.fixed
    lower, upper = np.where(free, settings.lower, x), np.where(free, settings.upper, x)
    kinked = objective.model.rates.kinked & (lower < 0) & (upper > 0)
    if not kinked.any():
        return _above_zero(objective, x, Region(lower, upper, free), guide)

    side = np.where(x < 0, -1.0, 1.0)
    if (starts_on_kink := kinked & (x == 0)).any():
        soft = objective.softened(KNEE)
        right, left = (Point(soft, np.where(starts_on_kink, t, x)).gradient for t in (TINY, -TINY))
        side[starts_on_kink & (left > -right)] = -1.0
    for _ in range(_MOST_ROUNDS):
        region = Region(
            np.where(kinked & (side > 0), TINY, lower),
            np.where(kinked & (side < 0), -TINY, upper),
            free,
        )
        start = np.clip(x, region.lower, region.upper)
        descent, pressed = _above_zero(objective, start, region, None)
        x = descent.point.x
        on_kink = kinked & (np.abs(x) <= TINY)
        far_slope = Point(descent.point.objective, np.where(on_kink, -x, x)).gradient
        crossing = on_kink & (side * far_slope > 1e-7)
        if not crossing.any():
            return descent, pressed
        side[crossing] *= -1
    raise FitError(
        f"The fit did not converge: '{objective.model.names[crossing.argmax()]}' keeps crossing "
        "the kink at zero. Use pyhf's default interpolation."
    )


def _above_zero(
    objective: Objective, x: Array, region: Region, guide: Factorization | None
) -> tuple[Descent, Array]:
    """Descend with no rate below zero. Also returns which rates are pressed against zero."""
    counts, knee, loan = objective.counts, KNEE, _FIRST_LOAN
    almost_empty = counts < _ALMOST_EMPTY
    guarded = almost_empty & (counts > 0)
    if guarded.any():
        # A tiny count stops a much larger yield too abruptly for Newton steps to see it coming.
        guarded &= np.abs(Point(objective.softened(KNEE), x).rates) > 100 * counts
    sizes = np.minimum(objective.model.rate_sizes, 1.0)
    previous_rates = np.zeros(len(counts))
    for _ in range(_MOST_ROUNDS + len(counts)):
        lent = guarded & (counts < loan)
        raised = np.where(lent, loan, counts)
        soft = replace(objective, counts=raised, knee=knee, unguarded=almost_empty & ~guarded)
        descent = descend(soft, x, region, guide)
        point, guide = descent.point, descent.factorization
        x = point.x
        if descent.sinking is not None:
            guarded = guarded | descent.sinking
            loan = max(_FIRST_LOAN, min(point.value, counts.sum()) / 100)
            continue
        # On the parabola below its knee, a term is not the true one.
        untrue = point.below_knee & ~(lent & (point.rates > -1e-2 * loan * sizes))
        if untrue.any():
            if knee < _LEAST_KNEE:
                raise _impossible(objective, point, int(untrue.argmax()))
            knee *= KNEE
        elif lent.any() and loan > _LAST_LOAN:
            previous_rates, loan = point.rates, loan / _REPAYMENT
        else:
            return descent, lent & (point.rates < previous_rates / 3)
    raise FitError("The fit did not converge: yields keep falling below zero. Check the bounds.")


def _impossible(objective: Objective, point: Point, term: int) -> FitError:
    return ZeroLikelihoodError(
        f"In {objective.describe(term)}, {objective.counts[term]:g} events are observed, but the "
        f"fit cannot raise the expected yield above {point.rates[term]:.3g}. Give the bin a "
        "positive yield, widen the bounds, or remove the bin."
    )
