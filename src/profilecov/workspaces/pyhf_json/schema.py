"""Validation against pyhf's own JSON schema, with messages that say where the fault is."""

import json
import math
from collections.abc import Sequence
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import jsonschema_rs

from profilecov.errors import InputError, suggestion
from profilecov.formats.text import Json

_PART_NAMES = {
    "channels": "channel",
    "samples": "sample",
    "modifiers": "modifier",
    "observations": "the observation of channel",
    "measurements": "measurement",
    "parameters": "parameter",
}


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
    validator = _validator(definition)
    try:
        if validator.is_valid(document):
            return document
    except ValueError:
        pass  # It holds something that is not JSON, such as the NumPy arrays that pyhf allows.
    try:
        document = json.loads(json.dumps(document, default=lambda array: array.tolist()))
        if validator.is_valid(document):
            return document
    except (AttributeError, TypeError, ValueError, RecursionError) as error:
        raise InputError(f"This {definition} holds something that is not JSON: {error}.") from error
    raise InputError(_explain(document, definition))


def _explain(document: Any, definition: str) -> str:
    keys = set(document) if isinstance(document, dict) else set()
    if definition == "workspace":
        if "distributions" in keys:
            return "This is an HS3 workspace, not pyhf JSON. Convert it to pyhf's format first."
        if "patches" in keys or isinstance(document, list):
            return "This is a patch or patchset. Give the workspace, and apply this one to it."
        if "channels" in keys and not keys & {"observations", "measurements"}:
            return (
                "This is a model specification, with no observations or measurements. "
                "Give a whole workspace, or a pyhf.Model with its data."
            )
        if "channels" not in keys:
            return "This is not a pyhf workspace: it has no 'channels'."

    error = next(iter(_validator(definition).iter_errors(document)))
    path, found = list(error.instance_path), _at(document, error.instance_path)
    if path[-2:-1] == ["modifiers"] and isinstance(found, dict):
        # The schema only says that no modifier type fits; the declared one says why.
        kind, kinds = found.get("type"), _definitions()["modifier"]
        if not isinstance(kind, str) or kind not in kinds:
            hint = suggestion(str(kind), kinds)
            return f"{_place(document, path)}: '{kind}' is not a pyhf modifier type. {hint}"
        error = next(iter(_validator(f"modifier/{kind}").iter_errors(found)))
        path += error.instance_path
        found = _at(document, path)
    if isinstance(found, float) and not math.isfinite(found):
        return f"{_place(document, path)} is {json.dumps(found)}. Replace it by a finite number."
    reason = error.message if len(error.message) < 160 else f"...{error.message[-120:]}"
    return f"{_place(document, path)} breaks pyhf's {definition} schema: {reason}. Correct it."


def _at(document: Any, path: Sequence[str | int]) -> Any:
    for key in path:
        document = document[key]
    return document


def _place(document: Any, path: Sequence[str | int]) -> str:
    """A JSON path in words, such as "channel 'SR', sample 'ttbar', data, bin 3"."""
    words: list[str] = []
    for depth, key in enumerate(path):
        parent, item = str(path[depth - 1]), _at(document, path[: depth + 1])
        if isinstance(key, str):
            words.append(key)
        elif depth and parent in _PART_NAMES:
            name = item.get("name") if isinstance(item, dict) else None
            words[-1] = f"{_PART_NAMES[parent]} {key if name is None else repr(name)}"
        else:
            words.append(f"{'bin' if parent.endswith('data') else 'entry'} {key}")
    place = ", ".join(words) or "the top level"
    return place[0].upper() + place[1:]
