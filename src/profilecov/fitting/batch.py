"""The BFGS quasi-Newton method within bounds, for many fits in step, with a column for each.

A step is s = −H⁻¹g, where H⁻¹ starts as the inverse Hessian of a known minimum and is updated to
satisfy H⁻¹y = s for each step s and change y of the gradient. So a fit takes a few gradients and no
Hessian. The updates are kept in the compact form of Byrd, Nocedal and Schnabel, Math. Program. 63
(1994) 129. No fit's arithmetic involves another's, so the batch does not matter.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from profilecov.arrays import NOT_ZERO, Array
from profilecov.fitting.objective import Minima, Objective
from profilecov.fitting.preconditioner import Preconditioner
from profilecov.fitting.settings import Settings

# The squared distance to the minimum, in standard deviations. A fit then lies within 1.4e-5σ, and
# its −ln L within a hundred-thousandth of `LOWER`. A rough fit only guides others.
CONVERGED, ROUGH = 2e-10, 1e-4
# A fit that its first guess suits takes about ten. Newton's method is quicker for one that needs
# more.
_MOST_STEPS = 100
# Steps that the history has room for at first: enough for most fits, and doubled for the rest.
_FIRST_ROOM = 16
# Copying a batch without its finished fits costs about as much as evaluating so many numbers.
_WORTH_DROPPING = 5000
# A descent this little above a known minimum, and close to it, is on its way there.
_BACK = 0.05
# A step that must be cut to this share shows that the guess at the Hessian is useless.
_SHORTEST = 1e-3
# A change of −ln L below this keeps few digits beside the terms that it is the sum of.
_LOST_IN_ROUNDING = 1e-6
# While this share of the fits is still running, dropping the others saves too little.
_MOSTLY_RUNNING = 0.8
# Armijo's condition: the share of the promised fall that a step must gain. It is lenient, since
# even a poor step teaches BFGS the curvature.
_ARMIJO = 1e-3
# A failed step is cut to the minimum of a parabola, but to no less than this: that can be far off.
_LEAST_CUT = 0.2


class Descent(NamedTuple):
    """Where a single fit ended."""

    x: Array
    value: float
    gradient: Array
    converged: bool


def descend_alone(
    objective: Objective, settings: Settings, guess: Preconditioner, tolerance: float
) -> Descent:
    """A batch of one fit, for a caller that has its own remedy if it does not converge."""
    x, values, gradients, converged, _ = descend_together(
        objective, settings.pinned().columns(), guess, None, tolerance
    )
    return Descent(x[:, 0], float(values[0]), gradients[:, 0], bool(converged[0]))


def _dot(left: Array, right: Array) -> Array:
    return np.einsum("ij,ij->j", left, right)


class _History:
    """Each fit's steps S and changes of the gradient Y, in the compact form of BFGS.

    With U the upper triangle of S Yᵀ and D its diagonal, H⁻¹g = r + Sᵀ U⁻ᵀ (D a − Y r), where
    a = U⁻¹ S g and r = H₀⁻¹ (g − Yᵀa). A pair is passed over where its row of U⁻¹ is zero.
    """

    def __init__(self, parameters: int, fits: int) -> None:
        self._steps, self._changes = np.empty((2, fits, _FIRST_ROOM, parameters))
        self._inverse = np.zeros((fits, _FIRST_ROOM, _FIRST_ROOM))
        self._curvatures = np.empty((fits, _FIRST_ROOM, 1))
        self._count = 0

    def add(self, step: Array, change: Array, usable: Array) -> None:
        last = self._count
        if last == self._inverse.shape[1]:
            self._steps, self._changes, self._curvatures = (
                np.concatenate([array, np.empty_like(array)], axis=1)
                for array in (self._steps, self._changes, self._curvatures)
            )
            self._inverse = np.pad(self._inverse, ((0, 0), (0, last), (0, last)))
        self._count += 1
        self._steps[:, last], self._changes[:, last] = step.T, change.T
        products = self._steps[:, : last + 1] @ self._changes[:, last, :, None]
        self._curvatures[:, last] = curvature = products[:, last]
        weight = np.where(usable[:, None] & (curvature > NOT_ZERO), 1 / curvature, 0.0)
        self._inverse[:, :last, last] = (
            -weight * (self._inverse[:, :last, :last] @ products[:, :last])[:, :, 0]
        )
        self._inverse[:, last, last] = weight[:, 0]

    def keep(self, fits: Array) -> None:
        count, kept = self._count, len(fits)
        for array in (self._steps, self._changes, self._curvatures, self._inverse):
            array[:kept, :count] = array[fits, :count]
        self._steps, self._changes = self._steps[:kept], self._changes[:kept]
        self._inverse, self._curvatures = self._inverse[:kept], self._curvatures[:kept]

    def solve(self, gradients: Array, first_guess: Callable[[Array], Array]) -> Array:
        """H⁻¹g for each column, given H₀⁻¹."""
        if not (count := self._count):
            return first_guess(gradients)
        steps, changes = self._steps[:, :count], self._changes[:, :count]
        inverse, curvatures = self._inverse[:, :count, :count], self._curvatures[:, :count]
        shares = inverse @ (steps @ gradients.T.copy()[:, :, None])
        solved = first_guess(gradients - (shares.swapaxes(1, 2) @ changes)[:, 0].T)
        misses = curvatures * shares - changes @ solved.T.copy()[:, :, None]
        return solved + (misses.swapaxes(1, 2) @ inverse @ steps)[:, 0].T


def _first_guess(guess: Preconditioner, held: Array, scales: Array, vectors: Array) -> Array:
    """H₀⁻¹v over the parameters that are not held."""
    solved = guess.times(np.where(held, 0.0, vectors * scales))
    if np.count_nonzero(pinned := held & guess.free[:, None]):
        solved -= guess.response(pinned, solved)
    return solved * scales


def descend_together(
    objective: Objective,
    settings: Settings,
    guess: Preconditioner,
    known: Minima | None,
    tolerance: float,
) -> tuple[Array, Array, Array, Array, int]:
    """Where each fit ended, its value and gradient, whether it converged, and the work done."""
    x = settings.clip(settings.inits)
    points = objective.at_many(x)
    values, gradients = points.values, points.gradients
    scales = guess.scales(points)
    count = evaluations = len(values)
    ends = x.copy(), values.copy(), gradients.copy()
    converged, fits, running = np.zeros(count, dtype=bool), np.arange(count), ~points.outside()
    constants = np.broadcast_to(objective.constant, count)
    history, lengths = _History(*x.shape), np.ones(count)

    for iteration in range(_MOST_STEPS + 1):
        held = settings.fixed | settings.blocked(x, -gradients)
        first_guess = partial(_first_guess, guess, held, scales)
        step = np.where(held, 0.0, history.solve(np.where(held, 0.0, -gradients), first_guess))
        decrements = -_dot(gradients, step)
        is_done = np.abs(decrements) < tolerance
        if known is not None:
            above = values + constants[fits] - known.nll[fits]
            is_done |= (above > 0) & (above < _BACK) & guess.are_close(x, known.x[fits].T)
        is_stuck = ~(decrements > 0) | (lengths < _SHORTEST) | (iteration == _MOST_STEPS)
        if np.count_nonzero(ending := running & (is_done | is_stuck)):
            for end, now in zip(ends, (x, values, gradients), strict=True):
                end[..., fits[ending]] = now[..., ending]
            converged[fits[ending]] = is_done[ending]
            running &= ~ending
        if not (left := np.count_nonzero(running)):
            break
        # Dropping the fits that have ended pays only where they are a fair share of much work.
        if (
            left < _MOSTLY_RUNNING * len(running)
            and (len(running) - left) * objective.size > _WORTH_DROPPING
        ):
            kept = np.flatnonzero(running)
            objective, settings = objective.of_fits(kept), settings.of_fits(kept)
            history.keep(kept)
            state: tuple[Array, ...] = (
                x,
                values,
                gradients,
                scales,
                held,
                step,
                lengths,
                fits,
                running,
            )
            x, values, gradients, scales, held, step, lengths, fits, running = (
                array.take(kept, -1) for array in state
            )

        trial = _within_bounds(
            x, np.where(running, step * lengths, 0.0), gradients, held, settings, guess, scales
        )
        points, step = objective.at_many(trial), trial - x
        evaluations += int(left)
        inside, change = ~points.outside(), points.gradients - gradients
        slopes, rises = _dot(gradients, step), points.values - values
        # Where rounding hides the rise, the slopes at both ends tell it.
        is_tiny = np.abs(slopes) + np.abs(rises) < _LOST_IN_ROUNDING
        rises = np.where(is_tiny, slopes + _dot(change, step) / 2, rises)
        taken = inside & (slopes < 0) & (rises < _ARMIJO * slopes)
        if np.count_nonzero(taken | ~running) == len(taken):
            x, values, gradients, lengths[:] = trial, points.values, points.gradients, 1.0
            scales = guess.scales(points)
        else:
            x, values = np.where(taken, trial, x), np.where(taken, points.values, values)
            gradients = np.where(taken, points.gradients, gradients)
            scales = np.where(taken, guess.scales(points), scales)
            shorter = np.fmin(np.fmax(slopes / (2 * (slopes - rises)), _LEAST_CUT), 0.5)
            lengths = np.where(taken, 1.0, lengths * shorter)
            step, change = np.where(inside, step, 0.0), np.where(inside, change, 0.0)
        history.add(step, np.where(held, 0.0, change), taken)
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
    if not np.count_nonzero(stopped):
        return clipped
    stopped |= held
    adjusted = wanted + scales * guess.response(stopped, (clipped - wanted) / scales)
    adjusted = np.where(stopped, clipped, settings.clip(adjusted))
    return np.where(_dot(gradients, adjusted - x) < 0, adjusted, clipped)
