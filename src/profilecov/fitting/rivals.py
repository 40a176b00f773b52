"""From the moves that an objective suspects to the starts from which a descent may end lower."""

from dataclasses import replace

import numpy as np

from profilecov.arrays import Array
from profilecov.fitting.hessian import rank_within
from profilecov.fitting.nearest import nearest_minima
from profilecov.fitting.objective import ALWAYS, Minimum, Moves, Objective, Points
from profilecov.fitting.preconditioner import Preconditioner
from profilecov.fitting.settings import Settings

# For each fit, the most promising ones. Each costs a whole descent.
_MOST_STARTS = 10
# With up to this many parameters, more fits in a call add little to its time, and so a search
# can be wider.
SMALL = 30
# A parameter is hardly determined if its whole range is fewer errors than this.
_LOOSE = 3.0
# Parameters this strongly anticorrelated share a valley, whose end is tried within so many errors.
_VALLEY, _WITHIN_VALLEY = 0.8, 4.0
# A move is hopeless where the objective rises by more than this many times its allowance.
_HOPELESS = 6.0
# A pinned parameter is let go if the objective has risen by less than this.
_HOPEFUL, _HOPEFUL_IF_SMALL = 0.3, 1.0
# Batches of about this many numbers are long enough to vectorise, and still fit the cache.
_BATCH_NUMBERS = 400_000
# More fits than these gain no more from vectorising, and all wait for the slowest.
_LARGEST_BATCH = 2048


