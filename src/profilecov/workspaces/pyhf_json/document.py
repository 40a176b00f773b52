"""A pyhf workspace: checked against pyhf's schema, patched, and narrowed to one measurement."""

import copy
import hashlib
import json
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import jsonpatch
import jsonschema_rs
from jsonpointer import JsonPointer, JsonPointerException

from profilecov.errors import InputError, listing, suggestion
from profilecov.files import Json
from profilecov.workspaces.validation import at, breach, checked, place


@cache
def _definitions() -> Json:
    # Locating pyhf, rather than importing it, saves half a second.
    package = find_spec("pyhf")
    assert package is not None
    assert package.origin is not None
    path = Path(package.origin).parent / "schemas" / "1.0.0" / "defs.json"
    return json.loads(path.read_bytes())["definitions"]


@cache
def _validator(definition: str) -> Any:
    def inlined(schema: Any) -> Any:
        if isinstance(schema, list):
            return [inlined(item) for item in schema]
        if not isinstance(schema, dict):
            return schema
        if "$ref" not in schema:
            return {key: inlined(value) for key, value in schema.items()}
        target = _definitions()
        for key in schema["$ref"].split("/")[2:]:
            target = target[key]
        return inlined(target)

    return jsonschema_rs.Draft6Validator(inlined({"$ref": f"#/definitions/{definition}"}))


def validated(document: Any, definition: str) -> Any:
    """`document` as plain JSON data, if it meets the named definition of pyhf's schema."""
    document, valid = checked(_validator(definition), document, definition)
    if not valid:
        raise InputError(_explain(document, definition))
    return document


def _explain(document: Any, definition: str) -> str:
    keys = set(document) if isinstance(document, dict) else set()
    if definition == "workspace":
        if "patches" in keys or isinstance(document, list):
            return "This is a patch or patchset. Give the workspace, and apply this one to it."
        if "channels" in keys and not keys & {"observations", "measurements"}:
            return (
                "This is a model specification, with no observations or measurements. "
                "Give a whole workspace, or a pyhf.Model with its data."
            )
        if "channels" not in keys:
            return "This is not a pyhf workspace: it has no 'channels', nor HS3's 'distributions'."

    error = next(iter(_validator(definition).iter_errors(document)))
    path, found = list(error.instance_path), at(document, error.instance_path)
    if path[-2:-1] == ["modifiers"] and isinstance(found, dict):
        # The schema only says that no modifier type fits; the declared one says why.
        kind, kinds = found.get("type"), _definitions()["modifier"]
        if not isinstance(kind, str) or kind not in kinds:
            hint = suggestion(str(kind), kinds)
            return f"{place(document, path)}: '{kind}' is not a pyhf modifier type. {hint}"
        error = next(iter(_validator(f"modifier/{kind}").iter_errors(found)))
        path += error.instance_path
    return breach(document, path, error, f"pyhf's {definition} schema")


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
