"""What the readers share to check a JSON document against a schema, and say where it fails."""

import json
import math
from collections.abc import Sequence
from typing import Any

from profilecov.errors import InputError

_PART_NAMES = {
    "channels": "channel",
    "samples": "sample",
    "modifiers": "modifier",
    "observations": "the observation of channel",
    "measurements": "measurement",
    "parameters": "parameter",
    "axes": "axis",
}


def checked(validator: Any, document: Any, what: str) -> tuple[Any, bool]:
    """`document` as plain JSON data, and whether it is valid."""
    try:
        if validator.is_valid(document):
            return document, True
    except ValueError:
        pass  # It holds something that is not JSON, such as the NumPy arrays that pyhf allows.
    try:
        text = json.dumps(document, default=lambda array: array.tolist(), ensure_ascii=False)
        document = json.loads(text.encode())
        return document, validator.is_valid(document)
    except (AttributeError, TypeError, ValueError, RecursionError) as error:
        raise InputError(f"This {what} holds something that is not JSON: {error}.") from error


def breach(document: Any, path: Sequence[str | int], error: Any, rules: str) -> str:
    """A validator's error at `path`, as a message."""
    found = at(document, path)
    if isinstance(found, float) and not math.isfinite(found):
        return f"{place(document, path)} is {json.dumps(found)}. Replace it by a finite number."
    reason = error.message if len(error.message) < 160 else f"...{error.message[-120:]}"
    return f"{place(document, path)} breaks {rules}: {reason}. Correct it."


def at(document: Any, path: Sequence[str | int]) -> Any:
    """What stands at a JSON path."""
    for key in path:
        document = document[key]
    return document


def place(document: Any, path: Sequence[str | int]) -> str:
    """A JSON path in words, such as "Channel 'SR', sample 'ttbar', data, bin 3"."""
    words: list[str] = []
    for depth, key in enumerate(path):
        parent, item = str(path[depth - 1]), at(document, path[: depth + 1])
        if isinstance(key, str):
            words.append(key)
        elif depth and parent in _PART_NAMES:
            name = item.get("name") if isinstance(item, dict) else None
            words[-1] = f"{_PART_NAMES[parent]} {key if name is None else repr(name)}"
        else:
            words.append(f"{'bin' if parent.endswith(('data', 'contents')) else 'entry'} {key}")
    text = ", ".join(words) or "the top level"
    return text[0].upper() + text[1:]
