"""Central differences with Richardson extrapolation, never stepping beyond a function's limits.

Estimates D(h) and D(h/2) with errors in h² give (4 D(h/2) − D(h)) / 3, and so on to higher orders
(Press et al., Numerical Recipes, section 5.7).

Steps along the parameters' own axes fail when errors are strongly correlated, as HESSE's do: the
small curvature along the valley drowns in the rounding of the large one across it. So the steps
go along directions in which the Hessian is close to the unit matrix.
"""

import math
from dataclasses import dataclass
from itertools import combinations, pairwise

import numpy as np

from profilecov.arrays import EPSILON, NOT_ZERO, Array
from profilecov.fitting.newton import MOST_HALVINGS
from profilecov.fitting.surface import Surface

# The least eigenvalue of a Hessian with a unit diagonal that differences can tell from zero.
FLAT = 1e-11
# Each level halves the step, and so quadruples the share of the noise.
_MOST_LEVELS = 5
# The relative error of a Hessian at which errors have two more digits than anyone quotes.
_GOOD_ENOUGH = 1e-4
# A change this many times the scatter of the values is real.
ABOVE_NOISE = 10
# As a share of a value or of a σ: small enough to see a parabola, and far above rounding.
SMALL_STEP = 1e-2
# A step grows by at most this factor each time, lest it leave the domain. So many cover any unit.
_MOST_RESCALINGS, _MOST_GROWTH = 40, 30
# A step with a rise between these is within a factor of 2.2 of one σ, which is enough for a scale.
_LEAST_RISE, _MOST_RISE = 0.1, 2.5
# Stands in where the function has no value, so that the step shrinks as fast as it may.
_UNDEFINED_RISE = 1e4
# In σ, a step over which a smooth function has no fourth difference, and how many are taken.
_NOISE_STEP, _NOISE_POINTS = 1e-5, 12
# A stencil goes two steps out. The excess, of which it must have nearly all, is against rounding.
_STENCIL_REACH, _NEARLY = 2.05, 0.99
# The square of the first step over the noise, which leaves five digits after the halvings.
_NOISE_RATIO = 1e7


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
        step = min(SMALL_STEP * (abs(x[index]) or 1.0), room)
        for _ in range(_MOST_RESCALINGS):
            sides = np.array([x, x])
            sides[:, index] += (step, -step)
            changes = [surface.value(s) - centre for s in sides.clip(surface.lower, surface.upper)]
            rise = np.max(np.nan_to_num(np.abs(changes), nan=_UNDEFINED_RISE))
            if _LEAST_RISE < rise < _MOST_RISE or (rise <= _LEAST_RISE and step >= room):
                break
            step = min(
                step * np.clip(np.sqrt(0.5 / (rise + NOT_ZERO)), SMALL_STEP, _MOST_GROWTH), room
            )
        scales[index] = step if rise > 0 else 0.0
    return scales


def rounding_noise(surface: Surface, x: Array, scales: Array) -> float:
    """The scatter of the function's values, from fourth differences over a tiny stretch."""
    inward = np.where(surface.upper - x > x - surface.lower, scales, -scales)
    step = _NOISE_STEP * inward * np.random.default_rng(0).uniform(0.5, 1.0, len(x))
    values = np.array([surface.value(x + index * step) for index in range(_NOISE_POINTS)])
    scatter = np.sqrt(np.mean(np.diff(values, 4) ** 2) / math.comb(8, 4))
    return float(max(scatter, EPSILON * abs(values[0]), 5 * EPSILON))


def whitening(hessian: Array, floor: float) -> Array:
    """Directions in which a symmetric matrix has curvature ±1, or less where it is below floor."""
    eigenvalues, vectors = np.linalg.eigh(hessian)
    return vectors / np.sqrt(np.maximum(np.abs(eigenvalues), floor))


def clearance(surface: Surface, x: Array, basis: Array, step: float) -> tuple[Array, float]:
    """An offset d and a step h, such that x + h·basis·(d ± e_i ± e_j) is within the limits."""
    reach = _STENCIL_REACH * np.abs(basis).max(axis=1, initial=0.0)
    below, above = x - surface.lower, surface.upper - x
    for _ in range(MOST_HALVINGS):
        near = np.minimum(below, above) < step * reach
        inward = np.where(below < above, reach, -reach)[near]
        # The shortest offset in these coordinates follows the valley.
        offset = np.linalg.lstsq(basis[near] / reach[near, None], np.sign(inward), rcond=None)[0]
        moved = step * (basis @ offset)
        if np.all(np.minimum(below + moved, above - moved) >= _NEARLY * step * reach):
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
    offset, step = clearance(
        surface, x, basis, float(np.clip(np.sqrt(_NOISE_RATIO * noise), SMALL_STEP, 0.5))
    )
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
