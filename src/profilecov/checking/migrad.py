"""MIGRAD as a fast profiler."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from iminuit import Minuit

from profilecov.fitting.surface import Surface
from profilecov.gaussian.arrays import Array
from profilecov.inference.blackbox.differences import whitening
from profilecov.inference.minuit import FAR_UP, finite

_MOST_ROUNDS = 12
_MOST_FAILURES = 3


class _Migrad(Minuit):
    def _make_covariance(self) -> None:
        """Skip copying a covariance that is not read: with many parameters, it is half the time."""


@dataclass(frozen=True, eq=False)
class Profiled:
    """Where a MIGRAD fit ended, and whether MIGRAD calls that a valid minimum."""

    x: Array
    value: float
    valid: bool


class Profiler:
    """Minimises over chosen parameters with MIGRAD, to an estimated distance `edm` in −ln L.

    MIGRAD works in coordinates where `metric`, an estimate of the Hessian, is the unit matrix.
    Bounds are not boxes there, so a parameter that crosses one is held on it for as long as
    it presses outward.
    """

    def __init__(
        self, surface: Surface, metric: Array, edm: float, on_fit: Callable[[], None]
    ) -> None:
        self._on_fit = on_fit
        self.surface, self._metric, self._edm = surface, metric, edm
        self._scales = np.abs(np.diag(metric)).clip(1e-300) ** -0.5
        self._bases: dict[bytes, Array] = {}
        self.visited: list[Profiled] = []

    def basis(self, moving: Array) -> Array:
        """Columns of about one standard deviation each, spanning the moving parameters."""
        key = moving.tobytes()
        if key not in self._bases:
            if len(self._bases) > 8:
                self._bases.clear()
            units = self._scales[moving]
            basis = np.zeros((len(moving), len(units)))
            scaled = self._metric[np.ix_(moving, moving)] * np.outer(units, units)
            basis[moving] = units[:, None] * whitening(scaled, floor=1e-12)
            self._bases[key] = basis
        return self._bases[key]

    def minimize(self, start: Array, free: Array, lower: Array, upper: Array) -> Profiled:
        """Profile the free parameters within bounds; the others stay as in `start`."""
        x = np.where(free, start.clip(lower, upper), start)
        held = free & self._pressing(x, free, lower, upper)
        failures = 0
        for _ in range(_MOST_ROUNDS):
            x, valid = self._migrad(x, free & ~held, trust_metric=not failures)
            failures += not valid
            if not valid and failures > _MOST_FAILURES:
                break
            crossed = free & ((x < lower) | (x > upper))
            if crossed.any():
                x, held, valid = np.where(free, x.clip(lower, upper), x), held | crossed, False
                continue
            pressing = self._pressing(x, held, lower, upper)
            if valid and np.array_equal(pressing, held):
                break
            held, valid = pressing, False
        self.visited.append(Profiled(x, self.surface.value(x), valid))
        self._on_fit()
        return self.visited[-1]

    def _pressing(self, x: Array, among: Array, lower: Array, upper: Array) -> Array:
        """Which parameters sit on a bound that a small step inward does not improve on."""
        pressing = among & ((x <= lower) | (x >= upper))
        here = self.surface.value(x) if pressing.any() else 0.0
        for index in np.flatnonzero(pressing):
            inside, step = x.copy(), min(1e-3 * self._scales[index], upper[index] - lower[index])
            inside[index] += step if x[index] <= lower[index] else -step
            pressing[index] = self.surface.value(inside) >= here
        return pressing

    def _migrad(self, start: Array, moving: Array, *, trust_metric: bool) -> tuple[Array, bool]:
        if not moving.any():
            return start, bool(np.isfinite(self.surface.value(start)))
        surface, basis = self.surface, self.basis(moving)
        offset = finite(surface.value(start))

        def cost(u: Array) -> float:
            # Beyond its limits the function is continued by a mirror image of its last stretch.
            x = start + basis @ u
            edge = x.clip(surface.lower, surface.upper)
            if np.array_equal(x, edge):
                return finite(surface.value(x) - offset)
            mirrored = (2 * edge - x).clip(surface.lower, surface.upper)
            beyond = np.sum(((x - edge) / self._scales) ** 2)
            return finite(2 * surface.value(edge) - surface.value(mirrored) + beyond - offset)

        count, gradient = basis.shape[1], surface.gradient
        if gradient is None:
            minuit = _Migrad(cost, np.zeros(count))
        else:
            minuit = _Migrad(
                cost,
                np.zeros(count),
                grad=lambda u: np.nan_to_num(gradient(start + basis @ u) @ basis),
                g2=(lambda u: np.ones(count)) if trust_metric else None,
            )
        minuit.errordef, minuit.strategy, minuit.errors = Minuit.LIKELIHOOD, 0, 1.0
        minuit.tol = self._edm / (0.002 * Minuit.LIKELIHOOD)
        calls = 2000 if gradient is not None else 200 * (count + 5)
        minuit.migrad(ncall=calls, iterate=1, use_simplex=False)
        x = start + basis @ np.array(minuit.values)
        return x, bool(minuit.valid and minuit.fval < FAR_UP)
