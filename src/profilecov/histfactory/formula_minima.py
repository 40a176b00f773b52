"""Where the minima that formulas make may lie: a multistart on a cheap model of the likelihood.

The likelihood is nearly quadratic in the factors a that formulas give. With every other parameter
profiled out in the Gauss-Newton approximation, it is

    Q(c) = ½ |r + R (a(c) − a₀)|²,

for the coefficients c. Evaluating Q takes only the formulas, so it is minimised from many starts at
once, by the Levenberg-Marquardt method. Its distinct minima are the starts of exact fits.
That method is used here alone: it needs no first guess at the Hessian, which the batched minimiser
does, and thousands of starts far apart have none in common.
"""

from dataclasses import dataclass
from functools import cache

import numpy as np

from profilecov.arrays import Array
from profilecov.fitting.hessian import Factorization, Hessian
from profilecov.fitting.objective import LOWER, OFF_MIDDLE
from profilecov.fitting.settings import Settings, of_fits
from profilecov.histfactory.coefficients import BESIDE, Coefficients
from profilecov.histfactory.derived import Link, Ties
from profilecov.histfactory.model import Model

# From far out a step about halves the distance, so these cover many orders of magnitude.
_MOST_STEPS = 40
# How many evaluations of all formulas one step may take for each fit. It bounds the starts only
# beyond about six coefficients.
_WORK, _WORK_FOR_EVERY = 600, 12_000
# How many minima of Q get an exact fit. Three quadratic formulas have eight solutions.
_MOST_FOUND, _MOST_FOR_EVERY = 4, 16
# How far above the lowest Q a minimum can be, and yet be the lowest of the exact likelihood. The
# second figure is a share of Q, for the quadratic gets worse away from the data.
_MARGIN, _MISMATCH = 2.0, 0.3
# The same where every minimum is wanted. 25 is the rise at 7σ, beyond which no interval or limit
# asks. A bound can keep a best fit far from the data, where Q is off by a factor.
_MARGIN_FOR_EVERY, _MISMATCH_FOR_EVERY = 25.0, 2.0
# Descents to one minimum end this close in Q, relatively, unless their steps run out.
_UNCONVERGED = 1e-3
# In units of a coefficient. Q's own minimum lies nearer than this to that of the likelihood.
_ELSEWHERE = 0.2
# Memory stays in the cache if about this many points are evaluated together.
_POINTS_AT_ONCE = 20_000
# The damping at first, as a share of Q, and what remains of it where Q is zero.
_FIRST_DAMPING, _LEAST_DAMPING = 0.01, 1e-12
# Its factor after a step that gains, and after one that does not. Failing costs a whole step, so it
# rises faster than it falls.
_EASED, _STIFFENED = 0.4, 6.0
# The relative step of a forward difference: near the root of the rounding, where its error is
# least.
_DIFFERENCE = 1e-7
# A share of the trace that keeps the normal equations from being singular.
_ROUNDING = 1e-14
# Starts go a little beyond the reach, and each coefficient's distance scatters, lest all be large
# or small together. Both are shares of the way from unit to reach, in the logarithm.
_BEYOND_REACH, _SCATTER = 1.1, 0.15
# The share of its diagonal that makes a singular Hessian invertible, and ten times that, below
# which an eigenvalue is only this shift.
_SHIFT, _CANCELLED = 1e-8, 1e-7
# For a parameter with no curvature at all. Its square is still a float.
_LEAST_SHIFT = 1e-100


