"""Minuit on a likelihood, as users would run it."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
from iminuit import Minuit
from scipy.optimize import OptimizeResult

from profilecov.arrays import Array
from profilecov.errors import FitError, InputError, require_memory
from profilecov.fitting.curvature import roles_at
from profilecov.fitting.objective import Minimum
from profilecov.fitting.settings import Settings
from profilecov.fitting.threads import numerics
from profilecov.likelihoods.expansion import chosen
from profilecov.likelihoods.fittable import Fittable
from profilecov.likelihoods.iminuit_private import terms_of

# Stands in for NaN and infinity, from which Minuit does not recover.
FAR_UP = 1e30
# In errors. See `minuit_limits`.
_FAR = 1e3
# Minuit needs a finite first step, even along a parameter that nothing depends on.
_NO_CURVATURE = 1e-12


def finite(value: float) -> float:
    return value if np.isfinite(value) else FAR_UP


def plain_minuit(
    nll: Callable[[Array], float],
    gradient: Callable[[Array], Array] | None,
    x: Array,
    settings: Settings,
    free: Array,
    names: Sequence[str] | None = None,
) -> Minuit:
    """A `Minuit` with limits over the free parameters alone, the others staying at x."""
    base = x.copy()

    def whole(part: Array) -> Array:
        point = base.copy()
        point[free] = part
        return point

    def cost(part: Array) -> float:
        return finite(nll(whole(part)))

    slope = None if gradient is None else lambda part: gradient(whole(part))[free]
    minuit = Minuit(cost, base[free], grad=slope, name=names)
    minuit.errordef = Minuit.LIKELIHOOD
    minuit.limits = list(zip(settings.lower[free], settings.upper[free], strict=True))
    return minuit


def minuit_limits(bounds: Array, values: Array, errors: Array) -> Array:
    """Bounds as rows, without those that are so far away that they only harm Minuit.

    Its transform of a limited parameter keeps few digits of the distance to the limit: within
    [0, 1e9], 1.5 becomes 954. A bound a thousand errors away changes no interval.
    """
    reach = _FAR * np.fmax(np.abs(values), errors)[:, None]
    return np.where(np.abs(bounds - values[:, None]) > reach, [-np.inf, np.inf], bounds)


def seeded_minuit(likelihood: Fittable, minimum: Minimum, *, as_pyhf: bool = False) -> Minuit:
    """A `Minuit` at our minimum, holding the exact covariance wherever there is one.

    Its function is −ln L of the free parameters, or `as_pyhf` −2 ln L of them all.
    """
    surface, roles, settings = likelihood.surface(), roles_at(minimum, ()), minimum.settings
    x, free, scale = roles.x, roles.movable, 2.0 if as_pyhf else 1.0
    if not free.any() and not as_pyhf:
        raise InputError("No parameter is free, so Minuit has nothing to do. Free at least one.")
    listed, slope = free | as_pyhf, surface.gradient
    count = int(listed.sum())
    require_memory(6 * count**2, f"Minuit on {count} parameters", "Use ProfiledCost instead.")
    with numerics():
        errors = np.abs(minimum.hessian.diagonal()).clip(_NO_CURVATURE) ** -0.5
        try:
            inverse = likelihood.expand([], minimum).inverse
        except FitError:
            inverse = None
        widest = errors if inverse is None else np.fmax(errors, np.sqrt(inverse.variances))
        # Where nothing curves, as on a bound without events, the slope sets the scale.
        widest = np.where(roles.held, np.fmin(widest, 1 / np.abs(minimum.gradient)), widest)
        lower, upper = minuit_limits(np.c_[settings.lower, settings.upper], x, widest).T
        minuit = plain_minuit(
            lambda x: scale * (surface.value(x) + surface.constant),
            None if slope is None else lambda x: scale * slope(x),
            x,
            # A parameter may be fixed beyond its bounds, where a limit would move it.
            replace(settings, lower=np.minimum(lower, x), upper=np.maximum(upper, x)),
            listed,
            chosen(likelihood.names, listed),
        )
        terms_of(minuit)[0].origin = likelihood.origin
        minuit.errordef, minuit.fixed = scale / 2, ~free[listed]
        minuit.errors = np.fmin(errors, widest)[listed]
        if inverse is None or roles.at_bound[free].any() or not free.any():
            # Minuit cannot be handed a covariance at an active limit; it finds its own.
            return minuit.migrad()
        result = OptimizeResult(
            x=x[free],
            fun=scale * minimum.nll,
            jac=np.zeros(free.sum()),
            hess_inv=inverse.matrix()[np.ix_(free, free)] / scale,
            success=True,
            nfev=1,
        )
        # Posing as a SciPy method is the one public way to give Minuit a covariance.
        return minuit.scipy(method=lambda *_, **__: result, hess=lambda *_: None)
