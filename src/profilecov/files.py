"""Reading files within stated limits, as text or JSON, and writing them whole or not at all."""

import csv
import gzip
import io
import json
import math
import os
import re
import secrets
import shutil
import sys
import zlib
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import IO, Annotated, Any, TypeAlias, TypeVar

import jiter
import msgspec

from profilecov.arrays import Array, numbers
from profilecov.errors import InputError, naming

Json: TypeAlias = dict[str, Any]
# A field of this type is refused if a file has NaN or infinity there.
Finite: TypeAlias = Annotated[float, msgspec.Meta(ge=-sys.float_info.max, le=sys.float_info.max)]
PathLike: TypeAlias = str | os.PathLike[str]

_T = TypeVar("_T")

STANDARD_INPUT = "-"
# Parsed JSON takes some ten times its size in memory. The limit also stops a gzip bomb.
MOST_BYTES = 1024**3
MOST_DEPTH = 200  # The JSON parser's own limit; YAML is held to the same.
TOO_DEEP = f"is nested deeper than the limit of {MOST_DEPTH} levels."
# Small beside that limit, which is checked after each.
_CHUNK = 16 * 1024**2
# What a spreadsheet would run, or turn into a date or a number, and what our reader would drop.
_UNSAFE = re.compile(r"[=+\-–—@#'\s].*|.*\s||(?!(?:0|[1-9]\d*)$)[\d.][\d\s.,eE+\-/:%]*", re.DOTALL)


def label(path: PathLike) -> str:
    """What to call a file in messages."""
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"Expected the path of a file, but got {type(path).__name__}.")
    return "standard input" if path == STANDARD_INPUT else os.fspath(path)


def check_size(size: int, verb: str = "is") -> None:
    """Refuse content of more than `MOST_BYTES`."""
    if size > MOST_BYTES:
        raise InputError(
            f"{verb} more than the limit of {MOST_BYTES / 1024**2:g} MiB. "
            "Check that it is the right file, or split it."
        )


def read_limited(stream: IO[bytes] | gzip.GzipFile, verb: str = "is") -> bytes:
    """All of a stream whose size is unknown, or stated by something that may be wrong."""
    content = io.BytesIO()
    while chunk := stream.read(_CHUNK):
        check_size(content.tell() + len(chunk), verb)
        content.write(chunk)
    return content.getvalue()


def read_bytes(path: PathLike) -> bytes:
    """The content of a file, or of standard input for "-", unpacked if it is gzip."""
    with naming(label(path)):
        content = _stored(path)
        if content.startswith(b"\x1f\x8b"):
            try:
                content = read_limited(gzip.GzipFile(fileobj=io.BytesIO(content)), "expands to")
            except (OSError, EOFError, zlib.error) as error:
                raise InputError(f"is a damaged gzip file ({error}). Copy it again.") from error
        if not content or content.isspace():
            raise InputError("is empty.")
        return content


def _stored(path: PathLike) -> bytes:
    try:
        if path == STANDARD_INPUT:
            return read_limited(sys.stdin.buffer)
        if os.path.isdir(path):
            raise InputError("is a folder. Name a file in it.")
        check_size(os.path.getsize(path))
        with open(path, "rb") as stream:
            return read_limited(stream)
    except FileNotFoundError as error:
        raise InputError("no such file. Check the name and the folder.") from error
    except InputError:
        raise
    except (OSError, ValueError) as error:
        raise InputError(f"cannot be read: {_reason(error)}.") from error


def _reason(error: Exception) -> str:
    return str(getattr(error, "strerror", None) or error)


def decode(content: bytes) -> str:
    """Unicode text, with or without a byte-order mark."""
    try:
        return content.decode(json.detect_encoding(content))
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise InputError(
            f"line {line} is not UTF-8 text. If this is a text file, save it as UTF-8."
        ) from error


def parse_json(content: bytes) -> Any:
    """JSON as Python objects. NaN and Infinity pass, so that callers can say where they are."""
    if json.detect_encoding(content) != "utf-8":  # Spares the largest files two copies.
        content = decode(content).encode()
    try:
        return jiter.from_json(content, catch_duplicate_keys=True)
    except ValueError as error:
        if "recursion limit" in str(error):
            raise InputError(TOO_DEEP) from error
        if "unicode code point" in str(error):
            decode(content)
        raise InputError(f"is not valid JSON: {error}.") from error


