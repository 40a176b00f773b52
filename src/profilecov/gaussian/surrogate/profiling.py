"""One parameter's profile through a surrogate, with the others fitted within their bounds."""

from collections.abc import Callable

import numpy as np

from profilecov.arrays import Array
from profilecov.gaussian.algebra.crossings import find_crossings
from profilecov.gaussian.surrogate.straightening import Straightening

_MOST_STEPS = 100
# The lengths to try, as shares of a full step.
_SHARES = np.array([1.0, 0.5, 0.2, 0.05, 1e-2, 1e-3, 1e-4, 1e-6])


def _follower(
    straightening: Straightening, best: Array, bounds: Array, index: int
) -> Callable[[float], tuple[float, float]]:
    """The profiled rise and its slope at one value. Each call starts where the last one ended."""
    point, (lower, upper) = best.copy(), bounds.T
    others = np.arange(len(best)) != index

    def rise_at(value: float) -> tuple[float, float]:
        point[index] = value
        rise = float(straightening.rise(point))
        # Gauss-Newton steps in the parameters that no bound holds back.
        for _ in range(_MOST_STEPS if others.any() else 0):
            jacobian, straightened = straightening.jacobian(point), straightening(point)
            slope = straightened @ jacobian
            free = others & ~((point <= lower) & (slope > 0) | (point >= upper) & (slope < 0))
            columns, step = jacobian[:, free], np.zeros(len(point))
            lengths = np.linalg.norm(columns, axis=0)
            scaled = columns / lengths
            step[free] = -np.linalg.solve(scaled.T @ scaled, straightened @ scaled) / lengths
            trials = point + _SHARES[:, None] * step
            trials[:, others] = np.clip(trials, lower, upper)[:, others]
            rises = straightening.rise(trials)
            gain = rise - rises.min()
            if gain > 0:
                point[:], rise = trials[rises.argmin()], float(rises.min())
            if gain < 1e-7 * (1 + abs(rise)):
                break
        return rise, straightening.pull_back(point, 2 * straightening(point))[index]

    return rise_at


def profiled_rises(
    straightening: Straightening, best: Array, bounds: Array, index: int, values: Array
) -> Array:
    """The lowest rise at each of `values`, followed outwards from the best fit."""
    if len(best) == 1:
        return straightening.rise(values[:, None])
    rises = np.empty(len(values))
    outwards = np.argsort(np.abs(values - best[index]))
    above = values[outwards] > best[index]
    for side in (outwards[above], outwards[~above]):
        rise_at = _follower(straightening, best, bounds, index)
        rises[side] = [rise_at(value)[0] for value in values[side]]
    return rises


def interval_ends(
    straightening: Straightening, best: Array, bounds: Array, index: int, error: float, sigma: float
) -> tuple[float, float]:
    """Where the profile reaches sigma² on either side, or the bound if it does not."""
    followers = [_follower(straightening, best, bounds, index) for _ in range(2)]
    steps, ones = np.array([-error, error]), np.ones(2)

    def probe(sides: Array, positions: Array) -> tuple[Array, Array]:
        values = (best[index] + positions * steps[sides]).clip(*bounds[index])
        rises, slopes = np.transpose([followers[s](v) for s, v in zip(sides, values, strict=True)])
        return rises, slopes * steps[sides]

    rooms = (bounds[index] - best[index]) / steps
    # A surrogate rises without limit, however slowly.
    found, cut = find_crossings(
        probe, sigma**2 * ones, sigma * ones, 0 * ones, np.inf * ones, rooms, farthest=1e100
    )
    low, high = np.where(cut, bounds[index], best[index] + found * steps).tolist()
    return low, high
