"""Numeric profiling by MIGRAD: the curvature of a profile at the best fit, and its rise elsewhere.

MIGRAD is Minuit's variable-metric method (James and Roos, Comput. Phys. Commun. 10 (1975) 343).
Central differences of the profile's slope give its Hessian:
H_ij = [∂_j q(+h_i) − ∂_j q(−h_i)] / 4h. From the fit under test it takes only starts and the
lengths of steps.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from iminuit import Minuit
from scipy.linalg import lapack

from profilecov.arrays import NOT_ZERO, Array
from profilecov.errors import require_memory
from profilecov.fitting.batch import descend_alone
from profilecov.fitting.objective import NOISE_MARGIN
from profilecov.fitting.preconditioner import Preconditioner
from profilecov.fitting.surface import PlainObjective, Surface
from profilecov.likelihoods.blackbox.differences import (
    clearance,
    extrapolated,
    rounding_noise,
    whitening,
)
from profilecov.likelihoods.expansion import Expansion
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
# MIGRAD's time grows with the cube of its parameters. With more free ones than this, it is given
# only those that are shared between bins.
MOST_FOR_MIGRAD = 600
# Errors are quoted to two digits, so a difference of 1% between MIGRAD's and ours would show.
CURVATURE_TOLERANCE = 0.01
# Two estimates that agree this well cannot differ in their verdict by much.
_SETTLED = CURVATURE_TOLERANCE / 5
# Each step is a fifth of the last, so that the last is near the rounding of the function.
_MOST_STEP_SIZES = 4
# The rise at an end is then good to a ten-thousandth of what would be a mismatch.
_EDM_AT_ENDS = 1e-6
# The squared distance in σ that may be left of the per-bin parameters. MIGRAD is asked for 1e-9.
_SOLVED = 1e-14
# A scale this large comes from a curvature of zero.
_NO_SCALE = 1e100
# Where the Hessian under test has 1, differences of the gradient cannot tell less from zero.
_NO_CURVATURE = 1e-9
# In σ, the step that differences a gradient. One with per-bin parameters solved inside is less
# exact, and needs the longer.
_METRIC_STEP_IF_SOLVED, _METRIC_STEP = 1e-3, 1e-5
# The square of a step for the curvature, over the noise, and the least step in σ. These leave the
# errors good to a tenth of the tolerance where only values are known.
_NOISE_RATIO_OF_VALUES, _LEAST_STEP_OF_VALUES = 1e6, 0.04
# The same with a gradient, which is differenced once less.
_NOISE_RATIO, _LEAST_STEP = 1e5, 0.01
# What MIGRAD may leave of a fit beside the minimum: at most this, and this share of the rise.
_EDM, _EDM_SHARE = 1e-9, 1e-5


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


def error_difference(one: Array, other: Array) -> float:
    """The largest relative difference between the errors of two covariances, in any direction."""
    root = np.linalg.cholesky(one)
    ratio = np.linalg.solve(root, np.linalg.solve(root, other).T)
    return float(np.abs(np.sqrt(np.abs(np.linalg.eigvalsh(ratio))) - 1).max())


class Judge:
    """MIGRAD on a likelihood, around the fit under test.

    `solved_inside` counts the per-bin parameters that are kept from MIGRAD.
    """

    def __init__(self, surface: Surface, expansion: Expansion, on_fit: Callable[[], None]) -> None:
        roles, settings = expansion.roles, expansion.settings
        is_kept = np.ones(len(roles.x), dtype=bool)
        if surface.gradient is not None and roles.movable.sum() > MOST_FOR_MIGRAD:
            is_kept = ~roles.movable
            is_kept[expansion.hessian.layout.shared] = is_kept[expansion.pois] = True
        self._kept = kept = np.flatnonzero(is_kept)
        require_memory(
            10 * len(kept) ** 2,
            f"MIGRAD on {len(kept)} parameters",
            "from_pyhf, and profilecov run --no-check, give the covariance without the check.",
        )
        self.solved_inside = int((roles.movable & ~is_kept).sum())
        self._expansion = expansion
        surface = self._for_migrad(surface)
        self._x, self._pois = roles.x[kept], np.searchsorted(kept, expansion.pois)
        self._varying, self._movable = roles.varying[kept], roles.movable[kept]
        self._lower, self._upper = settings.lower[kept], settings.upper[kept]

        sizes = np.abs(expansion.hessian.diagonal()[kept]).clip(NOT_ZERO) ** -0.5
        scales = np.where(self._movable, np.minimum(sizes, self._upper - self._lower), 0.0)
        scales[scales > _NO_SCALE] = 1.0
        if surface.gradient is None:
            # Minuit then measures its own curvatures, so these only set the axes.
            metric = expansion.hessian.dense()
        else:
            one_by_one = partial(np.apply_along_axis, surface.gradient, 1)
            metric = self._measured(surface.gradients or one_by_one, scales)
        flat = np.flatnonzero(self._movable & (np.abs(np.diag(metric)) * scales**2 < _NO_CURVATURE))
        metric[flat, flat] = scales[flat] ** -2.0
        self._migrad = Migrad(surface, metric, on_fit)
        self._least_edm = NOISE_MARGIN * rounding_noise(surface, self._x, scales)
        self._floor = surface.value(self._x)

    def _for_migrad(self, whole: Surface) -> Surface:
        is_whole = len(self._kept) == len(self._expansion.roles.x)
        self._shared = None if is_whole else SharedSurface(whole, self._expansion, self._kept)
        self._surface: Surface = self._shared.surface if self._shared else whole
        return self._surface

    def follow(self, surface: Surface) -> None:
        """From now on judge another part of the same likelihood, in the same parameters."""
        self._migrad.surface = self._for_migrad(surface)

    def _measured(self, gradients: Callable[[Array], Array], scales: Array) -> Array:
        """Differences of the gradient: with the Hessian under test, MIGRAD might stop early."""
        x, moving = self._x, np.flatnonzero(self._movable)
        steps = (
            (_METRIC_STEP_IF_SOLVED if self._shared else _METRIC_STEP)
            * scales
            * np.where(x < 0, -1, 1)
        )
        steps[(x + steps > self._upper) | (x + steps < self._lower)] *= -1
        points = np.vstack([x, x + np.diag(steps)[moving]])
        found, metric = gradients(points), np.zeros((len(x), len(x)))
        metric[moving] = (found[1:] - found[0]) / (points[1:] - x).sum(axis=1, keepdims=True)
        return (metric + metric.T) / 2

    def rise(self, column: int, value: float, start: Array) -> float:
        """The rise of −2 ln L with one B held at a value, or NaN if MIGRAD fails."""
        if self._shared:
            self._shared.start_from(start)
        x, free = start[self._kept], self._movable.copy()
        index = self._pois[column]
        x[index], free[index] = np.clip(value, self._lower[index], self._upper[index]), False
        edm = max(_EDM_AT_ENDS, self._least_edm)
        fit = self._migrad.minimize(x, free, self._lower, self._upper, edm)
        return 2 * (fit.value - self._floor) if fit.valid else np.nan

    def covariance(self, expected: Array) -> Array | None:
        """The inverse of the profile's Hessian in B; None if MIGRAD cannot measure it.

        A profile can bend within a small part of σ. So a result that is not the expected one
        stands only once a smaller step has given the same.
        """
        if self._surface.gradient is None:
            step = float(
                np.clip(
                    np.sqrt(_NOISE_RATIO_OF_VALUES * self._least_edm), _LEAST_STEP_OF_VALUES, 0.5
                )
            )
        else:
            step = float(np.clip(np.sqrt(_NOISE_RATIO * self._least_edm), _LEAST_STEP, 0.5))
        before = closest = None
        for smaller in range(_MOST_STEP_SIZES):
            if (found := self._covariance(step / 5**smaller)) is None:
                continue
            if error_difference(expected, found) < _SETTLED:
                return found
            if error_difference(expected, found) <= CURVATURE_TOLERANCE:
                closest = found
            if before is not None and error_difference(before, found) < _SETTLED:
                return found if closest is None else closest
            before = found
        return closest

    def _covariance(self, step: float) -> Array | None:
        """MIGRAD profiles θ on both sides of the best fit, along each principal axis of B.

        The change in the profile's slope between the two sides is one column of its Hessian.
        """
        surface, x, pois = self._surface, self._x, self._pois
        nuisances = self._varying.copy()
        nuisances[pois] = False
        basis = self._migrad.basis(self._varying)
        valley = basis @ np.linalg.qr(basis[pois].T)[0]
        # Beyond a bound of B the likelihood may end, as it does at the zero yield of an empty bin.
        lower, upper = surface.lower.copy(), surface.upper.copy()
        lower[pois], upper[pois] = self._lower[pois], self._upper[pois]
        offset, step = clearance(replace(surface, lower=lower, upper=upper), x, valley, step)
        # Only B is moved: finding where θ goes is left to MIGRAD.
        axes = np.zeros_like(valley)
        axes[pois] = valley[pois]

        is_rough = offset.any() or surface.gradient is None or step > 2 * _LEAST_STEP
        edm, levels = max(min(_EDM, _EDM_SHARE * step**2), self._least_edm), []
        for width in (step, step / 2) if is_rough else (step,):
            ends = []
            for start in x + width * (axes @ offset + np.vstack([axes.T, -axes.T])):
                fit = self._migrad.minimize(start, nuisances, surface.lower, surface.upper, edm)
                if not fit.valid:
                    return None
                ends.append(fit.x)
            ups, downs = np.split(np.array(ends), 2)
            tangents = (ups - downs) / (2 * width)
            change = [
                self._slopes(up, tangents, width) - self._slopes(down, tangents, width)
                for up, down in zip(ups, downs, strict=True)
            ]
            levels.append(np.array(change) / (2 * width))
        hessian = extrapolated(levels, bool(offset.any()))
        try:
            root = np.linalg.solve(np.linalg.cholesky((hessian + hessian.T) / 2), axes[pois].T)
        except np.linalg.LinAlgError:
            return None
        return root.T @ root if np.isfinite(root).all() else None

    def _slopes(self, x: Array, tangents: Array, width: float) -> Array:
        """The profile's slopes at x. Along the valley, what MIGRAD left unconverged drops out."""
        surface = self._surface
        if surface.gradient is not None:
            return tangents @ surface.gradient(x)
        sides = x + np.array([0.5, -0.5])[:, None, None] * width * tangents
        sides = sides.clip(surface.lower, surface.upper)
        up, down = (np.array([surface.value(point) for point in side]) for side in sides)
        return (up - down) / width


