"""The objective that a fit runs on: −ln L with its yields kept positive, and where to seek rivals.

pyhf rewards a negative yield ν in an empty bin. This is the logarithmic barrier method (Nocedal and
Wright, Numerical Optimization, section 19.6): such a bin gains the term −w ln ν, which is that of w
events. The weight w starts at a share of what the descent has yet to gain, and falls from fit to
fit. Its last value bounds the error in −ln L.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from profilecov.arrays import Array
from profilecov.errors import FitError, ZeroLikelihoodError
from profilecov.fitting.newton import Escape
from profilecov.fitting.objective import Minimum, Moves, Objective
from profilecov.fitting.settings import Settings
from profilecov.histfactory.formula_minima import formula_starts
from profilecov.histfactory.nll import KNEE, Nll, NllPoint
from profilecov.histfactory.suspects import moves_to_rivals

# The barrier's weights. The last is a thousandth of what tells two minima apart, and each is near
# enough to the one before for Newton's method to need only a few steps.
_FIRST_WEIGHT, _LAST_WEIGHT, _WEIGHT_RATIO = 0.1, 1e-8, 30.0
# A bin that cannot reach this share of its events makes the likelihood as good as zero.
_LEAST_KNEE = 1e-10
# So few events lie below the knee of a Poisson term, and cannot keep their own yield positive.
_ALMOST_EMPTY = KNEE
# The weights take some ten fits. This leaves room for them to start again, as they do when a
# further bin needs a barrier.
_MOST_ROUNDS = 100
# A yield this many times its count is stopped too abruptly for Newton's steps to see it coming. The
# weight, and what it may push a yield below zero, are kept as far below their scales.
_FAR_APART = 100


@dataclass(frozen=True, eq=False)
class GuardedNll(Nll):
    """`Nll` as the minimisers need it."""

    def confine(self, descend: Callable[[Objective, Array], Minimum], x: Array) -> Minimum:
        return _above_zero(self, descend, x)

    def suspects(self, points: Any, settings: Settings) -> Moves:
        return moves_to_rivals(points, settings)

    def distant_starts(
        self, x: Array, settings: Settings, near: Minimum, free: Array, *, every: bool
    ) -> tuple[Array, Array]:
        if not self.has_formula_minima or not isinstance(near.point, NllPoint):
            return super().distant_starts(x, settings, near, free, every=every)
        assert self.coefficients is not None
        points = self.at_many(x)
        expansion = points.quantities, *near.point.least_squares(points)
        return formula_starts(
            self.model, self.coefficients, self.ties, *expansion, settings, free, every
        )

    @cached_property
    def has_formula_minima(self) -> bool:
        link, scales = self.model.formulas, self.coefficients
        if link is None or scales is None or link.functions.is_linear:  # type: ignore[attr-defined]
            return False
        matters = self.ties is not None or scales.sensitivities[link.outputs].any()
        return bool(matters and len(scales.searched))


def _above_zero(objective: Nll, descend: Callable[[Nll, Array], Minimum], x: Array) -> Minimum:
    """The minimum with no rate below zero. Its `edges` are the rates pressed against zero."""
    counts, knee, weight = objective.counts, KNEE, _FIRST_WEIGHT
    almost_empty = counts < _ALMOST_EMPTY
    guarded = almost_empty & (counts > 0)
    if guarded.any():
        guarded &= np.abs(objective.at(x).rates) > _FAR_APART * counts
    previous_rates = np.zeros(counts.shape)
    point: Any
    for _ in range(_MOST_ROUNDS + len(counts)):
        barred, stand_in = guarded & (counts < weight), objective
        if almost_empty.any() or knee != KNEE:
            raised, unguarded = np.where(barred, weight, counts), almost_empty & ~guarded
            stand_in = replace(objective, counts=raised, knee=knee, unguarded=unguarded)
        try:
            minimum = descend(stand_in, x)
        except Escape as escape:
            x, point = escape.point.x, escape.escaped
            guarded = guarded | point.sinking()
            weight = max(_FIRST_WEIGHT, min(escape.point.value, counts.sum()) / _FAR_APART)
            continue
        x, point = minimum.x, minimum.point
        # On the parabola below its knee, a term is not the true one.
        sizes = np.minimum(objective.model.rate_sizes, 1.0)
        untrue = point.below_knee & ~(barred & (point.rates > -1 / _FAR_APART * weight * sizes))
        if untrue.any():
            if knee < _LEAST_KNEE:
                raise _impossible(objective, point.rates, int(untrue.argmax()))
            knee *= KNEE
        elif not barred.any():
            return minimum
        elif weight > _LAST_WEIGHT:
            previous_rates, weight = point.rates, weight / _WEIGHT_RATIO
        else:
            pressed = np.flatnonzero(barred & (point.rates < previous_rates / 3)).tolist()
            nll = objective.at(x).value + float(objective.constant[0])
            return replace(minimum, nll=nll, edges=tuple(map(objective.describe, pressed)))
    raise FitError("The fit did not converge: yields keep falling below zero. Check the bounds.")


def _impossible(objective: Nll, rates: Array, term: int) -> FitError:
    return ZeroLikelihoodError(
        f"In {objective.describe(term)}, {objective.counts[term, 0]:g} events are observed, but "
        f"the fit cannot raise the expected yield above {rates[term, 0]:.3g}. Give the bin a "
        "positive yield, widen the bounds, or remove the bin."
    )
