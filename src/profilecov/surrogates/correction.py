"""Fitting the triangular map's terms to exact rises and gradients, by robust least squares.

The loss is the pseudo-Huber one, Σ δ (√(δ² + r²) − δ) over the residuals r, with a ridge penalty.
Iteratively reweighted least squares gives its Gauss-Newton Hessian.
"""

from dataclasses import replace
from itertools import combinations_with_replacement, islice
from math import comb

import numpy as np
from scipy import sparse

from profilecov.arrays import Array
from profilecov.fitting.newton import Newton
from profilecov.fitting.settings import Settings
from profilecov.fitting.surface import PlainObjective, remembering
from profilecov.surrogates.frame import REACH, SATURATION, Samples
from profilecov.surrogates.straightening import Straightening
from profilecov.surrogates.triangular import PARTS, Factor, Term, Triangular, bent_with_slopes

# The lowest power of its own input that a term in each part adds to χ². Left and right together
# give the third and the fourth.
_OWN_POWERS = (1, 2, 3, 3)
# In σ: the misfit that a coefficient of 1 is worth, and the distance over which a slope counts.
_RIDGE, _LEVER = 0.01, 0.3
# A misfit beyond this many σ counts only linearly, so that one kink cannot spoil the whole.
_OUTLIER, _NEGLIGIBLE = 0.1, 5e-4
# At 6σ a point has lost almost all its weight, and would only cost time.
_HIGHEST_RISE = 36.0
# In σ: the misfit that a part of size 1 far out is worth.
_FAR_RIDGE = 0.3
# Over the 6σ within reach, each step is then about as wide as a kink can be placed.
_STEPS_PER_INPUT = 10
# Each slope is one more residual for every point, and so many random ones stand in for more. The
# step of their differences is in the map's inputs, which are of order 1.
_MOST_DIRECTIONS, _DIFFERENCE = 8, 1e-6
# The fit ends after two steps that each keep this share of the loss: more terms then gain more.
_MOST_STEPS, _SLOW = 26, 0.95
# Of one degree. The time of a step grows with the square of their number.
_MOST_TERMS = 200
# The steps span these quantiles of the points, so that no lone point gets one of its own.
_TAILS = 0.02, 0.98
# Points on a bound coincide in one input, which must not give a step of no width.
_NARROWEST = 0.01
# Inputs with steps in all outputs together, which keeps the terms to some five hundred.
_STEPPED_INPUTS = 12
# These estimate the size of a part far out to 10%, which is enough for a penalty.
_FAR_POINTS = 256


def terms_of_degree(degree: int, couplings: Array) -> list[Term]:
    """The terms that add this power to χ².

    All of them would number about n^degree. So each output takes as factors only the earlier inputs
    with the largest `couplings` to it, as many as keep the count in proportion to n.
    """
    size = len(couplings)
    lengths = {part: degree - own for part, own in enumerate(_OWN_POWERS) if degree >= own}

    def count(most: int) -> int:
        choices = [min(most, output) for output in range(size)]
        return sum(comb(max(m + n - 1, 0), n) for m in choices for n in lengths.values())

    most = 1
    while most < size and count(most + 1) <= max(_MOST_TERMS, 6 * size):
        most += 1
    return [
        Term(output, part, factors)
        for output in range(size)
        for part, length in lengths.items()
        for factors in combinations_with_replacement(
            (Factor(index, 0.0, 1.0) for index in _nearest(couplings, output, most)), length
        )
    ]


