"""The state that our HEPData submissions carry beside their tables, and reading it back."""

import re
import zlib
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from profilecov.errors import InputError, naming
from profilecov.files import decode, parse_json
from profilecov.formats.fields import entry
from profilecov.formats.own import version_1
from profilecov.formats.own.documents import FORMAT

INDEX, STATE_FILE, SURROGATE_FILE = "submission.yaml", "profilecov.json", "surrogate.json"

_STATE_KEY = re.compile(rf"^{FORMAT}:", re.MULTILINE)
_NEXT_DOCUMENT = re.compile(r"\n---\r?\n")
# In characters. Version 1 wrote its comment first, so a large file need not be searched.
_HEAD = 200


def file_name(table: str) -> str:
    """The file of an archive that holds a table."""
    return table.lower().replace(" ", "_") + ".yaml"


def checksums(text: str, numbers: Iterable[float]) -> dict[str, int]:
    """What tells later whether a table was touched and, if so, whether its numbers were."""
    return {"text": _of_text(text), "numbers": _of_numbers(numbers)}


def _of_text(text: str) -> int:
    return zlib.crc32(text.strip().encode())


def _of_numbers(numbers: Iterable[float]) -> int:
    return zlib.crc32((np.fromiter(numbers, "<f8") + 0.0).tobytes())


def _parsed(text: str) -> list[Any]:
    from profilecov.formats.yaml_documents import parse_yaml

    return [document for document in parse_yaml(text) if isinstance(document, dict)]


def from_single_file(text: str) -> dict[str, Any] | None:
    """The document of a submission in one file; None if it is not ours."""
    if "dependent_variables" not in text:
        return None
    if version_1.COMMENT in text[:_HEAD]:
        return version_1.from_hepdata({table.get("name"): table for table in _parsed(text)})
    if not _STATE_KEY.search(text):
        return None
    first, *tables = _NEXT_DOCUMENT.split(text)
    with naming(f"'{FORMAT}'"):
        document = parse_json(entry(next(iter(_parsed(first)), {}), FORMAT, str).encode())
    for table in tables:
        _require_unedited(document, table)
    return document


def from_files(files: Mapping[str, Callable[[], bytes]]) -> dict[str, Any] | None:
    """The document of a submission in an archive or a folder; None if it is not ours."""
    if INDEX not in files:
        return None
    if STATE_FILE not in files:
        index = files[INDEX]()
        if version_1.COMMENT.encode() not in index[:_HEAD]:
            return None
        tables: dict[Any, Any] = {}
        for table in _parsed(decode(index)):
            if (name := entry(table, "data_file", str, "")) in files:
                with naming(name):
                    tables[table.get("name")] = next(iter(_parsed(decode(files[name]()))), {})
        return version_1.from_hepdata(tables)
    with naming(STATE_FILE):
        document = parse_json(files[STATE_FILE]())
        names = list(entry(document, "tables", dict))
    for name in names:
        if file_name(name) in files:
            with naming(file_name(name)):
                _require_unedited(document, decode(files[file_name(name)]()), name)
    if SURROGATE_FILE in files:
        with naming(SURROGATE_FILE):
            document["surrogate"] = entry(parse_json(files[SURROGATE_FILE]()), "surrogate", dict)
    return document


def _require_unedited(document: Any, text: str, name: str | None = None) -> None:
    """Refuse to give the saved numbers where a table now shows others."""
    tables = entry(document, "tables", dict)
    sums = {key: entry(tables, key, dict) for key in tables}
    if _of_text(text) in [saved.get("text") for saved in sums.values()]:
        return
    for table in _parsed(text):
        key = name or entry(table, "name", str, "")
        if key in sums and _of_numbers(version_1.first_column(table)) != sums[key].get("numbers"):
            raise InputError(
                f"the numbers of '{key}' were edited after profilecov wrote them. Save the result "
                "again, or read the tables as they stand by choosing one with `table`."
            )
