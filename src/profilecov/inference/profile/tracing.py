"""The contour of a costly function of two bounded parameters, from few evaluations."""

import math
from collections.abc import Callable
from functools import cache
from itertools import pairwise

import numpy as np
from scipy.optimize import brentq

from profilecov.errors import FitError
from profilecov.gaussian.arrays import Array

_MOST_STEPS_OUT = 8
_TOLERANCE = 2e-3

# The axis that a bound limits, and −1 for the lower bound or +1 for the upper.
Wall = tuple[int, int]


def trace(rise: Callable[[Array], float], best: Array, rays: Array, bounds: Array) -> Array:
    """The closed outline of the region around `best` that has rise ≤ 1 and is within the bounds.

    `rays` go anticlockwise, each a guess of the step from `best` to the outline. A point is NaN
    where a fit fails or the outline is not found.
    """
    ends = [_walk(rise, best, ray, bounds) for ray in rays]
    scales = np.abs(rays).max(axis=0)

    def corner(start: Array, wall: Wall, turn: int) -> Array:
        axis, side = wall
        along = np.array([-side, 0] if axis else [0, side])
        return _walk(rise, start, turn * along * scales, bounds)[0]

    points = [ends[0][0]]
    for (point, wall), (following, next_wall) in pairwise([*ends, ends[0]]):
        # Between these two rays the outline leaves one bound, or meets one.
        if wall and wall != next_wall:
            points.append(corner(point, wall, 1))
        if next_wall and wall != next_wall:
            points.append(corner(following, next_wall, -1))
        points.append(following)
    return np.array(points)


def _walk(
    rise: Callable[[Array], float], start: Array, step: Array, bounds: Array
) -> tuple[Array, Wall | None]:
    """Go along `step` until the rise is 1, or to the bound that comes first."""
    gaps = np.where(step > 0, bounds[:, 1], bounds[:, 0]) - start
    rooms = np.divide(gaps, step, out=np.full(2, np.inf), where=step != 0)
    axis = int(rooms.argmin())
    room = max(float(rooms[axis]), 0.0)

    def point(distance: float) -> Array:
        return np.clip(start + distance * step, *bounds.T)

    @cache
    def excess(distance: float) -> float:
        # The root of the rise is close to linear, so two or three fits find the crossing.
        miss = math.sqrt(np.clip(rise(point(distance)), 0, 100)) - 1
        return 0.0 if abs(miss) < _TOLERANCE else miss

    near, far = 0.0, min(1.0, room)
    try:
        for attempt in range(_MOST_STEPS_OUT):
            if excess(far) == 0 or (excess(far) > 0 and excess(near) >= 0):
                return point(near if excess(far) else far), None
            if excess(far) > 0:
                return point(brentq(excess, near, far, xtol=_TOLERANCE / 10)), None
            if far == room:
                return point(far), (axis, int(np.sign(step[axis])))
            growth = 2 if attempt else 1 / max(1 + excess(far), 0.5)
            near, far = far, min(far * growth, room)
    except FitError:
        pass  # One failed fit leaves a gap in the outline, and the rest stands.
    return np.full(2, np.nan), None
