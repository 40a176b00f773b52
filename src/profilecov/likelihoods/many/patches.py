"""The patches of a patchset: their likelihoods, and one computation for each."""

import copy
import math
from collections.abc import Callable, Iterable
from concurrent.futures import Executor
from functools import partial
from typing import Any, TypeAlias, TypeVar

from profilecov.errors import InputError, ProfileCovError, naming
from profilecov.likelihoods.building import Adjustments, as_compiled
from profilecov.likelihoods.compiled import CompiledLikelihood, in_range
from profilecov.likelihoods.many.jobs import Lost, run_chunks
from profilecov.likelihoods.public import Likelihood, public
from profilecov.workspaces import source as documents
from profilecov.workspaces.pyhf_json.document import specify
from profilecov.workspaces.pyhf_json.samples import Background
from profilecov.workspaces.source import read_source

Adjust: TypeAlias = Callable[[Likelihood], Likelihood]
Outcome = TypeVar("Outcome")

# Each chunk carries the whole background, so it has a few patches. But workers must share evenly.
_FEWEST_CHUNKS, _MOST_IN_CHUNK = 16, 4


class PatchedLikelihoods:
    """`patched[name]` compiles one patch, with the options of `Likelihood`.

    Attributes
    ----------
    names
        The patches, or only `patch_name`.
    values, labels
        The coordinates of each patch by its name, and what they are called.
    label
        The workspace's file name, if it has one.
    asimov
        Whether the data are Asimov data.
    """

    def __init__(
        self,
        source: Any,
        patchset: Any,
        *,
        measurement: str | None = None,
        patches: Any = (),
        patch_name: str | None = None,
        **options: Any,
    ) -> None:
        if isinstance(source, list | tuple):
            if len(source) != 1:
                raise InputError("A patchset belongs to one workspace. Give only that one.")
            (source,) = source
        self.label = documents.source_label(source)
        self._measurement, self._adjustments = measurement, Adjustments(**options)
        self.asimov = self._adjustments.is_asimov
        with documents.no_garbage_collection():
            self._workspace = documents.read_workspace(source)
            entries, labels = documents.read_patchset(patchset, self._workspace)
            self._further = documents.read_patches(patches)
        self.names, self.labels = (
            tuple(entries if patch_name is None else [patch_name]),
            tuple(labels),
        )
        self._operations = {name: documents.named_patch(entries, name) for name in self.names}
        self.values = {name: tuple(entries[name]["metadata"]["values"]) for name in self.names}
        self._background = None
        if not documents.is_hs3(self._workspace):
            with naming(self.label):
                # A wrong measurement is one error, not one for each patch.
                self._background = Background(specify(self._workspace, measurement, ()).channels)

    def __getitem__(self, name: str) -> CompiledLikelihood:
        with in_range():
            source = read_source(
                self._workspace,
                None,
                self._measurement,
                [self._operations[name], *self._further],
                observed=self._adjustments.observed,
                background=self._background,
            )
        return self._adjustments.apply(source)

    def only(self, names: Iterable[str]) -> "PatchedLikelihoods":
        """Some of the patches, on the same background."""
        some = copy.copy(self)
        some.names = tuple(names)
        some._operations = {name: self._operations[name] for name in some.names}
        some.values = {name: self.values[name] for name in some.names}
        return some


def adjusted(likelihood: CompiledLikelihood, adjust: Adjust | None) -> CompiledLikelihood:
    """The likelihood after a user's function, which knows only the public class."""
    return as_compiled(adjust(public(likelihood))) if adjust else likelihood


def run_patches(
    patched: PatchedLikelihoods,
    compute: Callable[[CompiledLikelihood], Any],
    assemble: Callable[[dict[str, Any]], Outcome],
    adjust: Adjust | None,
    executor: Executor | None,
    progress: bool,
) -> Outcome:
    """`assemble` each patch's outcome by name: what `compute` returns, or a text on its failure."""
    names = list(patched.names)
    size = min(math.ceil(len(names) / _FEWEST_CHUNKS), _MOST_IN_CHUNK) if executor else 1
    chunks = [patched.only(names[start : start + size]) for start in range(0, len(names), size)]

    def by_name(done: list[tuple[PatchedLikelihoods, Any]]) -> Outcome:
        outcomes: dict[str, Any] = {}
        for chunk, found in done:
            outcomes |= (
                dict.fromkeys(chunk.names, found.problem) if isinstance(found, Lost) else found
            )
        return assemble(outcomes)

    return run_chunks(partial(_each, compute, adjust), chunks, by_name, executor, progress)


def _each(
    compute: Callable[[CompiledLikelihood], Any], adjust: Adjust | None, chunk: PatchedLikelihoods
) -> dict[str, Any]:
    outcomes = {}
    for name in chunk.names:
        try:
            outcomes[name] = compute(adjusted(chunk[name], adjust))
        except ProfileCovError as error:
            outcomes[name] = str(error)
    return outcomes
