"""Gradient and Hessian of a black box by finite differences, never stepping beyond its limits.

Steps along the parameters' own axes fail when errors are strongly correlated, as HESSE's do: the
small curvature along the valley drowns in the rounding of the large one across it. So the steps
go along directions in which the Hessian is close to the unit matrix.
"""

from dataclasses import dataclass
from itertools import combinations, pairwise

import numpy as np

from profilecov.arrays import Array
from profilecov.fitting.surface import Surface

# The least eigenvalue of a Hessian with a unit diagonal that differences can tell from zero.
FLAT = 1e-11
_MOST_LEVELS = 5
_GOOD_ENOUGH = 1e-4


@dataclass(frozen=True, eq=False)
class Derivatives:
    """Gradient and Hessian in the coordinates u of x + basis·u, and the Hessian's likely error."""

    gradient: Array
    hessian: Array
    error: Array


def axis_scales(surface: Surface, x: Array, free: Array) -> Array:
    """For each free parameter, a step that raises −ln L by about ½; 0 if no step changes it."""
    centre, scales = surface.value(x), np.zeros(len(x))
    for index in np.flatnonzero(free):
        room = max(surface.upper[index] - x[index], x[index] - surface.lower[index])
        step = min(1e-2 * (abs(x[index]) or 1.0), room)
        for _ in range(40):
            sides = np.array([x, x])
            sides[:, index] += (step, -step)
            changes = [surface.value(s) - centre for s in sides.clip(surface.lower, surface.upper)]
            rise = np.max(np.nan_to_num(np.abs(changes), nan=1e4))
            if 0.1 < rise < 2.5 or (rise <= 0.1 and step >= room):
                break
            step = min(step * np.clip(np.sqrt(0.5 / (rise + 1e-300)), 1e-2, 30), room)
        scales[index] = step if rise > 0 else 0.0
    return scales


def rounding_noise(surface: Surface, x: Array, scales: Array) -> float:
    """The scatter of the function's values, from fourth differences over a tiny stretch."""
    inward = np.where(surface.upper - x > x - surface.lower, scales, -scales)
    step = 1e-5 * inward * np.random.default_rng(0).uniform(0.5, 1.0, len(x))
    values = np.array([surface.value(x + index * step) for index in range(12)])
    scatter = np.sqrt(np.mean(np.diff(values, 4) ** 2) / 70)
    return float(max(scatter, 2e-16 * abs(values[0]), 1e-15))


def whitening(hessian: Array, floor: float) -> Array:
    """Directions in which a symmetric matrix has curvature ±1, or less where it is below floor."""
    eigenvalues, vectors = np.linalg.eigh(hessian)
    return vectors / np.sqrt(np.maximum(np.abs(eigenvalues), floor))


def clearance(surface: Surface, x: Array, basis: Array, step: float) -> tuple[Array, float]:
    """An offset d and a step h, such that x + h·basis·(d ± e_i ± e_j) is within the limits."""
    reach = 2.05 * np.abs(basis).max(axis=1, initial=0.0)
    below, above = x - surface.lower, surface.upper - x
    for _ in range(60):
        near = np.minimum(below, above) < step * reach
        inward = np.where(below < above, reach, -reach)[near]
        # The shortest offset in these coordinates follows the valley.
        offset = np.linalg.lstsq(basis[near] / reach[near, None], np.sign(inward), rcond=None)[0]
        moved = step * (basis @ offset)
        if np.all(np.minimum(below + moved, above - moved) >= 0.99 * step * reach):
            break
        step /= 2
    return offset, step


def extrapolated(levels: list[Array], shifted: bool) -> Array:
    """Richardson's limit of estimates at steps h, h/2, …; a shifted stencil errs in odd powers."""
    for order in range(1, len(levels)):
        ratio = 2.0 ** (order if shifted else 2 * order)
        levels = [(ratio * fine - coarse) / (ratio - 1) for coarse, fine in pairwise(levels)]
    return levels[0]


def _stencil(surface: Surface, x: Array, basis: Array, offset: Array, step: float) -> Array:
    """Central differences around x + h·offset: the Hessian, with the gradient at x as last row."""
    centre, steps = x + step * (basis @ offset), step * basis.T

    def rise(displacement: Array) -> float:
        return surface.value((centre + displacement).clip(surface.lower, surface.upper)) - middle

    middle = surface.value(centre)
    up, down = (np.array([rise(sign * along) for along in steps]) for sign in (1, -1))
    hessian = np.diag(up + down)
    for i, j in combinations(range(len(steps)), 2):
        both = rise(steps[i] + steps[j]) + rise(-steps[i] - steps[j])
        hessian[i, j] = hessian[j, i] = (both - hessian[i, i] - hessian[j, j]) / 2
    hessian /= step**2
    return np.vstack([hessian, (up - down) / (2 * step) - step * hessian @ offset])


def expand(surface: Surface, x: Array, basis: Array, noise: float, *, rough: bool) -> Derivatives:
    """Difference at ever smaller steps and extrapolate, until the estimate stops improving."""
    offset, step = clearance(surface, x, basis, float(np.clip(np.sqrt(1e7 * noise), 0.01, 0.5)))
    levels = [_stencil(surface, x, basis, offset, step)]
    best = latest = levels[0]
    error = np.full(best.shape, np.inf)
    while not rough and len(levels) < _MOST_LEVELS and np.abs(error).max() > _GOOD_ENOUGH:
        levels.append(_stencil(surface, x, basis, offset, step / 2 ** len(levels)))
        previous, latest = latest, extrapolated(levels, bool(offset.any()))
        if not np.abs(latest - previous).max() < np.abs(error).max():
            break
        best, error = latest, latest - previous
    return Derivatives(best[-1], best[:-1], error[:-1])