def read_json(path: PathLike) -> Any:
    """A JSON file's content, as `parse_json` gives it."""
    with naming(label(path)):
        return parse_json(read_bytes(path))


def converted(document: Any, kind: type[_T]) -> _T:
    """Parsed JSON as a dataclass, with the type of every field checked."""
    try:
        # Not strictly, since a spreadsheet turns 1 into 1.0, and JSON has infinity only as text.
        return msgspec.convert(document, kind, strict=False, dec_hook=_as_array)
    except msgspec.ValidationError as error:
        raise InputError(f"{error}. Undo any edit, or save the result again.") from error


def _as_array(_: type, listed: Any) -> Array:
    return numbers(listed, "The entries")


def as_document(saved: Any, order: Any = None) -> Any:
    """The inverse of `converted`. `order` is as for `msgspec.to_builtins`."""
    return msgspec.to_builtins(saved, enc_hook=lambda array: array.tolist(), order=order)


def to_json(content: Any) -> str:
    """Strict JSON with a matrix row on each line. Floats are exact; non-finite ones are null."""
    return _json(content, "\n")


def _json(content: Any, newline: str) -> str:
    if hasattr(content, "tolist"):
        content = content.tolist()
    inner = newline + "  "
    if isinstance(content, Mapping):
        parts = [f"{json.dumps(str(key))}: {_json(item, inner)}" for key, item in content.items()]
        return "{" + inner + f",{inner}".join(parts) + newline + "}" if parts else "{}"
    if isinstance(content, list | tuple):
        if set(map(type, content)) <= {float, int, str, bool}:
            text = json.dumps(content)
            if "NaN" not in text and "Infinity" not in text:
                return text
        return (
            "[" + inner + f",{inner}".join(_json(item, inner) for item in content) + newline + "]"
        )
    if isinstance(content, float) and not math.isfinite(content):
        return "null"
    return json.dumps(content, default=os.fspath)


def protected(name: str) -> str:
    """A name as a cell that stays text."""
    return f"'{name}" if _UNSAFE.fullmatch(name) else name


def unprotected(cell: str) -> str:
    """The inverse of `protected`."""
    return cell[1:] if cell.startswith("'") and _UNSAFE.fullmatch(cell[1:]) else cell


def to_csv(rows: Iterable[Sequence[Any]]) -> bytes:
    """Rows of cells as they are."""
    text = io.StringIO()
    csv.writer(text).writerows(rows)
    return text.getvalue().encode()


def output_suffix(path: PathLike, suffixes: Sequence[str]) -> str:
    """The suffix of a file to be saved. Call it first to refuse a wrong one before long work."""
    suffix = os.path.splitext(label(path))[1].lower()
    if suffix not in suffixes:
        every = ".json, .csv, .npy, or, for HEPData, .zip or .yaml"
        choices = every if ".zip" in suffixes else " or ".join(suffixes)
        raise InputError(f"{label(path)}: the suffix chooses the format. Use {choices}.")
    return suffix


def write_atomically(path: PathLike, content: str | bytes) -> None:
    """Write a whole file, or leave what was there. Text is written as UTF-8."""
    with naming(label(path)):
        try:
            data = content.encode() if isinstance(content, str) else content
            if os.path.exists(path) and not os.path.isfile(path):
                Path(path).write_bytes(data)  # A pipe or a device must not be replaced.
            else:
                _replace(Path(os.path.realpath(path)), data)
        except FileNotFoundError as error:
            raise InputError("cannot be written, as its folder does not exist.") from error
        except (OSError, ValueError) as error:
            raise InputError(f"cannot be written: {_reason(error)}.") from error


def _replace(target: Path, data: bytes) -> None:
    if target.exists() and not os.access(target, os.W_OK):
        raise PermissionError("it is read-only")
    # Unlike tempfile, a plain open gives the permissions that the user's umask asks for.
    temporary = target.with_name(f".profilecov-{secrets.token_hex(8)}")
    try:
        with open(temporary, "xb") as stream:
            stream.write(data)
            stream.flush()
            os.fsync(stream.fileno())
        if target.exists():
            shutil.copymode(target, temporary)
        os.replace(temporary, target)
    finally:
        temporary.unlink(missing_ok=True)
