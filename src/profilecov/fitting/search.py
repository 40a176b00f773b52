"""Multistart: the lowest minimum that can be found, of one fit or of many near a known minimum.

After a descent, `rivals` proposes further starts. A fit moves to any minimum whose −ln L is lower
by `LOWER`, and the search is repeated from there.
"""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from profilecov.arrays import Array
from profilecov.errors import FitError
from profilecov.fitting.batch import CONVERGED
from profilecov.fitting.nearest import as_if_minimum, nearest_minima, nearest_minimum
from profilecov.fitting.objective import LOWER, NO_MINIMA, Minima, Minimum, Objective, Points
from profilecov.fitting.preconditioner import Preconditioner
from profilecov.fitting.rivals import SMALL, batches, rival_starts, suspect_moves
from profilecov.fitting.settings import Settings
from profilecov.fitting.threads import numerics

# Each move to a lower minimum flips a parameter or two. The limit bounds the time of a fit.
_MOST_MOVES = 6
# In −ln L, about what the second minimum of one one-sided systematic can gain over its first.
_CLOSE = 0.5
# Two minima are one if no parameter differs by this many times its error with all others frozen.
_SAME_PLACE = 0.1


def minimize(objective: Objective, settings: Settings, *, search: bool = True) -> Minimum:
    """Descend from the start, then from wherever a lower minimum may lie, and keep the lowest."""
    with numerics():
        if not search:
            return nearest_minimum(objective, settings)
        best = _first_minimum(objective, settings)
        guess = Preconditioner.of(best, ~settings.fixed)
        lowest = best.as_row()
        met = _move_lower(objective, lowest, settings.columns(), guess, best.point)
        if not met:
            return best
        others = Minima.joined([best.as_row(), *met])
        evaluations = best.evaluations + others.evaluations
        if lowest.nll[0] < best.nll:
            best = nearest_minimum(objective, replace(settings, inits=lowest.x[0]))
            evaluations += best.evaluations
        rivals = _distinct(others, best)
    return replace(best, settings=settings, rivals=rivals, evaluations=evaluations)


def _first_minimum(objective: Objective, settings: Settings) -> Minimum:
    """The minimum that the start leads to or, if it leads to none, that a distant one does."""
    try:
        return nearest_minimum(objective, settings)
    except FitError:
        near = as_if_minimum(objective, settings, settings.pinned().clip(settings.inits))
        if np.isfinite(near.nll):
            starts, _ = objective.distant_starts(
                near.x[:, None], settings.columns(), near, ~settings.fixed, every=True
            )
            for start in starts.T:
                with suppress(FitError):
                    return nearest_minimum(objective, replace(settings, inits=start.copy()))
        raise


def refit(
    objective: Objective,
    near: Minimum,
    parameters: Array,
    values: Array,
    settings: Settings,
    *,
    starts: Array | None = None,
    search: bool = True,
    tolerance: float = CONVERGED,
) -> Minima:
    """A fit for each row of `values`, with the `parameters` of that row, or of all, held there.

    Unless `starts` has a row for each, a fit starts where the Hessian of `near` predicts its end.
    """
    values = np.asarray(values, dtype=float)
    parameters = np.asarray(parameters, dtype=int)
    if not len(values):
        return Minima(np.zeros((0, len(near.x))), np.zeros(0), np.zeros((0, len(near.x))))
    always = settings.fixed.copy()
    if parameters.ndim == 1:
        always[parameters] = True
    parameters = np.broadcast_to(parameters, values.shape)
    guess, parts = Preconditioner.of(near, ~always), []
    with numerics():
        for fits in batches(objective, len(values)):
            x = np.repeat(near.x[:, None], len(fits), 1) if starts is None else starts[fits].T
            inits = np.repeat(settings.inits[:, None], len(fits), 1)
            fixed = np.repeat(settings.fixed[:, None], len(fits), 1)
            places = parameters[fits].T, np.arange(len(fits))
            inits[places], fixed[places] = values[fits].T, True
            if starts is None:
                x += _following(near, inits - x, fixed, always, guess)
            cold = Settings(inits, settings.lower[:, None], settings.upper[:, None], fixed)
            warm = replace(cold, inits=np.where(fixed, inits, cold.clip(x)))
            own = objective.of_fits(fits)
            minima = nearest_minima(own, warm, guess, tolerance=tolerance)
            if np.isnan(minima.nll).any():
                minima = _retried(own, minima, cold, guess)
            met = _move_lower(own, minima, cold, guess) if search else []
            evaluations = minima.evaluations + sum(part.evaluations for part in met)
            problems = {r: why for r, why in minima.problems.items() if not minima.nll[r] < np.inf}
            parts.append(replace(minima, problems=problems, evaluations=evaluations))
    return parts[0] if len(parts) == 1 else Minima.joined(parts)


