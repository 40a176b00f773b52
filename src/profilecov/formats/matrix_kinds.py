"""From a square of numbers to a covariance: what kind it is, and which errors it stands for."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from profilecov.errors import InputError, listing
from profilecov.formats.bare import BareCorrelation, BareMatrix
from profilecov.formats.content import Matrix, Measurement, counted, matched_rows
from profilecov.formats.fields import restored_report
from profilecov.formats.options import LoadOptions
from profilecov.formats.uncertainties import STATISTICAL, described_by_matrix, with_errors
from profilecov.gaussian.arrays import Array
from profilecov.gaussian.covariance import Covariance
from profilecov.gaussian.joint import JointCovariance

_INVERSE = re.compile(r"inv(erse|erted)?([\W_]+of)?([\W_]+the)?[\W_]*(cov|matrix)|cov[a-z]*_?inv")
_RELATIVE = re.compile(r"(rel|frac)[a-z]{0,7}[\W_]*(cov|error matrix)")
_UNIT_DIAGONAL = 2e-3  # A correlation computed from rounded numbers can be 0.999.
_SAME_ERROR = 0.05  # Errors are often quoted to two digits.
_OTHER_ERROR = 2.0  # Rounding to one digit stays within this factor.


def interpret(
    matrix: Matrix, options: LoadOptions, file_name: str, read: Callable[[Any, str], Measurement]
) -> Covariance | JointCovariance:
    """Put a matrix together with its values and errors, which `read` fetches for an option."""
    measurement = matrix.measurement
    if measurement is not None:
        options.refuse("values", "this file has central values of its own")
    elif options.values is not None:
        measurement = read(options.values, "values")
        matrix, measurement = _aligned(matrix, measurement)
    kind = _kind(matrix, options, "" if measurement is None else file_name)
    # Checked before any scaling, so that a message quotes the file's own numbers.
    numbers = Covariance(matrix.numbers, None, matrix.names).matrix
    names = matrix.names if measurement is None else measurement.names or matrix.names
    if measurement is not None:
        measurement = replace(measurement, names=names)
    errors = {} if measurement is None else measurement.errors

    scale, used = np.ones(len(numbers)), []
    if kind == "inverse":
        whitening = Covariance(numbers, None, names).whiten(np.eye(len(numbers)))
        numbers = whitening.T @ whitening
    elif kind == "relative":
        if measurement is None:
            raise InputError("a relative covariance needs its central values. Give `values`.")
        scale = measurement.values
    elif kind == "correlation":
        numbers = numbers if matrix.report else _as_fractions(numbers, names)
        if errors:
            used = _errors_of_correlation(list(errors), matrix.text, options)
            scale = _quadrature(errors, used)
        elif options.errors is not None:
            scale = _given_errors(replace(matrix, names=names), measurement, options, read)
        elif measurement is not None:
            raise InputError(
                "this is a correlation matrix, and the values have no errors. Give `errors`, or "
                "set `kind` to 'covariance' if it is one."
            )
    scaling = np.outer(scale, scale)
    numbers = numbers * scaling
    if kind != "correlation":
        if measurement is not None and errors:
            used = _errors_of_covariance(np.sqrt(np.diag(numbers)), measurement, options)
        else:
            options.refuse("errors", "this is a covariance, which holds its errors")

    if measurement is not None and len(used) < len(errors):
        return with_errors(measurement, options, numbers, used)
    options.refuse("correlated uncorrelated", "there are no errors besides those of the matrix")
    report = matrix.report and restored_report(
        matrix.report[0], matrix.report[1] * scaling, numbers
    )
    if measurement is None:
        options.refuse("ignore percent", "there are no central values")
        bare = BareCorrelation if kind == "correlation" and options.errors is None else BareMatrix
        return bare(numbers, None, names, regularization=report)
    return Covariance(numbers, measurement.values, names, regularization=report)


def _aligned(matrix: Matrix, measurement: Measurement) -> tuple[Matrix, Measurement]:
    """The same bins in the same order: the values', if the matrix has no order of its own."""
    if _lacks_last_bin(matrix, measurement):
        measurement = measurement.rows(range(len(matrix.numbers)))
    rows = matched_rows(matrix, measurement, "values")
    if matrix.bins and matrix.names:
        order = np.argsort(rows)
        block = np.ix_(order, order)
        matrix = replace(
            matrix,
            numbers=matrix.numbers[block],
            names=tuple(matrix.names[row] for row in order),
            bins=[matrix.bins[row] for row in order],
            report=matrix.report and (matrix.report[0], matrix.report[1][block]),
        )
        rows = sorted(rows)
    return matrix, measurement.rows(rows)


def _lacks_last_bin(matrix: Matrix, measurement: Measurement) -> bool:
    """Whether the diagonal shows that a numbered covariance omits the bin that a sum rule fixes."""
    size = len(matrix.numbers)
    is_numbered = matrix.bins and counted(matrix.bins) and measurement.in_order
    if not (is_numbered and measurement.errors and len(measurement.values) == size + 1):
        return False
    quoted = _quadrature(measurement.errors, list(measurement.errors))
    own = np.sqrt(np.abs(np.diag(matrix.numbers)))
    could_be_another = _mismatch(quoted[-1], own[-1]) <= _SAME_ERROR
    return bool(_mismatch(quoted[:-1], own).max() <= _SAME_ERROR and not could_be_another)