@dataclass(frozen=True, eq=False)
class _LeastSquares:
    """Q for some fits. Points of c are columns, each with the fit that it belongs to.

    Attributes
    ----------
    rows
        Where c is among the inputs of `link`.
    root, residuals, factors
        R, and by fit r and a₀. The factors are the formulas, followed by c itself.
    inputs, lower, upper
        By fit, the inputs of the formulas and the bounds of c.
    tied, tie_weights, tie_lower, tie_upper
        Formulas that must stay within a range for each fit, and what leaving it costs.
    held
        R profiles out a parameter that only some fits hold. For each of those, the step that this
        would give the parameter, in its errors, is one more residual. These are its offset and its
        slopes by the factors.
    """

    link: Link
    rows: Array
    units: Array
    root: Array
    residuals: Array
    factors: Array
    inputs: Array
    lower: Array
    upper: Array
    tied: Array
    tie_weights: Array
    tie_lower: Array
    tie_upper: Array
    held: tuple[Array, Array] | None

    def factors_at(self, c: Array, fits: Array) -> Array:
        inputs = self.inputs.take(fits, 1)
        inputs[self.rows] = c
        return np.vstack([self.link.functions.values(inputs), c])

    def at(self, c: Array, fits: Array) -> Array:
        """The residuals, whose squares add up to 2Q."""
        factors = self.factors_at(c, fits)
        moves = factors - self.factors.take(fits, 1)
        found = self.residuals.take(fits, 1) + self.root @ moves
        if self.held is not None:
            offsets, slopes = (each.take(fits, -1) for each in self.held)
            found = np.vstack([found, offsets + np.einsum("ij,ij->j", slopes, moves)])
        tied = factors[self.tied]
        beyond = tied - tied.clip(self.tie_lower.take(fits, 1), self.tie_upper.take(fits, 1))
        return np.vstack([found, beyond * of_fits(self.tie_weights, fits)])

    def heights(self, c: Array, fits: Array) -> Array:
        """Q, which is infinite where a formula has no value."""
        return _half_squares(self.at(c, fits))

    def descend(self, c: Array, fits: Array) -> tuple[Array, Array]:
        """Where each point ends, and Q there. The damping is in proportion to Q (Fan and Yuan)."""
        c, residuals = c.copy(), self.at(c, fits)
        heights, damping = _half_squares(residuals), np.full(len(fits), _FIRST_DAMPING)
        going = np.flatnonzero(np.isfinite(heights))
        lowest = np.full(fits.max() + 1, np.inf)
        for steps_left in range(_MOST_STEPS, 0, -1):
            if not len(going):
                break
            here, own, before = c[:, going], fits[going], heights[going]
            trial = self._step(
                here, own, residuals[:, going], damping[going] * before + _LEAST_DAMPING
            )
            there = self.at(trial, own)
            gains = before - (after := _half_squares(there))
            kept = going[taken := gains > 0]
            c[:, kept], residuals[:, kept] = trial[:, taken], there[:, taken]
            heights[kept] = after[taken]
            damping[going] *= np.where(taken, _EASED, _STIFFENED)
            np.minimum.at(lowest, own, heights[going])
            # A descent is given up if, at its present pace, it would end too high to matter.
            is_slow = taken & (after - steps_left * gains > _worth_a_fit(lowest[own], every=True))
            going = going[~(np.abs(gains) < LOWER * (1 + before)) & ~is_slow]
        return c, heights

    def _step(self, c: Array, fits: Array, residuals: Array, damping: Array) -> Array:
        count, lower, upper = len(c), self.lower.take(fits, 1), self.upper.take(fits, 1)
        sizes = (np.abs(c) + self.units) * np.where(upper - c < c - lower, -1.0, 1.0)
        beside = c[:, None] + _DIFFERENCE * sizes[:, None] * np.eye(count)[:, :, None]
        beside = self.at(beside.reshape(count, -1), np.tile(fits, count))
        jacobians = (beside.reshape(len(beside), count, -1) - residuals[:, None]).T / _DIFFERENCE
        jacobians[~np.isfinite(jacobians)] = 0.0
        slopes = (jacobians @ residuals.T[:, :, None])[:, :, 0].T
        uphill = slopes * sizes
        free = ~((c <= lower) & (uphill >= 0) | (c >= upper) & (uphill <= 0))
        jacobians *= free.T[:, :, None]
        normal = jacobians @ jacobians.swapaxes(1, 2)
        normal += (damping + _ROUNDING * normal.trace(0, 1, 2))[:, None, None] * np.eye(count)
        steps = np.linalg.solve(normal, (slopes * free).T[:, :, None])[:, :, 0].T
        return (c - steps * sizes).clip(lower, upper)


def _worth_a_fit(lowest: Array, every: bool) -> Array:
    """The highest Q that may yet matter, beside the `lowest`."""
    margin, share = (_MARGIN_FOR_EVERY, _MISMATCH_FOR_EVERY) if every else (_MARGIN, _MISMATCH)
    return (1 + share) * lowest + margin


def _half_squares(residuals: Array) -> Array:
    return np.fmin(np.einsum("ij,ij->j", residuals, residuals) / 2, np.inf)


