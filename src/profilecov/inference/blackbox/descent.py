"""A fit of a black box that starts near its minimum, for few calls of the function.

It is BFGS within bounds, starting from the Hessian of an earlier minimum. Each gradient costs one
call for each free parameter: a forward difference, along directions in which that Hessian is the
unit matrix, so that the curvature's share is known and correlations cost no digits.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from profilecov.arrays import Array
from profilecov.inference.blackbox.differences import whitening

_MOST_STEPS = 60
# The Newton decrement, twice what −ln L has yet to fall.
_CONVERGED = 1e-9
# In standard deviations.
_PROBE = 0.3


class Descent(NamedTuple):
    """Where a descent ended, with the gradient over the free parameters."""

    x: Array
    nll: float
    gradient: Array
    converged: bool


@dataclass(frozen=True, eq=False)
class Guide:
    """What an earlier minimum tells of the function: a positive-definite Hessian, and the noise."""

    hessian: Array
    noise: float

    @classmethod
    def of(cls, hessian: Array, noise: float) -> "Guide":
        """From any symmetric matrix: negative curvature is mirrored, and none counts as 1."""
        diagonal = np.abs(np.diag(hessian))
        roots = np.sqrt(np.where(diagonal > 0, diagonal, 1.0))
        scaled = hessian / np.outer(roots, roots)
        np.fill_diagonal(scaled, 1.0)
        eigenvalues, vectors = np.linalg.eigh(scaled)
        factor = roots[:, None] * vectors * np.sqrt(np.abs(eigenvalues).clip(1e-11))
        return cls(factor @ factor.T, noise)


class Box(NamedTuple):
    """The function, and where its free parameters may go."""

    nll: Callable[[Array], float]
    lower: Array
    upper: Array
    free: Array

    def clip(self, x: Array) -> Array:
        """x with its free parameters within their bounds."""
        return np.where(self.free, x.clip(self.lower, self.upper), x)


def descend(box: Box, start: Array, guide: Guide, *, probe: bool) -> Descent:
    """Go down from `start`. With `probe`, make sure not to end on a saddle."""
    x, hessian = box.clip(start), guide.hessian.copy()
    value, gradient = box.nll(x), np.zeros(len(x))
    if not np.isfinite(value) or not box.free.any():
        return Descent(x, value, gradient, bool(np.isfinite(value)))
    noise, moved = max(guide.noise, 2e-16 * abs(value)), None
    for _ in range(_MOST_STEPS):
        previous, gradient = gradient, _gradient(box, x, value, hessian, noise)
        if not np.isfinite(gradient).all():
            break
        if moved is not None:
            _update(hessian, moved, gradient - previous, box.free)
        step = _step(box, x, gradient, hessian)
        decrement = -float(gradient @ step)
        lower = None
        if decrement > max(_CONVERGED, 4 * noise * box.free.sum()):
            lower = _search(box, x, value, step, decrement)
            if lower is None and decrement > 1e3 * max(_CONVERGED, noise):
                break
        moved = None if lower is None else lower[0] - x
        if lower is None and probe:
            lower = _off_saddle(box, x, value - 10 * noise, hessian)
        if lower is None:
            return Descent(x, value, gradient, True)
        x, value = lower
    return Descent(x, value, gradient, False)


def predicted(box: Box, known: Array, target: Array, guide: Guide) -> Array:
    """`target`, with the free parameters where the Hessian at the minimum `known` expects them."""
    x, following = (
        np.where(box.free, known, target),
        box.free & (known > box.lower) & (known < box.upper),
    )
    x[following] -= _solve(guide.hessian, guide.hessian @ (x - known), following)
    return box.clip(x)


def profile_slopes(box: Box, end: Descent, held: Array, guide: Guide, domain: Box) -> Array:
    """The slope of the profile in each held parameter, without leaving `domain`.

    Differences are taken along the valley, where what is left of the gradient does not count and
    the steps can be long.
    """
    x, hessian, slopes = end.x, guide.hessian, np.zeros(len(held))
    size = float(np.clip((10 * max(guide.noise, 2e-16 * abs(end.nll))) ** (1 / 3), 1e-4, 0.1))
    for position, index in enumerate(held):
        following = box.free.copy()
        while True:
            along = np.zeros(len(x))
            along[index] = 1.0
            along[following] = -_solve(hessian, hessian[:, index], following)
            along *= size / np.sqrt(max(along @ hessian @ along, 1e-12 * hessian[index, index]))
            cramped = following & (np.minimum(x - box.lower, box.upper - x) < 2 * np.abs(along))
            if not cramped.any():
                break
            following &= ~cramped
        below, above = x[index] - domain.lower[index], domain.upper[index] - x[index]
        if not (room := max(below, above)) > 0:
            continue
        along *= min(1.0, room / (2 * along[index]))
        if min(below, above) >= along[index]:
            rise = (box.nll(x + along) - box.nll(x - along)) / 2
        else:
            along *= 1 if above > below else -1
            near, far = (box.nll(domain.clip(x + times * along)) for times in (1, 2))
            rise = 2 * near - far / 2 - 1.5 * end.nll
        slopes[position] = rise / along[index]
    return slopes


def _solve(hessian: Array, vector: Array, among: Array) -> Array:
    units = np.diag(hessian)[among] ** -0.5
    root = whitening(hessian[np.ix_(among, among)] * np.outer(units, units), floor=1e-12)
    return units * (root @ (root.T @ (units * vector[among])))


def _directions(box: Box, x: Array, hessian: Array, size: float) -> Array:
    """Steps of `size` standard deviations within the bounds, as columns that span what is free."""
    units, room = np.diag(hessian) ** -0.5, np.minimum(x - box.lower, box.upper - x)
    inward = np.where(box.upper - x > x - box.lower, 1.0, -1.0)
    steps = np.diag(inward * np.minimum(size * units, (box.upper - box.lower) / 2))
    inside = box.free.copy()
    while inside.any():
        block, own = np.ix_(inside, inside), units[inside]
        whitened = size * own[:, None] * whitening(hessian[block] * np.outer(own, own), 1e-11)
        cramped = np.abs(whitened).max(axis=1) > room[inside]
        if not cramped.any():
            steps[block] = whitened
            break
        inside[inside] = ~cramped
    return steps[:, box.free]


def _gradient(box: Box, x: Array, value: float, hessian: Array, noise: float) -> Array:
    points = box.clip(x + _directions(box, x, hessian, max(2 * np.sqrt(noise), 1e-6)).T)
    steps, gradient = points - x, np.zeros(len(x))
    rises = np.array([box.nll(point) for point in points]) - value
    rises -= np.einsum("ij,ij->i", steps @ hessian, steps) / 2
    units = np.diag(hessian)[box.free] ** -0.5
    try:
        gradient[box.free] = np.linalg.solve(steps[:, box.free] / units, rises) / units
    except np.linalg.LinAlgError:  # A step is lost in the rounding of x.
        gradient[box.free] = np.nan
    return gradient


def _update(hessian: Array, moved: Array, change: Array, free: Array) -> None:
    """BFGS in place, with Powell's damping, which keeps the matrix positive definite."""
    expected = (hessian @ moved) * free
    curved, found = moved @ expected, moved @ change
    if found < 0.2 * curved:
        share = 0.8 * curved / (curved - found)
        change = share * change + (1 - share) * expected
    added = np.outer(change, change) / (moved @ change) - np.outer(expected, expected) / curved
    if np.isfinite(added).all() and (np.diag(hessian + added) > 0).all():
        hessian += added


