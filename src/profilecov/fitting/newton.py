"""Newton's method with Hessian modification and a line search, projected onto the bounds.

A step solves (H + λM) s = −g over the parameters that no bound holds, for a diagonal metric M and
the least λ that makes the matrix positive definite. It is shortened until Armijo's condition holds.
See Nocedal and Wright, Numerical Optimization, sections 3.1 and 3.4.
"""

from collections.abc import Iterator

import numpy as np

from profilecov.arrays import Array
from profilecov.errors import FitError, listing
from profilecov.fitting.hessian import Factorization, Hessian
from profilecov.fitting.objective import Minimum, Objective, Point
from profilecov.fitting.settings import Settings

# Far more than the few dozen of a hard fit. It is there so that no fit loops for ever.
MOST_STEPS = 400
# Limits on the Newton decrement gᵀH⁻¹g, the squared distance to the minimum in standard deviations.
# This one is as near as floats come, and quadratic convergence makes it cost one step.
_CONVERGED = 1e-15
# With very many events rounding stops a fit earlier. Within 1e-4σ that changes no result.
_LOST_IN_ROUNDING = 1e-8
# Within a fifth of a σ the Hessian hardly changes, so its factorisation serves again.
_NEARLY_QUADRATIC = 0.05
# An old factorisation serves for this many steps, while each cuts the decrement by this factor.
_MOST_FOLLOWED, _PAYING = 8, 10.0
# A descent is caught on a kink once so many steps have each gained less than this share of what
# the Hessian promised. On a smooth function a step gains half.
_MOST_CRAWLS, _CRAWL = 3, 1e-3
# Damping this many times a prior's curvature means that the exact Hessian is no guide.
_HEAVY_DAMPING = 10
# A float has 53 bits, so nothing is left of a number that has been halved this often.
MOST_HALVINGS = 60
# Armijo's condition: the share of the promised fall that a step must gain. A parabola gives half.
_ARMIJO = 0.1
# A step that fails even at this share is most likely spoilt by a bound, so it goes straight there.
_SHORT_STEP = 0.01
# The relative rounding of −ln L, as a sum of some thousand terms.
_ROUNDING = 1e-13
# Newton's method cuts the decrement by orders of magnitude, until rounding stops it.
_STALLED = 0.9
# Damping falls eightfold with each step that needs it. This much keeps a flat direction finite.
_LEAST_DAMPING = 1e-9
# Far below any curvature that data give, and far above the `TINY` that stands in for zero.
_NO_CURVATURE = 1e-40
# The direction is only tried or named, and this many settle it unless the next is as soft.
_INVERSE_ITERATIONS = 60


class Escape(Exception):
    """A descent stopped at `point`, since its next step led to `escaped`."""

    def __init__(self, point: Point, escaped: Point) -> None:
        self.point, self.escaped = point, escaped


