"""A large likelihood as a function of its shared parameters, with the per-bin ones solved inside.

MIGRAD keeps a dense matrix over its parameters, so its cost grows with their cube. Given the
shared parameters, those of each bin have a small problem of their own.
"""

import numpy as np
from scipy.optimize import Bounds, minimize

from profilecov.arrays import Array
from profilecov.fitting.surface import Surface
from profilecov.inference.expansion import Expansion

_MOST_STEPS = 12
# The largest slope that may be left, in units of 1/σ.
_SOLVED, _GOOD_ENOUGH = 1e-9, 1e-6


class SharedSurface:
    """`surface` over the parameters `kept`. Each evaluation starts where the last one ended.

    The Hessian under test only guides the steps: the gradient alone says when they are done.
    """

    def __init__(self, whole: Surface, expansion: Expansion, kept: Array) -> None:
        assert whole.gradient is not None
        self._value, self._gradient, self._kept = whole.value, whole.gradient, kept
        inside, settings = expansion.roles.movable.copy(), expansion.minimum.settings
        inside[kept] = False
        self._inside = np.flatnonzero(inside)
        self._lower, self._upper = settings.lower[inside], settings.upper[inside]
        self._guide = expansion.hessian.factorize(inside & expansion.roles.varying)
        curvatures = np.abs(expansion.hessian.diagonal()[inside])
        self._scales = np.minimum(curvatures.clip(1e-300) ** -0.5, self._upper - self._lower)
        self.start_from(expansion.roles.x)
        self.surface = Surface(
            lambda shared: self._value(self._solved(shared)),
            lambda shared: self._gradient(self._solved(shared))[kept],
            whole.lower[kept],
            whole.upper[kept],
        )

    def start_from(self, x: Array) -> None:
        """Take the per-bin parameters of x as the next start."""
        self._x, self._is_solved = x.copy(), False

    def _solved(self, shared: Array) -> Array:
        if not (self._is_solved and np.array_equal(self._x[self._kept], shared)):
            x = self._x.copy()
            x[self._kept] = shared
            x, slope = self._newton(x)
            if not slope < _GOOD_ENOUGH:
                x = self._quasi_newton(x)
            if not np.isfinite(self._value(x)):
                return x
            self._x, self._is_solved = x, True
        return self._x

    def _slope(self, x: Array) -> float:
        here, steps = x[self._inside], self._gradient(x)[self._inside] * self._scales**2
        return float(
            np.abs(((here - steps).clip(self._lower, self._upper) - here) / self._scales).max()
        )

    def _newton(self, x: Array) -> tuple[Array, float]:
        """Steps with the curvatures at the best fit, for as long as they pay."""
        slope = self._slope(x)
        for _ in range(_MOST_STEPS):
            if self._guide is None or slope < _SOLVED:
                break
            trial = x - self._guide.solve(self._gradient(x))
            trial[self._inside] = trial[self._inside].clip(self._lower, self._upper)
            if not (following := self._slope(trial)) < slope / 2:
                break
            x, slope = trial, following
        return x, slope

    def _quasi_newton(self, start: Array) -> Array:
        def at(steps: Array) -> Array:
            x = start.copy()
            x[self._inside] += steps * self._scales
            return x

        def cost(steps: Array) -> tuple[float, Array]:
            x = at(steps)
            return self._value(x), self._gradient(x)[self._inside] * self._scales

        rooms = (
            (bound - start[self._inside]) / self._scales for bound in (self._lower, self._upper)
        )
        options = {"ftol": 0.0, "gtol": _GOOD_ENOUGH, "maxiter": 200}
        zeros = np.zeros(len(self._inside))
        return at(
            minimize(
                cost, zeros, jac=True, method="L-BFGS-B", bounds=Bounds(*rooms), options=options
            ).x
        )
