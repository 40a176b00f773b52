"""From near a black box's minimum to the minimum itself, with its Hessian and that one's error."""

from typing import NamedTuple

import numpy as np

from profilecov.arrays import Array
from profilecov.errors import FitError
from profilecov.fitting.curvature import direction_names
from profilecov.fitting.surface import Surface
from profilecov.likelihoods.blackbox.differences import (
    axis_scales,
    expand,
    rounding_noise,
    whitening,
)

_MOST_PASSES = 12
_NEARLY_SINGULAR = 1e-3
# The rise of −ln L at one standard deviation, where a parabola has ½.
_TOO_STEEP = 5.0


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
    inward = np.where(surface.upper - x > x - surface.lower, 0.3, -0.3) * (slopes == 0)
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
        settled = not rough and decrement < max(1e-9, 100 * noise)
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
        rough = attempt < 3 and bool(sizes.min() < 1e-4 or sizes.max() > 1e4 or decrement > 1e-3)
        if attempt < 4:
            basis = basis @ whitening(local.hessian, floor=1e-5)
    return Polished(x, gradient, (hessian + hessian.T) / 2, [error], noise)


def _is_suspect(surface: Surface, x: Array, hessian: Array, moving: Array) -> bool:
    """Whether the Hessian is nearly singular, or far too small for how the function rises."""
    roots = np.sqrt(np.abs(np.diag(hessian)[moving])).clip(1e-150)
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
        for index in np.flatnonzero(np.abs(x - bounds) < 0.02 * scales):
            points = np.array([x, x, x])
            step = inward * 1e-2 * scales[index]
            points[:, index] = bounds[index] + step * np.arange(3)
            values = np.array([surface.value(point) for point in points])
            slope = values @ (-1.5, 2.0, -0.5) / step
            if inward * slope * scales[index] > 0.02:
                x[index], slopes[index] = bounds[index], slope
    return x, slopes


def _newton_step(
    surface: Surface, x: Array, gradient: Array, hessian: Array, scales: Array
) -> Array:
    """A step downhill over the parameters that have a scale, less those blocked by a bound."""
    blocked = np.where(gradient > 0, x <= surface.lower, x >= surface.upper)
    moving, step = (scales > 0) & ~blocked, np.zeros(len(x))
    units = scales[moving]
    root = whitening(hessian[np.ix_(moving, moving)] * np.outer(units, units), floor=1e-11)
    step[moving] = -units * (root @ (root.T @ (units * gradient[moving])))
    return step


def _downhill(surface: Surface, x: Array, step: Array, noise: float) -> Array:
    ceiling = surface.value(x) + 10 * noise
    with_room = np.where(step > 0, surface.upper - x, surface.lower - x) / np.where(
        step, step, np.nan
    )
    first_bound = np.fmin.reduce(with_room, initial=1.0) * (1 + 1e-12)
    for length in (1.0, *(first_bound * 0.5 ** np.arange(12))):
        if surface.value(trial := (x + length * step).clip(surface.lower, surface.upper)) < ceiling:
            return trial
    return x
