"""Validation against pyhf's own JSON schema, with messages that say where the fault is."""

import json
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import jsonschema_rs

from profilecov.errors import InputError, suggestion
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
