"""Many fits of one workspace, every patch of a patchset or many toys, and their table."""

import math
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, field, replace
from functools import cache, cached_property, partial
from itertools import chain, compress, islice
from typing import Any

import numpy as np

from profilecov.arrays import Array
from profilecov.display import MOST_ROWS, Table, rounded
from profilecov.errors import FitError, InputError
from profilecov.files import PathLike
from profilecov.fitting.objective import Minimum
from profilecov.likelihoods.building import as_compiled, with_model_options
from profilecov.likelihoods.compiled import CompiledLikelihood
from profilecov.likelihoods.defined import measuring
from profilecov.likelihoods.many.jobs import Lost, run_chunks
from profilecov.likelihoods.many.patches import Adjust, PatchedLikelihoods, adjusted, run_patches
from profilecov.likelihoods.many.toys import afresh, checked_toys, distinct, throw, toy_chunks
from profilecov.names import Patterns
from profilecov.results import Result, save_figures

# More values with their errors do not fit the terminal.
_MOST_COLUMNS = 2
# Each takes several lines, and most repeat one cause.
_MOST_PROBLEMS = 5


def problem_tables(problems: Mapping[str, str]) -> list[Table]:
    """A table of the first few problems, if there are any."""
    notes = [f"{label}: {text}" for label, text in islice(problems.items(), _MOST_PROBLEMS)]
    if len(problems) > len(notes):
        notes.append(f"... and {len(problems) - len(notes)} more.")
    return [Table("Problems", notes=notes)] if notes else []


@dataclass(frozen=True)
class FitRow:
    """One fit: the best-fit parameters of interest and their profiled errors.

    `problem` says why it has no errors or, if `twice_nll` is NaN too, no result.
    """

    label: str
    twice_nll: float = math.nan
    values: Mapping[str, float] = field(default_factory=dict)
    errors: Mapping[str, float] = field(default_factory=dict)
    at_bound: tuple[str, ...] = ()
    problem: str | None = None


@dataclass(frozen=True, eq=False, repr=False)
class FitTable(Result):
    """Many fits, in order. In the arrays, what a fit could not give is NaN.

    Attributes
    ----------
    labels, twice_nll, at_bound
        For each fit its name, its −2 ln L, and the parameters that ended on a bound.
    names, values, errors
        The parameters of interest, and their best fits and profiled errors with a row for each fit.
    problems
        What went wrong, by the label of the fit.
    seed
        That of the toys, if the fits are of toys.
    """

    labels: tuple[str, ...]
    names: tuple[str, ...]
    twice_nll: Array
    values: Array
    errors: Array
    at_bound: tuple[tuple[str, ...], ...]
    problems: Mapping[str, str]
    seed: int | None = None
    asimov: bool = False

    @classmethod
    def from_rows(cls, rows: Sequence[FitRow]) -> "FitTable":
        """The table of fits that may each have other parameters."""
        names = tuple(dict.fromkeys(name for row in rows for name in row.values))
        return cls(
            tuple(row.label for row in rows),
            names,
            np.array([row.twice_nll for row in rows]),
            np.array([[row.values.get(name, np.nan) for name in names] for row in rows]),
            np.array([[row.errors.get(name, np.nan) for name in names] for row in rows]),
            tuple(row.at_bound for row in rows),
            {row.label: row.problem for row in rows if row.problem},
        )

    @classmethod
    def _joined(cls, parts: Sequence["FitTable"]) -> "FitTable":
        """Tables of the same parameters, one below the other."""
        return cls(
            tuple(chain.from_iterable(part.labels for part in parts)),
            parts[0].names,
            np.concatenate([part.twice_nll for part in parts]),
            np.concatenate([part.values for part in parts]),
            np.concatenate([part.errors for part in parts]),
            tuple(chain.from_iterable(part.at_bound for part in parts)),
            {label: text for part in parts for label, text in part.problems.items()},
        )

    @cached_property
    def rows(self) -> tuple[FitRow, ...]:
        """Each fit by itself. For very many fits, the arrays take far less memory."""
        return tuple(self._rows())

    def _rows(self) -> Iterator[FitRow]:
        def known(numbers: Array) -> dict[str, float]:
            pairs = zip(self.names, numbers.tolist(), strict=True)
            return {name: number for name, number in pairs if not math.isnan(number)}

        for row, label in enumerate(self.labels):
            figures = float(self.twice_nll[row]), known(self.values[row]), known(self.errors[row])
            yield FitRow(label, *figures, self.at_bound[row], self.problems.get(label))

    def _figures(self) -> dict[str, Any]:
        return {"names": self.names, "seed": self.seed, "rows": list(self._rows())}

    def to_rows(self) -> list[Sequence[Any]]:
        """Headings and every row, for CSV."""
        columns: list[tuple[str, Any]] = [
            ("fit", self.labels),
            ("twice_nll", self.twice_nll.tolist()),
        ]
        for name, values, errors in zip(self.names, self.values.T, self.errors.T, strict=True):
            columns += [(name, values.tolist()), (f"{name} error", errors.tolist())]
        columns.append(("at_bound", map(" ".join, self.at_bound)))
        columns.append(("problem", map(self.problems.get, self.labels)))
        if self.seed is not None:
            columns.append(("seed", [self.seed] * len(self.labels)))
        headings, cells = zip(*columns, strict=True)
        return [headings, *zip(*cells, strict=True)]

    def save(self, path: PathLike) -> None:
        """Write the table as .json or .csv, whole or not at all."""
        save_figures(self, path)

    def __repr__(self) -> str:
        return f"<FitTable of {len(self.labels)} fits, {len(self.problems)} with problems>"

    def tables(self) -> list[Table]:
        names = self.names[:_MOST_COLUMNS]

        def cell(row: FitRow, name: str) -> str:
            value, error = row.values.get(name, math.nan), row.errors.get(name, math.nan)
            spread = "" if math.isnan(error) else f" ± {rounded(error, error)}"
            return f"{rounded(value, error)}{spread}{'*' * (name in row.at_bound)}"

        rows = [
            (row.label, rounded(row.twice_nll, 1.0), *(cell(row, name) for name in names))
            for row in islice(self._rows(), MOST_ROWS)
        ]
        notes = [f"{len(self.labels)} fits, {len(self.problems)} with problems. * is on a bound."]
        if self.seed is not None:
            notes.append(f"The toys have the seed {self.seed}.")
        if len(rows) < len(self.labels):
            notes.append(f"The first {len(rows)} fits are shown.")
        if len(names) < len(self.names):
            notes.append(f"The first {len(names)} of {len(self.names)} quantities are shown.")
        fits = Table("Fits", ("fit", "-2 ln L", *names), rows, notes)
        return [fits, *problem_tables(self.problems)]


