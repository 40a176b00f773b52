"""A triangular (Knothe-Rosenblatt) map that is one-to-one whatever its coefficients are.

Output k is y_k = exp(s) h(v_k + m), where h is the rising function with h(0) = 0 and the slope

    h′(a) = [L (1 − z)² + 2 (1 − z²) + R (1 + z)²] / (L + 2 + R),    z = a / √(1 + a²).

The four parts m, s, ln L and ln R are sums of products of factors, each a bounded function of one
earlier input. So y_k rises with v_k and depends on no later input, and far out the map grows in
proportion to v.
"""

from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from profilecov.arrays import Array

PARTS = ("shift", "scale", "left", "right")
# The inverse only chooses points, for which this accuracy is plenty. A step is at most 1, or 5σ.
_MOST_STEPS, _CLOSE = 30, 1e-4


class Factor(NamedTuple):
    """f((v − centre) / width) − f(−centre / width) of one input v, with f(b) = b / (1 + b⁴)^¼.

    With centre 0 and width 1 it is v itself near zero, and levels off at ±1. A narrow one is a
    smooth step.
    """

    input: int
    centre: float
    width: float


class Term(NamedTuple):
    """A product of factors, within one of the `PARTS` of one output."""

    output: int
    part: int
    factors: tuple[Factor, ...]


class Triangular:
    """y(v), for arrays whose last axis has `size` entries. Without terms, y = v."""

    def __init__(
        self, size: int, terms: Iterable[Term] = (), coefficients: Sequence[float] | Array = ()
    ) -> None:
        self.size, self.terms = size, tuple(terms)
        self.coefficients = np.array(coefficients, dtype=float)
        # Where each term goes among the parts, which are laid out by part and then by output.
        self.slots = np.array([term.part * size + term.output for term in self.terms], dtype=int)
        self._to_parts = np.zeros((len(self.terms), len(PARTS) * size))
        self._to_parts[np.arange(len(self.terms)), self.slots] = self.coefficients
        self.factors = tuple(sorted({factor for term in self.terms for factor in term.factors}))
        # Shorter products are padded with one more factor, which is infinitely wide and equals 1.
        inputs, centres, self._widths = np.array([*self.factors, (0, 0.0, np.inf)]).T
        self._inputs, self._centres = inputs.astype(int), centres
        self._levels = np.append(_bounded(centres[:-1] / self._widths[:-1]), 1.0)
        numbers = {factor: number for number, factor in enumerate(self.factors)}
        depth = max([1, *(len(term.factors) for term in self.terms)])
        self._indices = np.full((depth, len(self.terms)), len(self.factors))
        for column, term in enumerate(self.terms):
            self._indices[: len(term.factors), column] = [numbers[f] for f in term.factors]

    def _arguments(self, v: Any) -> Any:
        return (v.take(self._inputs, axis=-1) - self._centres) / self._widths

    def _factors_at(self, v: Any) -> Any:
        return (_bounded(self._arguments(v)) + self._levels).take(self._indices, axis=-1)

    def products(self, v: Any) -> Any:
        """Each term's product of factors, without its coefficient."""
        return self._factors_at(v).prod(-2)

    def __call__(self, v: Any, xp: Any = np) -> Any:
        return bent(v, self.products(v) @ self._to_parts, xp) if self.terms else v

    def _slopes(self, v: Array) -> tuple[Array, Array]:
        """∂y_k/∂v_k, and the slope of each term's output through each of the term's factors."""
        factors = self._factors_at(v)
        _, by_part = bent_with_slopes(v, factors.prod(-2) @ self._to_parts)
        through = ((1.0 + self._arguments(v) ** 4) ** -1.25 / self._widths).take(self._indices, -1)
        through *= (by_part.take(self.slots, -1) * self.coefficients)[..., None, :]
        for turn in range(1, len(self._indices)):
            through *= np.roll(factors, turn, -2)
        return by_part[..., : self.size], through

    @cached_property
    def _to_inputs(self) -> Array:
        return 1.0 * (self._inputs[self._indices].reshape(-1, 1) == np.arange(self.size))

    def pull_back(self, v: Array, weights: Array) -> Array:
        """Σ_k weights_k ∂y_k/∂v."""
        if not self.terms:
            return weights
        own, through = self._slopes(v)
        through = through * weights.take(self.slots % self.size, -1)[..., None, :]
        return own * weights + through.reshape(*through.shape[:-2], -1) @ self._to_inputs

    def jacobian(self, v: Array) -> Array:
        """∂y/∂v at one point."""
        own, through = self._slopes(v) if self.terms else (np.ones(self.size), np.zeros((1, 0)))
        jacobian = np.diag(own)
        np.add.at(jacobian, (self.slots % self.size, self._inputs[self._indices]), through)
        return jacobian

    def inverse(self, y: Array) -> Array:
        """The rows of v for rows of y, to about 1e-4: Newton's method in each input at once."""
        v = y.copy()
        for _ in range(_MOST_STEPS if self.terms else 0):
            reached, by_part = bent_with_slopes(v, self.products(v) @ self._to_parts)
            step = (y - reached) / by_part[..., : self.size]
            v += np.clip(step, -1.0, 1.0)
            if np.abs(step).max() < _CLOSE:
                break
        return v


def _bounded(b: Any) -> Any:
    square = b * b
    return b * (1.0 + square * square) ** -0.25


def _pieces(v: Any, parts: Any, xp: Any) -> tuple[Any, ...]:
    """a, exp(s), L, R, arctan a, and the integrals of (1 − z)² and of (1 + z)² up to a."""
    size = v.shape[-1]
    a, positive = v + parts[..., :size], xp.exp(parts[..., size:])
    scale, left, right = (positive[..., start : start + size] for start in (0, size, 2 * size))
    angle = xp.arctan(a)
    odd, even = a + a - angle, 2.0 * xp.hypot(1.0, a) - 2.0
    return a, scale, left, right, angle, odd - even, odd + even


def bent(v: Any, parts: Any, xp: Any = np) -> Any:
    """y, given the values of the parts."""
    _, scale, left, right, angle, below, above = _pieces(v, parts, xp)
    return scale * (left * below + right * above + angle + angle) / (left + right + 2.0)


def bent_with_slopes(v: Array, parts: Array) -> tuple[Array, Array]:
    """y, and the slope of each output with respect to each of its own parts."""
    a, scale, left, right, _, below, above = _pieces(v, parts, np)
    y, total, z = bent(v, parts), left + right + 2.0, a / np.hypot(1.0, a)
    rise = scale * (left * (1 - z) ** 2 + 2 * (1 - z * z) + right * (1 + z) ** 2) / total
    sides = left * (scale * below - y) / total, right * (scale * above - y) / total
    return y, np.concatenate([rise, y, *sides], -1)
