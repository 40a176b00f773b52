"""Many fits of one workspace: every patch of a patchset, or many toys."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import asdict, dataclass, field
from functools import partial
from typing import Any

import numpy as np

from profilecov.display import Table, Tabular, progress_bar, rounded
from profilecov.errors import FitError, InputError, ProfileCovError, naming
from profilecov.gaussian.arrays import Array
from profilecov.histfactory.samples import read_sample
from profilecov.histfactory.types import Json
from profilecov.histfactory.workspace import specify
from profilecov.profiling import sources
from profilecov.profiling.adapters import as_likelihood
from profilecov.profiling.likelihood import Likelihood
from profilecov.profiling.solution import Patterns

_MOST_TASKS = 16
_MOST_COLUMNS = 2


@dataclass(frozen=True)
class FitRow:
    """One fit: the best-fit B and their profiled errors.

    `problem` says why it has no errors or, if `twice_nll` is NaN too, no result.
    """

    label: str
    twice_nll: float = math.nan
    values: Mapping[str, float] = field(default_factory=dict)
    errors: Mapping[str, float] = field(default_factory=dict)
    at_bound: tuple[str, ...] = ()
    problem: str | None = None


@dataclass(frozen=True, repr=False)
class FitTable(Tabular):
    """The `rows` of many fits, in order. In the arrays, what a fit could not give is NaN."""

    rows: tuple[FitRow, ...]

    @property
    def names(self) -> tuple[str, ...]:
        """The names of B: the columns of `values` and `errors`."""
        return tuple(dict.fromkeys(name for row in self.rows for name in row.values))

    @property
    def values(self) -> Array:
        """The best-fit B, with a row for each fit."""
        return self._columns(row.values for row in self.rows)

    @property
    def errors(self) -> Array:
        """The profiled errors, with a row for each fit."""
        return self._columns(row.errors for row in self.rows)

    @property
    def problems(self) -> dict[str, str]:
        """What went wrong, by the label of the fit."""
        return {row.label: row.problem for row in self.rows if row.problem}

    def _columns(self, rows: Iterable[Mapping[str, float]]) -> Array:
        names = self.names
        return np.array([[row.get(name, np.nan) for name in names] for row in rows])

    def to_dict(self) -> dict[str, Any]:
        """Every row, for JSON."""
        return {"names": self.names, "rows": [asdict(row) for row in self.rows]}

    def __repr__(self) -> str:
        return f"<FitTable of {len(self.rows)} fits, {len(self.problems)} with problems>"

    def tables(self) -> list[Table]:
        names = self.names[:_MOST_COLUMNS]

        def cell(row: FitRow, name: str) -> str:
            value, error = row.values.get(name, math.nan), row.errors.get(name, math.nan)
            return (
                f"{rounded(value, error)} ± {rounded(error, error)}{'*' * (name in row.at_bound)}"
            )

        rows = [
            (row.label, rounded(row.twice_nll, 1.0), *(cell(row, name) for name in names))
            for row in self.rows
        ]
        notes = [f"{len(self.rows)} fits, {len(self.problems)} with problems. * is on a bound."]
        if len(names) < len(self.names):
            notes.append(f"The first {len(names)} of {len(self.names)} quantities are shown.")
        tables = [Table("Fits", ("fit", "-2 ln L", *names), rows, notes)]
        if problems := [f"{label}: {text}" for label, text in self.problems.items()]:
            rest = [f"... and {len(problems) - 5} more."] * (len(problems) > 5)
            tables.append(Table("Problems", notes=problems[:5] + rest))
        return tables


def fit_many(
    source: Any,
    pois: Patterns = None,
    *,
    patchset: Any = None,
    toys: int | None = None,
    seed: int = 0,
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
    executor
        Any `concurrent.futures.Executor`, such as a process pool or Dask's
        `client.get_executor()`. The results are the same with or without it.
    """
    pois = pois if pois is None or isinstance(pois, str) else list(pois)
    task: Callable[[Sequence[tuple[str, Any]]], list[FitRow]]
    if toys is not None:
        if toys < 1 or seed < 0:
            raise InputError("The number of toys must be positive, and the seed not negative.")
        likelihood = as_likelihood(source, patchset=patchset, **options)
        task = partial(
            _fit_toys, likelihood.detached(), likelihood.choose(pois), likelihood.fit().values
        )
        seeds = np.random.SeedSequence(seed).spawn(toys)
        jobs = [(f"toy {number}", stream) for number, stream in enumerate(seeds)]
    elif patchset is not None:
        task, jobs = _patch_jobs(source, patchset, pois, **options)
    else:
        raise InputError("Give a patchset, or a number of toys.")

    size = math.ceil(len(jobs) / _MOST_TASKS)
    chunks = [jobs[start : start + size] for start in range(0, len(jobs), size)]
    futures = [executor.submit(task, chunk) for chunk in chunks] if executor else []
    rows: list[FitRow] = []
    try:
        with progress_bar("Fitting", len(chunks), progress) as advance:
            for index, chunk in enumerate(chunks):
                rows += _collect(futures[index], chunk) if futures else task(chunk)
                advance()
    finally:
        for future in futures:
            future.cancel()
    return FitTable(tuple(rows))