def steps(straightening: Straightening, samples: Samples, couplings: Array) -> list[Term]:
    """Terms that each change a part within a narrow range of one input.

    Polynomials cannot follow the kink where a nuisance parameter meets its bound, but these can.
    """
    inputs = straightening.splines(samples.points[samples.rises < REACH**2]) @ straightening.inner.T
    size = len(couplings)
    edges = np.quantile(inputs, np.linspace(*_TAILS, _STEPS_PER_INPUT + 1), axis=0).T
    centres, widths = (edges[:, 1:] + edges[:, :-1]) / 2, np.diff(edges).clip(_NARROWEST)
    return [
        Term(output, part, (Factor(index, centre, width),))
        for output in range(size)
        for index in _nearest(couplings, output, max(1, _STEPPED_INPUTS // size))
        for centre, width in zip(centres[index].tolist(), widths[index].tolist(), strict=True)
        for part in range(len(PARTS))
    ]


def _nearest(couplings: Array, output: int, count: int) -> list[int]:
    return sorted(np.argsort(-couplings[output, :output])[:count].tolist())


class _Misfit:
    """How far χ² is from the samples, about in σ, as a function of the coefficients.

    A slope is the difference between two nearby points, so values and slopes share one formula.
    """

    def __init__(self, start: Straightening, samples: Samples, rng: np.random.Generator) -> None:
        count, size = samples.points.shape
        self._widths, self._offset = np.diag(start.outer), start.offset
        directions = np.broadcast_to(np.eye(size), (count, size, size))
        if size > _MOST_DIRECTIONS:
            # On average these weigh a gradient as much as all the axes would.
            directions = rng.choice([-1.0, 1.0], (count, _MOST_DIRECTIONS, size))
            directions /= _MOST_DIRECTIONS**0.5
        inputs = (start.splines(samples.points) @ start.inner.T)[:, None]
        self._inputs = np.concatenate([inputs, inputs + _DIFFERENCE * directions], 1)
        self._products, self._slots = (
            start.triangular.products(self._inputs),
            start.triangular.slots,
        )
        by_input = samples.gradients / start.splines.slopes(samples.points)
        slopes = directions @ np.linalg.solve(start.inner.T, by_input.T).T[..., None]
        self._exact = np.column_stack([samples.rises, slopes[..., 0]])
        # δ√q = δq / 2√q. Points beyond reach only steady the map, and count for less.
        weights = 0.5 / np.sqrt(samples.rises + 0.25) / (1 + (samples.rises / (2 * REACH**2)) ** 2)
        self._weights = np.outer(weights, [1.0] + [_LEVER / SATURATION] * directions.shape[1])

    def _differenced(self, at_inputs: Array) -> Array:
        at_inputs[:, 1:] -= at_inputs[:, :1]
        at_inputs[:, 1:] /= _DIFFERENCE
        return at_inputs

    def at(self, coefficients: Array) -> tuple[Array, Array]:
        """The residuals, and the slope of χ² with respect to each part."""
        terms, shape = np.arange(len(coefficients)), self._inputs.shape
        to_parts = sparse.csc_array(
            (coefficients, (terms, self._slots)), (len(terms), len(PARTS) * shape[-1])
        )
        parts = (self._products.reshape(-1, len(terms)) @ to_parts).reshape(*shape[:2], -1)
        outputs, by_part = bent_with_slopes(self._inputs, parts)
        moved = outputs * self._widths
        rises = self._differenced((moved * (moved + 2 * self._offset)).sum(-1))
        by_output = 2 * (moved + self._offset) * self._widths
        residuals = (rises - self._exact) * self._weights
        return residuals.ravel(), by_part * np.tile(by_output, len(PARTS))

    def jacobian(self, by_part: Array, weights: Array) -> Array:
        """The slope of each weighted residual with respect to each coefficient."""
        columns = self._differenced(by_part.take(self._slots, axis=-1) * self._products)
        columns *= (self._weights * weights.reshape(self._weights.shape))[..., None]
        return columns.reshape(-1, len(self._slots))


def _restraint(triangular: Triangular, rng: np.random.Generator) -> Array:
    """A quadratic penalty on the coefficients, and on the size of the parts far out.

    No sample lies there, and terms that cancel within reach could otherwise fold the valleys.
    """
    far = triangular.products(rng.standard_normal((_FAR_POINTS, triangular.size)))
    same_part = triangular.slots[:, None] == triangular.slots
    return _RIDGE**2 * np.eye(len(same_part)) + _FAR_RIDGE**2 * same_part * (far.T @ far) / len(far)


def corrected(
    start: Straightening, new_terms: list[Term], samples: Samples, rng: np.random.Generator
) -> Straightening:
    """`start` with more terms, and all its coefficients fitted by Gauss-Newton steps."""
    size, terms = len(start.offset), [*start.triangular.terms, *new_terms]
    coefficients = np.concatenate([start.triangular.coefficients, np.zeros(len(new_terms))])
    start = replace(start, triangular=Triangular(size, terms, coefficients))
    usable = (samples.rises < _HIGHEST_RISE) & np.isfinite(samples.gradients).all(1)
    misfit, restraint = _Misfit(start, samples.rows(usable), rng), _restraint(start.triangular, rng)

    misfit_at = remembering(misfit.at)

    @remembering
    def weighted(x: Array) -> tuple[Array, Array]:
        """The residuals and their Jacobian, as iteratively reweighted least squares has them."""
        residuals, by_part = misfit_at(x)
        weights = np.sqrt(_OUTLIER / np.hypot(_OUTLIER, residuals))
        return weights * residuals, misfit.jacobian(by_part, weights)

    def loss(x: Array) -> float:
        """Half the pseudo-Huber loss, with the restraint."""
        excess = np.hypot(_OUTLIER, misfit_at(x)[0]) - _OUTLIER
        return _OUTLIER * excess.sum() + x @ restraint @ x / 2

    objective = PlainObjective(
        loss,
        lambda x: np.matmul(*weighted(x)) + restraint @ x,
        np.ones(len(terms)),
        lambda x: weighted(x)[1].T @ weighted(x)[1] + restraint,
    )
    losses, enough = [np.inf], len(misfit_at(coefficients)[0]) * _NEGLIGIBLE**2 / 2
    with np.errstate(all="ignore"):
        for point in islice(Newton(Settings.within(coefficients)).steps(objective), _MOST_STEPS):
            losses.append(point.value)
            is_slow = np.divide(losses[1:], losses[:-1])[-2:] > _SLOW
            if is_slow.all() or (len(losses) > 2 and point.value < enough):
                break
    return replace(start, triangular=Triangular(size, terms, point.x))
