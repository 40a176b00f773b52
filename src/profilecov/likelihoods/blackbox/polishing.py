"""The numeric Hessian of a black box at its minimum, with an estimate of that Hessian's error.

MIGRAD ends only near the minimum, and the best axes to difference along are not known until the
Hessian is. So it is measured again after each Newton step x → x − H⁻¹g, until it stays the same.
"""

from typing import NamedTuple

import numpy as np

from profilecov.arrays import NOT_ZERO, Array
from profilecov.errors import FitError
from profilecov.fitting.curvature import direction_names
from profilecov.fitting.surface import Surface
from profilecov.likelihoods.blackbox.differences import (
    ABOVE_NOISE,
    FLAT,
    SMALL_STEP,
    axis_scales,
    expand,
    rounding_noise,
    whitening,
)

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