def _mismatch(quoted: Array, own: Array) -> Array:
    tiny = np.finfo(float).tiny
    return np.abs(np.log(quoted + tiny) - np.log(own + tiny))


def _unit(numbers: Array) -> float | None:
    """1 or 100, if that is all the diagonal holds apart from empty bins."""
    diagonal = np.diag(numbers)[np.diag(numbers) != 0]
    fitting = (u for u in (1.0, 100.0) if np.all(np.abs(diagonal / u - 1) < _UNIT_DIAGONAL))
    return next(fitting, None) if diagonal.size else None


def _kind(matrix: Matrix, options: LoadOptions, file_name: str) -> str:
    text, has_unit_diagonal = matrix.text.lower(), _unit(matrix.numbers) is not None
    if matrix.report:
        options.refuse("kind", "this file says what it holds")
        return "correlation" if "correlation" in text else "covariance"
    if options.kind:
        return options.kind
    # Alone, a relative covariance has the same correlations, so there is nothing to ask.
    doubts = {"inverse": _INVERSE} | ({"relative": _RELATIVE} if file_name else {})
    for kind, pattern in doubts.items():
        if pattern.search(f"{text} {file_name.lower()}"):
            raise InputError(
                f"its name or title suggests that this covariance is {kind}. Set `kind` to "
                f"'{kind}' if so, or to 'covariance' if not."
            )
    if ("covariance" in text) == ("correlation" in text):
        return "correlation" if has_unit_diagonal else "covariance"
    return "correlation" if "correlation" in text else "covariance"


def _as_fractions(numbers: Array, names: Sequence[str] | None) -> Array:
    unit = _unit(numbers)
    if unit is None:
        raise InputError(
            "is called a correlation matrix, but its diagonal is not all 1 or all 100. Correct "
            "the diagonal, or set `kind` to 'covariance' if it is one."
        )
    row, column = divmod(int(np.abs(numbers).argmax()), len(numbers))
    if abs(numbers[row, column]) > unit * (1 + _UNIT_DIAGONAL):
        pair = listing([names[row], names[column]]) if names else f"rows {row + 1} and {column + 1}"
        raise InputError(
            f"the correlation of {pair} is {numbers[row, column]:g}, beyond the diagonal's "
            f"{unit:g}. Correct that entry."
        )
    return numbers / unit


def _quadrature(errors: dict[str, Array], labels: Sequence[str]) -> Array:
    return np.linalg.norm([errors[label] for label in labels], axis=0)


def _named_errors(labels: Sequence[str], options: LoadOptions) -> list[str]:
    if not isinstance(options.errors, tuple):
        raise InputError(
            f"the values have errors of their own, {listing(labels)}. Give one of these labels "
            "as `errors`, or set `ignore` to '*'."
        )
    return described_by_matrix(options.errors, labels)


def _errors_of_correlation(labels: list[str], text: str, options: LoadOptions) -> list[str]:
    if options.errors is not None:
        return _named_errors(labels, options)
    is_partial = re.search(r"\b(stat|sys)", text.lower()) and "total" not in text.lower()
    if len(labels) > 1 or (is_partial and not STATISTICAL.fullmatch(labels[0])):
        raise InputError(
            f"the file does not say which of the errors {listing(labels)} this correlation "
            "matrix goes with. Name them in `errors`; '*' stands for all of them."
        )
    return labels


def _errors_of_covariance(own: Array, measurement: Measurement, options: LoadOptions) -> list[str]:
    """The labels that a covariance holds, checked against its diagonal."""
    labels = list(measurement.errors)

    def mismatch(chosen: Sequence[str]) -> Array:
        return _mismatch(_quadrature(measurement.errors, chosen), own)

    if options.errors is not None:
        used = _named_errors(labels, options)
        if mismatch(used).max() <= np.log(_OTHER_ERROR):
            return used
    else:
        used = labels
        stat = [label for label in labels if STATISTICAL.fullmatch(label)]
        is_only_stat = stat and mismatch(stat).sum() < mismatch(labels).sum()
        if mismatch(labels).max() <= _SAME_ERROR and not is_only_stat:
            return labels
    row = mismatch(used).argmax()
    name = measurement.names[row] if measurement.names else f"row {row + 1}"
    raise InputError(
        f"the matrix gives '{name}' an error of {own[row]:.4g}, but {listing(used)} come to "
        f"{_quadrature(measurement.errors, used)[row]:.4g}. Name in `errors` those that the "
        "matrix holds, or set `ignore` to '*' to take the matrix alone."
    )


def _given_errors(
    matrix: Matrix,
    measurement: Measurement | None,
    options: LoadOptions,
    read: Callable[[Any, str], Measurement],
) -> Array:
    given = read(options.errors, "errors")
    if given.errors:
        raise InputError("`errors` names a table of values with errors. Give it as `values`.")
    errors = given.values[matched_rows(matrix, given, "errors")]
    if errors.min() < 0:
        raise InputError(f"`errors` holds {errors.min():g}, but an error cannot be negative.")
    if options.percent and measurement is not None:
        return errors * np.abs(measurement.values) / 100
    return errors
