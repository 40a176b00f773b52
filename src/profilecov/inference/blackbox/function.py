"""Likelihoods that cannot be compiled: any iminuit fit, and pyhf models with custom parts."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from profilecov.errors import FitError, InputError
from profilecov.fitting.curvature import assign_roles, direction_names, invert
from profilecov.fitting.hessian import Hessian
from profilecov.fitting.minimum import Minimum
from profilecov.fitting.settings import Settings
from profilecov.fitting.surface import Surface
from profilecov.fitting.threads import numerics
from profilecov.gaussian.arrays import Array, numbers
from profilecov.gaussian.names import positions
from profilecov.histfactory.constraints import Constraints
from profilecov.inference.blackbox.differences import axis_scales, expand, rounding_noise, whitening
from profilecov.inference.expansion import Expansion, record_fit
from profilecov.inference.fittable import Patterns, choose_pois, require_used
from profilecov.inference.priors import describe_priors

_MOST_PASSES = 12
_WORST_ERROR = 0.01
_SUSPECT = 1e-3


@dataclass(frozen=True, eq=False)
class BlackBox:
    """−ln L as a bare function, with what is known of its parameters and constraint terms."""

    names: tuple[str, ...]
    settings: Settings
    nll: Callable[[Array], float]
    pois: tuple[str, ...] = ()
    constraints: tuple[Constraints, Array, Array] | None = None
    check_minimum: Callable[[Array], None] = lambda x: None
    minuit: Any = None
    label: str | None = None
    data_ids: frozenset[str] = frozenset()

    @property
    def engine(self) -> str:
        return "pyhf" if self.minuit is None else "minuit"

    def pyhf_nll(self) -> None:
        """There is no second account of this likelihood."""

    @classmethod
    def from_minuit(cls, minuit: Any, priors: Mapping[str, Any] | None = None) -> "BlackBox":
        """The function, values, limits and fixed parameters of a `Minuit`, which is not changed."""
        names = tuple(minuit.parameters)
        settings = Settings.checked(
            names, list(minuit.values), list(minuit.limits), list(minuit.fixed)
        )
        function, scale = minuit.fcn, 0.5 / minuit.errordef
        box = cls(names, settings, lambda x: scale * float(function(x)), minuit=minuit)
        if priors is None:
            return box
        pairs = numbers(list(priors.values()), "The priors")
        if pairs.size and pairs.shape != (len(priors), 2):
            raise InputError("Give each prior as {name: (centre, width)}.")
        indices = np.array(positions(priors, names, "the fit"), dtype=int)
        centres, widths = pairs.reshape(-1, 2)[np.argsort(indices)].T
        terms = Constraints.independent(names, sorted(indices), widths, [], [])
        return replace(box, constraints=(terms, centres, np.zeros(len(names), dtype=bool)))

    def choose(self, pois: Patterns) -> list[int]:
        """The positions of the parameters of interest."""
        return choose_pois(pois, self.pois, self.names, self.settings)

    def surface(self) -> Surface:
        """The function within its limits."""
        lower = np.where(self.settings.fixed, self.settings.inits, self.settings.lower)
        upper = np.where(self.settings.fixed, self.settings.inits, self.settings.upper)
        return Surface(self.nll, None, lower, upper)

    def expand(self, pois: list[int], minimum: Minimum | None = None) -> Expansion:
        """Fit with MIGRAD, then refine with Newton steps on the numeric Hessian."""
        with numerics():
            x = self._migrad()
            self.check_minimum(x)
            free = ~self.settings.fixed
            x, gradient, hessian, errors = _refine(self.surface(), x, free, pois, self.names)
            arrow = Hessian.from_dense(hessian)
            roles = assign_roles(arrow, gradient, x, self.settings, pois)
            require_used(pois, roles, self.names)
            inverse = invert(arrow, gradient, roles, self.names)
            # In units where the Hessian is 1, this is the relative error of each variance.
            spectra = [
                np.linalg.eigh(inverse.shared.T @ error @ inverse.shared) for error in errors
            ]
        changes, directions = max(spectra, key=lambda spectrum: np.abs(spectrum[0]).max())
        worst = np.abs(changes).argmax()
        if abs(changes[worst]) > _WORST_ERROR:
            along = inverse.shared @ directions[:, worst] * np.sqrt(np.abs(np.diag(hessian)))
            raise _unmeasurable(along, self.names)
        fit = record_fit(self.names, self.nll(roles.x), self.settings, roles)
        fit = replace(fit, hessian="numeric", hessian_error=float(abs(changes[worst])))
        priors = None
        if self.constraints is not None:
            terms, auxdata, per_bin = self.constraints
            priors = describe_priors(terms, auxdata, roles.x, self.names, roles.varying, per_bin)
        minimum = Minimum(self.settings, roles.x, fit.twice_nll / 2, gradient, arrow)
        return Expansion(fit, minimum, pois, roles, inverse, priors, self.data_ids)

    def _migrad(self) -> Array:
        from profilecov.inference.minuit import plain_minuit  # The compiled path needs no iminuit.

        x, free = self.settings.inits.copy(), ~self.settings.fixed
        if not np.isfinite(self.nll(x)):
            raise FitError("The likelihood is not finite at the start. Choose other start values.")
        scales = axis_scales(self.surface(), x, free)
        if (moving := scales > 0).any():
            minuit = plain_minuit(self.nll, None, x, self.settings, moving)
            minuit.errors, minuit.strategy, minuit.tol = scales[moving], 0, 1e-3
            x[moving] = minuit.migrad(ncall=2000 * (10 + moving.sum()), iterate=1).values
        return x


def _unmeasurable(direction: Array, names: tuple[str, ...]) -> FitError:
    return FitError(
        f"No curvature can be measured along {direction_names(direction, names)}: the likelihood "
        "is flat, kinked or noisy there. Fix or constrain one of these parameters."
    )


def _refine(
    surface: Surface, x: Array, free: Array, pois: list[int], names: tuple[str, ...]
) -> tuple[Array, Array, Array, list[Array]]:
    """The minimum near x, with its gradient, its Hessian and estimates of the Hessian's error."""
    scales = axis_scales(surface, x, free)
    noise = rounding_noise(surface, x, scales)
    x, slopes = _settle_on_bounds(surface, x, scales)
    slopes[pois] = 0.0
    # A parameter that matters only once another has left its bound has no scale here yet.
    idle = free & (scales == 0)
    inward = np.where(surface.upper - x > x - surface.lower, 0.3, -0.3) * (slopes == 0)
    scales += axis_scales(surface, x + inward * scales, idle)
    moving = (scales > 0) & (slopes == 0)

    gradient, hessian, error = slopes, np.diag(slopes**2), np.zeros((len(x), len(x)))
    basis, rough, before = np.diag(scales)[:, moving], True, None
    for attempt in range(_MOST_PASSES if moving.any() else 0):
        local = expand(surface, x, basis, noise, rough=rough)
        if not np.isfinite(local.hessian).all():
            raise FitError(
                "The likelihood is not finite right beside its minimum. Set limits on the "
                "parameters that keep it within its domain."
            )
        to_local = np.linalg.inv(basis[moving] / scales[moving, None]) / scales[moving]
        block = np.ix_(moving, moving)
        gradient[moving] = local.gradient @ to_local
        hessian[block] = to_local.T @ local.hessian @ to_local
        step = _newton_step(surface, x, gradient, hessian, scales * moving)
        decrement = abs(gradient @ step)
        settled = not rough and decrement < max(1e-9, 100 * noise)
        if settled:
            error[block] = to_local.T @ local.error @ to_local
        # Beside a curved valley of equal likelihood, the little gradient that is left passes for
        # curvature. So a nearly singular Hessian must also survive one more step.
        if settled and before is not None:
            return x, gradient, (hessian + hessian.T) / 2, [error, hessian - before]
        if settled and _least_eigenvalue(hessian[block]) > _SUSPECT:
            break
        before = hessian.copy() if settled else None
        if attempt == _MOST_PASSES - 1:
            raise _unmeasurable(step / np.where(moving, scales, 1.0), names)
        x = _downhill(surface, x, step, noise)
        sizes = np.abs(np.linalg.eigvalsh(local.hessian))
        rough = attempt < 3 and bool(sizes.min() < 1e-4 or sizes.max() > 1e4 or decrement > 1e-3)
        if attempt < 4:
            basis = basis @ whitening(local.hessian, floor=1e-5)
    return x, gradient, (hessian + hessian.T) / 2, [error]


