"""The numeric Hessian of a black box, by central differences with Richardson extrapolation.

Estimates D(h) and D(h/2) with errors in h² give (4 D(h/2) − D(h)) / 3, and so on to higher orders
(Press et al., Numerical Recipes, section 5.7).

Steps along the parameters' own axes fail when errors are strongly correlated, as HESSE's do: the
small curvature along the valley drowns in the rounding of the large one across it. So the steps
go along directions in which the Hessian is close to the unit matrix.

MIGRAD ends only near the minimum, and the best axes to difference along are not known until the
Hessian is. So it is measured again after each Newton step x → x − H⁻¹g, until it stays the same.
"""

import math
from dataclasses import dataclass
from itertools import combinations, pairwise
from typing import NamedTuple

import numpy as np

from profilecov.arrays import EPSILON, NOT_ZERO, Array
from profilecov.errors import FitError
from profilecov.fitting.curvature import direction_names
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
# A few passes find the axes, and a few more converge. A Hessian that needs more has no limit.
_MOST_PASSES = 12
# An eigenvalue at unit diagonal that is only ten times the error of the entries.
_NEARLY_SINGULAR = 1e-3
# The rise of −ln L at one standard deviation that is ten times a parabola's.
_TOO_STEEP = 5.0
# In σ: far enough from a bound for what it hides to show.
_OFF_BOUND = 0.3
# The squared distance to the minimum in σ at which the Hessian no longer changes, unless that is
# less than so many times the noise.
_SETTLED, _NOISY = 1e-9, 100
# Extrapolating pays only once the axes are within a factor of 100 of a σ, and the squared distance
# to the minimum is small.
_WELL_SCALED, _NEAR = 1e4, 1e-3
# The least curvature that rescales an axis, which so grows at most 300-fold in one pass.
_MOST_STRETCH = 1e-5
# In σ, how short of a bound MIGRAD stops; and the pull on it that counts.
_BY_BOUND = 0.02
# A step goes this share too far, so that clipping puts it exactly on the bound.
_PAST_BOUND = 1e-12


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


class Polished(NamedTuple):
    """A minimum. `errors` are estimates of the Hessian's error, and `noise` the function's."""

    x: Array
    gradient: Array
    hessian: Array
    errors: list[Array]
    noise: float


def unmeasurable(direction: Array, names: tuple[str, ...]) -> FitError:
    """The refusal of a covariance, for a direction given in comparable units."""
    return FitError(
        f"No curvature can be measured along {direction_names(direction, names)}: the likelihood "
        "is flat, kinked or noisy there. Fix or constrain one of these parameters."
    )


def polish(
    surface: Surface, x: Array, free: Array, pois: list[int], names: tuple[str, ...]
) -> Polished:
    """Take Newton steps from x. Of the parameters on a bound, only `pois` get a full Hessian."""
    scales = axis_scales(surface, x, free)
    noise = rounding_noise(surface, x, scales)
    x, slopes = _settle_on_bounds(surface, x, scales)
    slopes[pois] = 0.0
    # A parameter that matters only once another has left its bound has no scale here yet.
    idle = free & (scales == 0)
    inward = np.where(surface.upper - x > x - surface.lower, _OFF_BOUND, -_OFF_BOUND) * (
        slopes == 0
    )
    scales += axis_scales(surface, x + inward * scales, idle)
    moving = (scales > 0) & (slopes == 0)

    pressed = np.divide(1, scales, out=np.zeros(len(x)), where=slopes != 0)
    gradient, hessian = slopes, np.diag(np.maximum(np.abs(slopes), pressed) ** 2)
    error = np.zeros(hessian.shape)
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
        settled = not rough and decrement < max(_SETTLED, _NOISY * noise)
        if settled:
            error[block] = to_local.T @ local.error @ to_local
        # Beside a curved valley of equal likelihood, the little gradient that is left passes for
        # curvature, and so does the distance that is left to the minimum of x⁴. So a suspect
        # Hessian must also survive one more step.
        if settled and before is not None:
            return Polished(
                x, gradient, (hessian + hessian.T) / 2, [error, hessian - before], noise
            )
        if settled and not _is_suspect(surface, x, hessian, moving):
            break
        before = hessian.copy() if settled else None
        if attempt == _MOST_PASSES - 1:
            raise unmeasurable(step / np.where(moving, scales, 1.0), names)
        x = _downhill(surface, x, step, noise)
        sizes = np.abs(np.linalg.eigvalsh(local.hessian))
        rough = attempt < 3 and bool(
            sizes.min() < 1 / _WELL_SCALED or sizes.max() > _WELL_SCALED or decrement > _NEAR
        )
        if attempt < 4:
            basis = basis @ whitening(local.hessian, floor=_MOST_STRETCH)
    return Polished(x, gradient, (hessian + hessian.T) / 2, [error], noise)


