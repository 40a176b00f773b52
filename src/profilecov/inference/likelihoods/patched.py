"""The likelihoods of the patches of a patchset, on a background that is read once."""

import copy
from collections.abc import Iterable
from typing import Any

from profilecov.errors import InputError, naming
from profilecov.inference.likelihoods.building import Adjustments
from profilecov.inference.likelihoods.compiled import CompiledLikelihood, in_range
from profilecov.workspaces import documents
from profilecov.workspaces.pyhf_json.patching import specify
from profilecov.workspaces.pyhf_json.samples import Background
from profilecov.workspaces.source import read_source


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
