"""Many fits of one workspace: every patch of a patchset, or many toys."""

import math
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import compress
from typing import Any

import numpy as np

from profilecov.arrays import Array
from profilecov.errors import FitError, InputError
from profilecov.fitting.objective import Minimum
from profilecov.likelihoods.building import as_compiled, with_model_options
from profilecov.likelihoods.compiled import CompiledLikelihood
from profilecov.likelihoods.defined import measuring
from profilecov.likelihoods.many.jobs import Lost, run_chunks
from profilecov.likelihoods.many.patches import Adjust, PatchedLikelihoods, adjusted, run_patches
from profilecov.likelihoods.many.table import FitRow, FitTable
from profilecov.likelihoods.many.toys import afresh, checked_toys, distinct, throw, toy_chunks
from profilecov.names import Patterns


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
    table = FitTable._from_rows(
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
        return FitTable._from_rows(rows)


def _toy_labels(numbers: range) -> tuple[str, ...]:
    return tuple(f"toy {number}" for number in numbers)
