"""`load`, `load_values` and `save`."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from profilecov.errors import InputError, naming
from profilecov.formats import export, native
from profilecov.formats.options import Options, words, words_or_numbers
from profilecov.formats.reading import read_covariance, read_measurement
from profilecov.formats.record import Record
from profilecov.formats.sources import open_source
from profilecov.formats.text import PathLike, label, to_json, write_atomically
from profilecov.gaussian.arrays import Array
from profilecov.gaussian.breakdown import Groups
from profilecov.gaussian.covariance import Covariance
from profilecov.gaussian.joint import JointCovariance

Patterns: TypeAlias = str | Sequence[str]
Numbers: TypeAlias = PathLike | Sequence[PathLike] | ArrayLike | Mapping[str, float]

SUFFIXES = (".json", ".csv", ".npy", ".zip", ".yaml", ".yml")
_HEPDATA_SUFFIXES = SUFFIXES[3:]


def load(
    path: PathLike,
    *,
    joint: bool | None = False,
    table: str | None = None,
    column: Patterns | int = (),
    values: Numbers | None = None,
    errors: Numbers | None = None,
    correlated: Patterns = (),
    uncorrelated: Patterns = (),
    ignore: Patterns = (),
    percent: bool | None = None,
    kind: str | None = None,
) -> Covariance | JointCovariance:
    """Read a saved result, a HEPData table, a plain matrix or a table of uncertainties.

    A table of labelled errors gives a `JointCovariance`. A matrix with no central values gives a
    `Covariance` that can be checked for stability and regularised, but refuses to act as a
    measurement. Where an option is needed, the error says so.

    Parameters
    ----------
    path
        A file, which may be gzipped; a HEPData folder or archive; or "-" for standard input.
    joint
        Ask for the joint covariance of a saved run, in place of the regularised one of B.
        None takes it if the file has one.
    table
        The name of a table in a HEPData submission.
    column
        One of several dependent variables: its header, a qualifier or its number from 1. If a
        matrix and its values both have several, give the matrix's and then the values'.
    values
        The central values for a matrix: files, tables of the same submission, or numbers.
    errors
        The errors that a matrix stands for: labels from the table in `values` or, if that has
        none, a file or numbers.
    correlated, uncorrelated
        Labels or patterns of the errors that move all bins together, and each bin by itself.
    ignore
        Labels or patterns of errors to leave out.
    percent
        Whether errors written without a % sign are percentages of the values.
    kind
        What a matrix is: "covariance", "correlation", "relative" (a covariance divided by the
        values) or "inverse" (of a covariance).
    """
    options = Options(
        table=None if table is None else str(table),
        column=words(column),
        values=words_or_numbers(values),
        errors=words_or_numbers(errors),
        correlated=words(correlated),
        uncorrelated=words(uncorrelated),
        ignore=words(ignore),
        percent=percent,
        kind=kind,
    )
    with _reading(path):
        source = open_source(path, joint=joint is None or joint)
        result = read_covariance(source, options, os.path.basename(path) or label(path))
        if joint and not isinstance(result, JointCovariance):
            raise InputError(
                "holds a covariance with no nuisance parameters. A joint covariance comes from "
                "a saved run or from a table of labelled errors."
            )
        return result


def load_values(
    path: PathLike, *, table: str | None = None, column: str | int | None = None
) -> dict[str, float] | Array:
    """Read central values, such as a prediction: by name, or as an array if there are no names.

    The file is a column of numbers, a table with a column of names, or anything with central
    values that `load` reads. `table` and `column` are as for `load`.
    """
    options = Options(None if table is None else str(table), words(column), ignore=("*",))
    with _reading(path):
        found = read_measurement(open_source(path), options)
    if found.names is None:
        return found.values
    return dict(zip(found.names, found.values.tolist(), strict=True))


@contextmanager
def _reading(path: PathLike) -> Iterator[None]:
    with naming(label(path)):
        try:
            with np.errstate(over="raise", invalid="raise"):
                yield
        except FloatingPointError as error:
            raise InputError("has numbers too large to compute with. Change the units.") from error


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
    if groups is not None and (joint is None or suffix not in _HEPDATA_SUFFIXES):
        raise InputError("`groups` applies only to a joint covariance saved as .zip or .yaml.")

    content: Any
    if suffix == ".json":
        content = to_json(native.to_document(result)) + "\n"
    elif suffix in _HEPDATA_SUFFIXES:
        from profilecov.formats import hepdata_export

        pack = hepdata_export.to_zip if suffix == ".zip" else hepdata_export.to_single_file
        content = pack(hepdata_export.to_tables(covariance, joint, groups))
    else:
        content = export.to_csv(covariance) if suffix == ".csv" else export.to_npy(covariance)
    write_atomically(path, content)


def output_suffix(path: PathLike) -> str:
    """The suffix of a file to be saved. Call it first to refuse a wrong one before long work."""
    suffix = os.path.splitext(label(path))[1].lower()
    if suffix not in SUFFIXES:
        raise InputError(
            f"{label(path)}: the suffix chooses the format. Use .json, .csv, .npy, or, for "
            "HEPData, .zip or .yaml."
        )
    return suffix
