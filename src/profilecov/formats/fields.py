"""Parsed JSON or YAML, taken apart with a check at each step."""

import math
from collections.abc import Mapping
from dataclasses import MISSING, fields
from typing import Any, TypeVar

import numpy as np

from profilecov.arrays import Array, numbers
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


def array(parent: Any, key: str, *shape: int | None) -> Array:
    """Finite numbers of a given shape, with None for a length that is free."""
    found = numbers(entry(parent, key, list), f"'{key}'")
    if found.shape == (0,) and shape[0] in (0, None):
        found = found.reshape(0, *(length or 0 for length in shape[1:]))
    if found.ndim != len(shape) or any(
        wanted not in (None, length) for wanted, length in zip(shape, found.shape, strict=True)
    ):
        expected = " × ".join("any" if length is None else str(length) for length in shape)
        raise InputError(f"'{key}' must hold {expected} numbers, but its shape is {found.shape}.")
    return found


def indices(found: Array, end: int, key: str) -> Array:
    """Positions in something of length `end`."""
    if np.any((found < 0) | (found >= end) | (found != np.round(found))):
        raise InputError(f"'{key}' must hold whole numbers from 0 to {end - 1}.")
    return found.astype(np.int64)


def number(parent: Any, key: str) -> float:
    """One finite number."""
    return float(array({key: [entry(parent, key, object)]}, key, 1)[0])


def plain_fields(instance: Any, *, without: tuple[str, ...] = ()) -> dict[str, Any]:
    """A dataclass's fields by name."""
    names = [field.name for field in fields(instance) if field.init]
    return {name: getattr(instance, name) for name in names if name not in without}


def restored(cls: Any, saved: Mapping[str, Any], **checked: Any) -> Any:
    """A dataclass from its `checked` fields and, for those that have a default, `saved`."""
    for field in fields(cls):
        if not field.init or field.name in checked or field.name not in saved:
            continue
        found, default = saved[field.name], field.default
        if isinstance(default, float):
            found = math.nan if found is None else number(saved, field.name)
        elif isinstance(default, tuple):
            found = _tuples(entry(saved, field.name, list))
        elif default is not None and default is not MISSING:
            found = entry(saved, field.name, type(default))
        checked[field.name] = _tuples(found)
    return cls(**checked)


def _tuples(found: Any) -> Any:
    return tuple(map(_tuples, found)) if isinstance(found, list) else found
