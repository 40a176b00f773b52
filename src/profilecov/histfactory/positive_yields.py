"""Keeps a fit's expected yields from falling below zero, which pyhf rewards in an empty bin.

Such a bin is lent a count, whose logarithm keeps the yield positive. The loan is sized to what the
descent has yet to gain. It then shrinks step by step, and in the end moves −ln L by no more than
its last size.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from profilecov.arrays import Array
from profilecov.errors import FitError, ZeroLikelihoodError
from profilecov.fitting.minimum import Minimum
from profilecov.fitting.newton import Escape

if TYPE_CHECKING:
    from profilecov.histfactory.nll import Nll

KNEE = 1e-4
_LEAST_KNEE = 1e-10
_FIRST_LOAN, _LAST_LOAN, _REPAYMENT = 0.1, 1e-8, 30.0
_ALMOST_EMPTY = 1e-4
_MOST_ROUNDS = 100


def above_zero(objective: "Nll", descend: Callable[["Nll", Array], Minimum], x: Array) -> Minimum:
    """The minimum with no rate below zero. Its `edges` are the rates pressed against zero."""
    counts, knee, loan = objective.counts, KNEE, _FIRST_LOAN
    almost_empty = counts < _ALMOST_EMPTY
    guarded = almost_empty & (counts > 0)
    if guarded.any():
        # A tiny count stops a much larger yield too abruptly for Newton steps to see it coming.
        guarded &= np.abs(objective.at(x).rates) > 100 * counts
    previous_rates = np.zeros(counts.shape)
    point: Any
    for _ in range(_MOST_ROUNDS + len(counts)):
        lent, stand_in = guarded & (counts < loan), objective
        if almost_empty.any() or knee != KNEE:
            raised, unguarded = np.where(lent, loan, counts), almost_empty & ~guarded
            stand_in = replace(objective, counts=raised, knee=knee, unguarded=unguarded)
        try:
            minimum = descend(stand_in, x)
        except Escape as escape:
            x, point = escape.point.x, escape.escaped
            guarded = guarded | point.sinking()
            loan = max(_FIRST_LOAN, min(escape.point.value, counts.sum()) / 100)
            continue
        x, point = minimum.x, minimum.point
        # On the parabola below its knee, a term is not the true one.
        sizes = np.minimum(objective.model.rate_sizes, 1.0)
        untrue = point.below_knee & ~(lent & (point.rates > -1e-2 * loan * sizes))
        if untrue.any():
            if knee < _LEAST_KNEE:
                raise _impossible(objective, point.rates, int(untrue.argmax()))
            knee *= KNEE
        elif not lent.any():
            return minimum
        elif loan > _LAST_LOAN:
            previous_rates, loan = point.rates, loan / _REPAYMENT
        else:
            pressed = np.flatnonzero(lent & (point.rates < previous_rates / 3)).tolist()
            nll = objective.at(x).value + float(objective.constant[0])
            return replace(minimum, nll=nll, edges=tuple(map(objective.describe, pressed)))
    raise FitError("The fit did not converge: yields keep falling below zero. Check the bounds.")


def _impossible(objective: "Nll", rates: Array, term: int) -> FitError:
    return ZeroLikelihoodError(
        f"In {objective.describe(term)}, {objective.counts[term, 0]:g} events are observed, but "
        f"the fit cannot raise the expected yield above {rates[term, 0]:.3g}. Give the bin a "
        "positive yield, widen the bounds, or remove the bin."
    )