def batches(objective: Objective, count: int) -> list[Array]:
    """`count` fits, in runs that are evaluated together."""
    size = min(max(_BATCH_NUMBERS // objective.size, 4), _LARGEST_BATCH)
    return (
        np.array_split(np.arange(count), -(-count // size)) if count > size else [np.arange(count)]
    )


def scattered_starts(near: Minimum, count: int) -> Array:
    """Rows of starts all around that of a fit, as far as the model bends along each parameter."""
    settings, rng = near.settings, np.random.default_rng(0)
    steps = rng.normal(size=(count, len(near.x))) * near.sizes
    # A start on a bound is hard to leave.
    room = np.where(steps > 0, settings.upper, settings.lower) - settings.inits
    is_shared = np.isin(np.arange(len(near.x)), near.hessian.layout.shared)
    return settings.inits + is_shared * np.where(np.abs(steps) < np.abs(room), steps, room / 2)


def rival_starts(
    objective: Objective,
    x: Array,
    points: Points,
    settings: Settings,
    guess: Preconditioner,
    is_warm: bool,
    ended: Array,
) -> tuple[Array, Array]:
    """Promising starts as columns, and the fit that each belongs to, for the minima x.

    `is_warm` says that those were not reached from the start that `settings` has. A fit that has
    not `ended` in a minimum gets only distant starts.
    """
    distant = objective.distant_starts(x, settings, guess.near, guess.free, every=not is_warm)
    moves = suspect_moves(objective, x, points, settings, guess)
    moves = moves if ended.all() else Moves(*(column[ended[moves.fits]] for column in moves))
    nearby = _after(moves, objective, x, points, settings, guess, is_warm)
    if not len(distant[1]):
        return nearby
    return np.hstack([distant[0], nearby[0]]), np.concatenate([distant[1], nearby[1]])


def _after(
    moves: Moves,
    objective: Objective,
    x: Array,
    points: Points,
    settings: Settings,
    guess: Preconditioner,
    is_warm: bool,
) -> tuple[Array, Array]:
    """The starts that these moves lead to, without the hopeless ones."""
    if not len(moves.fits):
        return x[:, :0], moves.fits

    # Each move is tried alone, and with the other parameters following as the Hessian says.
    parameters, fits, distances, allowances, pinned = (np.tile(column, 2) for column in moves)
    involved, column = np.unique(moves.parameters, return_inverse=True)
    responses = guess.columns(involved)
    responses = responses / responses[involved, np.arange(len(involved))]
    directions = np.hstack([np.arange(len(x))[:, None] == involved, responses])
    column = np.concatenate([column, column + len(involved)])

    def moved(trials: Array) -> Array:
        here, own = x.take(fits[trials], 1), settings.of_fits(fits[trials])
        there = here + directions.take(column[trials], 1) * distances[trials]
        return np.where(own.fixed, here, own.clip(there))

    values = [
        objective.of_fits(fits[trials]).at_many(moved(trials)).values
        for trials in batches(objective, len(fits))
    ]
    shares = (np.concatenate(values) - points.values[fits]) / allowances
    trials = np.flatnonzero(shares < _HOPELESS)
    sides = 2 * (fits * len(x) + parameters) + (distances > 0)
    for groups, most in ((sides, np.where(allowances < ALWAYS, 2, 1)), (fits, _MOST_STARTS)):
        trials = trials[np.lexsort((shares[trials], groups[trials]))]
        trials = trials[rank_within(groups[trials]) < np.broadcast_to(most, len(fits))[trials]]

    starts, is_small = moved(trials), len(x) <= SMALL
    if len(settling := np.flatnonzero(pinned[trials])):
        chosen = trials[settling]
        own, moving = (
            settings.of_fits(fits[chosen]),
            np.arange(len(x))[:, None] == parameters[chosen],
        )
        own = replace(own, inits=starts[:, settling], fixed=own.fixed | moving)
        settled = nearest_minima(objective.of_fits(fits[chosen]), own, guess)
        starts[:, settling] = settled.x.T
        nll = points.values + objective.constant
        hopeful = _HOPEFUL_IF_SMALL if is_small else _HOPEFUL
        hopeless = settling[~(settled.nll - nll[fits[chosen]] < hopeful)]
        starts, trials = np.delete(starts, hopeless, 1), np.delete(trials, hopeless)

    # Where minima abound, the model's own start and the priors' centres may lead to yet others.
    crowded = np.unique(fits[trials[(allowances[trials] < ALWAYS) | pinned[trials] & is_small]])
    own, here = settings.of_fits(crowded), x.take(crowded, 1)
    cold = np.broadcast_to(own.inits, here.shape)
    further = [objective.of_fits(crowded).centred(cold), cold][: 1 + is_warm]
    further = [np.where(own.fixed, here, own.clip(start)) for start in further]
    return np.hstack([starts, *further]), np.concatenate([fits[trials], *[crowded] * len(further)])


def suspect_moves(
    objective: Objective, x: Array, points: Points, settings: Settings, guess: Preconditioner
) -> Moves:
    """The moves that the objective suspects, and those to bounds that the data hardly rule out."""
    moves, lower, upper = (
        objective.suspects(points, settings),
        settings.lower[:, 0],
        settings.upper[:, 0],
    )
    bounded = np.flatnonzero(np.isinf(objective.widths) & guess.free & (lower > -np.inf))
    if not len(bounded):
        return moves
    covariance = guess.columns(bounded)[bounded]
    errors = np.sqrt(covariance.diagonal())
    is_loose = (upper - lower)[bounded] < _LOOSE * errors
    # Two factors that can stand in for each other may have a minimum at either end of their valley.
    in_valley = (covariance < -_VALLEY * np.outer(errors, errors)).any(axis=1) & (len(x) <= SMALL)
    if not np.count_nonzero(is_loose | in_valley):
        return moves
    down, up = ((bound[:, None] - x)[bounded] for bound in (lower, upper))
    is_near = in_valley[:, None] & (down < 0) & (-down < _WITHIN_VALLEY * errors[:, None])
    rows, fits = np.nonzero((is_loose[:, None] | is_near) & ~settings.fixed[bounded])
    distances = np.where(is_loose[:, None] & (up > -down), up, down)[rows, fits]
    pinned = ~is_loose[rows]
    return Moves.joined(
        [moves, Moves(bounded[rows], fits, distances, np.full(len(fits), ALWAYS), pinned)]
    )
