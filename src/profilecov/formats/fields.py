"""Parsed JSON or YAML, taken apart with a check at each step."""

from typing import Any, TypeVar

from profilecov.errors import InputError

T = TypeVar("T")

_KINDS = {dict: "a mapping", list: "a list", str: "text", int: "a whole number", bool: "a boolean"}


def entry(parent: Any, key: str, kind: type[T], default: T | None = None) -> T:
    """The entry `key` of a mapping, which must be of the given kind."""
    if not isinstance(parent, dict):
        raise InputError(f"expected a mapping with '{key}', but found {_brief(parent)}.")
    found = parent.get(key)
    if found in (None, "") and default is not None:
        return default
    if found is None:
        raise InputError(f"'{key}' is missing.")
    if not isinstance(found, kind):
        raise InputError(f"'{key}' must be {_KINDS.get(kind, 'a number')}, not {_brief(found)}.")
    return found


def _brief(found: Any) -> str:
    return _KINDS[type(found)] if isinstance(found, dict | list) else f"{found!r:.40}"


def texts(parent: Any, key: str) -> tuple[str, ...]:
    """A list of strings."""
    found = entry(parent, key, list)
    if not all(isinstance(item, str) for item in found):
        raise InputError(f"'{key}' must hold only text. Put each item in quotes.")
    return tuple(found)