@with_model_options
def fit_many(
    source: Any,
    pois: Patterns | None = None,
    *,
    patchset: Any = None,
    toys: int | None = None,
    seed: int | None = None,
    errors: bool = True,
    adjust: Adjust | None = None,
    executor: Executor | None = None,
    progress: bool = False,
    **options: Any,
) -> FitTable:
    """Fit every patch of a patchset, or many toys. A fit that fails is reported in its row.

    Parameters
    ----------
    source, pois, **options
        As for `from_pyhf`.
    patchset
        A path, a dict or a `pyhf.PatchSet`. With `toys`, `patch_name` picks one of its patches.
    toys, seed
        How many toys to throw at the best fit, auxiliary data included, and their random seed.
        Without a seed a fresh one is drawn, and kept in the result.
    errors
        Also find each fit's errors. For toys, their Hessians take most of the time.
    adjust
        Maps each patched likelihood, or that of the toys, to the one to fit: to constrain it, say.
    executor
        Any `concurrent.futures.Executor`, such as a process pool or Dask's
        `client.get_executor()`. The results are the same with or without it.

    Raises
    ------
    Interrupted
        After Ctrl-C. Its `finished` is the table of the fits that were done.

    Examples
    --------
    >>> toys = pc.fit_many("examples/workspace.json", "mu_bin*", toys=10, seed=1)
    >>> toys.values.shape
    (10, 6)
    """
    pois = pois if pois is None or isinstance(pois, str) else list(pois)
    if toys is not None:
        toys, seed = checked_toys(toys, seed)
        likelihood = adjusted(as_compiled(source, patchset=patchset, **options), adjust)
        likelihood = measuring(likelihood, pois)
        indices = likelihood.choose(pois)
        task = _ToyFitter(likelihood.detached(), indices, likelihood.minimize(), seed, errors)
        chunks = toy_chunks(likelihood, toys, small=errors)
        return run_chunks(task, chunks, task.assemble, executor, progress)
    if patchset is None:
        raise InputError("Give a patchset, or a number of toys.")
    patched, fit = (
        PatchedLikelihoods(source, patchset, **options),
        partial(_fit_patch, pois, errors),
    )
    return run_patches(
        patched, fit, partial(_table_of_patches, patched.asimov), adjust, executor, progress
    )