def _step(box: Box, x: Array, gradient: Array, hessian: Array) -> Array:
    """The Newton step, holding the parameters that it would push through their bound."""

    def leaving(direction: Array) -> Array:
        return ((direction < 0) & (x <= box.lower)) | ((direction > 0) & (x >= box.upper))

    moving = box.free & ~leaving(-gradient)
    while True:
        step = np.zeros(len(x))
        step[moving] = -_solve(hessian, gradient, moving)
        if not (blocked := leaving(step)).any():
            return step
        moving &= ~blocked


def _search(
    box: Box, x: Array, value: float, step: Array, decrement: float
) -> tuple[Array, float] | None:
    """A lower point along the step, which stops at the first bound if it must be shortened."""
    with np.errstate(divide="ignore", invalid="ignore"):
        reaches = np.where(step > 0, box.upper - x, box.lower - x) / step
    first_bound, length = np.min(reaches[step != 0], initial=np.inf) * (1 + 1e-12), 1.0
    for _ in range(25):
        point = box.clip(x + length * step)
        rise = (lower := box.nll(point)) - value
        if rise < -1e-3 * length * decrement or (length == first_bound and rise <= 0):
            return point, lower
        # The minimum of the parabola through what is known.
        share = decrement * length / (2 * (rise + decrement * length)) if rise < np.inf else 0.1
        length = first_bound if length > first_bound else length * float(np.clip(share, 0.1, 0.5))
    return None


def _off_saddle(box: Box, x: Array, ceiling: float, hessian: Array) -> tuple[Array, float] | None:
    for point in box.clip(x + _directions(box, x, hessian, _PROBE).T):
        if (value := box.nll(point)) < ceiling:
            return point, value
    return None
