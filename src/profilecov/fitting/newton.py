"""Damped Newton descent within bounds."""

from dataclasses import dataclass

import numpy as np

from profilecov.errors import FitError, listing
from profilecov.fitting.hessian import Arrow, Factorization
from profilecov.gaussian.arrays import Array
from profilecov.histfactory.nll import Objective, Point

MOST_STEPS = 400
# Limits on the Newton decrement gᵀH⁻¹g, the squared distance to the minimum in standard deviations.
_CONVERGED = 1e-15
_LOST_IN_ROUNDING = 1e-8
_NEARLY_QUADRATIC = 0.05
_NEGATIVE = -1e-12


@dataclass(frozen=True, eq=False)
class Region:
    """Where the descent may go."""

    lower: Array
    upper: Array
    free: Array

    def blocked(self, x: Array, direction: Array) -> Array:
        """The parameters that sit on a bound, with `direction` leading out."""
        return ((x <= self.lower) & (direction < 0)) | ((x >= self.upper) & (direction > 0))


@dataclass(frozen=True, eq=False)
class Descent:
    """Where a descent ended.

    At a minimum it has the Hessian, and its factorisation, damped unless `definite`. If it stopped
    before a step that would take the yield of empty bins below zero, `sinking` marks those.
    """

    point: Point
    hessian: Arrow | None = None
    factorization: Factorization | None = None
    definite: bool = False
    sinking: Array | None = None


def descend(
    objective: Objective, x: Array, region: Region, guide: Factorization | None = None
) -> Descent:
    """Go down from x. `guide` is a factorisation from nearby, used while it still serves."""
    point = Point(objective, x)
    if not np.isfinite(point.value):
        raise FitError("The likelihood is not finite at the start. Choose other start values.")
    if (sinking := _sinking(point)).any():
        return Descent(point, sinking=sinking)
    damper = _Damper(objective.model.widths, x, region)
    for iteration in range(MOST_STEPS):
        if guide is not None:
            point = _follow(point, guide, region)
        # Far from the minimum, or where much damping is needed, Gauss-Newton steps go further.
        is_far = (iteration == 0 and guide is None) or (damper.amount > 10 and iteration % 2 == 0)
        exact = not is_far
        hessian = point.hessian(exact=exact)
        factorization, step = damper.step(point, hessian, region)
        # Heavy damping shortens the step, which must not pass for nearness to the minimum.
        decrement = -float(point.gradient @ step) * max(1.0, damper.amount)
        trial = _search(point, step, region, factorization) if decrement > _CONVERGED else None

        stalled = trial is None or (decrement < _LOST_IN_ROUNDING and damper.stalls(decrement))
        if stalled and not exact:
            guide = None
            continue
        if stalled:
            if decrement > _LOST_IN_ROUNDING:
                raise _failure("no step lowers the likelihood further", point, step, hessian)
            trial = _leave_saddle(point, factorization, damper, region) if damper.amount else None
            if trial is None:
                return Descent(point, hessian, factorization, definite=not damper.amount)
        assert trial is not None
        if (sinking := _sinking(trial)).any():
            return Descent(point, sinking=sinking)
        point = trial
        guide = factorization if decrement < _NEARLY_QUADRATIC and not damper.amount else None
    raise _failure(f"it is still moving after {MOST_STEPS} steps", point, step, hessian)


def _sinking(point: Point) -> Array:
    objective = point.objective
    is_negative = point.rates < _NEGATIVE * np.minimum(objective.model.rate_sizes, 1.0)
    return is_negative & objective.unguarded


def _failure(reason: str, point: Point, step: Array, hessian: Arrow) -> FitError:
    share = np.abs(step * point.gradient)
    worst = [index for index in np.argsort(-share)[:3] if share[index] >= 0.1 * share.max()]
    model = point.objective.model
    remedy = (
        "Check their bounds and start values, or fix them."
        if model.rates.smooth
        else "Clipping and histosys code2 put kinks and jumps into the likelihood, where no "
        "Hessian exists: build the model without them."
    )
    names = listing(model.names[index] for index in worst)
    return FitError(f"The fit did not converge: {reason}, mostly along {names}. {remedy}")


