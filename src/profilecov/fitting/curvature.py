"""The covariance as the inverse of the observed information: C = H⁻¹, for the Hessian H of −ln L.

This is the usual asymptotic estimate, as in the statistics chapter of the Review of Particle
Physics. It holds only for parameters that vary freely at a regular minimum, so this file also
decides which those are, and says why there is no covariance.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from profilecov.arrays import Array
from profilecov.errors import FitError, listing, require_memory
from profilecov.fitting.hessian import Factorization, Hessian
from profilecov.fitting.newton import MOST_HALVINGS, softest_direction
from profilecov.fitting.objective import Minimum, Objective

# In units of a parameter's error with all others frozen: about as near as a batched fit converges.
_ON_BOUND = 1e-5
# In the inverse of those units, well above the slope that Newton's method leaves.
_SLOPED = 1e-6
# A factor at zero is taken at `TINY`, 6e-61, which leaves derivatives below this in place of zeros.
_NOTHING = 1e-45
# H_ii C_ii is about the inverse of the lowest eigenvalue of the unit-diagonal Hessian. Beyond this,
# rounding leaves a variance fewer than four digits.
_FLAT = 1e12
# Beyond this, the gradient that a fit leaves could account for all the curvature.
_SUSPECT = 1e6
# In sizes of the parameter. A fit that a kink holds ends at `TINY`, and no other comes this near.
_ON_KINK = 1e-7
# One more step changes a real variance by next to nothing, and that of x⁴ by a factor of two.
_SAME_VARIANCE = 1e-2
# Shifts of the unit-diagonal Hessian: about its rounding, and more than a flat direction needs.
_FIRST_SHIFT, _DOWNWARDS = 1e-11, 1e-5
# A parameter with a smaller share in a direction is no remedy for it.
_WORTH_NAMING = 0.02


@dataclass(frozen=True, eq=False)
class Roles:
    """What each parameter is at a minimum, as masks. `x` has those on a bound exactly there."""

    x: Array
    at_bound: Array
    held: Array
    unused: Array
    varying: Array

    @property
    def movable(self) -> Array:
        """What a refit elsewhere may move: a held parameter can leave its bound there."""
        return self.varying | self.held


@dataclass(frozen=True, eq=False)
class InverseHessian:
    """H⁻¹ = S Sᵀ + U Uᵀ over the varying parameters, and the centre x − H⁻¹g of the Gaussian."""

    local: sparse.csr_array
    shared: Array
    variances: Array
    centre: Array

    def matrix(self) -> Array:
        """The whole covariance."""
        count = len(self.centre)
        require_memory(3 * count**2, f"The covariance of {count} parameters", "Use from_pyhf.")
        return self.shared @ self.shared.T + self.local @ self.local.T


def roles_at(minimum: Minimum, kept: Sequence[int]) -> Roles:
    """Sort the parameters. Those in `kept` go on varying when they press against a bound."""
    hessian, gradient, x, settings = minimum.hessian, minimum.gradient, minimum.x, minimum.settings
    free, diagonal = ~settings.fixed, np.abs(hessian.diagonal())
    curved = diagonal > _NOTHING
    size = np.minimum(settings.upper - settings.lower, minimum.sizes)
    tolerance = _ON_BOUND * curved * np.minimum(np.maximum(diagonal, _NOTHING) ** -0.5, size)
    at_lower = free & (x - settings.lower <= tolerance)
    at_upper = free & (settings.upper - x <= tolerance) & ~at_lower
    sloped = np.abs(gradient) > _SLOPED * np.sqrt(diagonal) + _NOTHING
    held = sloped & np.where(gradient > 0, at_lower, at_upper)
    held[list(kept)] = False

    unused = free & ~curved & ~sloped
    if unused.any():
        couplings = hessian.rows(np.flatnonzero(unused))[:, free & ~held]
        unused[unused] = np.all(np.abs(couplings) <= _NOTHING, axis=1)
    x = np.where(at_lower, settings.lower, np.where(at_upper, settings.upper, x))
    return Roles(x, at_lower | at_upper, held, unused, free & ~held & ~unused)


def invert(
    hessian: Hessian,
    gradient: Array,
    roles: Roles,
    names: Sequence[str],
    known: Factorization | None = None,
) -> InverseHessian:
    """Invert the Hessian, or name its flat or negative direction. `known` may save the work."""
    if known is None or not np.array_equal(known.free, roles.varying):
        known = hessian.factorize(roles.varying)
    if known is None:
        raise _no_covariance(hessian, roles, names)
    local, shared = known.inverse_root()
    variances = np.einsum("ij,ij->i", shared, shared)
    variances += np.bincount(
        np.repeat(np.arange(len(names)), np.diff(local.indptr)), local.data**2, len(names)
    )
    if not np.all(variances * hessian.diagonal() < _FLAT):
        raise _no_covariance(hessian, roles, names)
    # Away from bounds the gradient is only what the fit has left, and the centre is the best fit.
    return InverseHessian(
        local, shared, variances, roles.x - known.solve(gradient * roles.at_bound)
    )


def invert_at(objective: Objective, minimum: Minimum, roles: Roles) -> InverseHessian:
    """`invert` at a minimum of `objective`, which can lack a Gaussian in further ways."""
    names, known, point = objective.names, minimum.factorization, minimum.point
    if minimum.edges:
        raise zero_yield_error(minimum.edges[0])
    on_kink = objective.kinked & roles.varying & (np.abs(roles.x) < _ON_KINK * minimum.sizes)
    if (on_kink := on_kink & ~roles.at_bound).any():
        raise FitError(
            f"The best fit has {listing(np.array(names)[on_kink])} on the kink that interpolation "
            "codes 0 and 1, and abs, have at zero, where no Hessian exists. Use pyhf's default "
            "interpolation, or take an interval from Profile."
        )
    if minimum.on_kink:
        raise FitError(
            "The best fit lies on a kink, where a sample is clipped at zero or a formula has one, "
            "so no Hessian exists. Take an interval from Profile."
        )
    inverse = invert(minimum.hessian, minimum.gradient, roles, names, known)

    stiffness = np.maximum(minimum.hessian.diagonal(), minimum.sizes**-2.0)
    if point is not None and np.max(inverse.variances * stiffness) > _SUSPECT:
        # Beside a curved valley of equal likelihood, or at a minimum like that of x⁴, the little
        # gradient that a fit leaves passes for curvature. It goes with one more step, while real
        # curvature stays.
        known = known or minimum.hessian.factorize(roles.varying & ~roles.at_bound)
        assert known is not None
        closer = point.moved(point.x - known.solve(point.gradient))
        again = invert(closer.hessian(), closer.gradient, roles, names)
        if not (
            stays := np.isclose(again.variances, inverse.variances, rtol=_SAME_VARIANCE, atol=0)
        ).all():
            raise _flat(listing(np.array(names)[~stays]))
    return inverse


def zero_yield_error(place: str) -> FitError:
    """The refusal of a covariance for a fit that ends with the yield of a bin at zero."""
    return FitError(
        f"At the best fit the expected yield in {place} is pressed against zero, where the "
        "likelihood ends, so no Gaussian describes it. Merge that bin with a neighbour, or bound "
        "the parameter that drives it negative."
    )


def _flat(along: str) -> FitError:
    return FitError(
        f"The likelihood is flat along {along}: the data do not determine that direction, so "
        "there is no covariance. Fix or constrain one of these parameters, or take intervals from "
        "Profile."
    )


def _no_covariance(hessian: Hessian, roles: Roles, names: Sequence[str]) -> FitError:
    metric = np.abs(hessian.diagonal())
    metric[metric <= _NOTHING] = 1.0
    for shift in _FIRST_SHIFT * 4.0 ** np.arange(MOST_HALVINGS):
        if (factorization := hessian.factorize(roles.varying, shift * metric)) is not None:
            break
    else:
        return FitError("The Hessian at the best fit is not finite. Check the parameters' bounds.")
    direction = softest_direction(factorization, metric) * np.sqrt(metric)
    along = direction_names(direction, names)
    if shift < _DOWNWARDS:
        return _flat(along)
    return FitError(
        f"The likelihood curves downwards along {along}, as it can at a bound, so there is no "
        "covariance. Widen the bound, or fix one of these parameters."
    )


def direction_names(direction: Array, names: Sequence[str]) -> str:
    """The parameters that make up a direction given in comparable units, largest first."""
    share = np.abs(direction) / np.abs(direction).max()
    return listing(names[index] for index in np.argsort(-share) if share[index] > _WORTH_NAMING)
