"""Where else a minimum may lie, from a convexity bound. One-sided systematics give several.

Each bin's term is convex in its yield. Replace it by its tangent at the minimum, and the likelihood
becomes a lower bound that is nearly a sum of one curve for each α. If every curve is lowest where
its α now is, no better minimum exists. Where one comes close elsewhere, that place is suspect.
"""

from collections.abc import Iterator

import numpy as np

from profilecov.arrays import Array
from profilecov.fitting.hessian import rank_within
from profilecov.fitting.objective import ALWAYS, Moves
from profilecov.fitting.settings import Settings, of_fits
from profilecov.histfactory.interpolation import GRID
from profilecov.histfactory.model import Model
from profilecov.histfactory.nll import NllPoints
from profilecov.histfactory.rates import Yields

# For each fit, the α whose bound is lowest. Each costs several evaluations of the likelihood.
_MOST_SUSPECTS = 12
# An α is suspect where the lower bound keeps less than this share of a unit prior's rise.
_SUSPECT = 0.2
# In prior widths. A point of the grid that is nearer is the minimum itself.
_ELSEWHERE = 0.25
# The data care about a factor at zero if they change its prior's slope by more than this share.
_FEW_EVENTS, _PULLED = 1.0, 0.05


def moves_to_rivals(points: NllPoints, settings: Settings) -> Moves:
    """The moves from these minima that may lead to others."""
    model, quantities = points.objective.model, points.quantities
    changes = points.yields.changes_on_grid(points.slopes[: model.bin_count])
    return Moves.joined(
        [
            _along_alphas(model, quantities, points.objective.centres, changes, settings),
            *_along_factors_at_zero(points, changes, settings),
            *_along_empty_priors(points, settings),
        ]
    )


def _prior_rises(model: Model, quantities: Array, centres: Array) -> tuple[Array, Array]:
    """The move of each shared quantity to each α of `GRID`, and how its prior rises over it."""
    shared = model.rates.layout.shared
    here = quantities.take(shared, 0)
    moves = GRID[:, None, None] - here
    return moves, model.precisions[shared] * moves * (moves / 2 + here - centres.take(shared, 0))


def _along_alphas(
    model: Model, quantities: Array, centres: Array, changes: Array, settings: Settings
) -> Moves:
    shared, (moves, rises) = model.rates.layout.shared, _prior_rises(model, quantities, centres)
    precisions, margins = model.precisions[shared], changes + rises - _SUSPECT / 2 * moves**2
    place, column, fits = np.nonzero(margins < 0)
    parameters, distances = shared[column], moves[place, column, fits]
    kept = (changes[place, column, fits] != 0) & (np.abs(distances) > _ELSEWHERE)
    kept &= (parameters < len(model.names)) & (precisions[column, 0] > 0)
    place, column, fits, parameters, distances = (
        a[kept] for a in (place, column, fits, parameters, distances)
    )
    fixed = np.broadcast_to(settings.fixed, (len(model.names), quantities.shape[1]))
    kept = ~fixed[parameters, fits] & (settings.lower[parameters, 0] <= GRID[place])
    kept = np.flatnonzero(kept & (settings.upper[parameters, 0] >= GRID[place]))

    if len(kept) > _MOST_SUSPECTS:
        shares = margins[place, column, fits] / distances**2
        pairs, pair = np.unique((fits * len(shared) + column)[kept], return_inverse=True)
        lowest = np.zeros(len(pairs))
        np.minimum.at(lowest, pair, shares[kept])
        order = np.lexsort((lowest, pairs // len(shared)))
        kept = kept[np.isin(pair, order[rank_within(pairs[order] // len(shared)) < _MOST_SUSPECTS])]
    return Moves(
        parameters[kept],
        fits[kept],
        distances[kept],
        distances[kept] ** 2 / 2,
        np.zeros(len(kept), dtype=bool),
    )


def _along_factors_at_zero(
    points: NllPoints, changes: Array, settings: Settings
) -> Iterator[Moves]:
    """A free factor at zero hides the systematics of its samples from every curve.

    With the factor back at its start they show, and may take the lower bound below the minimum.
    """
    objective, model = points.objective, points.objective.model
    x, factors = points.quantities[: len(model.names)], model.free_factors
    at_zero = (x[factors] == 0) & ~settings.fixed[factors]
    for row in np.flatnonzero(at_zero.any(axis=1)).tolist():
        factor, fits = factors[row], np.flatnonzero(at_zero[row])
        size = min(max(settings.inits[factor].max(), 0.0) or 1.0, settings.upper[factor, 0])
        here, weights = x.take(fits, 1), points.slopes[: model.bin_count].take(fits, 1)
        here[factor] = size
        quantities = model.derived.extend(here)
        _, rises = _prior_rises(model, quantities, of_fits(objective.centres, fits))
        shown = Yields(model.rates, quantities).changes_on_grid(weights)
        before, after = (
            (rises + own).min(axis=0).clip(max=0) for own in (changes[:, :, fits], shown)
        )
        fits = fits[size * points.gradients[factor, fits] + (after - before).sum(axis=0) < 0]
        ones = np.ones(len(fits), dtype=int)
        yield Moves(factor * ones, fits, size * ones, ALWAYS * ones, ones > 0)


def _along_empty_priors(points: NllPoints, settings: Settings) -> Iterator[Moves]:
    """A factor whose few auxiliary events came out as none is drawn to zero, and hides likewise."""
    model, auxdata = points.objective.model, points.objective.auxdata
    poisson, x, gradients = (
        model.constraints.poisson,
        points.quantities[: len(model.names)],
        points.gradients,
    )
    if auxdata[poisson.data].all():
        return
    weak = np.flatnonzero((poisson.scales < _FEW_EVENTS) & (poisson.parameters < len(x)))
    parameters, scales = poisson.parameters[weak], poisson.scales[weak, None]
    here, lower = x[parameters], settings.lower[parameters]
    far = np.minimum(np.minimum(scales**-0.5, 5.0), settings.upper[parameters])
    is_wanted = np.abs(gradients[parameters] / scales - 1) > _PULLED
    rows, fits = np.nonzero(
        (auxdata[poisson.data[weak]] == 0) & is_wanted & ~settings.fixed[parameters]
    )
    distances = (np.where(here > lower, lower, far) - here)[rows, fits]
    yield Moves(parameters[rows], fits, distances, np.full(len(fits), ALWAYS), distances > 0)
