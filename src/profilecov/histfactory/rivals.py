"""Where else a minimum may lie. One-sided systematics often give a likelihood several.

Replace each bin's term by its tangent at the minimum, and the likelihood becomes a lower bound
that is nearly a sum of one curve for each α. If every curve is lowest where its α now is, no
better minimum exists. Where one comes close to it elsewhere, the fit starts again.
"""

from operator import itemgetter

import numpy as np

from profilecov.fitting.hessian import Factorization
from profilecov.gaussian.arrays import Array
from profilecov.histfactory.interpolation import GRID
from profilecov.histfactory.nll import Point
from profilecov.workspaces.pyhf_json.parameters import Settings

_MOST_STARTS = 10
_MOST_SUSPECTS = 12
# Rises are compared with that of a unit prior over the same distance. An α is suspect where the
# lower bound keeps less than the first share of it, and hopeless where the real rise exceeds the
# second.
_SUSPECT, _HOPELESS = 0.2, 6.0
_ELSEWHERE = 0.25


def rival_starts(point: Point, factorization: Factorization, settings: Settings) -> list[Array]:
    """Points from which a descent may end lower, the most promising first."""
    starts = []
    for index, moves in _suspects(point, settings):
        alone = np.zeros(len(point.x))
        alone[index] = 1.0
        response = factorization.solve(alone)
        directions = (alone, response / response[index]) if response[index] > 0 else (alone,)
        for side in (moves[moves < 0], moves[moves > 0]):
            trials = [_trial(point, settings, move, along) for move in side for along in directions]
            starts += sorted(trials, key=itemgetter(0))[:2]
    best = sorted(starts, key=itemgetter(0))[:_MOST_STARTS]
    if not (promising := [x for share, x in best if share < _HOPELESS]):
        return []
    # Where minima abound, the priors' centres may lead to yet another; toys move them.
    centred = settings.inits.copy()
    centred[point.objective.model.constraints.normal.parameters] = point.objective.centres
    return [*promising, _within(centred, point, settings)]


def _within(x: Array, point: Point, settings: Settings) -> Array:
    return np.where(settings.fixed, point.x, x.clip(settings.lower, settings.upper))


def _trial(point: Point, settings: Settings, move: float, direction: Array) -> tuple[float, Array]:
    x = _within(point.x + move * direction, point, settings)
    rise = np.nan_to_num(Point(point.objective, x).value - point.value, nan=np.inf)
    return rise / (move**2 / 2), x


def _suspects(point: Point, settings: Settings) -> list[tuple[int, Array]]:
    """The α whose curves do not rule out a lower minimum, each with the moves that may reach it."""
    normal = point.objective.model.constraints.normal
    changes = point.tangent_changes()[normal.parameters]
    is_alpha = changes.any(axis=1) & ~settings.fixed[normal.parameters]
    indices = normal.parameters[is_alpha]
    here, centres = point.x[indices, None], point.objective.centres[is_alpha, None]
    moves = GRID - here
    rises = changes[is_alpha] + moves * (moves / 2 + here - centres)
    allowed = (settings.lower[indices, None] <= GRID) & (settings.upper[indices, None] >= GRID)
    shares = np.where(allowed & (np.abs(moves) > _ELSEWHERE), rises / (moves**2 / 2), np.inf)
    lowest = shares.min(axis=1)
    rows = np.argsort(lowest)[: min(np.count_nonzero(lowest < _SUSPECT), _MOST_SUSPECTS)]
    return [(indices[row], moves[row, shares[row] < _SUSPECT]) for row in rows]
