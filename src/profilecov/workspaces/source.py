"""Reading a workspace and its patches, wherever they come from, into a described `Source`."""

import gc
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from profilecov.errors import InputError, listing, naming, suggestion
from profilecov.files import Json, label, read_json
from profilecov.histfactory.description import Description
from profilecov.workspaces.pyhf_json.describing import describe
from profilecov.workspaces.pyhf_json.document import (
    Specification,
    apply_patches,
    patches_of,
    specify,
    validated,
)
from profilecov.workspaces.pyhf_json.samples import Background


class Conflict(NamedTuple):
    """A setting on which combined workspaces disagree. The option of that name settles it."""

    parameter: str
    option: str
    message: str


@dataclass(frozen=True, eq=False)
class Builder:
    """Builds the `pyhf.Model` of a specification, when it is called."""

    specification: Specification
    poi: str | None

    def __call__(self) -> Any:
        import pyhf

        spec = {"channels": self.specification.channels, "parameters": self.specification.settings}
        with no_garbage_collection():
            return pyhf.Model(spec, poi_name=self.poi, validate=False)


@dataclass(frozen=True, eq=False)
class Source:
    """A described model.

    Attributes
    ----------
    twin
        The same likelihood in pyhf, if pyhf can express it: its specification, or a function that
        gives its model.
    stated
        By modifier, the keys of the settings that a pyhf workspace gives itself. All else are
        defaults, which yield to another workspace's. None if every setting counts as given.
    """

    description: Description
    label: str | None
    twin: Specification | Callable[[], Any] | None
    stated: Mapping[str, Iterable[str]] | None = None
    conflicts: Sequence[Conflict] = ()

    def pyhf_model(self) -> Callable[[], Any] | None:
        """A function that gives the twin's `pyhf.Model`, if there is one."""
        if not isinstance(self.twin, Specification):
            return self.twin
        poi = self.twin.poi
        is_scalar = "[" not in poi and any(p.name == poi for p in self.description.parameters)
        return Builder(self.twin, poi if is_scalar else None)

    def with_twin(self, specification: Specification) -> "Source":
        """This source with a new twin, and with its parameters in the twin's order."""
        own = {parameter.name: parameter for parameter in self.description.parameters}
        try:
            order = [p.name for p in describe(specification, observed=False).parameters]
        except InputError:
            order = []
        if own.keys() != set(order):
            return replace(self, twin=None)
        description = replace(self.description, parameters=[own[name] for name in order])
        return replace(self, description=description, twin=specification)


def read_source(
    workspace: Json,
    label: str | None,
    measurement: str | None,
    patches: Sequence[Any],
    *,
    observed: bool,
    background: Background | None = None,
) -> Source:
    """One measurement of a patched workspace. Its observations are needed only if `observed`."""
    if is_hs3(workspace):
        from profilecov.workspaces.hs3.analysis import describe_hs3

        description = describe_hs3(apply_patches(workspace, patches), measurement)
        return Source(description, label, None)
    specification = specify(workspace, measurement, patches)
    stated = {setting["name"]: tuple(setting) for setting in specification.settings}
    description = describe(specification, background, observed=observed)
    return Source(description, label, specification, stated)


def is_path(source: Any) -> bool:
    """Whether `source` names a file."""
    return isinstance(source, str | os.PathLike)


def source_label(source: Any) -> str | None:
    """The file name to put in messages, if there is one. A list of files has all of theirs."""
    if isinstance(source, list | tuple) and source and all(map(is_path, source)):
        return " + ".join(map(label, source))
    return label(source) if is_path(source) else None


@contextmanager
def no_garbage_collection() -> Iterator[None]:
    """Parsed JSON has no cycles, and scanning it for them takes longer than parsing it."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()


def read_document(source: Any) -> Any:
    """The JSON in a file; anything else as it is."""
    return read_json(source) if is_path(source) else source


def is_hs3(document: Any) -> bool:
    """Whether a JSON document is meant as HS3."""
    return isinstance(document, dict) and "distributions" in document and "channels" not in document


def read_workspace(source: Any) -> Json:
    """HS3 or a validated pyhf workspace, from a path, a dict or a `pyhf.Workspace`."""
    if not is_path(source) and not isinstance(source, Mapping):
        raise InputError(
            f"A {type(source).__name__} is no source for a likelihood. Give a path, a workspace "
            "dict, a pyhf.Workspace, or a pyhf.Model with its data."
        )
    document = read_json(source) if is_path(source) else dict(source)
    with naming(source_label(source)):
        return document if is_hs3(document) else validated(document, "workspace")


def read_patches(patches: Any) -> list[Any]:
    """JSON patches, each given as a path, a list of operations or a `pyhf.patchset.Patch`."""
    if is_path(patches) or hasattr(patches, "patch") or not isinstance(patches, Iterable):
        patches = [patches]
    patches = list(patches)
    if patches and all(isinstance(step, dict) and "op" in step for step in patches):
        return [patches]
    return [read_document(patch) for patch in patches]


def read_patchset(patchset: Any, workspace: Json) -> tuple[dict[str, Json], list[str]]:
    """The entries of a patchset by name, and the labels of their values.

    The patchset is a path, a dict or a `pyhf.PatchSet`.
    """
    document = read_document(patchset)
    if hasattr(document, "digests"):
        entries = [{"metadata": patch.metadata, "patch": patch.patch} for patch in document]
        document = {"metadata": document.metadata, "patches": entries, "version": "1.0.0"}
    with naming(source_label(patchset)):
        return patches_of(document, workspace), list(document["metadata"]["labels"])


def named_patch(entries: Mapping[str, Json], name: str | None) -> list[Json]:
    """The operations of one patch of a patchset."""
    if name is None:
        raise InputError(
            f"A patchset needs patch_name (--patch-name): one of {listing(entries)}. To go through "
            "them all, use upper_limits or fit_many."
        )
    if name not in entries:
        raise InputError(f"The patchset has no patch '{name}'. {suggestion(name, entries)}")
    return entries[name]["patch"]