class Newton:
    """Descends within pinned settings. Each descent begins with the last one's factorisation."""

    def __init__(self, settings: Settings, guide: Factorization | None = None) -> None:
        self._settings, self._guide = settings, guide
        self.evaluations = 0

    def descend(self, objective: Objective, x: Array) -> Minimum:
        """Go down from x."""
        guide, self._guide = self._guide, None
        point = objective.at(x)
        self.evaluations += 1
        if not np.isfinite(point.value):
            raise FitError("The likelihood is not finite at the start. Choose other start values.")
        if point.escaped():
            raise Escape(point, point)
        damper, crawls = _Damper(objective, x, self._settings), 0
        for iteration in range(MOST_STEPS):
            if guide is not None:
                point = self._follow(point, guide)
            # Far from the minimum, or where much damping is needed, inexact steps go further.
            is_far = (iteration == 0 and guide is None) or (
                damper.amount > _HEAVY_DAMPING and iteration % 2 == 0
            )
            hessian = point.hessian(exact=not is_far)
            factorization, step = damper.step(point, hessian)
            # Heavy damping shortens the step, which must not pass for nearness to the minimum.
            decrement = -float(point.gradient @ step) * max(1.0, damper.amount)
            trial = self._search(point, step, factorization) if decrement > _CONVERGED else None

            stalled = trial is None or (decrement < _LOST_IN_ROUNDING and damper.stalls(decrement))
            if stalled and is_far:
                guide = None
                continue
            if stalled:
                if decrement > _LOST_IN_ROUNDING:
                    raise _failure("no step lowers the likelihood further", objective, point, step)
                trial = self._leave_saddle(point, factorization, damper) if damper.amount else None
                if trial is None:
                    self._guide = factorization
                    return Minimum(
                        self._settings,
                        point.x,
                        point.value + float(np.sum(objective.constant)),
                        point.gradient,
                        hessian,
                        objective.sizes(point.x),
                        None if damper.amount else factorization,
                        point,
                        evaluations=self.evaluations,
                    )
            assert trial is not None
            if trial.escaped():
                raise Escape(point, trial)
            crawls += decrement > _LOST_IN_ROUNDING and (
                point.value - trial.value < _CRAWL * decrement
            )
            if crawls > _MOST_CRAWLS and objective.has_other_kinks:
                raise _failure("it is caught on a kink", objective, point, step)
            point = trial
            guide = factorization if decrement < _NEARLY_QUADRATIC and not damper.amount else None
        raise _failure(f"it is still moving after {MOST_STEPS} steps", objective, point, step)

    def steps(self, objective: Objective) -> Iterator[Point]:
        """The start and each point on the way down, for a caller with its own reason to stop."""
        point: Point | None = objective.at(x := self._settings.clip(self._settings.inits))
        damper = _Damper(objective, x, self._settings)
        for _ in range(MOST_STEPS):
            if point is None:
                return
            yield point
            factorization, step = damper.step(point, point.hessian())
            is_done = not -point.gradient @ step > _CONVERGED
            point = None if is_done else self._search(point, step, factorization)

    def settled(self, objective: Objective, least_gain: float) -> Point:
        """The point at which a step has gained less than this share of the value, or of 1."""
        before = np.inf
        for point in self.steps(objective):
            if not before - point.value > least_gain * (1 + abs(point.value)):
                break
            before = point.value
        return point

    def _trial(self, point: Point, x: Array) -> Point:
        self.evaluations += 1
        return point.moved(self._settings.clip(x))

    def _follow(self, point: Point, guide: Factorization) -> Point:
        """Take steps with an old factorisation, far cheaper than a Hessian, while they pay."""
        previous, free = np.inf, ~self._settings.fixed
        for _ in range(_MOST_FOLLOWED):
            step = -guide.solve(point.gradient * free) * free
            decrement = -float(point.gradient @ step)
            if not _CONVERGED / 10 < decrement < previous / _PAYING:
                break
            trial = self._trial(point, point.x + step)
            if not trial.value <= point.value + _rounding(point) or trial.escaped():
                break
            point, previous = trial, decrement
        return point

    def _search(self, point: Point, step: Array, factorization: Factorization) -> Point | None:
        """Backtrack along the step, bent at the bounds, until the objective falls enough.

        A straight step leaves a curved valley, so it is corrected for that before it is shortened.
        """
        x, settings = point.x, self._settings
        ahead = np.where(step > 0, settings.upper, settings.lower)
        room = (ahead - x) / np.where(step, step, np.nan)
        first_bound = np.fmin.reduce(room, initial=np.inf)
        length, bend = 1.0, None
        for attempt in range(MOST_HALVINGS):
            moved = x + length * step
            if length == first_bound:
                moved = np.where(room == first_bound, ahead, moved)
            trial = self._trial(point, moved)
            expected = float(point.gradient @ (trial.x - x))
            enough = (
                point.value + _ARMIJO * expected + _rounding(point) if expected < 0 else -np.inf
            )
            if trial.value <= enough:
                return trial
            if bend := bend if attempt else point.bending(step):
                trial = self._trial(point, trial.x - factorization.solve(bend(trial, length)))
                if trial.value <= enough:
                    return trial
            shorter = length / 2
            # Landing on the first bound lets the next step hold that parameter and go on.
            length = first_bound if shorter < first_bound < length else shorter
            if length < _SHORT_STEP and first_bound < length:
                length = first_bound
            if -expected < _rounding(point) and expected < 0:
                break
        return None

    def _leave_saddle(
        self, point: Point, factorization: Factorization, damper: "_Damper"
    ) -> Point | None:
        """A lower point along the most negative direction, if the gradient vanished at a saddle."""
        direction = softest_direction(factorization, damper.metric)
        for length in (1.0, 0.25, 0.05, 0.01):
            trials = [self._trial(point, point.x + side * length * direction) for side in (1, -1)]
            best = min(trials, key=lambda trial: np.nan_to_num(trial.value, nan=np.inf))
            if best.value < point.value - _LOST_IN_ROUNDING:
                return best
        return None


