"""Impacts by refits: ΔB = B̂(θ̂ ± σ) − B̂, with one nuisance parameter θ held and the rest fitted.

This is the ranking that ATLAS and CMS publish. σ is the post-fit error, or the prior's width.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from profilecov.arrays import Array
from profilecov.display import Table, rounded
from profilecov.errors import checking_options, listing
from profilecov.fitting.objective import Minima
from profilecov.fitting.rivals import SMALL, scattered_starts
from profilecov.likelihoods.building import with_model_options
from profilecov.likelihoods.covariances import as_fittable
from profilecov.names import Patterns, positions
from profilecov.profiles.minima import KnownMinima
from profilecov.profiles.profiler import Profiler
from profilecov.results import Result

# Each fills a screen. The saved result has them all.
_MOST_TABLES = 3
# In σ: a fit ends as the Gaussian says within the first, and far off beyond the second.
_GAUSSIAN, _FAR_OFF = 0.1, 0.3
# On random models with large systematics, so many starts find 95% of what the search misses.
_STARTS = 8


@dataclass(frozen=True, eq=False, repr=False)
class Impacts(Result):
    """How far each parameter of interest moves when one nuisance parameter is shifted and held.

    Attributes
    ----------
    pois, values, errors
        The parameters of interest, their best fit and their profiled errors.
    names, nuisance_values, nuisance_errors
        The nuisance parameters in the model's order, which `order` sorts, and their fit.
    widths, pulls, kappas
        σ₀, (θ̂ − θ₀)/σ₀ and σ/σ₀, for a constraint θ₀ ± σ₀. NaN for an unconstrained parameter.
    up, down
        The moves for a shift by the post-fit error, with a row for each nuisance parameter and a
        column for each parameter of interest. NaN where the refit failed.
    prefit_up, prefit_down
        The same for a shift by σ₀, or None if they were not asked for.
    stopped
        The nuisance parameters of which a shift stopped at a bound.
    held
        Those that the best fit presses against a bound. They have no error, and no row.
    problems
        Why a refit failed, by the name of the nuisance parameter.
    """

    pois: tuple[str, ...]
    values: Array
    errors: Array
    names: tuple[str, ...]
    nuisance_values: Array
    nuisance_errors: Array
    widths: Array
    pulls: Array
    kappas: Array
    up: Array
    down: Array
    prefit_up: Array | None
    prefit_down: Array | None
    stopped: tuple[str, ...]
    held: tuple[str, ...]
    problems: Mapping[str, str]
    asimov: bool = False

    @checking_options
    def order(self, poi: str | None = None) -> Array:
        """Positions by falling post-fit impact on `poi`, or on any, relative to its error."""
        relative = np.nan_to_num(np.fmax(np.abs(self.up), np.abs(self.down))) / self.errors
        if poi is not None:
            relative = relative[:, positions([poi], self.pois, "the parameters of interest")]
        return np.argsort(-relative.max(axis=1), kind="stable")

    def _moves(self) -> dict[str, Array]:
        moves = {key: getattr(self, key) for key in ("up", "down", "prefit_up", "prefit_down")}
        return {key: found for key, found in moves.items() if found is not None}

    def to_rows(self) -> list[Sequence[Any]]:
        """Headings and a row for each nuisance parameter, largest impact first, for CSV."""
        columns: dict[str, Any] = {
            "parameter": self.names,
            "value": self.nuisance_values,
            "error": self.nuisance_errors,
            "pull": self.pulls,
            "kappa": self.kappas,
        }
        for column, poi in enumerate(self.pois):
            columns |= {f"{poi} {key}": found[:, column] for key, found in self._moves().items()}
        columns["stopped_at_bound"] = ["yes" * (name in self.stopped) for name in self.names]
        columns["problem"] = [self.problems.get(name) for name in self.names]
        return [list(columns), *([it[row] for it in columns.values()] for row in self.order())]

    def __repr__(self) -> str:
        return f"<Impacts of {len(self.names)} nuisance parameters on {listing(self.pois, 3)}>"

    def tables(self) -> list[Table]:
        notes = ["Each parameter is shifted by its post-fit error, and the rest is refitted."]
        if self.prefit_up is not None:
            notes.append("The 'pre' columns shift it by its pre-fit error, the constraint's width.")
        if self.stopped:
            notes.append(f"* A shift stopped at a bound: {listing(self.stopped)}.")
        if self.held:
            notes.append(f"Held at a bound and left out: {listing(self.held)}.")
        if self.problems:
            first = next(iter(self.problems.values()))
            notes.append(f"A refit failed for {listing(self.problems)}. {first}")
        if len(self.pois) > _MOST_TABLES:
            notes.append(f"The first {_MOST_TABLES} of {len(self.pois)} quantities are shown.")
        last = min(len(self.pois), _MOST_TABLES) - 1
        return [self._table(column, notes * (column == last)) for column in range(last + 1)]

    def _table(self, column: int, notes: list[str]) -> Table:
        poi, value, error = self.pois[column], self.values[column], self.errors[column]
        moves = self._moves()
        rows = [
            (
                self.names[row] + "*" * (self.names[row] in self.stopped),
                rounded(self.pulls[row], 1.0, signed=True),
                rounded(self.kappas[row], 1.0),
                *(rounded(found[row, column], error, signed=True) for found in moves.values()),
            )
            for row in self.order(poi)
        ]
        title = f"Impacts on {poi} = {rounded(value, error)} ± {rounded(error, error)}"
        headings = ("parameter", "pull", "κ", *(key.replace("prefit_", "pre ") for key in moves))
        return Table(title, headings, rows, notes)


@with_model_options
def impacts(
    source: Any, pois: Patterns | None = None, *, prefit: bool = True, **options: Any
) -> Impacts:
    """Rank the nuisance parameters by refits: shift one up or down, hold it, and fit the rest.

    A shift that would pass a bound stops at the bound.

    Parameters
    ----------
    source, pois, **options
        As for `from_pyhf`.
    prefit
        Also shift each by the width of its constraint, and not only by its post-fit error.

    Examples
    --------
    >>> model = pyhf.simplemodels.uncorrelated_background([10], [50], [5])
    >>> data = [62, *model.config.auxdata]
    >>> found = pc.impacts(model, data=data)
    >>> found.names, found.up.round(2)
    (('uncorr_bkguncrt[0]',), array([[-0.5]]))
    """
    pois = pois if pois is None or isinstance(pois, str) else list(pois)
    profile = Profiler.of_fit(as_fittable(source, **options), pois)
    fittable, expansion, best = profile.fittable, profile.expansion, profile.minimum.x
    joint, settings = expansion.joint(), fittable.settings
    names, errors = joint.nuisance_names, joint.nuisance_errors
    linear = joint.ranking()
    widths, indices = errors / linear.kappas, np.array(positions(names, fittable.names), dtype=int)

    shifts = np.array([errors, -errors, widths, -widths][: 4 if prefit else 2])
    wanted = best[indices] + shifts
    targets = wanted.clip(settings.lower[indices], settings.upper[indices])
    kinds, rows = np.nonzero(np.isfinite(wanted))
    moves, problems = np.full((*shifts.shape, len(expansion.pois)), np.nan), {}
    if len(rows):
        found = shifted_fits(profile.known, indices[rows], targets[kinds, rows], errors[rows])
        fitted = np.isfinite(found.nll)
        moved = fittable.reported(found.x[fitted]) - best
        moves[kinds[fitted], rows[fitted]] = moved[:, profile.pois]
        problems = {
            names[rows[row]]: found.problems.get(row, "The data are impossible at that value.")
            for row in np.flatnonzero(~fitted).tolist()
        }
    stopped = (np.abs(targets - wanted) > 0).any(axis=0)
    return Impacts(
        joint.names,
        joint.profiled._require_values("impacts"),
        joint.profiled.errors,
        names,
        joint.nuisance_values,
        errors,
        widths,
        linear.pulls,
        linear.kappas,
        moves[0],
        moves[1],
        moves[2] if prefit else None,
        moves[3] if prefit else None,
        tuple(names[row] for row in np.flatnonzero(stopped)),
        expansion.fit.held,
        problems,
        joint.asimov,
    )


def shifted_fits(known: KnownMinima, held: Array, values: Array, errors: Array) -> Minima:
    """The lowest fit that can be found with each parameter, whose error is given, at its value.

    A large model has many such fits, and most end as its Gaussian says. Unless a formula or a known
    rival says otherwise, only the others are searched. One that ends far from it has left the
    valley of the best fit, and may have passed a better one, so in a small model it is also
    tried from all around.
    """
    fittable, best, parameters, values = known.fittable, known.best, held[:, None], values[:, None]
    is_small = len(best.x) <= SMALL
    search_all = is_small or fittable.may_turn or len(known.rivals) > 0
    found = known.continued(
        fittable.refit(best, parameters, values, search=search_all), parameters, values
    )
    with np.errstate(all="ignore"):
        excess = (
            np.sqrt(2 * (found.nll - best.nll).clip(0))
            - np.abs(values[:, 0] - best.x[held]) / errors
        )
    if not search_all and (rows := np.flatnonzero(~(np.abs(excess) < _GAUSSIAN))).size:
        searched = fittable.refit(best, parameters[rows], values[rows], starts=found.x[rows])
        found = found.lowered(searched, rows)
    rows = np.flatnonzero(is_small & (np.abs(excess) > _FAR_OFF))
    if len(rows := rows[fittable.are_suspect(best, found.x[rows])]):
        starts, rows = (
            np.tile(scattered_starts(best, _STARTS), (len(rows), 1)),
            rows.repeat(_STARTS),
        )
        others = fittable.refit(best, parameters[rows], values[rows], starts=starts, search=False)
        found = found.lowered(others, rows)
    return found
