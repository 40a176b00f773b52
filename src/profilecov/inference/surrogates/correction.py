"""Fitting the triangular map's terms to exact rises and gradients."""

from dataclasses import replace
from itertools import combinations_with_replacement
from math import comb

import numpy as np
from scipy import sparse

from profilecov.arrays import Array
from profilecov.gaussian.surrogate.straightening import Straightening
from profilecov.gaussian.surrogate.triangular import (
    PARTS,
    Factor,
    Term,
    Triangular,
    bent_with_slopes,
)
from profilecov.inference.surrogates.frame import SATURATION
from profilecov.inference.surrogates.samples import REACH, Samples

# The lowest power of its own input that a term in each part adds to χ². Left and right together
# give the third and the fourth.
_OWN_POWERS = (1, 2, 3, 3)
# In σ: the misfit that a coefficient of 1 is worth, and the distance over which a slope counts.
_RIDGE, _LEVER = 0.01, 0.3
# A misfit beyond this many σ counts only linearly, so that one kink cannot spoil the whole.
_OUTLIER, _NEGLIGIBLE = 0.1, 5e-4
_HIGHEST_RISE = 36.0
# In σ: the misfit that a part of size 1 far out is worth.
_FAR_RIDGE = 0.3
_STEPS_PER_INPUT = 10
_MOST_DIRECTIONS, _MOST_ITERATIONS, _DIFFERENCE = 8, 25, 1e-6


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
    while most < size and count(most + 1) <= max(200, 6 * size):
        most += 1
    return [
        Term(output, part, factors)
        for output in range(size)
        for part, length in lengths.items()
        for factors in combinations_with_replacement(
            map(Factor, _nearest(couplings, output, most)), length
        )
    ]


def steps(straightening: Straightening, samples: Samples, couplings: Array) -> list[Term]:
    """Terms that each change a part within a narrow range of one input.

    Polynomials cannot follow the kink where a nuisance parameter meets its bound, but these can.
    """
    inputs = straightening.splines(samples.points[samples.rises < REACH**2]) @ straightening.inner.T
    size = len(couplings)
    edges = np.quantile(inputs, np.linspace(0.02, 0.98, _STEPS_PER_INPUT + 1), axis=0).T
    centres, widths = (edges[:, 1:] + edges[:, :-1]) / 2, np.diff(edges).clip(0.01)
    return [
        Term(output, part, (Factor(index, centre, width),))
        for output in range(size)
        for index in _nearest(couplings, output, max(1, 12 // size))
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
    far = triangular.products(rng.standard_normal((256, triangular.size)))
    same_part = triangular.slots[:, None] == triangular.slots
    return _RIDGE**2 * np.eye(len(same_part)) + _FAR_RIDGE**2 * same_part * (far.T @ far) / len(far)


def corrected(
    start: Straightening, new_terms: list[Term], samples: Samples, rng: np.random.Generator
) -> Straightening:
    """`start` with more terms, and all its coefficients fitted by damped Gauss-Newton steps."""
    size, terms = len(start.offset), [*start.triangular.terms, *new_terms]
    coefficients = np.concatenate([start.triangular.coefficients, np.zeros(len(new_terms))])
    start = replace(start, triangular=Triangular(size, terms, coefficients))
    usable = (samples.rises < _HIGHEST_RISE) & np.isfinite(samples.gradients).all(1)
    misfit, restraint = _Misfit(start, samples.rows(usable), rng), _restraint(start.triangular, rng)

    def loss_at(trial: Array) -> tuple[float, Array, Array]:
        with np.errstate(all="ignore"):
            residuals, by_part = misfit.at(trial)
            loss = 2 * _OUTLIER * (np.hypot(_OUTLIER, residuals) - _OUTLIER).sum()
        return loss + trial @ restraint @ trial, residuals, by_part

    (loss, residuals, by_part), damping, slow = loss_at(coefficients), _RIDGE, 0
    for _ in range(_MOST_ITERATIONS):
        weights = np.sqrt(_OUTLIER / np.hypot(_OUTLIER, residuals))
        jacobian = misfit.jacobian(by_part, weights)
        curvature = jacobian.T @ jacobian + restraint
        slope = (weights * residuals) @ jacobian + restraint @ coefficients
        before = loss
        while loss == before and damping < 1e6:
            trial = coefficients - np.linalg.solve(curvature + damping * np.eye(len(terms)), slope)
            if (found := loss_at(trial))[0] < loss:
                coefficients, (loss, residuals, by_part) = trial, found
            damping *= 0.1 if loss < before else 10.0
        slow = slow + 1 if loss > 0.95 * before else 0
        if slow == 2 or loss < len(residuals) * _NEGLIGIBLE**2:
            break
    return replace(start, triangular=Triangular(size, terms, coefficients))
