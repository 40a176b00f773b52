"""From a square of numbers to a covariance: what kind it is, and which errors it stands for."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from profilecov.arrays import Array
from profilecov.covariances.covariance import Covariance, JointCovariance
from profilecov.errors import InputError, listing
from profilecov.formats.options import LoadOptions, Question
from profilecov.formats.tables.matrix import Matrix
from profilecov.formats.tables.measurement import SAME_ERROR, Measurement, mismatch
from profilecov.formats.tables.shifts import chosen
from profilecov.formats.tables.table import Side
from profilecov.formats.uncertainties import (
    STAT_AND_SYS,
    is_statistical,
    measured,
    with_errors,
    words_of,
)

_INVERSE = re.compile(r"inv(erse|erted)?([\W_]+of)?([\W_]+the)?[\W_]*(cov|matrix)|cov[a-z]*_?inv")
_RELATIVE = re.compile(r"(rel|frac)[a-z]{0,7}[\W_]*(cov|error matrix)")
_TOTAL = re.compile(rf"\btot(al)?\W*(unc|err|cor|cov|$)|{STAT_AND_SYS.pattern}", re.IGNORECASE)
_NEGATION = re.compile(r"exclud|except|without|\bnot?\b|\bnon\W", re.IGNORECASE)
_UNIT_DIAGONAL = 2e-3  # A correlation computed from rounded numbers can be 0.999.
_OTHER_ERROR = np.log(2)  # Rounding to one digit stays within this factor.
# Errors that a table prints to one digit can be off by this share.
_ROUGHLY = 0.2


def aligned(matrix: Matrix, measurement: Measurement) -> Matrix:
    """A matrix with its values: in their order, if it has none of its own."""
    if measurement.lacks_last_bin(matrix.side, np.diag(matrix.numbers)):
        measurement = measurement.rows(range(matrix.side.size))
    rows = measurement.matched_rows(matrix.side, "values")
    order = np.arange(len(rows)) if matrix.side.is_ordered else np.argsort(rows)
    measurement = measurement.rows([rows[row] for row in order])
    names = measurement.names or (
        matrix.side.names and tuple(matrix.side.names[row] for row in order)
    )
    numbers = matrix.numbers[np.ix_(order, order)]
    return Matrix(
        numbers, Side.of(len(rows), names), matrix.text, replace(measurement, names=names)
    )


def interpret(
    matrix: Matrix, options: LoadOptions, given_errors: Callable[[], Measurement]
) -> Covariance | JointCovariance:
    """Put a matrix together with its errors: labels of its values, or else `given_errors`."""
    measurement, names, kind = matrix.measurement, matrix.side.names, _kind(matrix, options)
    # Checked before any scaling, so that a message quotes the file's own numbers.
    checked = Covariance(matrix.numbers, None, names)
    numbers = checked.matrix
    if kind == "inverse":
        whitening = checked.whiten(np.eye(len(numbers)))
        numbers = whitening.T @ whitening
    elif kind == "correlation":
        numbers = _as_fractions(numbers, names)
    scale, used = scale_of(replace(matrix, numbers=numbers), kind, options, given_errors)
    numbers = numbers * np.outer(scale, scale)
    is_called_stat = _errors_called(matrix.text) == {"stat"}
    if measurement is not None and len(used) < len(measurement.errors):
        return with_errors(measurement, options, numbers, used)
    options.refuse("correlated uncorrelated", "there are no errors besides those of the matrix")
    if measurement is not None:
        is_stat = all(map(is_statistical, used)) if used else is_called_stat
        return measured(numbers, measurement)._with_origin(is_statistical=is_stat)
    options.refuse("ignore percent", "there are no central values")
    errors_known = kind != "correlation" or options.errors is not None
    alone = Covariance(numbers, None, names, errors_known=errors_known)
    return alone._with_origin(is_statistical=is_called_stat)


def scale_of(
    matrix: Matrix, kind: str, options: LoadOptions, given_errors: Callable[[], Measurement]
) -> tuple[Array, list[str]]:
    """What to multiply each row and column by, and the labelled errors that the matrix holds."""
    measurement, scale = matrix.measurement, np.ones(matrix.side.size)
    if kind == "relative":
        if measurement is None:
            raise InputError("a relative covariance needs its central values. Give `values`.")
        scale = measurement.values
    if measurement is not None and measurement.errors:
        if kind == "correlation":
            used = _errors_of_correlation(measurement, matrix.text, options)
            return measurement.quadrature(used), used
        own = np.sqrt(np.diag(matrix.numbers)) * np.abs(scale)
        return scale, _errors_of_covariance(own, measurement, matrix.text, options)
    if kind != "correlation":
        options.refuse("errors", "this is a covariance, which holds its errors")
    elif options.errors is not None:
        given = given_errors()
        if given.errors:
            raise InputError("`errors` names a table of values with errors. Give it as `values`.")
        scale = given.values[given.matched_rows(matrix.side, "errors")]
        if scale.min() < 0:
            raise InputError(f"`errors` holds {scale.min():g}, but an error cannot be negative.")
        if options.percent and measurement is not None:
            scale = scale * np.abs(measurement.values) / 100
    elif measurement is not None:
        raise InputError(
            "this is a correlation matrix, and the values have no errors. Give `errors`, or "
            "set `kind` to 'covariance' if it is one."
        )
    return scale, []


def _unit(numbers: Array) -> float | None:
    """1 or 100, if that is all the diagonal holds apart from empty bins."""
    diagonal = np.diag(numbers)[np.diag(numbers) != 0]
    fitting = (u for u in (1.0, 100.0) if np.all(np.abs(diagonal / u - 1) < _UNIT_DIAGONAL))
    return next(fitting, None) if diagonal.size else None


def _kind(matrix: Matrix, options: LoadOptions) -> str:
    if options.kind:
        return options.kind
    text, unit, measurement = matrix.text.lower(), _unit(matrix.numbers), matrix.measurement
    # Alone, a relative covariance has the same correlations, so there is nothing to ask.
    doubts = {"inverse": _INVERSE} | ({"relative": _RELATIVE} if measurement else {})
    for kind, pattern in doubts.items():
        if pattern.search(text):
            raise Question(
                f"its title suggests that this covariance is {kind}. Set `kind` to '{kind}' if "
                "so, or to 'covariance' if not.",
                kind=kind,
            )
    if ("covariance" in text) == ("correlation" in text):
        lacks_diagonal = matrix.numbers.any() and not np.diag(matrix.numbers).any()
        return "correlation" if unit or lacks_diagonal else "covariance"
    if "correlation" in text:
        return "correlation"
    has_errors = measurement is not None and (measurement.errors or measurement.ignored)
    if unit and (has_errors or options.errors is not None):
        quoted = measurement.quadrature(list(measurement.errors)) if measurement else np.zeros(1)
        if mismatch(quoted, np.sqrt(unit)).max() > SAME_ERROR:
            raise Question(
                f"is called a covariance, but its diagonal is all {unit:g}. Set `kind` to "
                "'correlation' if it holds correlations, or to 'covariance' if not.",
                kind="correlation",
            )
    return "covariance"


def _as_fractions(numbers: Array, names: Sequence[str] | None) -> Array:
    unit = _unit(numbers)
    if unit is None:
        raise InputError(
            "seems to be a correlation matrix, but its diagonal is not all 1 or all 100. Add or "
            "correct the diagonal, or set `kind` to 'covariance' if it is one."
        )
    row, column = divmod(int(np.abs(numbers).argmax()), len(numbers))
    if abs(numbers[row, column]) > unit * (1 + _UNIT_DIAGONAL):
        pair = listing([names[row], names[column]]) if names else f"rows {row + 1} and {column + 1}"
        raise InputError(
            f"the correlation of {pair} is {numbers[row, column]:g}, beyond the diagonal's "
            f"{unit:g}. Correct that entry."
        )
    return numbers / unit


def _named_errors(labels: Sequence[str], options: LoadOptions) -> list[str]:
    if not isinstance(options.errors, tuple):
        raise Question(
            f"the values have errors of their own, {listing(labels)}. To use the numbers in "
            "`errors` instead, leave those out with `ignore`.",
            ignore=("*",),
        )
    return chosen(options.errors, labels)


def _usual_choices(measurement: Measurement) -> list[list[str]]:
    """The errors that a matrix may hold: all, the statistical ones, the others, and so on."""
    labels = list(measurement.errors)
    stat = list(filter(is_statistical, labels))
    sys = [label for label in labels if label not in stat]
    wholes = [labels, stat, sys]
    without_luminosity = [
        [label for label in each if "lumi" not in label.lower()] for each in wholes
    ]
    return [*wholes, *without_luminosity, *([label] for label in labels)]


def _errors_called(text: str) -> set[str]:
    """Which of "stat", "sys" and "total" a title says that its matrix holds."""
    if _NEGATION.search(text):
        return set()
    parts = words_of(STAT_AND_SYS.sub("", text)) & {"stat", "sys"}
    return parts | ({"total"} if _TOTAL.search(text) else set())


def _errors_of_correlation(measurement: Measurement, text: str, options: LoadOptions) -> list[str]:
    labels, stat, sys, *_ = _usual_choices(measurement)
    if options.errors is not None:
        return _named_errors(labels, options)
    said = _errors_called(text)
    is_partial = said and said != {"total"}
    if len(labels) > 1 or (is_partial and said != ({"stat"} if stat else set())):
        named = {"stat": stat, "sys": sys}[min(said)] if is_partial and len(said) == 1 else []
        # Whether a total or a systematic error includes the luminosity varies between papers.
        is_whole = said == {"total"} and not any("lumi" in label.lower() for label in labels)
        raise Question(
            f"the values have the errors {listing(labels)}. Name in `errors` those that this "
            "correlation matrix goes with; '*' stands for all of them.",
            errors=("*",) if is_whole else tuple(named or stat or ["*"]),
        ).unless(is_whole or len(named) == 1 < len(labels), [*labels, "*"])
    return labels


def _errors_of_covariance(
    own: Array, measurement: Measurement, text: str, options: LoadOptions
) -> list[str]:
    """The labels that a covariance holds, checked against its diagonal."""

    def off(labels: Sequence[str], errors: Array = own) -> Array:
        return mismatch(measurement.quadrature(labels), errors)

    choices = _usual_choices(measurement)
    used = choices[0] if options.errors is None else _named_errors(choices[0], options)
    best = min(filter(None, choices), key=lambda labels: off(labels).sum())
    if options.errors is not None and off(used).max() <= _OTHER_ERROR:
        return used
    if off(used).max() <= SAME_ERROR and (best == used or best != choices[1]):
        return used
    row = off(used).argmax()
    name = measurement.names[row] if measurement.names else f"row {row + 1}"
    found = (
        f"the matrix gives '{name}' an error of {own[row]:.4g}, but {listing(used)} come to "
        f"{measurement.quadrature(used)[row]:.4g}."
    )
    if _errors_called(text) == {"stat"} and not choices[1]:
        raise InputError(
            f"{found} The matrix is called statistical, so it lacks part of that error. To load "
            "just its part, leave out all of the table's errors with `ignore`."
        )
    if off(best).max() <= _OTHER_ERROR:
        proposal = ("*",) if best == choices[0] else tuple(best)
        raise Question(
            f"{found} Name in `errors` those that the matrix holds.", errors=proposal
        ).unless(np.median(off(best)) <= SAME_ERROR, [*choices[0], "*"])
    relative = own * np.abs(measurement.values)
    if not options.kind and min(off(labels, relative).max() for labels in choices) <= _ROUGHLY:
        raise Question(
            f"{found} If it is divided by the values, say so with `kind`.", kind="relative"
        )
    raise InputError(
        f"{found} No usual choice of `errors` fits. Check that these are the right values, in the "
        "right order and units, and set `kind` if the matrix is no plain covariance. If the "
        "table's errors are beside the point, leave them out with `ignore`."
    )
