"""Many fits of one workspace: every patch of a patchset, or many toys."""

import math
from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from profilecov.display import progress_bar
from profilecov.errors import FitError, InputError, ProfileCovError, naming
from profilecov.formats.text import Json
from profilecov.gaussian.arrays import Array
from profilecov.inference.adapters import as_compiled
from profilecov.inference.compiled import CompiledLikelihood
from profilecov.inference.fittable import Patterns
from profilecov.inference.likelihood import Likelihood, behind, compile_specification, public
from profilecov.inference.many.table import FitRow, FitTable
from profilecov.workspaces import documents as sources
from profilecov.workspaces.pyhf_json.patching import specify
from profilecov.workspaces.pyhf_json.samples import read_sample

Adjust: TypeAlias = Callable[[Likelihood], Likelihood]

_MOST_TASKS = 16


def fit_many(
    source: Any,
    pois: Patterns = None,
    *,
    patchset: Any = None,
    toys: int | None = None,
    seed: int = 0,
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
    adjust
        Maps each patched likelihood, or that of the toys, to the one to fit: to constrain it, say.
    executor
        Any `concurrent.futures.Executor`, such as a process pool or Dask's
        `client.get_executor()`. The results are the same with or without it.
    """
    pois = pois if pois is None or isinstance(pois, str) else list(pois)
    task: Callable[[Sequence[tuple[str, Any]]], list[FitRow]]
    if toys is not None:
        if toys < 1 or seed < 0:
            raise InputError("The number of toys must be positive, and the seed not negative.")
        likelihood = as_compiled(source, patchset=patchset, **options)
        likelihood = behind(adjust(public(likelihood))) if adjust else likelihood
        task = partial(
            _fit_toys, likelihood.detached(), likelihood.choose(pois), likelihood.minimize().x
        )
        seeds = np.random.SeedSequence(seed).spawn(toys)
        jobs = [(f"toy {number}", stream) for number, stream in enumerate(seeds)]
    elif patchset is not None:
        task, jobs = _patch_jobs(source, patchset, pois, adjust, **options)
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


def _fit_row(label: str, build: Callable[[], CompiledLikelihood], pois: Patterns) -> FitRow:
    errors, problem = {}, None
    try:
        likelihood = build()
        indices = likelihood.choose(pois)
        try:
            solution = likelihood.expand(indices)
            fit, variances = solution.fit, solution.inverse.variances
            errors = {fit.names[index]: math.sqrt(variances[index]) for index in indices}
        except FitError as error:
            fit, problem = likelihood.record(likelihood.minimize()), str(error)
    except ProfileCovError as error:
        return FitRow(label, problem=str(error))
    values = {fit.names[index]: float(fit.values[index]) for index in indices}
    return FitRow(label, fit.twice_nll, values, errors, fit.at_bound, problem)


def _fit_toys(
    likelihood: CompiledLikelihood, pois: list[int], truth: Array, jobs: Sequence[tuple[str, Any]]
) -> list[FitRow]:
    def toy(seed: np.random.SeedSequence) -> CompiledLikelihood:
        return likelihood.with_data(likelihood.sample(truth, np.random.default_rng(seed), 1)[0])

    names = [likelihood.names[index] for index in pois]
    return [_fit_row(label, partial(toy, seed), names) for label, seed in jobs]


class _PatchFitter:
    """Fits patches on a background that is parsed and read only once."""

    def __init__(
        self,
        workspace: Json,
        measurement: str | None,
        asimov: bool,
        pois: Patterns,
        adjust: Adjust | None,
    ):
        self._workspace, self._measurement = workspace, measurement
        self._asimov, self._pois, self._adjust = asimov, pois, adjust
        self._background = [
            (sample, read_sample(channel["name"], sample))
            for channel in workspace["channels"]
            for sample in channel["samples"]
        ]

    def __call__(self, jobs: Sequence[tuple[str, Any]]) -> list[FitRow]:
        known = {id(document): sample for document, sample in self._background}

        def patched(patches: list[Any]) -> CompiledLikelihood:
            specification = specify(self._workspace, self._measurement, patches)
            likelihood = compile_specification(specification, None, self._asimov, None, known)
            return behind(self._adjust(public(likelihood))) if self._adjust else likelihood

        return [_fit_row(label, partial(patched, patches), self._pois) for label, patches in jobs]


def _patch_jobs(
    source: Any,
    patchset: Any,
    pois: Patterns,
    adjust: Adjust | None,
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
        fitter = _PatchFitter(workspace, measurement, asimov, pois, adjust)
    return fitter, [(name, [sources.named_patch(entries, name), *further]) for name in names]
