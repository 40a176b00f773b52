"""Many descents in step with each other: L-BFGS within bounds, with a column for each fit.

Near a known minimum its inverse Hessian is a good first guess, so a fit takes a few values and
gradients and no Hessian. No fit's arithmetic involves another's, so the batch does not matter.
"""

from dataclasses import dataclass, field, replace

import numpy as np

from profilecov.errors import FitError, ZeroLikelihoodError
from profilecov.fitting.minimum import Minima
from profilecov.fitting.nearest import nearest_minimum
from profilecov.fitting.objective import Objective
from profilecov.fitting.preconditioner import Preconditioner
from profilecov.fitting.settings import Settings
from profilecov.gaussian.arrays import Array

# The squared distance to the minimum, in standard deviations.
_CONVERGED = 2e-10
_MOST_STEPS = 60
_MEMORY = 12
_SHORTEST = 1e-3
_LOST_IN_ROUNDING = 1e-6


def nearest_minima(objective: Objective, settings: Settings, guess: Preconditioner) -> Minima:
    """The minimum that each start leads to. The careful fitter takes over the hard ones."""
    pinned = settings.pinned()
    x, values, gradients, converged, evaluations = _descend(objective, pinned, guess)
    x, nll, gradient, problems = x.T.copy(), values + objective.constant, gradients.T.copy(), {}
    for fit in np.flatnonzero(~converged).tolist():
        own = settings.of_fits(fit)
        for start in (x[fit], own.inits):
            try:
                minimum = nearest_minimum(objective.of_fits(fit), replace(own, inits=start.copy()))
            except FitError as error:
                nll[fit] = np.inf if isinstance(error, ZeroLikelihoodError) else np.nan
                problems[fit] = str(error)
                if np.array_equal(start, own.inits):
                    break
            else:
                x[fit], nll[fit], gradient[fit] = minimum.x, minimum.nll, minimum.gradient
                evaluations += minimum.evaluations
                problems.pop(fit, None)
                break
    return Minima(x, nll, gradient, problems, evaluations)


def _dot(left: Array, right: Array) -> Array:
    return np.einsum("ij,ij->j", left, right)


@dataclass
class _History:
    """The last steps s and changes of the gradient y, with 1/(s·y), or 0 to pass over a pair."""

    pairs: list[tuple[Array, Array, Array]] = field(default_factory=list)

    def add(self, step: Array, change: Array, usable: Array) -> None:
        curvature = _dot(step, change)
        weight = np.where(usable & (curvature > 1e-300), 1 / curvature, 0.0)
        self.pairs = [*self.pairs[1 - _MEMORY :], (step, change, weight)]

    def forget(self, fits: Array) -> None:
        for _, _, weight in self.pairs:
            weight[fits] = 0.0

    def keep(self, fits: Array) -> None:
        self.pairs = [(s.take(fits, 1), y.take(fits, 1), w[fits]) for s, y, w in self.pairs]

    def step(self, gradient: Array, held: Array, guess: Preconditioner, scales: Array) -> Array:
        """−H⁻¹g over the parameters that are not held, by the two-loop recursion."""
        rest, shares = np.where(held, 0.0, -gradient), []
        for step, change, weight in reversed(self.pairs):
            shares.append(weight * _dot(step, rest))
            rest -= shares[-1] * change
        direction = guess.times(np.where(held, 0.0, rest * scales))
        direction -= guess.response(held, direction)
        direction *= scales
        for step, change, weight in self.pairs:
            direction += (shares.pop() - weight * _dot(change, direction)) * step
        direction[held] = 0.0
        return direction


def _descend(
    objective: Objective, settings: Settings, guess: Preconditioner
) -> tuple[Array, Array, Array, Array, int]:
    """Where each fit ended, its value and gradient, whether it converged, and the work done."""
    x = settings.clip(settings.inits)
    points = objective.at_many(x)
    values, gradients = points.values, points.gradients
    scales = np.broadcast_to(guess.scales(points), x.shape)
    count = evaluations = len(values)
    ends = x.copy(), values.copy(), gradients.copy()
    converged, fits, running = np.zeros(count, dtype=bool), np.arange(count), ~points.outside()
    history, lengths, held = _History(), np.ones(count), None

    for iteration in range(_MOST_STEPS + 1):
        was_held, held = held, settings.fixed | settings.blocked(x, -gradients)
        if was_held is not None:
            history.forget((held != was_held).any(axis=0))
        step = history.step(gradients, held, guess, scales)
        decrements = -_dot(gradients, step)
        is_done = np.abs(decrements) < _CONVERGED
        is_stuck = ~(decrements > 0) | (lengths < _SHORTEST) | (iteration == _MOST_STEPS)
        if (ending := running & (is_done | is_stuck)).any():
            for end, now in zip(ends, (x, values, gradients), strict=True):
                end[..., fits[ending]] = now[..., ending]
            converged[fits[ending]] = is_done[ending]
            running &= ~ending
        if not running.any():
            break
        if running.mean() < 0.8:
            kept = np.flatnonzero(running)
            objective, settings = objective.of_fits(kept), settings.of_fits(kept)
            history.keep(kept)
            state = x, values, gradients, scales, held, step, lengths, fits, running
            x, values, gradients, scales, held, step, lengths, fits, running = (
                array.take(kept, -1) for array in state
            )

        trial = _within_bounds(x, step * lengths, gradients, held, settings, guess, scales)
        points, step = objective.at_many(trial), trial - x
        evaluations += int(running.sum())
        inside, change = ~points.outside(), points.gradients - gradients
        slopes, rises = _dot(gradients, step), points.values - values
        # Where rounding hides the rise, the slopes at both ends tell it.
        is_tiny = np.abs(slopes) + np.abs(rises) < _LOST_IN_ROUNDING
        rises = np.where(is_tiny, slopes + _dot(change, step) / 2, rises)
        taken = inside & (slopes < 0) & (rises < 1e-3 * slopes)
        if taken.all():
            x, values, gradients, lengths[:] = trial, points.values, points.gradients, 1.0
            scales = np.broadcast_to(guess.scales(points), x.shape)
        else:
            x, values = np.where(taken, trial, x), np.where(taken, points.values, values)
            gradients = np.where(taken, points.gradients, gradients)
            scales = np.where(taken, guess.scales(points), scales)
            shorter = np.fmin(np.fmax(slopes / (2 * (slopes - rises)), 0.2), 0.5)
            lengths, change = np.where(taken, 1.0, lengths * shorter), np.where(taken, change, 0.0)
        history.add(step, change, taken)
    return *ends, converged, evaluations


def _within_bounds(
    x: Array,
    step: Array,
    gradients: Array,
    held: Array,
    settings: Settings,
    guess: Preconditioner,
    scales: Array,
) -> Array:
    """x + step. Where a bound stops a parameter, the others go only as far as suits that."""
    wanted = x + step
    clipped = settings.clip(wanted)
    stopped = clipped != wanted
    if not stopped.any():
        return clipped
    stopped |= held
    adjusted = wanted + scales * guess.response(stopped, (clipped - wanted) / scales)
    adjusted = np.where(stopped, clipped, settings.clip(adjusted))
    return np.where(_dot(gradients, adjusted - x) < 0, adjusted, clipped)
