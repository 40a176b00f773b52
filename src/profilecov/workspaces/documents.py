"""Workspaces and patches, wherever they come from."""

import gc
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from profilecov.errors import InputError, listing, naming, suggestion
from profilecov.files import Json, label, read_json
from profilecov.workspaces.pyhf_json.patching import patches_of
from profilecov.workspaces.pyhf_json.schema import validated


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
