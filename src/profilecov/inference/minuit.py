"""Minuit on a likelihood, as users would run it."""

from collections.abc import Callable, Sequence

import numpy as np
from iminuit import Minuit
from scipy.optimize import OptimizeResult

from profilecov.errors import FitError, InputError, require_memory
from profilecov.fitting.curvature import invert_at, roles_at
from profilecov.fitting.minimum import Minimum
from profilecov.fitting.settings import Settings
from profilecov.fitting.threads import numerics
from profilecov.gaussian.arrays import Array
from profilecov.inference.compiled import CompiledLikelihood
from profilecov.inference.expansion import chosen

# Stands in for NaN and infinity, from which Minuit does not recover.
FAR_UP = 1e30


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


def seeded_minuit(likelihood: CompiledLikelihood, minimum: Minimum) -> Minuit:
    """A `Minuit` at our minimum, holding the exact covariance wherever there is one."""
    surface, roles = likelihood.surface(), roles_at(minimum, ())
    free, constant = roles.movable, surface.constant
    if not (count := int(free.sum())):
        raise InputError("No parameter is free, so Minuit has nothing to do. Free at least one.")
    require_memory(6 * count**2, f"Minuit on {count} parameters", "Use ProfiledCost instead.")
    names = chosen(likelihood.names, free)
    minuit = plain_minuit(
        lambda x: surface.value(x) + constant,
        surface.gradient,
        roles.x,
        minimum.settings,
        free,
        names,
    )
    with numerics():
        minuit.errors = np.abs(minimum.hessian.diagonal()[free]).clip(1e-12) ** -0.5
        try:
            inverse = (
                None
                if roles.at_bound[free].any()
                else invert_at(likelihood.objective, minimum, roles)
            )
        except FitError:
            inverse = None
        if inverse is None:
            # Minuit cannot be handed a covariance at an active limit; it finds its own.
            return minuit.migrad()
        result = OptimizeResult(
            x=roles.x[free],
            fun=minimum.nll,
            jac=np.zeros(count),
            hess_inv=inverse.matrix()[np.ix_(free, free)],
            success=True,
            nfev=1,
        )
        # Posing as a SciPy method is the one public way to give Minuit a covariance.
        return minuit.scipy(method=lambda *_, **__: result, hess=lambda *_: None)
