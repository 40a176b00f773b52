"""Where else a minimum may lie. One-sided systematics, and formulas that turn, give several.

Replace each bin's term by its tangent at the minimum, and the likelihood becomes a lower bound
that is nearly a sum of one curve for each α. If every curve is lowest where its α now is, no
better minimum exists. Where one comes close to it elsewhere, that place is suspect. So is a place
where a formula comes back to the value that it has now.
"""

from collections.abc import Iterator

import numpy as np

from profilecov.fitting.hessian import rank_within
from profilecov.fitting.objective import ALWAYS, Moves
from profilecov.fitting.settings import Settings
from profilecov.gaussian.arrays import Array
from profilecov.histfactory.derived import Copies
from profilecov.histfactory.interpolation import GRID
from profilecov.histfactory.model import Model

_MOST_SUSPECTS = 12
# An α is suspect where the lower bound keeps less than this share of a unit prior's rise.
_SUSPECT = 0.2
_ELSEWHERE = 0.25
# The data care about a factor at zero if they change its prior's slope by more than this share.
_FEW_EVENTS, _PULLED = 1.0, 0.05
# The distances, in units of a parameter's size, at which a formula is looked at.
_DISTANCES = np.geomspace(1e-3, 1e3, 64)


def suspect_moves(
    model: Model, quantities: Array, centres: Array, changes: Array, settings: Settings
) -> Moves:
    """The moves from minima, given the tangents' `changes` by α of `GRID` and shared quantity."""
    found = [_along_alphas(model, quantities, centres, changes, settings)]
    found += _along_formulas(model, quantities, settings)
    return Moves.joined(found)


def _along_alphas(
    model: Model, quantities: Array, centres: Array, changes: Array, settings: Settings
) -> Moves:
    shared = model.rates.layout.shared
    precisions = model.precisions[shared]
    here, grid = quantities.take(shared, 0), GRID[:, None, None]
    moves = grid - here
    # The prior rises by moves × (moves/2 + here − centre)/σ², against moves²/2 for a unit one.
    margins = changes + moves * (
        (precisions - _SUSPECT) / 2 * moves + precisions * (here - centres.take(shared, 0))
    )
    place, column, fits = np.nonzero(margins < 0)
    parameters, distances = shared[column], moves[place, column, fits]
    kept = (changes[place, column, fits] != 0) & (np.abs(distances) > _ELSEWHERE)
    kept &= (parameters < len(model.names)) & (precisions[column, 0] > 0)
    place, column, fits, parameters, distances = (
        a[kept] for a in (place, column, fits, parameters, distances)
    )
    fixed = np.broadcast_to(settings.fixed, (len(model.names), here.shape[1]))
    kept = ~fixed[parameters, fits] & (settings.lower[parameters, 0] <= GRID[place])
    kept = np.flatnonzero(kept & (settings.upper[parameters, 0] >= GRID[place]))

    if len(kept) > _MOST_SUSPECTS:
        shares = margins[place, column, fits] / distances**2
        pairs, pair = np.unique((fits * len(shared) + column)[kept], return_inverse=True)
        lowest = np.zeros(len(pairs))
        np.minimum.at(lowest, pair, shares[kept])
        order = np.lexsort((lowest, pairs // len(shared)))
        kept = kept[np.isin(pair, order[rank_within(pairs[order] // len(shared)) < _MOST_SUSPECTS])]
    return Moves(parameters[kept], fits[kept], distances[kept], distances[kept] ** 2 / 2, kept < 0)


def along_empty_priors(
    model: Model, x: Array, auxdata: Array, gradients: Array, settings: Settings
) -> Moves:
    """A factor whose few auxiliary events came out as none has a minimum at zero, and often another.

    At zero it hides every systematic of its sample, so the other minimum shows in no curve.
    """
    poisson = model.constraints.poisson
    weak = np.flatnonzero((poisson.scales < _FEW_EVENTS) & (poisson.parameters < len(x)))
    parameters, scales = poisson.parameters[weak], poisson.scales[weak, None]
    here, lower = x[parameters], settings.lower[parameters]
    far = np.minimum(np.minimum(scales**-0.5, 5.0), settings.upper[parameters])
    is_wanted = np.abs(gradients[parameters] / scales - 1) > _PULLED
    rows, fits = np.nonzero(
        (auxdata[poisson.data[weak]] == 0) & is_wanted & ~settings.fixed[parameters]
    )
    distances = (np.where(here > lower, lower, far) - here)[rows, fits]
    return Moves(parameters[rows], fits, distances, np.full(len(fits), ALWAYS), distances > 0)


def _along_formulas(model: Model, quantities: Array, settings: Settings) -> Iterator[Moves]:
    """For each parameter and side, the first and the last place where some formula comes back."""
    rates, count = model.rates, quantities.shape[1]
    for functions, inputs, outputs in model.derived.links:
        in_yields = rates.layout.columns[outputs] < rates.factor_columns.stop
        if isinstance(functions, Copies) or not in_yields.any():
            continue
        x, now = quantities[inputs], quantities[outputs[in_yields], None, None]
        for row, parameter in enumerate(inputs.tolist()):
            if parameter >= len(model.names) or settings.fixed[parameter].all():
                continue
            steps = np.multiply.outer([-_DISTANCES, _DISTANCES], np.maximum(np.abs(x[row]), 1.0))
            there = np.clip(x[row] + steps, settings.lower[parameter], settings.upper[parameter])
            scanned = np.tile(x, 2 * len(_DISTANCES))
            scanned[row] = there.ravel()
            gaps = np.abs(functions.values(scanned)[in_yields].reshape(-1, *there.shape) - now)
            closing = np.diff(gaps, axis=2) < -1e-9 * np.abs(now)
            dips = (closing & ~np.pad(closing[:, :, 1:], ((0, 0), (0, 0), (0, 1), (0, 0)))).any(
                axis=0
            )
            dips &= ~np.broadcast_to(settings.fixed[parameter], count)
            seen = np.cumsum(dips, axis=1)
            side, place, fits = np.nonzero(dips & ((seen == 1) | (seen == seen[:, -1:])))
            distances = there[side, place + 1, fits] - x[row, fits]
            yield Moves(
                np.full(len(fits), parameter), fits, distances, np.full(len(fits), ALWAYS), fits < 0
            )