def _collect(future: Any, chunk: Sequence[tuple[str, Any]]) -> list[FitRow]:
    try:
        return future.result()
    except Exception as error:  # Whatever ends a worker, the other workers' fits are kept.
        return [FitRow(label, problem=f"The worker failed: {error!r}") for label, _ in chunk]


def _fit_row(label: str, build: Callable[[], Likelihood], pois: Patterns) -> FitRow:
    errors, problem = {}, None
    try:
        likelihood = build()
        indices = likelihood.choose(pois)
        try:
            solution = likelihood.solve(indices)
            fit, variances = solution.fit, solution.inverse.variances
            errors = {fit.names[index]: math.sqrt(variances[index]) for index in indices}
        except FitError as error:
            fit, problem = likelihood.fit(), str(error)
    except ProfileCovError as error:
        return FitRow(label, problem=str(error))
    values = {fit.names[index]: float(fit.values[index]) for index in indices}
    return FitRow(label, fit.twice_nll, values, errors, fit.at_bound, problem)


def _fit_toys(
    likelihood: Likelihood, pois: list[int], truth: Array, jobs: Sequence[tuple[str, Any]]
) -> list[FitRow]:
    def toy(seed: np.random.SeedSequence) -> Likelihood:
        return likelihood.with_data(likelihood.sample(truth, np.random.default_rng(seed)))

    names = [likelihood.names[index] for index in pois]
    return [_fit_row(label, partial(toy, seed), names) for label, seed in jobs]


class _PatchFitter:
    """Fits patches on a background that is parsed, validated and read only once."""

    def __init__(self, workspace: Json, measurement: str | None, asimov: bool, pois: Patterns):
        self._workspace, self._measurement = workspace, measurement
        self._asimov, self._pois = asimov, pois
        self._background = [
            (sample, read_sample(channel["name"], sample))
            for channel in workspace["channels"]
            for sample in channel["samples"]
        ]

    def __call__(self, jobs: Sequence[tuple[str, Any]]) -> list[FitRow]:
        known = {id(document): sample for document, sample in self._background}

        def patched(patches: list[Any]) -> Likelihood:
            specification = specify(self._workspace, self._measurement, patches)
            return Likelihood._of(specification, self._asimov, known)

        return [_fit_row(label, partial(patched, patches), self._pois) for label, patches in jobs]


def _patch_jobs(
    source: Any,
    patchset: Any,
    pois: Patterns,
    *,
    measurement: str | None = None,
    patches: Any = (),
    patch_name: str | None = None,
    asimov: bool = False,
) -> tuple[_PatchFitter, list[tuple[str, Any]]]:
    with sources.no_garbage_collection():
        workspace = sources.read_workspace(source)
        entries, further = sources.read_patchset(patchset, workspace), sources.read_patches(patches)
    names = list(entries) if patch_name is None else [patch_name]
    with naming(sources.source_label(source)):
        specify(workspace, measurement, ())  # A wrong measurement is one error, not one per patch.
        fitter = _PatchFitter(workspace, measurement, asimov, pois)
    return fitter, [(name, [sources.named_patch(entries, name), *further]) for name in names]
