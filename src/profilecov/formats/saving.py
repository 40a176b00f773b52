"""`save`: a result to a file, in the format that its suffix names."""

import io
import os
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from profilecov.display import heading_entries
from profilecov.errors import InputError
from profilecov.formats.own import csv_file, json_file
from profilecov.formats.own.presentation import Presentation
from profilecov.formats.own.record import Record
from profilecov.formats.text import PathLike, label, to_json, write_atomically
from profilecov.gaussian.covariance import Covariance
from profilecov.gaussian.joint import JointCovariance
from profilecov.gaussian.summaries.breakdown import Groups
from profilecov.gaussian.surrogate import Surrogate

HEPDATA_SUFFIXES = (".zip", ".yaml", ".yml")
SUFFIXES = (".json", ".csv", ".npy", *HEPDATA_SUFFIXES)
_MOST_UPLOAD_BYTES = 52_000_000  # HEPData's limit.


def save(
    result: Any,
    path: PathLike,
    *,
    groups: Groups | None = None,
    presentation: Presentation | Mapping[str, Any] | PathLike | None = None,
) -> None:
    """Write a result whole or not at all, in the format that the suffix names.

    Parameters
    ----------
    result
        A run, a covariance or a joint covariance, for any of the formats. Any other result, such
        as a surrogate or a limit, is saved as `.json`, and as `.csv` if it has `to_rows()`.
    path
        `.json` keeps everything. `.csv` keeps all but the nuisance parameters and the surrogate.
        `.zip` and `.yaml` are a HEPData submission, which lacks only the nuisance parameters.
        `.npy` is the matrix alone.
    groups
        For HEPData, the nuisance parameters that make up each labelled error.
    presentation
        For HEPData, the bins, units, scale and descriptions: a `Presentation`, a dict of its
        attributes, or the path of a YAML file with them.
    """
    suffix = output_suffix(path, _suffixes(result))
    for option, given in (("groups", groups), ("presentation", presentation)):
        if given is not None and suffix not in HEPDATA_SUFFIXES:
            raise InputError(f"`{option}` applies only to a HEPData submission: .zip or .yaml.")
    content: str | bytes
    if suffix == ".json":
        content = to_json(json_file.to_document(result)) + "\n"
    elif not isinstance(result, Record | JointCovariance | Covariance):
        (headings, *rows), about = result.to_rows(), heading_entries(result)
        content = csv_file.rows_to_csv(
            [[*headings, *about], *([*r, *about.values()] for r in rows)]
        )
    elif suffix in HEPDATA_SUFFIXES:
        from profilecov.formats.hepdata.export import Export

        export = Export(*_parts(result), groups, Presentation.of(presentation))
        content = export.to_zip() if suffix == ".zip" else export.to_single_file()
        _warn_if_too_large(content, path, suffix)
    else:
        content = (csv_file.to_csv if suffix == ".csv" else _to_npy)(_parts(result)[0])
    write_atomically(path, content)


def _warn_if_too_large(content: str | bytes, path: PathLike, suffix: str) -> None:
    """The file still serves to keep the result, so it is written all the same."""
    if len(content) > _MOST_UPLOAD_BYTES:  # Our YAML is ASCII.
        remedy = "Publish fewer quantities in each" if suffix == ".zip" else "Save it as .zip"
        warnings.warn(
            f"{label(path)} has {len(content):,} bytes, but HEPData takes at most "
            f"{_MOST_UPLOAD_BYTES:,} in one upload. {remedy}.",
            stacklevel=3,
        )


def _suffixes(result: Any) -> Sequence[str]:
    if isinstance(result, Record | JointCovariance | Covariance):
        return SUFFIXES
    # A data frame has `to_dict` too, but unlike our results it has no `tables`.
    if isinstance(result, Surrogate) or (hasattr(result, "to_dict") and hasattr(result, "tables")):
        return (".json", ".csv") if hasattr(result, "to_rows") else (".json",)
    raise InputError(
        "What can be saved is a result of profilecov, such as a Covariance, a run or a limit, "
        f"not {type(result).__name__}."
    )


def _parts(
    result: Record | JointCovariance | Covariance,
) -> tuple[Covariance, JointCovariance | None, Surrogate | None]:
    if isinstance(result, Record):
        return result.covariance, result.joint, result.surrogate
    if isinstance(result, JointCovariance):
        return result.profiled, result, None
    return result, result.joint, None


def _to_npy(covariance: Covariance) -> bytes:
    content = io.BytesIO()
    np.save(content, covariance.matrix, allow_pickle=False)
    return content.getvalue()


def output_suffix(path: PathLike, suffixes: Sequence[str] = SUFFIXES) -> str:
    """The suffix of a file to be saved. Call it first to refuse a wrong one before long work."""
    suffix = os.path.splitext(label(path))[1].lower()
    if suffix not in suffixes:
        every = ".json, .csv, .npy, or, for HEPData, .zip or .yaml"
        choices = every if suffixes == SUFFIXES else " or ".join(suffixes)
        raise InputError(f"{label(path)}: the suffix chooses the format. Use {choices}.")
    return suffix
