"""`load` and `load_values`."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from profilecov.errors import InputError, naming
from profilecov.formats.detection import open_source
from profilecov.formats.options import LoadOptions, words, words_or_numbers
from profilecov.formats.reading import read_covariance, read_measurement
from profilecov.formats.text import PathLike, label
from profilecov.gaussian.arrays import Array
from profilecov.gaussian.covariance import Covariance
from profilecov.gaussian.joint import JointCovariance

Patterns: TypeAlias = str | Sequence[str]
Numbers: TypeAlias = PathLike | Sequence[PathLike] | ArrayLike | Mapping[str, float]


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
    options = LoadOptions(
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
    options = LoadOptions(None if table is None else str(table), words(column), ignore=("*",))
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