@cache
def _draws(count: int, starts: int) -> tuple[Array, Array]:
    """Directions, and where each start lies between unit and reach, in the logarithm."""
    rng = np.random.default_rng(0)
    directions = rng.normal(size=(count, starts // 2))
    directions /= np.abs(directions).max(axis=0)
    # Most lie far out, since a descent finds its way in more surely than out.
    shares = _BEYOND_REACH * np.sqrt((np.arange(starts // 2) + 0.5) / (starts // 2))
    shares = shares + _SCATTER * rng.normal(size=directions.shape) * (count > 1)
    return np.hstack([directions, -directions]), np.tile(shares, 2)


def formula_starts(
    model: Model,
    coefficients: Coefficients,
    ties: Ties | None,
    quantities: Array,
    hessian: Hessian,
    gradients: Array,
    settings: Settings,
    free: Array,
    every: bool,
) -> tuple[Array, Array]:
    """Starts for exact fits as columns, and the fit that each belongs to.

    Parameters
    ----------
    quantities, gradients
        For each fit, where it is and the slopes along all quantities, as `hessian` expects them.
    hessian
        The Gauss-Newton Hessian by all quantities, near the first fit's. It is used up.
    free
        The parameters that some fit may move.
    every
        Also give the minima that are higher than the lowest.
    """
    link, searched, count = model.formulas, coefficients.searched, len(model.names)
    assert link is not None
    rows = np.flatnonzero(np.isin(link.inputs, searched))
    searched = link.inputs[rows]
    active = np.append(link.outputs, searched)
    following = np.pad(free, (0, len(quantities) - count))
    following[searched] = False
    if ties is not None:
        following[ties.parameters] = False
    shift = _SHIFT * hessian.diagonal() + _LEAST_SHIFT
    factorization = hessian.factorize(following, shift)
    if factorization is None:
        return quantities[:count, :0], rows[:0]
    couplings = hessian.rows(active)
    responses, own_steps = factorization.solve(couplings.T), factorization.solve(gradients)
    root, inverse = _root(couplings[:, active] - couplings @ responses, couplings[:, active])

    pinned, shape = settings.pinned(), (count, quantities.shape[1])
    lower, upper = np.broadcast_to(pinned.lower, shape), np.broadcast_to(pinned.upper, shape)
    tied = ties or Ties.none()
    quadratic = _LeastSquares(
        link,
        rows,
        coefficients.units[searched, None],
        root,
        inverse @ (gradients[active] - couplings @ own_steps),
        quantities[active],
        quantities[link.inputs],
        lower[searched],
        upper[searched],
        tied.quantities - link.outputs[0],
        # Softer than the ties themselves, whose curved valleys would take many steps.
        np.sqrt(tied.stiffness) / 5,
        lower[tied.parameters],
        upper[tied.parameters],
        _held(factorization, (lower == upper) & following[:count, None], own_steps, responses),
    )
    spread = _spread(coefficients, searched, int(free[searched].sum()), every)
    size = max(_POINTS_AT_ONCE // spread.size, 1)
    moving = np.flatnonzero((lower[searched] < upper[searched]).any(axis=0))
    parts = [
        _distinct_minima(quadratic, spread, moving[first : first + size], every)
        for first in range(0, len(moving), size)
    ]
    if not parts:
        return quantities[:count, :0], rows[:0]
    c, fits = np.hstack([c for c, _ in parts]), np.concatenate([fits for _, fits in parts])
    factors = quadratic.factors_at(c, fits)
    steps = own_steps[:, fits] + responses @ (factors - quantities[active][:, fits])
    starts, lower, upper = quantities[:count, fits], lower[:, fits], upper[:, fits]
    # A linear prediction overshoots a bound, and a start on one is hard to leave.
    starts = (starts - steps[:count]).clip((starts + lower) / 2, (starts + upper) / 2)
    starts[searched], starts[tied.parameters] = c, factors[quadratic.tied]
    return starts.clip(lower, upper), fits


def _held(
    factorization: Factorization, is_held: Array, own_steps: Array, responses: Array
) -> tuple[Array, Array] | None:
    """`_LeastSquares.held`, for the first parameter that each fit holds of those profiled out."""
    if not is_held.any():
        return None
    held = is_held.argmax(axis=0)
    parameters, columns = np.unique(held, return_inverse=True)
    solved = factorization.solve(1.0 * (np.arange(len(responses))[:, None] == parameters))
    weights = np.where(is_held.any(axis=0), solved[held, columns], np.inf) ** -0.5
    return weights * own_steps[held, np.arange(len(held))], weights * responses[held].T


def _root(profiled: Array, frozen: Array) -> tuple[Array, Array]:
    """R with RᵀR = `profiled`, and the map from a gradient g to the r with Rᵀr = g."""
    units = np.sqrt(np.where(frozen.diagonal() > 0, frozen.diagonal(), 1.0))
    eigenvalues, vectors = np.linalg.eigh(profiled / np.outer(units, units))
    # What the other parameters can cancel whole is left at the size of their shift.
    roots, vectors = np.sqrt(eigenvalues[kept := eigenvalues > _CANCELLED, None]), vectors.T[kept]
    return roots * vectors * units, vectors / roots / units


def _spread(coefficients: Coefficients, searched: Array, free: int, every: bool) -> Array:
    """The starts, from each coefficient's unit to beyond its reach. Each doubles their number."""
    work = _WORK_FOR_EVERY if every else _WORK
    starts = min(2 ** min(free + 3 + 2 * every, 20), max(work // len(searched), 8))
    directions, shares = _draws(len(searched), starts)
    units, reaches = coefficients.units[searched, None], coefficients.reaches[searched, None]
    ratios = np.where(np.isinf(reaches), 10.0, reaches / units)
    # A formula may also turn before it has moved the yields by a whole σ.
    return np.hstack([directions * units * ratios**shares, units * [BESIDE, -BESIDE]])


def _distinct_minima(
    quadratic: _LeastSquares, spread: Array, fits: Array, every: bool
) -> tuple[Array, Array]:
    """The lowest minima of Q that each fit is not in already, and the fit of each."""
    now = quadratic.factors[-len(spread) :, fits, None]
    lower, upper = quadratic.lower[:, fits, None], quadratic.upper[:, fits, None]
    spread = (
        np.where((lower <= spread[:, None]) & (spread[:, None] <= upper), 1, -1) * spread[:, None]
    )
    starts = np.concatenate([now, spread.clip(lower, upper)], axis=2)
    owners = np.broadcast_to(fits[:, None], starts.shape[1:])
    c, heights = quadratic.descend(starts.reshape(len(starts), -1), owners.ravel())
    c, heights = c.reshape(starts.shape), heights.reshape(owners.shape)

    lowest = heights.min(axis=1, keepdims=True)
    left = heights < _worth_a_fit(lowest, every)
    # Of equal minima the nearest to zero comes first, and then the positive one.
    scaled = c / quadratic.units[:, :, None]
    order = np.lexsort([np.abs(scaled - 1).sum(axis=0), np.round(heights - lowest, 2)])
    ranks, numbers = np.argsort(order), np.arange(len(fits))

    # The fit's own minimum is done with, unless the fit stopped short of it.
    has_moved = np.abs(c[:, :, 0] - now[:, :, 0]) > _ELSEWHERE * quadratic.units
    has_fallen = quadratic.heights(now[:, :, 0], fits) > heights[:, 0] + LOWER
    picks, wanted = np.zeros(len(fits), dtype=int), has_moved.any(axis=0) & has_fallen & left[:, 0]
    found = [(c[:, wanted, 0], fits[wanted])]
    # Where even the lowest Q is far above what chance gives, Q may lack a minimum altogether.
    if every and (is_poor := lowest[:, 0] > _MARGIN_FOR_EVERY + len(quadratic.root)).any():
        raw = np.linspace(1, starts.shape[2] - 1, _MOST_FOR_EVERY).astype(int)
        found += [(starts[:, is_poor, column], fits[is_poor]) for column in raw]
    for _ in range(_MOST_FOR_EVERY if every else _MOST_FOUND):
        left[numbers, picks] = False
        rows, columns = np.nonzero(left)
        ends, others = c[:, rows, picks[rows]], c[:, rows, columns]
        lower, higher = np.sort([heights[rows, picks[rows]], heights[rows, columns]], axis=0)
        between = quadratic.heights((1 - OFF_MIDDLE) * ends + OFF_MIDDLE * others, fits[rows])
        slack = _UNCONVERGED * (1 + lower)
        left[rows, columns] = ~(higher - lower < slack) | (between > higher + LOWER * (1 + lower))
        if not (wanted := left.any(axis=1)).any():
            break
        picks = np.where(left, ranks, ranks.size).argmin(axis=1)
        found.append((c[:, wanted, picks[wanted]], fits[wanted]))
    return np.hstack([c for c, _ in found]), np.concatenate([fits for _, fits in found])