def are_suspect(objective: Objective, near: Minimum, x: Array, settings: Settings) -> Array:
    """For each row of x, whether anything hints at a minimum other than the one that it is near."""
    guess, found = Preconditioner.of(near, ~settings.fixed), np.zeros(len(x), dtype=bool)
    with numerics():
        for fits in batches(objective, len(x)):
            own, here = objective.of_fits(fits), x[fits].T.copy()
            moves = suspect_moves(own, here, own.at_many(here), settings.columns(), guess)
            found[fits[moves.fits]] = True
    return found


def _following(
    near: Minimum, moves: Array, fixed: Array, always: Array, guess: Preconditioner
) -> Array:
    """How the free parameters follow the `moves` of the fixed ones, to first order."""
    step = np.zeros(moves.shape)
    if len(moving := np.flatnonzero(always & moves.any(axis=1))):
        step -= guess.times(near.hessian.rows(moving).T @ moves[moving])
    stuck = near.settings.blocked(near.x, -near.gradient)[:, None]
    step += guess.response(fixed | stuck, np.where(fixed, moves, 0.0) - step)
    # Far from the known minimum a linear prediction overshoots, which a plain start does not.
    room = np.where(step > 0, near.settings.upper[:, None], near.settings.lower[:, None])
    return np.where(
        np.abs(step) < np.abs(room - near.x[:, None]), step, (room - near.x[:, None]) / 2
    )


def _retried(objective: Objective, minima: Minima, cold: Settings, guess: Preconditioner) -> Minima:
    """`minima`, with each failed fit done again from the model's own start."""
    failed = np.flatnonzero(np.isnan(minima.nll))
    again = nearest_minima(objective.of_fits(failed), cold.of_fits(failed), guess)
    return minima.lowered(again, failed)


def _move_lower(
    objective: Objective,
    minima: Minima,
    settings: Settings,
    guess: Preconditioner,
    points: Points | None = None,
) -> list[Minima]:
    """Overwrite each of the `minima` by any lower rival of it. Returns all that the search met.

    `points` are those of minima that were reached from the start in `settings`.
    """
    is_warm = points is None
    met, fits, x = [], np.arange(len(minima)), minima.x.T.copy()
    for move in range(_MOST_MOVES):
        if not len(fits):
            break
        own = objective.of_fits(fits)
        points = points or own.at_many(x)
        ended = np.isfinite(minima.nll[fits])
        starts, owners = rival_starts(own, x, points, settings.of_fits(fits), guess, is_warm, ended)
        if not len(owners):
            break
        owners, points = fits[owners], None
        found = Minima.joined(
            [
                nearest_minima(
                    objective.of_fits(owners[part]),
                    replace(settings.of_fits(owners[part]), inits=starts.take(part, 1)),
                    guess,
                    minima.rows(owners[part]),
                )
                for part in batches(objective, len(owners))
            ]
        )
        met.append(found)
        # Of minima that are equally low the first is taken, so that rounding does not choose.
        lowest = np.full(len(minima), np.inf)
        np.fmin.at(lowest, owners, found.nll)
        is_lower = ~(found.nll >= minima.nll[owners] - LOWER)
        lower = np.flatnonzero(is_lower & (found.nll < lowest[owners] + LOWER))
        fits, first = np.unique(owners[lower], return_index=True)
        minima.x[fits], minima.nll[fits] = found.x[lower[first]], found.nll[lower[first]]
        minima.gradient[fits], rows = found.gradient[lower[first]], lower[first]
        if not move and len(x) <= SMALL and not objective.has_formula_minima:
            # A rival that is nearly as low may have a rival of its own that is lower.
            above = found.nll - minima.nll[owners]
            close = np.flatnonzero((above > LOWER) & (above < _CLOSE) & ~np.isin(owners, fits))
            close = close[np.argsort(above[close], kind="stable")]
            rows = np.append(rows, close[np.unique(owners[close], return_index=True)[1]])
        fits, x = owners[rows], found.x[rows].T.copy()
    return met


def _distinct(minima: Minima, best: Minimum) -> Minima:
    """The minima that are neither `best` nor a repeat of another, lowest first."""
    units = np.sqrt(np.abs(best.hessian.diagonal()))
    places, kept = [(best.x, best.nll)], []
    for row in np.argsort(minima.nll)[: np.isfinite(minima.nll).sum()].tolist():
        x, nll = minima.x[row], minima.nll[row]
        if not any(
            abs(nll - level) < best.tolerance and np.max(np.abs(x - other) * units) < _SAME_PLACE
            for other, level in places
        ):
            places.append((x, nll))
            kept.append(row)
    return minima.rows(np.array(kept)) if kept else NO_MINIMA
