"""`load` and `load_values`, and the one message in which they ask all their questions."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any, TypeAlias, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from profilecov.arrays import Array
from profilecov.covariances.covariance import Covariance, JointCovariance
from profilecov.errors import InputError, checking_options, naming
from profilecov.files import STANDARD_INPUT, PathLike, label
from profilecov.formats.options import BLANK, LoadOptions, OpenQuestionsError, Question, is_given
from profilecov.formats.own.opening import Saved
from profilecov.formats.reading import Reader
from profilecov.names import Patterns
from profilecov.surrogates.result import Surrogate

Paths: TypeAlias = PathLike | Sequence[PathLike]
Numbers: TypeAlias = Paths | ArrayLike | Mapping[str, float]
T = TypeVar("T")

# More than any file raises. It ends a chain in which each trial answer leads to a new question.
_MOST_QUESTIONS = 30


@checking_options
def load(
    path: Paths,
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
    measurement. What the file cannot tell is asked in one error. That ends in a call with the
    answers that the file suggests, and `...` for the others.

    Parameters
    ----------
    path
        A file, which may be gzipped; a HEPData folder or archive; or "-" for standard input.
        Several files are parts of one measurement, as several tables are.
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

    Examples
    --------
    >>> _ = Path("matrix.csv").write_text("name,a,b\\na,4,3\\nb,3,9")
    >>> pc.load("matrix.csv", values={"a": 10, "b": 20}).errors
    array([2., 3.])
    """
    options = LoadOptions(
        table=_words(table),
        column=_words(column),
        values=_words_or_numbers(values),
        errors=_words_or_numbers(errors),
        sources=_words(sources),
        correlated=_words(correlated),
        uncorrelated=_words(uncorrelated),
        ignore=_words(ignore),
        percent=_filled(percent),
        sources_percent=_filled(sources_percent),
        kind=_filled(kind),
    )
    with _reading(path):
        reader = Reader(_paths(path), as_tables=bool(options.table))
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


@checking_options
def load_values(
    path: Paths,
    *,
    table: Patterns | None = None,
    column: str | int | Sequence[str | int] | None = None,
) -> dict[str, float] | Array:
    """Read central values, such as a prediction: by name, or as an array if there are no names.

    The file is a column of numbers, columns `x y`, a table with a column of names, or anything
    with central values that `load` reads. `table` and `column` are as for `load`.

    Examples
    --------
    >>> _ = Path("prediction.csv").write_text("name,value\\na,10\\nb,20")
    >>> pc.load_values("prediction.csv")
    {'a': 10.0, 'b': 20.0}
    """
    options = LoadOptions(_words(table), _words(column))
    with _reading(path):
        reader = Reader(_paths(path), as_tables=bool(options.table))
        found = _asking(reader.values, options, "load_values", path)
    if found.names is None:
        return found.values
    return dict(zip(found.names, found.values.tolist(), strict=True))


def _asking(
    read: Callable[[LoadOptions], T],
    options: LoadOptions,
    function: str,
    path: Paths,
    **others: Any,
) -> T:
    """Read a file. After a question, go on with a trial answer only to find the next."""
    questions: dict[str, Question] = {}
    trials: dict[str, Any] = {}
    obstacle = ""
    while len(questions) < _MOST_QUESTIONS:
        try:
            result = read(replace(options, **trials))
        except InputError as error:
            if isinstance(error, Question) and str(error) not in questions:
                questions[str(error)] = error
                trials |= {name: given for name, given in error.trial.items() if is_given(given)}
                continue
            if not questions:
                raise
            obstacle = f"\nAfter that, this may be in the way: {error}"
        if not questions:
            return result
        break
    summary = next(iter(questions))
    if len(questions) > 1:
        summary = "there are several questions." + "".join(
            f"\n{number}. {question}" for number, question in enumerate(questions, 1)
        )
    answers, blanks = _proposal(list(questions.values()))
    advice = "These answers follow the file's wording, so check them against the paper"
    if blanks:
        advice = f"The file does not say what goes in place of {BLANK}, so look in the paper."
        advice += "".join(f"\n    {blank}" for blank in blanks) + "\nThen use"
    given = {**vars(options), **answers, **others}
    listed = [f"{name}={_spelled(item)!r}" for name, item in given.items() if is_given(item)]
    call = f"pc.{function}({', '.join([repr(_spelled(_paths(path))), *listed])})"
    call = call.replace(repr(BLANK), BLANK)
    raise OpenQuestionsError(f"{summary}{obstacle}\n{advice}:", call, answers)


def _proposal(questions: list[Question]) -> tuple[dict[str, Any], list[str]]:
    """The answers that rest on no trial, and a line with the choices for each blank."""
    answers: dict[str, Any] = {}
    blanks: list[str] = []
    guessed: dict[str, set[str]] = defaultdict(set)
    for question in questions:
        for name, answer in question.answers.items():
            if name == "column" and BLANK in answers.get(name, ()):
                continue  # Columns go by their place in the list, which a blank leaves open.
            if isinstance(answer, tuple):
                # An answer repeats the trials of earlier questions, which may be mere guesses.
                own = [item for item in answer if item not in guessed[name]]
                answer = tuple(dict.fromkeys([*answers.get(name, ()), *own]))
                guessed[name].update(set(question.trial.get(name, ())) - set(answer))
            answers[name] = answer
        if question.choices:
            names = " or ".join(f"`{name}`" for name in question.answers)
            blanks.append(f"{names}: {question.choices}")
        if BLANK in answers.get("table", ()):
            break  # The questions that follow are about a table that may not be the one.
    return {name: answer for name, answer in answers.items() if is_given(answer)}, blanks


def _filled(given: Any) -> Any:
    """None for a blank that was left in a proposed call."""
    return None if given is ... or (isinstance(given, str) and given == BLANK) else given


def _paths(path: Paths) -> tuple[str, ...]:
    listed: list[Any] = list(path) if isinstance(path, list | tuple) else [path]
    if not listed:
        raise InputError("The list of files is empty. Give at least one.")
    return tuple(STANDARD_INPUT if each == STANDARD_INPUT else label(each) for each in listed)


def _words(given: Any) -> tuple[str, ...]:
    """An option that takes one name or several, as a tuple. The number 2 becomes "#2"."""
    listed = given if isinstance(given, list | tuple | set | frozenset) else [given]
    items = (item for item in listed if _filled(item) is not None)
    return tuple(f"#{item}" if isinstance(item, int) else str(item) for item in items)


def _words_or_numbers(given: Any) -> Any:
    """Names and paths as a tuple, and numbers as anything but a tuple."""
    given = _filled(given)
    if isinstance(given, str | os.PathLike):
        return (os.fspath(given),)
    if not isinstance(given, list | tuple):
        return given
    given = [item for item in given if item is None or _filled(item) is not None]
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
def _reading(path: Paths) -> Iterator[None]:
    with naming(", ".join(map(label, _paths(path)))):
        try:
            with np.errstate(over="raise", invalid="raise"):
                yield
        except FloatingPointError as error:
            raise InputError("has numbers too large to compute with. Change the units.") from error
