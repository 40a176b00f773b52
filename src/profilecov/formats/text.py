"""Bytes from a file or standard input, within stated limits, as text or JSON."""

import gzip
import json
import os
import sys
import zlib
from pathlib import Path
from typing import Any, TypeAlias

import jiter

from profilecov.errors import InputError, naming

PathLike: TypeAlias = str | os.PathLike[str]

STANDARD_INPUT = "-"
MOST_BYTES = 2 * 1024**3


def label(path: PathLike) -> str:
    """What to call a file in messages."""
    return "standard input" if path == STANDARD_INPUT else os.fspath(path)


def read_bytes(path: PathLike) -> bytes:
    """The content of a file, or of standard input for "-", unpacked if it is gzip."""
    with naming(label(path)):
        try:
            content = sys.stdin.buffer.read() if path == STANDARD_INPUT else Path(path).read_bytes()
            return gzip.decompress(content) if content.startswith(b"\x1f\x8b") else content
        except (OSError, EOFError, zlib.error) as error:
            raise InputError(f"cannot be read: {error}") from error


def read_json(path: PathLike) -> Any:
    """A JSON file's content. NaN and Infinity pass, so that callers can say where they are."""
    content = read_bytes(path)
    with naming(label(path)):
        try:
            return jiter.from_json(content.decode(json.detect_encoding(content)).encode())
        except ValueError as error:
            raise InputError(f"is not valid JSON: {error}.") from error