def _fit_patch(pois: Patterns | None, with_errors: bool, likelihood: CompiledLikelihood) -> FitRow:
    likelihood = measuring(likelihood, pois)
    indices, minimum = likelihood.choose(pois), likelihood.minimize()
    fit, errors, problem = likelihood.record(minimum), {}, None
    if with_errors:
        try:
            expansion = likelihood.expand(indices, minimum)
            names, variances = expansion.fit.names, expansion.inverse.variances
            errors = {names[index]: math.sqrt(variances[index]) for index in expansion.pois}
        except FitError as error:
            problem = str(error)
    values = {fit.names[index]: float(fit.values[index]) for index in indices}
    return FitRow("", fit.twice_nll, values, errors, fit.at_bound, problem)


def _table_of_patches(asimov: bool, outcomes: dict[str, Any]) -> FitTable:
    table = FitTable.from_rows(
        [
            FitRow(name, problem=row) if isinstance(row, str) else replace(row, label=name)
            for name, row in outcomes.items()
        ]
    )
    return replace(table, asimov=asimov)


@dataclass(frozen=True, eq=False)
class _ToyFitter:
    """Throws toys at the `best` fit, and fits them."""

    likelihood: CompiledLikelihood
    indices: list[int]
    best: Minimum
    seed: int
    errors: bool

    def __call__(self, numbers: range) -> FitTable:
        data, which = distinct(throw(self.likelihood, self.best.x, numbers, self.seed))
        nothing_held = np.zeros(0, dtype=int), np.zeros((len(data), 0))
        found = self.likelihood.refit(afresh(self.best), *nothing_held, data=data)
        fitted, problems = np.isfinite(found.nll), dict(found.problems)
        x = self.likelihood.reported(np.where(fitted[:, None], found.x, np.nan), data)
        errors = np.full((len(data), len(self.indices)), np.nan)
        for row in np.flatnonzero(fitted).tolist() if self.errors else ():
            try:
                errors[row] = self._errors(data[row], found.x[row])
            except FitError as error:
                problems[row] = str(error)
        labels, at_bound = _toy_labels(numbers), self._at_bound(x)
        return FitTable(
            labels,
            self._names,
            np.where(fitted, 2 * found.nll, np.nan)[which],
            x[:, self.indices][which],
            errors[which],
            tuple(at_bound[row] for row in which.tolist()),
            {
                labels[toy]: problems[row]
                for toy, row in enumerate(which.tolist())
                if row in problems
            },
        )

    @property
    def _names(self) -> tuple[str, ...]:
        return tuple(self.likelihood.names[index] for index in self.indices)

    def _errors(self, data: Array, x: Array) -> Array:
        toy = replace(self.likelihood.with_data(data), scaled_as=self.likelihood.coefficients)
        minimum = toy.minimize(replace(toy.settings, inits=x), search=False)
        expansion = toy.expand(self.indices, minimum)
        return np.sqrt(expansion.inverse.variances[expansion.pois])

    def _at_bound(self, x: Array) -> list[tuple[str, ...]]:
        names, settings = self.likelihood.names, self.likelihood.settings

        @cache
        def marked(mask: bytes) -> tuple[str, ...]:
            return tuple(compress(names, mask))

        masks = ((x <= settings.lower) | (x >= settings.upper)) & ~settings.fixed
        return [marked(mask.tobytes()) for mask in masks]

    def assemble(self, done: list[tuple[range, Any]]) -> FitTable:
        """The table of the chunks that are done."""
        table = FitTable._joined(
            [self._lost(toys, part) if isinstance(part, Lost) else part for toys, part in done]
        )
        return replace(table, seed=self.seed, asimov=self.likelihood.asimov is not None)

    def _lost(self, numbers: range, lost: Lost) -> FitTable:
        unknown = dict.fromkeys(self._names, math.nan)
        rows = [
            FitRow(label, values=unknown, problem=lost.problem) for label in _toy_labels(numbers)
        ]
        return FitTable.from_rows(rows)


def _toy_labels(numbers: range) -> tuple[str, ...]:
    return tuple(f"toy {number}" for number in numbers)