def _least_eigenvalue(hessian: Array) -> float:
    roots = np.sqrt(np.abs(np.diag(hessian))).clip(1e-150)
    return float(np.linalg.eigvalsh(hessian / np.outer(roots, roots))[0])


def _settle_on_bounds(surface: Surface, x: Array, scales: Array) -> tuple[Array, Array]:
    """MIGRAD stops just short of a bound. Go there, and find the slopes that press against it."""
    x, slopes = x.copy(), np.zeros(len(x))
    for bounds, inward in ((surface.lower, 1.0), (surface.upper, -1.0)):
        for index in np.flatnonzero(np.abs(x - bounds) < 0.02 * scales):
            points = np.array([x, x, x])
            step = inward * 1e-2 * scales[index]
            points[:, index] = bounds[index] + step * np.arange(3)
            values = np.array([surface.value(point) for point in points])
            slope = values @ (-1.5, 2.0, -0.5) / step
            if inward * slope * scales[index] > 0.02:
                x[index], slopes[index] = bounds[index], slope
    return x, slopes


def _newton_step(
    surface: Surface, x: Array, gradient: Array, hessian: Array, scales: Array
) -> Array:
    """A step downhill over the parameters that have a scale, less those blocked by a bound."""
    blocked = np.where(gradient > 0, x <= surface.lower, x >= surface.upper)
    moving, step = (scales > 0) & ~blocked, np.zeros(len(x))
    units = scales[moving]
    root = whitening(hessian[np.ix_(moving, moving)] * np.outer(units, units), floor=1e-11)
    step[moving] = -units * (root @ (root.T @ (units * gradient[moving])))
    return step


def _downhill(surface: Surface, x: Array, step: Array, noise: float) -> Array:
    ceiling = surface.value(x) + 10 * noise
    with_room = np.where(step > 0, surface.upper - x, surface.lower - x) / np.where(
        step, step, np.nan
    )
    first_bound = np.fmin.reduce(with_room, initial=1.0) * (1 + 1e-12)
    for length in (1.0, *(first_bound * 0.5 ** np.arange(12))):
        if surface.value(trial := (x + length * step).clip(surface.lower, surface.upper)) < ceiling:
            return trial
    return x
