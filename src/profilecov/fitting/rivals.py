"""From the moves that an objective suspects to the starts from which a descent may end lower."""

import numpy as np

from profilecov.fitting.hessian import rank_within
from profilecov.fitting.objective import Objective, Points
from profilecov.fitting.preconditioner import Preconditioner
from profilecov.fitting.settings import Settings
from profilecov.gaussian.arrays import Array

_MOST_STARTS = 10
# A move is hopeless where the objective rises by more than this many times its allowance.
_HOPELESS = 6.0
# Batches of about this many numbers are long enough to vectorise, and still fit the cache.
_BATCH_NUMBERS = 400_000


def batches(objective: Objective, count: int) -> list[Array]:
    """`count` fits, in runs that are evaluated together."""
    size = min(max(_BATCH_NUMBERS // objective.size, 4), 2048)
    return (
        np.array_split(np.arange(count), -(-count // size)) if count > size else [np.arange(count)]
    )


def rival_starts(
    objective: Objective, x: Array, points: Points, settings: Settings, guess: Preconditioner
) -> tuple[Array, Array]:
    """Promising starts as columns, and the fit that each belongs to, for the minima x."""
    moves = points.suspects(settings)
    if not len(moves.fits):
        return x[:, :0], moves.fits

    # Each move is tried alone, and with the other parameters following as the Hessian says.
    parameters, fits, distances, allowances = (np.tile(column, 2) for column in moves)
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
    for groups, most in ((sides, 2), (fits, _MOST_STARTS)):
        trials = trials[np.lexsort((shares[trials], groups[trials]))]
        trials = trials[rank_within(groups[trials]) < most]

    # Where minima abound, the priors' centres may lead to yet another; toys move them.
    crowded = np.unique(fits[trials])
    own, here = settings.of_fits(crowded), x.take(crowded, 1)
    centred = objective.of_fits(crowded).centred(np.broadcast_to(own.inits, here.shape))
    centred = np.where(own.fixed, here, own.clip(centred))
    return np.hstack([moved(trials), centred]), np.concatenate([fits[trials], crowded])
