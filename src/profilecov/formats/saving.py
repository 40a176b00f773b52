"""`save`: a result to a file, in the format that its suffix names."""

import os
from collections.abc import Sequence
from typing import Any

from profilecov.errors import InputError
from profilecov.formats.own import csv_file, json_file
from profilecov.formats.own.record import Record
from profilecov.formats.text import PathLike, label, to_json, write_atomically
from profilecov.gaussian.breakdown import Groups
from profilecov.gaussian.covariance import Covariance
from profilecov.gaussian.joint import JointCovariance

SUFFIXES = (".json", ".csv", ".npy", ".zip", ".yaml", ".yml")
HEPDATA_SUFFIXES = SUFFIXES[3:]


def save(
    result: Covariance | JointCovariance | Record, path: PathLike, *, groups: Groups | None = None
) -> None:
    """Write a result whole or not at all, in the format that the suffix names.

    `.json` keeps everything. The others keep the covariance of B: `.csv` with names and values,
    `.npy` bare, and `.zip` or `.yaml` as a HEPData submission, whose labelled errors are the
    breakdown into `groups`.
    """
    suffix = output_suffix(path)
    joint: JointCovariance | None
    if isinstance(result, Record):
        covariance, joint = result.covariance, result.joint
    elif isinstance(result, JointCovariance):
        covariance, joint = result.profiled, result
    elif isinstance(result, Covariance):
        covariance, joint = result, None
    else:
        raise InputError(
            "What can be saved is a Covariance, a JointCovariance or the record of a run, "
            f"not {type(result).__name__}."
        )
    if groups is not None and (joint is None or suffix not in HEPDATA_SUFFIXES):
        raise InputError("`groups` applies only to a joint covariance saved as .zip or .yaml.")

    content: Any
    if suffix == ".json":
        content = to_json(json_file.to_document(result)) + "\n"
    elif suffix in HEPDATA_SUFFIXES:
        from profilecov.formats.hepdata import export as hepdata_export

        pack = hepdata_export.to_zip if suffix == ".zip" else hepdata_export.to_single_file
        content = pack(hepdata_export.to_tables(covariance, joint, groups))
    else:
        content = csv_file.to_csv(covariance) if suffix == ".csv" else csv_file.to_npy(covariance)
    write_atomically(path, content)


def output_suffix(path: PathLike, suffixes: Sequence[str] = SUFFIXES) -> str:
    """The suffix of a file to be saved. Call it first to refuse a wrong one before long work."""
    suffix = os.path.splitext(label(path))[1].lower()
    if suffix not in suffixes:
        every = ".json, .csv, .npy, or, for HEPData, .zip or .yaml"
        choices = every if suffixes == SUFFIXES else " or ".join(suffixes)
        raise InputError(f"{label(path)}: the suffix chooses the format. Use {choices}.")
    return suffix
