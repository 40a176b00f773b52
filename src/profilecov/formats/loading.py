"""`load` and `load_values`, and the one message in which they ask all their questions."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any, TypeAlias, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from profilecov.errors import InputError, naming
from profilecov.formats.options import LoadOptions, OpenQuestionsError, Question, is_given
from profilecov.formats.own.opening import Saved
from profilecov.formats.reading import Reader
from profilecov.formats.text import PathLike, label
from profilecov.gaussian.arrays import Array
from profilecov.gaussian.covariance import Covariance
from profilecov.gaussian.joint import JointCovariance
from profilecov.gaussian.surrogate import Surrogate

Patterns: TypeAlias = str | Sequence[str]
Paths: TypeAlias = PathLike | Sequence[PathLike]
Numbers: TypeAlias = Paths | ArrayLike | Mapping[str, float]
T = TypeVar("T")

_MOST_QUESTIONS = 30


def load(
    path: PathLike,
    *,
    joint: bool | None = False,
    surrogate: bool = False,
    table: Patterns | None = None,
    column: str | int | Sequence[str | int] = (),
    values: Numbers | None = None,
    errors: Numbers | None = None,
    sources: Paths = (),
    correlated: Patterns = (),
    uncorrelated: Patterns = (),
    ignore: Patterns = (),
    percent: bool | None = None,
    sources_percent: bool | None = None,
    kind: str | None = None,
) -> Covariance | JointCovariance | Surrogate:
    """Read a saved result, a HEPData table, a plain matrix or a table of uncertainties.

    A table of labelled errors gives a `JointCovariance`. A matrix with no central values gives a
    `Covariance` that can be checked for stability and regularised, but refuses to act as a
    measurement. What the file cannot tell is asked in one error, with a call that answers it.

    Parameters
    ----------
    path
        A file, which may be gzipped; a HEPData folder or archive; or "-" for standard input.
    joint
        Ask for the joint covariance of a saved run, in place of the regularised, profiled one.
        None takes it if the file has one.
    surrogate
        Ask for the surrogate of a saved run.
    table
        A table of a HEPData submission. Several tables of values are stacked. Several matrices
        are joined: one for each table in `values`, or one for each pair (AA, AB, BB).
    column
        One of several dependent variables: its header, a qualifier or its number from 1. Several
        are stacked. If a matrix and its values both have several, give the matrix's first.
    values
        The central values for a matrix: files, tables of the same submission, or numbers.
    errors
        The errors that a matrix stands for: labels from the table in `values` or, if that has
        none, a file or numbers.
    sources
        Separate tables of errors by bin and source: files, or tables of the same submission.
    correlated, uncorrelated
        Labels or patterns of the errors that move all bins together, and each bin by itself.
    ignore
        Labels or patterns of errors to leave out.
    percent, sources_percent
        Whether errors written without a % sign are percentages of the values: those beside the
        values, and those in `sources`.
    kind
        What a matrix is: "covariance", "correlation", "relative" (a covariance divided by the
        values) or "inverse" (of a covariance).
    """
    several = {"table": table, "column": column, "sources": sources, "ignore": ignore}
    several |= {"correlated": correlated, "uncorrelated": uncorrelated}
    options = LoadOptions(
        values=_words_or_numbers(values),
        errors=_words_or_numbers(errors),
        percent=percent,
        sources_percent=sources_percent,
        kind=kind,
        **{name: _words(given) for name, given in several.items()},
    )
    with _reading(path):
        reader = Reader(path, as_tables=bool(options.table))
        if isinstance(reader.source, Saved):
            saved = reader.source.choose(joint=joint, surrogate=surrogate)
            return _asking(partial(reader.completed, saved), options, "load", path)
        if surrogate:
            raise InputError("holds no surrogate. One comes from a file that profilecov saved.")
        result = _asking(reader.covariance, options, "load", path, joint=joint or None)
        if joint and not isinstance(result, JointCovariance):
            raise InputError(
                "holds a covariance with no nuisance parameters. A joint covariance comes from "
                "a saved run or from a table of labelled errors."
            )
        return result


def load_values(
    path: PathLike,
    *,
    table: Patterns | None = None,
    column: str | int | Sequence[str | int] | None = None,
) -> dict[str, float] | Array:
    """Read central values, such as a prediction: by name, or as an array if there are no names.

    The file is a column of numbers, columns `x y`, a table with a column of names, or anything
    with central values that `load` reads. `table` and `column` are as for `load`.
    """
    options = LoadOptions(_words(table), _words(column))
    with _reading(path):
        reader = Reader(path, as_tables=bool(options.table))
        found = _asking(reader.values, options, "load_values", path)
    if found.names is None:
        return found.values
    return dict(zip(found.names, found.values.tolist(), strict=True))


def _asking(
    read: Callable[[LoadOptions], T],
    options: LoadOptions,
    function: str,
    path: PathLike,
    **others: Any,
) -> T:
    """Read a file. After a question, go on with its likeliest answer only to find the next."""
    questions: list[str] = []
    answers: dict[str, Any] = {}
    obstacle = ""
    while len(questions) < _MOST_QUESTIONS:
        try:
            result = read(replace(options, **answers))
        except InputError as error:
            if isinstance(error, Question) and str(error) not in questions:
                questions.append(str(error))
                answers |= {
                    name: given for name, given in error.proposal.items() if is_given(given)
                }
                continue
            if not questions:
                raise
            obstacle = f"\nWith the answers below, this is still in the way: {error}"
        if not questions:
            return result
        break
    summary = questions[0]
    if len(questions) > 1:
        summary = "there are several questions." + "".join(
            f"\n{number}. {question}" for number, question in enumerate(questions, 1)
        )
    summary += f"{obstacle}\nThese answers are only the likeliest, so check each against the paper:"
    given = {**vars(options), **answers, **others}
    listed = [f"{name}={_spelled(item)!r}" for name, item in given.items() if is_given(item)]
    call = f"pc.{function}({', '.join([repr(os.fspath(path)), *listed])})"
    raise OpenQuestionsError(summary, call, answers)


def _words(given: Any) -> tuple[str, ...]:
    """An option that takes one name or several, as a tuple. The number 2 becomes "#2"."""
    if given is None:
        return ()
    items = given if isinstance(given, list | tuple | set | frozenset) else [given]
    return tuple(f"#{item}" if isinstance(item, int) else str(item) for item in items)


def _words_or_numbers(given: Any) -> Any:
    """Names and paths as a tuple, and numbers as anything but a tuple."""
    if isinstance(given, str | os.PathLike):
        return (os.fspath(given),)
    if not isinstance(given, list | tuple):
        return given
    if all(isinstance(item, str | os.PathLike) for item in given):
        return tuple(map(os.fspath, given)) or None
    return list(given)


def _spelled(option: Any) -> Any:
    """An option as a user would write it."""
    if hasattr(option, "keys"):
        return {str(name): _spelled(option[name]) for name in option.keys()}  # noqa: SIM118
    if not isinstance(option, tuple):
        plain = option.tolist() if hasattr(option, "tolist") else option
        return list(map(_spelled, plain)) if isinstance(plain, list) else plain
    items = [int(item[1:]) if item[:1] == "#" and item[1:].isdecimal() else item for item in option]
    return items[0] if len(items) == 1 else items


@contextmanager
def _reading(path: PathLike) -> Iterator[None]:
    with naming(label(path)):
        try:
            with np.errstate(over="raise", invalid="raise"):
                yield
        except FloatingPointError as error:
            raise InputError("has numbers too large to compute with. Change the units.") from error
