"""What is in a file, judged by its content: our JSON, HEPData tables, an array or plain text."""

import io
import os
import re
import warnings
from functools import cache, partial
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from profilecov.errors import InputError
from profilecov.formats.content import Measurement
from profilecov.formats.hepdata import table as hepdata_table
from profilecov.formats.own import json_file
from profilecov.formats.plain.cells import Row, split_rows
from profilecov.formats.text import PathLike, decode, label, parse_json, read_bytes
from profilecov.gaussian.arrays import Array, numbers
from profilecov.gaussian.covariance import Covariance
from profilecov.gaussian.joint import JointCovariance

if TYPE_CHECKING:
    from profilecov.formats.hepdata.submission import Submission

Source: TypeAlias = "Covariance | JointCovariance | Submission | Measurement | list[Row] | Array"

_JSON = re.compile(r"\s*(\{\s*[\"}]|\[\s*[\[{]|\[[-+\d\s.,eE]*\]\s*$)")
_YAML = re.compile(r"^[ \t{]*((in)?dependent_variables|data_file):", re.MULTILINE)


def open_source(path: PathLike, *, joint: bool = False) -> Source:
    """Parse a file as far as that needs no options."""
    name = label(path).lower().removesuffix(".gz")
    if os.path.isdir(path):
        return _hepdata().from_folder(os.fspath(path))
    content = read_bytes(path)
    if content.startswith(b"\x93NUMPY"):
        return _npy(content)
    if content.startswith((b"PK\x03\x04", b"PK\x05\x06")) or content[257:263] in (
        b"ustar\0",
        b"ustar ",
    ):
        return _hepdata().from_archive(content)
    if content.startswith((b"root\0", b"\x89HDF", b"\x80", b"\xd0\xcf\x11\xe0", b"%PDF")):
        raise InputError("is in a binary format that profilecov does not read. Export CSV or .npy.")
    text, is_yaml = decode(content), name.endswith((".yaml", ".yml"))
    if name.endswith(".json") or (not is_yaml and _JSON.match(text)):
        return _from_json(parse_json(content), joint)
    if is_yaml or _YAML.search(text):
        submission = _hepdata()
        beside = cache(partial(submission.files_in, os.path.dirname(path)))
        return submission.from_documents(submission.parse_yaml(text), beside)
    rows = split_rows(text)
    if hepdata_table.is_csv_download(rows):
        return _hepdata().single(hepdata_table.from_csv(rows))
    return rows


def _hepdata() -> Any:
    """The module that needs YAML and the archive libraries, which other files do without."""
    from profilecov.formats.hepdata import submission

    return submission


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


def _from_json(document: Any, joint: bool) -> Source:
    if json_file.is_native(document):
        return json_file.from_document(document, joint=joint)
    if hepdata_table.is_json_download(document):
        return _hepdata().single(hepdata_table.from_json(document))
    if isinstance(document, list) and document and not isinstance(document[0], dict):
        return numbers(document, "The list")
    keys = set(document) if isinstance(document, dict) else set()
    if "dependent_variables" in keys:
        return _hepdata().from_documents([document], dict)
    if keys and all(type(item) in (int, float) for item in document.values()):
        return from_numbers(document, "The values")
    if "channels" in keys:
        raise InputError(
            "is a pyhf workspace, not a covariance. Fit it with `profilecov run` or `from_pyhf`."
        )
    if "patches" in keys or (isinstance(document, list) and document and "op" in document[0]):
        raise InputError("holds patches for a pyhf workspace, not a covariance.")
    if keys & {"distributions", "likelihoods"}:
        raise InputError(
            "is an HS3 workspace, not a covariance. profilecov fits only pyhf JSON workspaces."
        )
    raise InputError("is JSON, but has no 'covariance' and is not a HEPData table.")


def from_numbers(given: Any, what: str) -> Measurement:
    """A sequence of numbers, or a mapping of them by name."""
    names = tuple(map(str, given.keys())) if hasattr(given, "keys") else None
    values = numbers([given[key] for key in given.keys()] if names else given, what)  # noqa: SIM118
    if values.size != max(values.shape, default=1) or not values.size:
        raise InputError(f"{what} must be one row or column, but the shape is {values.shape}.")
    return Measurement(names, values.ravel())
