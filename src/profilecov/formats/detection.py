"""What is in a file, judged by its content alone: ours, HEPData tables, numbers or plain text."""

import io
import os
import re
import warnings
from typing import Any, TypeAlias

import numpy as np

from profilecov.arrays import Array, numbers
from profilecov.errors import InputError
from profilecov.files import PathLike, decode, parse_json, read_bytes
from profilecov.formats.hepdata import submission, table_forms
from profilecov.formats.own import opening
from profilecov.formats.plain.sheet import Sheet, to_sheet
from profilecov.formats.tables.measurement import Measurement

Contents: TypeAlias = opening.Saved | submission.Submission | Measurement | Sheet | Array

_JSON = re.compile(r"\s*(\{\s*[\"}]|\[\s*[\[{]|\[[-+\d\s.,eE]*\]\s*$)")
_YAML = re.compile(r"^[ \t{'\"]*((in)?dependent_variables|data_file)['\"]?:", re.MULTILINE)
_INDEX = re.compile(r"\bdata_file['\"]?:")


def open_source(path: PathLike, *, as_tables: bool = False) -> Contents:
    """Parse a file as far as that needs no options. `as_tables` takes our exports as anyone's."""

    def from_files(files: submission.Files, is_archive: bool = False) -> Contents:
        ours = not as_tables and opening.from_files(files)
        return ours or submission.from_files(files, is_archive=is_archive)

    if os.path.isdir(path):
        return from_files(submission.files_in(os.fspath(path)))
    content = read_bytes(path)
    if content.startswith(b"\x93NUMPY"):
        return _npy(content)
    if content.startswith((b"PK\x03\x04", b"PK\x05\x06")) or content[257:262] == b"ustar":
        return from_files(submission.files_of_archive(content), is_archive=True)
    if content.startswith((b"root\0", b"\x89HDF", b"\x80", b"\xd0\xcf\x11\xe0", b"%PDF")):
        raise InputError("is in a binary format that profilecov does not read. Export CSV or .npy.")
    text = decode(content)
    if _JSON.match(text):
        return _from_json(parse_json(content))
    if not as_tables and (saved := opening.from_text(text)):
        return saved
    if table_forms.is_csv_download(text):
        return submission.single(*table_forms.from_csv(text))
    if not _YAML.search(text):
        if re.search(r'^\{\s*"', text, re.MULTILINE):
            raise InputError("has a comment or other text before its JSON. Remove that.")
        return to_sheet(text)
    if _INDEX.search(text):
        beside = submission.files_in(os.path.dirname(path))
        return from_files({**beside, submission.INDEX: lambda: content})
    return submission.from_documents(submission.yaml_documents(text), {})


def _npy(content: bytes) -> Array:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # About the spelling of old files' headers.
            found = np.load(io.BytesIO(content), allow_pickle=False)
    except Exception as error:  # A damaged header fails in many ways, down to the tokenizer.
        raise InputError(f"is not a .npy file of plain numbers: {error}.") from error
    if found.dtype.kind not in "iuf":
        raise InputError(f"holds {found.dtype}, not real numbers.")
    return numbers(found, "The array")


def _from_json(document: Any) -> Contents:
    if saved := opening.from_json(document):
        return saved
    if table_forms.is_json_download(document):
        return submission.single(*table_forms.from_json(document))
    if isinstance(document, list) and document and not isinstance(document[0], dict):
        return numbers(document, "The list")
    keys = set(document) if isinstance(document, dict) else set()
    if "dependent_variables" in keys:
        return submission.from_documents([document], {})
    if keys and all(type(item) in (int, float) for item in document.values()):
        return from_numbers(document, "The values")
    if keys & {"channels", "distributions", "likelihoods"}:
        kind = "a pyhf" if "channels" in keys else "an HS3"
        raise InputError(
            f"is {kind} workspace, not a covariance. Fit it with `profilecov run` or `from_pyhf`."
        )
    if "patches" in keys or (isinstance(document, list) and document and "op" in document[0]):
        raise InputError("holds patches for a pyhf workspace, not a covariance.")
    raise InputError("is JSON, but has no 'covariance' and is not a HEPData table.")


def from_numbers(given: Any, what: str) -> Measurement:
    """A sequence of numbers, or a mapping of them by name."""
    names = tuple(map(str, given.keys())) if hasattr(given, "keys") else None
    values = numbers([given[key] for key in given.keys()] if names else given, what)  # noqa: SIM118
    if values.size != max(values.shape, default=1) or not values.size:
        raise InputError(f"{what} must be one row or column, but the shape is {values.shape}.")
    return Measurement(names, values.ravel())