class _Damper:
    """Adds `amount` × `metric` to a Hessian's diagonal, as little as makes it positive definite."""

    def __init__(self, widths: Array, x: Array, region: Region) -> None:
        # The metric is the scale on which the model bends: a prior's width, or the size of an
        # unconstrained factor. The Hessian's own diagonal would not do: with many events it is
        # huge, and would freeze the directions that the data leave open.
        span = np.where(region.free, region.upper - region.lower, np.inf)
        self._widths = widths
        self._least = np.minimum(np.maximum(np.abs(x), 1.0), span)
        self._last_decrement = np.inf
        self.metric = np.ones(len(x))
        self.amount = 0.0

    def stalls(self, decrement: float) -> bool:
        """Whether the decrement has stopped falling since this was last asked."""
        previous, self._last_decrement = self._last_decrement, decrement
        return decrement > 0.9 * previous

    def step(self, point: Point, hessian: Arrow, region: Region) -> tuple[Factorization, Array]:
        """The Newton step, holding the parameters that it would push through their bound."""
        free = region.free & ~region.blocked(point.x, -point.gradient)
        while True:
            factorization = self._factorize(hessian, free, point.x)
            step = -factorization.solve(point.gradient)
            blocked = region.blocked(point.x, step)
            if not blocked.any():
                return factorization, step
            free = free & ~blocked

    def _factorize(self, hessian: Arrow, free: Array, x: Array) -> Factorization:
        amount, self.amount = max(self.amount / 8, 1e-9) if self.amount else 0.25, 0.0
        sizes = np.maximum(np.abs(x), self._least)
        self.metric = np.where(np.isinf(self._widths), sizes, self._widths) ** -2.0
        # Beside a factor at zero, another has a curvature of TINY², which must not pass for one.
        is_curved = np.all(hessian.diagonal()[free] > 1e-40 * self.metric[free])
        if is_curved and (factorization := hessian.factorize(free)) is not None:
            return factorization
        for _ in range(60):
            if (factorization := hessian.factorize(free, amount * self.metric)) is not None:
                self.amount = amount
                return factorization
            amount *= 4
        raise FitError("The fit did not converge: the Hessian is not finite. Check the bounds.")


def _rounding(point: Point) -> float:
    return 1e-13 * (1 + abs(point.value))


def _trial(point: Point, x: Array, region: Region) -> Point:
    """The point at x, within bounds; infinitely high if a rate plunges below its knee.

    The parabola below the knee is there to lead a bad start to positive rates. As a way out it
    would be too cheap: a factor near zero makes any negative yield tiny.
    """
    objective = point.objective
    trial = Point(objective, np.clip(x, region.lower, region.upper))
    if trial.below_knee.any():
        plunged = trial.below_knee & ~point.below_knee & (trial.rates < point.rates / 100)
        if np.any(plunged & ~objective.unguarded):
            trial.value = np.inf
    return trial


def _follow(point: Point, guide: Factorization, region: Region) -> Point:
    """Take steps with an old factorisation, which cost a fraction of a Hessian, while they pay."""
    previous = np.inf
    for _ in range(8):
        step = -guide.solve(point.gradient * region.free) * region.free
        decrement = -float(point.gradient @ step)
        if not _CONVERGED / 10 < decrement < previous / 10:
            break
        trial = _trial(point, point.x + step, region)
        if not trial.value <= point.value + _rounding(point) or _sinking(trial).any():
            break
        point, previous = trial, decrement
    return point


def _search(
    point: Point, step: Array, region: Region, factorization: Factorization
) -> Point | None:
    """Backtrack along the step, bent at the bounds, until the objective falls enough.

    A straight step leaves a curved valley. So before it is shortened, it gets a correction that
    brings the rates back to where they would be if they were linear in the parameters.
    """
    x = point.x
    room = np.where(step > 0, region.upper - x, region.lower - x) / np.where(step, step, np.nan)
    first_bound = np.fmin.reduce(room, initial=np.inf)
    length, rate_slopes = 1.0, None
    for _ in range(60):
        moved = np.clip(x + length * step, region.lower, region.upper)
        if length == first_bound:
            hit = room == first_bound
            moved[hit] = np.where(step > 0, region.upper, region.lower)[hit]
        trial = _trial(point, moved, region)
        expected = float(point.gradient @ (moved - x))
        enough = point.value + 0.1 * expected + _rounding(point) if expected < 0 else -np.inf
        if trial.value <= enough:
            return trial
        if rate_slopes is None:
            rate_slopes = (Point(point.objective, x + 1e-6 * step).rates - point.rates) / 1e-6
        bend = point.gradient_change(trial.rates - point.rates - length * rate_slopes)
        if (trial := _trial(point, moved - factorization.solve(bend), region)).value <= enough:
            return trial
        shorter = length / 2
        # Landing on the first bound lets the next step hold that parameter and go on.
        length = first_bound if shorter < first_bound < length else shorter
        if length < 0.01 and first_bound < length:
            length = first_bound
        if -expected < _rounding(point) and expected < 0:
            break
    return None


def softest_direction(factorization: Factorization, metric: Array) -> Array:
    """The v with the lowest vᵀHv at vᵀ diag(metric) v = 1, by inverse iteration."""
    direction = np.random.default_rng(0).uniform(0.5, 1.5, len(metric)) / np.sqrt(metric)
    for _ in range(60):
        direction = factorization.solve(metric * direction)
        direction /= np.sqrt(direction**2 @ metric)
    return direction


def _leave_saddle(
    point: Point, factorization: Factorization, damper: _Damper, region: Region
) -> Point | None:
    """A lower point along the most negative direction, if the gradient vanished at a saddle."""
    direction = softest_direction(factorization, damper.metric)
    for length in (1.0, 0.25, 0.05, 0.01):
        sides = (point.x + length * direction, point.x - length * direction)
        trials = [_trial(point, x, region) for x in sides]
        best = min(trials, key=lambda trial: trial.value)
        if best.value < point.value - _LOST_IN_ROUNDING:
            return best
    return None
