"""Makes derived quantities into parameters, on one solution of their formulas, for a covariance.

For quantities y = F(c, u), as many inputs c are solved for as there are y. Then c = G(y, u) is
derived in their place. With λ = (∂F/∂c)⁻ᵀ w, the implicit function theorem gives

    w·∂G/∂y = λ,    w·∂G/∂u = −λ·∂F/∂u,    w·∂²G = −Tᵀ (λ·∂²F) T,    T = ∂(c, u)/∂(y, u).
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from profilecov.arrays import Array
from profilecov.histfactory.description import Description, Functions, Parameter

# Newton's method needs about five, and the rest leave room for halved steps.
_MOST_STEPS = 40
# Relative misses: the rounding of a float, and what a formula with cancellations can still reach.
_EXACT, _SOLVED = 1e-15, 1e-12
# Where a quantity is zero, this share of its error takes the place of its size.
_ERROR_SHARE = 1e-2
# A solution on a bound may be computed this far beyond it.
_WITHIN_BOUND = 1e-9


@dataclass(frozen=True, eq=False)
class _Renamed:
    """Functions whose outputs go by other names."""

    functions: Functions
    names: tuple[str, ...]

    @property
    def inputs(self) -> tuple[str, ...]:
        return self.functions.inputs

    @property
    def has_other_kinks(self) -> bool:
        return getattr(self.functions, "has_other_kinks", False)

    def values(self, x: Array) -> Array:
        return self.functions.values(x)

    def slopes(self, x: Array, weights: Array) -> Array:
        return self.functions.slopes(x, weights)

    def curvature(self, x: Array, weights: Array) -> Array:
        return self.functions.curvature(x, weights)


@dataclass(frozen=True, eq=False)
class InverseFunctions:
    """G, on the branch through the point `anchor` of all inputs; NaN where y is out of its reach.

    `outputs` are the positions of y among the functions, and `solved` those of c among the inputs.
    `lower` and `upper` are the bounds of c, and `errors` the rough ones of y, as columns.
    """

    functions: Functions
    outputs: Array
    solved: Array
    anchor: Array
    lower: Array
    upper: Array
    errors: Array

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(self.functions.inputs[row] for row in self.solved)

    @property
    def inputs(self) -> tuple[str, ...]:
        """Those of F, with each y in the place of a c."""
        inputs = list(self.functions.inputs)
        for row, output in zip(self.solved, self.outputs, strict=True):
            inputs[row] = self.functions.names[output]
        return tuple(inputs)

    @cached_property
    def _units(self) -> Array:
        return np.eye(len(self.functions.names))[:, self.outputs]

    def _jacobians(self, original: Array) -> Array:
        """∂y/∂(c, u) by point, y and input."""
        count, points = len(self.outputs), original.shape[1]
        slopes = self.functions.slopes(np.repeat(original, count, 1), np.tile(self._units, points))
        return slopes.T.reshape(points, count, -1)

    def _original(self, x: Array) -> Array:
        """(c, u) for (y, u), by Newton's method. A step that does not help is halved."""
        wanted, original = x[self.solved], x.copy()
        original[self.solved] = self.anchor[self.solved, None]
        misses, lengths = (
            self.functions.values(original)[self.outputs] - wanted,
            np.ones(x.shape[1]),
        )
        sizes = (
            np.abs(wanted)
            + np.abs(self.functions.values(self.anchor[:, None])[self.outputs])
            + _ERROR_SHARE * self.errors
        )
        for _ in range(_MOST_STEPS):
            if not np.any(np.abs(misses) > _EXACT * sizes):
                break
            trial = original.copy()
            trial[self.solved] -= lengths * _solved(
                self._jacobians(original)[:, :, self.solved], misses
            )
            left = self.functions.values(trial)[self.outputs] - wanted
            helps = np.abs(left / sizes).sum(axis=0) < np.abs(misses / sizes).sum(axis=0)
            if not helps.any() and np.all(np.abs(misses) < _SOLVED * sizes):
                break
            original, misses = np.where(helps, trial, original), np.where(helps, left, misses)
            lengths = np.where(helps, 1.0, lengths / 2)
        found = original[self.solved]
        is_within = np.abs(found - found.clip(self.lower, self.upper)) <= _WITHIN_BOUND * (
            1 + np.abs(found)
        )
        is_found = np.all(is_within & (np.abs(misses) < _SOLVED * sizes), axis=0)
        return np.where(is_found, original, np.nan)

    def values(self, x: Array) -> Array:
        return self._original(x)[self.solved]

    def slopes(self, x: Array, weights: Array) -> Array:
        jacobians = self._jacobians(self._original(x))
        multipliers = _solved(jacobians[:, :, self.solved].swapaxes(1, 2), weights)
        slopes = -np.einsum("pyi,yp->ip", jacobians, multipliers)
        slopes[self.solved] = multipliers
        return slopes

    def curvature(self, x: Array, weights: Array) -> Array:
        original, count = self._original(x[:, None]), len(self.solved)
        rows = self.slopes(np.repeat(x[:, None], count, 1), np.eye(count)).T
        tangents = np.eye(len(x))
        tangents[self.solved] = rows
        multipliers = self._units @ (weights @ rows[:, self.solved])
        return -tangents.T @ self.functions.curvature(original[:, 0], multipliers) @ tangents


def _solved(matrices: Array, columns: Array) -> Array:
    """M⁻¹v for each matrix and column; NaN where there is no inverse."""
    usable = np.abs(np.linalg.det(np.nan_to_num(matrices))) > 0
    matrices = np.where(usable[:, None, None], matrices, np.eye(len(columns)))
    return np.where(usable, np.linalg.solve(matrices, columns.T[:, :, None])[:, :, 0].T, np.nan)


def inverted(description: Description, inverse: InverseFunctions, ranges: Array) -> Description:
    """The same model with the y of `inverse` as parameters, in the places of its c."""
    functions, constraints = inverse.functions, dict(description.function_constraints)
    measured = [functions.names[output] for output in inverse.outputs]
    inits = functions.values(inverse.anchor[:, None])[inverse.outputs, 0].tolist()
    replacements = {
        old: Parameter(new, init, lower, upper, constraint=constraints.pop(new, None))
        for old, new, init, (lower, upper) in zip(
            inverse.names, measured, inits, ranges.tolist(), strict=True
        )
    }
    own = {p.name: p.constraint for p in description.parameters if p.constraint is not None}
    constraints.update({name: own[name] for name in replacements if name in own})
    hidden = tuple(f"{name} (formula)" if name in measured else name for name in functions.names)
    rest = [_Renamed(f, hidden) if f is functions else f for f in description.functions]
    return replace(
        description,
        parameters=[replacements.get(p.name, p) for p in description.parameters],
        functions=[inverse, *rest],
        function_constraints=constraints,
        auxdata_order=list(description.constraints),
    )
