"""φ: the one-to-one map in whose coordinates a profile likelihood is a unit Gaussian."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from profilecov.arrays import Array, read_only
from profilecov.gaussian.surrogate.splines import Splines
from profilecov.gaussian.surrogate.triangular import Triangular


@dataclass(frozen=True, eq=False)
class Straightening:
    """φ(x) = outer · triangular(inner · splines(x)) + offset.

    Each step is one-to-one and onto, so |φ|² has one stationary point and grows without limit.
    At the best fit φ = offset, which is zero unless the fit presses on a bound. The last axis of
    every argument runs over the quantities.
    """

    splines: Splines
    inner: Array
    triangular: Triangular
    outer: Array
    offset: Array

    def __post_init__(self) -> None:
        # One memory layout gives one order of summation, so a loaded copy agrees to the last bit.
        for name in ("inner", "outer", "offset"):
            object.__setattr__(self, name, read_only(np.array(getattr(self, name), order="C")))

    def _moved(self, x: Any, xp: Any) -> Any:
        return self.triangular(self.splines(x, xp) @ self.inner.T, xp) @ self.outer.T

    def __call__(self, x: Any, xp: Any = np) -> Any:
        """φ(x), with the functions of `xp`: numpy or jax.numpy."""
        return self._moved(x, xp) + self.offset

    def rise(self, x: Array) -> Array:
        """|φ(x)|² − |offset|², without the subtraction."""
        moved = self._moved(x, np)
        return (moved * (moved + 2.0 * self.offset)).sum(-1)

    def pull_back(self, x: Array, weights: Array) -> Array:
        """Σ_k weights_k ∂φ_k/∂x."""
        by_input = self.triangular.pull_back(self.splines(x) @ self.inner.T, weights @ self.outer)
        return by_input @ self.inner * self.splines.slopes(x)

    def jacobian(self, x: Array) -> Array:
        """∂φ/∂x at one point."""
        middle = self.triangular.jacobian(self.inner @ self.splines(x))
        return self.outer @ middle @ self.inner * self.splines.slopes(x)

    def inverse(self, straightened: Array) -> Array:
        """The rows of x for rows of φ, well enough to choose points by."""
        bent = np.linalg.solve(self.outer, (straightened - self.offset).T).T
        return self.splines.inverse(np.linalg.solve(self.inner, self.triangular.inverse(bent).T).T)

    def mixed(self, matrix: Array) -> "Straightening":
        """The map with φ − offset times `matrix`, and the same slope of |φ|² at the best fit."""
        return replace(
            self, outer=matrix @ self.outer, offset=np.linalg.solve(matrix.T, self.offset)
        )
