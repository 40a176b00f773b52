"""From a workspace document to the one model and data set that it is asked for."""

import copy
import hashlib
import json
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import jsonpatch
from jsonpointer import JsonPointer, JsonPointerException

from profilecov.errors import InputError, listing, suggestion
from profilecov.files import Json
from profilecov.workspaces.pyhf_json.schema import validated


@dataclass(frozen=True)
class Specification:
    """A valid workspace, patched and narrowed to one measurement."""

    channels: list[Json]
    settings: list[Json]
    poi: str
    observations: dict[str, list[float]]


def by_name(items: Iterable[Json], what: str) -> dict[str, Json]:
    """Items by their names. pyhf silently keeps the last of a repeated name; we refuse."""
    items = list(items)
    named = {item["name"]: item for item in items}
    if len(named) < len(items):
        refuse_repeats([item["name"] for item in items], what)
    return named


def refuse_repeats(names: Sequence[str], what: str) -> None:
    """Raise an error that names whatever stands twice in `names`."""
    if repeated := [name for name, times in Counter(names).items() if times > 1]:
        raise InputError(f"{what} {listing(repeated)} is listed twice. Remove or rename one.")


def specify(workspace: Json, measurement: str | None, patches: Iterable[Any]) -> Specification:
    """Apply JSON patches to a validated workspace, which stays as it is, and pick a measurement."""
    if patches := list(patches):
        # pyhf patches either the workspace or the model, whose settings are at /parameters.
        patched = {**workspace, "parameters": _config(workspace, measurement)["parameters"]}
        original = patched["parameters"]
        patched = apply_patches(patched, patches)
        settings = patched.pop("parameters", [])
        try:
            workspace = validated(patched, "workspace")
            config = _config(workspace, measurement)
            if settings is not original:
                config = validated({**config, "parameters": settings}, "config")
        except InputError as error:
            raise InputError(f"After patching: {error}") from error
    else:
        config = _config(workspace, measurement)
    observations = by_name(workspace["observations"], "The observation of channel")
    return Specification(
        workspace["channels"],
        config["parameters"],
        config["poi"],
        {name: observation["data"] for name, observation in observations.items()},
    )


def _config(workspace: Json, measurement: str | None) -> Json:
    names = [entry["name"] for entry in workspace["measurements"]]
    if measurement is not None and measurement not in names:
        raise InputError(
            f"No measurement is named '{measurement}'. {suggestion(measurement, names)}"
        )
    chosen = 0 if measurement is None else names.index(measurement)
    return workspace["measurements"][chosen]["config"]


def apply_patches(document: Json, patches: Iterable[Any]) -> Json:
    """A patched copy of any document."""
    for number, patch in enumerate(patches, 1):
        document = _apply(document, getattr(patch, "patch", patch), number)
    return document


def _apply(document: Json, patch: Any, number: int) -> Json:
    if isinstance(patch, dict) and "patches" in patch:
        raise InputError(f"Patch {number} is a whole patchset. Choose one of its patches by name.")
    if not isinstance(patch, list) or not all(isinstance(step, dict) for step in patch):
        raise InputError(f"Patch {number} is not a JSON patch. A patch is a list of operations.")
    for step in patch:
        try:
            for pointer in (step[key] for key in ("from", "path") if key in step):
                document = _copied_along(document, JsonPointer(pointer).parts[:-1])
            document = jsonpatch.apply_patch(document, [step], in_place=True)
        except (
            jsonpatch.JsonPatchException,
            JsonPointerException,
            LookupError,
            TypeError,
            ValueError,
        ) as error:
            raise InputError(
                f"Patch {number} does not fit the workspace: cannot {step.get('op')} at "
                f"'{step.get('path')}'. Check that it was made for this workspace."
            ) from error
    if not isinstance(document, dict):
        raise InputError(f"Patch {number} replaces the workspace by something else.")
    return document


def _copied_along(node: Any, parts: Sequence[str]) -> Any:
    """Copy only the containers on a path, so that all else stays shared with the original."""
    node = copy.copy(node)
    if parts:
        key = int(parts[0]) if isinstance(node, list) else parts[0]
        node[key] = _copied_along(node[key], parts[1:])
    return node


def patches_of(patchset: Any, workspace: Json) -> dict[str, Json]:
    """A patchset's entries by name, once its digests show that it belongs to `workspace`."""
    patchset = validated(patchset, "patchset")
    canonical = json.dumps(workspace, sort_keys=True, ensure_ascii=False).encode()
    for algorithm, expected in patchset["metadata"]["digests"].items():
        found = hashlib.new(algorithm, canonical).hexdigest()
        if found != expected.lower():
            raise InputError(
                f"The patchset was made for a workspace with {algorithm} digest {expected}, but "
                f"this one has {found}. Use the background workspace published with it."
            )
    names = [entry["metadata"]["name"] for entry in patchset["patches"]]
    refuse_repeats(names, "Patch")
    return dict(zip(names, patchset["patches"], strict=True))
