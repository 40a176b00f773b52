"""Fits of a black box near a known minimum, for few calls of its function.

The batched minimiser descends, starting from the Hessian of that minimum. Each gradient costs one
call for each free parameter: a forward difference along directions in which that Hessian is the
unit matrix, so that the curvature's share is known and correlations cost no digits.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from profilecov.arrays import EPSILON, Array
from profilecov.fitting.batch import Descent, descend_alone
from profilecov.fitting.hessian import Hessian
from profilecov.fitting.objective import Minimum
from profilecov.fitting.preconditioner import Preconditioner
from profilecov.fitting.settings import Settings
from profilecov.fitting.surface import PlainObjective, remembering
from profilecov.likelihoods.blackbox.differences import ABOVE_NOISE, FLAT, whitening

# The squared distance to the minimum in σ, which is twice what −ln L has yet to fall. Forward
# differences can tell no less.
_CONVERGED = 1e-9
# In σ: the least step of a difference, and a step that shows a saddle but stays within a minimum.
_LEAST_STEP, _PROBE = 1e-6, 0.3
# In σ, the limits of a central difference, whose best step is the cube root of the noise.
_CENTRAL_STEPS = 1e-4, 0.1
# Each saddle that is left gains more than the noise, so more than a few mean a rough function.
_MOST_SADDLES = 10


class Guide:
    """What an earlier minimum tells of the function: its noise, and a Hessian.

    That is made positive definite: negative curvature is mirrored, and none counts as 1.
    """

    def __init__(self, near: Minimum) -> None:
        hessian = near.hessian.dense()
        diagonal = np.abs(np.diag(hessian))
        roots = np.sqrt(np.where(diagonal > 0, diagonal, 1.0))
        scaled = hessian / np.outer(roots, roots)
        np.fill_diagonal(scaled, 1.0)
        eigenvalues, vectors = np.linalg.eigh(scaled)
        factor = roots[:, None] * vectors * np.sqrt(np.abs(eigenvalues).clip(FLAT))
        self.hessian, self._noise = factor @ factor.T, near.noise
        # A black box has no scales but those of its Hessian, so the sizes are as good as endless.
        sizes = 1 / (FLAT * roots)
        self._near = replace(near, hessian=Hessian.from_dense(self.hessian), sizes=sizes)

    def predicted(self, settings: Settings) -> Array:
        """The start of `settings`, with the free parameters where the Hessian expects them."""
        known = self._near.x
        x = np.where(settings.fixed, settings.inits, known)
        following = ~settings.fixed & (known > settings.lower) & (known < settings.upper)
        x[following] -= self._solve(self.hessian @ (x - known), following)
        return settings.pinned().clip(x)

    def descend(self, nll: Callable[[Array], float], settings: Settings, *, probe: bool) -> Descent:
        """Go down from the start. With `probe`, make sure not to end on a saddle."""
        settings, free, nll = settings.pinned(), ~settings.fixed, remembering(nll)
        x = settings.clip(settings.inits)
        if not np.isfinite(value := nll(x)) or not free.any():
            return Descent(x, value, np.zeros(len(x)), bool(np.isfinite(value)))
        noise, guess = max(self._noise, EPSILON * abs(value)), Preconditioner.of(self._near, free)
        gradient = partial(self._gradient, nll, settings, max(2 * np.sqrt(noise), _LEAST_STEP))
        objective = PlainObjective(nll, gradient, self._near.sizes)
        for _ in range(_MOST_SADDLES):
            tolerance = max(_CONVERGED, 4 * noise * free.sum())
            end = descend_alone(objective, replace(settings, inits=x), guess, tolerance)
            beside = self._beside(end.x, settings, _PROBE) if probe and end.converged else ()
            lower = next(
                (point for point in beside if nll(point) < end.value - ABOVE_NOISE * noise), None
            )
            if lower is None:
                return end
            x = lower
        return end._replace(converged=False)

    def profile_slopes(
        self,
        nll: Callable[[Array], float],
        end: Descent,
        held: Array,
        within: Settings,
        free: Array,
    ) -> Array:
        """The slope of the profile in each held parameter, without leaving the bounds `within`.

        Differences are taken along the valley, where what is left of the gradient does not count
        and the steps can be long.
        """
        x, hessian, slopes = end.x, self.hessian, np.zeros(len(held))
        noise = max(self._noise, EPSILON * abs(end.value))
        size, below, above = (
            np.clip(np.cbrt(ABOVE_NOISE * noise), *_CENTRAL_STEPS),
            x - within.lower,
            within.upper - x,
        )
        for position, index in enumerate(held):
            following = free.copy()
            while True:
                along = np.zeros(len(x))
                along[index] = 1.0
                along[following] = -self._solve(hessian[:, index], following)
                along *= size / np.sqrt(max(along @ hessian @ along, FLAT * hessian[index, index]))
                cramped = following & (np.minimum(below, above) < 2 * np.abs(along))
                if not cramped.any():
                    break
                following &= ~cramped
            if not (room := max(below[index], above[index])) > 0:
                continue
            along *= min(1.0, room / (2 * along[index]))
            if min(below[index], above[index]) >= along[index]:
                rise = (nll(x + along) - nll(x - along)) / 2
            else:
                along *= 1 if above[index] > below[index] else -1
                points = (np.where(along, within.clip(x + times * along), x) for times in (1, 2))
                near, far = map(nll, points)
                rise = 2 * near - far / 2 - 1.5 * end.value
            slopes[position] = rise / along[index]
        return slopes

    def _solve(self, vector: Array, among: Array) -> Array:
        units = np.diag(self.hessian)[among] ** -0.5
        root = whitening(self.hessian[np.ix_(among, among)] * np.outer(units, units), FLAT)
        return units * (root @ (root.T @ (units * vector[among])))

    def _beside(self, x: Array, settings: Settings, size: float) -> Array:
        """Points `size` σ from x and within the bounds, one for each free axis."""
        units, below, above = np.diag(self.hessian) ** -0.5, x - settings.lower, settings.upper - x
        inward, inside = np.where(above > below, 1.0, -1.0), ~settings.fixed
        steps = np.diag(inward * np.minimum(size * units, (below + above) / 2))
        while inside.any():
            block, own = np.ix_(inside, inside), units[inside]
            whitened = (
                size * own[:, None] * whitening(self.hessian[block] * np.outer(own, own), FLAT)
            )
            cramped = np.abs(whitened).max(axis=1) > np.minimum(below, above)[inside]
            if not cramped.any():
                steps[block] = whitened
                break
            inside[inside] = ~cramped
        return settings.clip(x + steps[:, ~settings.fixed].T)

    def _gradient(
        self, nll: Callable[[Array], float], settings: Settings, size: float, x: Array
    ) -> Array:
        value, points, free = nll(x), self._beside(x, settings, size), ~settings.fixed
        steps, gradient = points - x, np.zeros(len(x))
        rises = np.array([nll(point) for point in points]) - value
        rises -= np.einsum("ij,ij->i", steps @ self.hessian, steps) / 2
        units = np.diag(self.hessian)[free] ** -0.5
        try:
            gradient[free] = np.linalg.solve(steps[:, free] / units, rises) / units
        except np.linalg.LinAlgError:  # A step is lost in the rounding of x.
            gradient[free] = np.nan
        return gradient
