"""MIGRAD within bounds, in coordinates that suit it, tried again when it fails."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from iminuit import Minuit
from scipy.linalg import lapack

from profilecov.arrays import NOT_ZERO, Array
from profilecov.fitting.surface import Surface
from profilecov.likelihoods.blackbox.differences import whitening
from profilecov.likelihoods.iminuit_private import InnerMinuit
from profilecov.likelihoods.minuit import FAR_UP, finite

# Each round holds or frees parameters at their bounds. More than these go in circles.
_MOST_ROUNDS = 12
# Each failure loosens the goal tenfold, and a looser one would confirm nothing.
_MOST_FAILURES = 3
# An eigenvalue of the unit-diagonal metric that has lost most of its digits to rounding.
_SINGULAR = 1e-12
# In σ: far enough from a bound to rise above rounding, and near enough to see only the slope.
_INWARD_STEP = 1e-3
# Minuit stops at an EDM of this times its tolerance and its errordef.
_EDM_PER_TOLERANCE = 0.002
# In good coordinates a fit takes some ten steps, and without a gradient each costs calls for every
# parameter. A fit that needs these is lost.
_MOST_CALLS, _MOST_CALLS_FOR_EACH = 500, 200


@dataclass(frozen=True, eq=False)
class Attempt:
    """Where a MIGRAD fit ended, and whether MIGRAD calls that a valid minimum."""

    x: Array
    value: float
    valid: bool


class Migrad:
    """Minimises over chosen parameters with MIGRAD.

    MIGRAD works in coordinates where `metric`, an estimate of the Hessian, is the unit matrix.
    Bounds are not boxes there, so a parameter that crosses one is held on it for as long as
    it presses outward.
    """

    def __init__(self, surface: Surface, metric: Array, on_fit: Callable[[], None]) -> None:
        self.surface, self._on_fit = surface, on_fit
        self._scales = np.abs(np.diag(metric)).clip(NOT_ZERO) ** -0.5
        self._metric = metric * np.outer(self._scales, self._scales)
        self._latest: tuple[Array, Array] | None = None

    def basis(self, moving: Array) -> Array:
        """Columns of about one standard deviation each, spanning the moving parameters."""
        if self._latest is None or not np.array_equal(moving, self._latest[0]):
            scaled = self._metric[moving][:, moving]
            root, failed = lapack.dpotrf(scaled)
            if failed or not np.diag(root).min() > _SINGULAR**0.5:
                unit = whitening(scaled, floor=_SINGULAR)
            else:
                unit = lapack.dtrtri(root)[0]
            basis = np.zeros((len(moving), len(unit)))
            basis[moving] = self._scales[moving, None] * unit
            self._latest = moving.copy(), basis
        return self._latest[1]

    def minimize(
        self, start: Array, free: Array, lower: Array, upper: Array, edm: float
    ) -> Attempt:
        """Fit the free parameters to an estimated distance `edm`; the others stay as in `start`."""
        x = np.where(free, start.clip(lower, upper), start)
        held = free & self._pressing(x, free, lower, upper)
        failures = 0
        for _ in range(_MOST_ROUNDS):
            # After a failure MIGRAD measures its own curvatures; after more, it is asked for less.
            goal = edm * 10.0 ** max(failures - 1, 0)
            x, valid = self._migrad(x, free & ~held, goal, trust_metric=not failures)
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
        self._on_fit()
        return Attempt(x, self.surface.value(x), valid)

    def _pressing(self, x: Array, among: Array, lower: Array, upper: Array) -> Array:
        """Which parameters sit on a bound that a small step inward does not improve on."""
        pressing = among & ((x <= lower) | (x >= upper))
        here = self.surface.value(x) if pressing.any() else 0.0
        for index in np.flatnonzero(pressing):
            inside, step = (
                x.copy(),
                min(_INWARD_STEP * self._scales[index], upper[index] - lower[index]),
            )
            inside[index] += step if x[index] <= lower[index] else -step
            pressing[index] = self.surface.value(inside) >= here
        return pressing

    def _migrad(
        self, start: Array, moving: Array, edm: float, *, trust_metric: bool
    ) -> tuple[Array, bool]:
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
            minuit = InnerMinuit(cost, np.zeros(count))
        else:
            minuit = InnerMinuit(
                cost,
                np.zeros(count),
                grad=lambda u: np.nan_to_num(gradient(start + basis @ u) @ basis),
                g2=(lambda u: np.ones(count)) if trust_metric else None,
            )
        minuit.errordef, minuit.strategy, minuit.errors = Minuit.LIKELIHOOD, 0, 1.0
        minuit.tol = edm / (_EDM_PER_TOLERANCE * Minuit.LIKELIHOOD)
        calls = _MOST_CALLS if gradient is not None else _MOST_CALLS_FOR_EACH * (count + 5)
        minuit.migrad(ncall=calls, iterate=1, use_simplex=False)
        x = start + basis @ np.array(minuit.values)
        return x, bool(minuit.valid and minuit.fval < FAR_UP)