def _rounding(point: Point) -> float:
    return _ROUNDING * (1 + abs(point.value))


def _failure(reason: str, objective: Objective, point: Point, step: Array) -> FitError:
    share = np.abs(step * point.gradient)
    worst = [index for index in np.argsort(-share)[:3] if share[index] >= 0.1 * share.max()]
    names = listing(objective.names[index] for index in worst)
    return FitError(f"The fit did not converge: {reason}, mostly along {names}. {objective.remedy}")


class _Damper:
    """Adds `amount` × `metric` to a Hessian's diagonal, as little as makes it positive definite."""

    def __init__(self, objective: Objective, x: Array, settings: Settings) -> None:
        # The metric is the scale on which the model bends: a prior's width, or the size of an
        # unconstrained factor. The Hessian's own diagonal would not do: with many events it is
        # huge, and would freeze the directions that the data leave open.
        span = np.where(settings.fixed, np.inf, settings.upper - settings.lower)
        self._widths, self._settings = objective.widths, settings
        self._unconstrained = np.isinf(self._widths)
        self._least = np.minimum(objective.sizes(x), span)
        self._last_decrement = np.inf
        self.metric = np.ones(len(x))
        self.amount = 0.0

    def stalls(self, decrement: float) -> bool:
        """Whether the decrement has stopped falling since this was last asked."""
        previous, self._last_decrement = self._last_decrement, decrement
        return decrement > _STALLED * previous

    def step(self, point: Point, hessian: Hessian) -> tuple[Factorization, Array]:
        """The Newton step, holding the parameters that it would push through their bound."""
        free = ~(self._settings.fixed | self._settings.blocked(point.x, -point.gradient))
        while True:
            factorization = self._factorize(hessian, free, point.x)
            step = -factorization.solve(point.gradient)
            blocked = self._settings.blocked(point.x, step)
            if not np.count_nonzero(blocked):
                return factorization, step
            free = free & ~blocked

    def _factorize(self, hessian: Hessian, free: Array, x: Array) -> Factorization:
        amount, self.amount = max(self.amount / 8, _LEAST_DAMPING) if self.amount else 0.25, 0.0
        sizes = np.where(self._unconstrained, np.maximum(np.abs(x), self._least), self._widths)
        self.metric = 1 / (sizes * sizes)
        # Beside a factor at zero, another has a curvature of TINY², which must not pass for one.
        is_curved = not np.count_nonzero(free & ~(hessian.diagonal() > _NO_CURVATURE * self.metric))
        if is_curved and (factorization := hessian.factorize(free)) is not None:
            return factorization
        for _ in range(MOST_HALVINGS):
            if (factorization := hessian.factorize(free, amount * self.metric)) is not None:
                self.amount = amount
                return factorization
            amount *= 4
        raise FitError("The fit did not converge: the Hessian is not finite. Check the bounds.")


def softest_direction(factorization: Factorization, metric: Array) -> Array:
    """The v with the lowest vᵀHv at vᵀ diag(metric) v = 1, by inverse iteration."""
    direction = np.random.default_rng(0).uniform(0.5, 1.5, len(metric)) / np.sqrt(metric)
    for _ in range(_INVERSE_ITERATIONS):
        direction = factorization.solve(metric * direction)
        direction /= np.sqrt(direction**2 @ metric)
    return direction