class SharedSurface:
    """`surface` over the parameters `kept`. Each evaluation starts where the last one ended.

    MIGRAD keeps a dense matrix over its parameters, so its cost grows with their cube. Given the
    shared parameters, those of each bin have a small problem of their own, which is solved here.
    The Hessian under test only guides the steps: the gradient alone says when they are done.
    """

    def __init__(self, whole: Surface, expansion: Expansion, kept: Array) -> None:
        assert whole.gradient is not None
        value, gradient, self._kept = whole.value, whole.gradient, kept
        inside, minimum = expansion.roles.movable.copy(), expansion.minimum
        inside[kept] = False
        self._objective = PlainObjective(value, gradient, minimum.sizes)
        self._settings = replace(minimum.settings, fixed=~inside)
        self._guess = Preconditioner(replace(minimum, point=None), inside)
        self.start_from(expansion.roles.x)
        self.surface = Surface(
            lambda shared: value(self._solved(shared)),
            lambda shared: gradient(self._solved(shared))[kept],
            whole.lower[kept],
            whole.upper[kept],
        )

    def start_from(self, x: Array) -> None:
        """Take the per-bin parameters of x as the next start."""
        self._x, self._is_solved = x.copy(), False

    def _solved(self, shared: Array) -> Array:
        if not (self._is_solved and np.array_equal(self._x[self._kept], shared)):
            settings = self._settings.fixing(self._kept, shared, self._x)
            end = descend_alone(self._objective, settings, self._guess, _SOLVED)
            if not np.isfinite(end.value):
                return end.x
            self._x, self._is_solved = end.x, True
        return self._x