def _is_suspect(surface: Surface, x: Array, hessian: Array, moving: Array) -> bool:
    """Whether the Hessian is nearly singular, or far too small for how the function rises."""
    roots = np.sqrt(np.abs(np.diag(hessian)[moving])).clip(NOT_ZERO**0.5)
    eigenvalues, vectors = np.linalg.eigh(hessian[np.ix_(moving, moving)] / np.outer(roots, roots))
    if not eigenvalues[0] > _NEARLY_SINGULAR:
        return True
    steps = np.zeros((len(roots), len(x)))
    steps[:, moving] = (vectors / np.sqrt(eigenvalues)).T / roots
    ends = x + np.vstack([steps, -steps])
    if ((ends < surface.lower) | (ends > surface.upper)).reshape(2, -1, len(x)).any(2).all(0).any():
        return True
    ceiling = surface.value(x) + _TOO_STEEP
    return not all(surface.value(end) < ceiling for end in ends.clip(surface.lower, surface.upper))


def _settle_on_bounds(surface: Surface, x: Array, scales: Array) -> tuple[Array, Array]:
    """MIGRAD stops just short of a bound. Go there, and find the slopes that press against it."""
    x, slopes = x.copy(), np.zeros(len(x))
    for bounds, inward in ((surface.lower, 1.0), (surface.upper, -1.0)):
        for index in np.flatnonzero(np.abs(x - bounds) < _BY_BOUND * scales):
            points = np.array([x, x, x])
            step = inward * SMALL_STEP * scales[index]
            points[:, index] = bounds[index] + step * np.arange(3)
            values = np.array([surface.value(point) for point in points])
            slope = values @ (-1.5, 2.0, -0.5) / step
            if inward * slope * scales[index] > _BY_BOUND:
                x[index], slopes[index] = bounds[index], slope
    return x, slopes


def _newton_step(
    surface: Surface, x: Array, gradient: Array, hessian: Array, scales: Array
) -> Array:
    """A step downhill over the parameters that have a scale, less those blocked by a bound."""
    blocked = np.where(gradient > 0, x <= surface.lower, x >= surface.upper)
    moving, step = (scales > 0) & ~blocked, np.zeros(len(x))
    units = scales[moving]
    root = whitening(hessian[np.ix_(moving, moving)] * np.outer(units, units), floor=FLAT)
    step[moving] = -units * (root @ (root.T @ (units * gradient[moving])))
    return step


def _downhill(surface: Surface, x: Array, step: Array, noise: float) -> Array:
    ceiling = surface.value(x) + ABOVE_NOISE * noise
    with_room = np.where(step > 0, surface.upper - x, surface.lower - x) / np.where(
        step, step, np.nan
    )
    first_bound = np.fmin.reduce(with_room, initial=1.0) * (1 + _PAST_BOUND)
    for length in (1.0, *(first_bound * 0.5 ** np.arange(12))):
        if surface.value(trial := (x + length * step).clip(surface.lower, surface.upper)) < ceiling:
            return trial
    return x
