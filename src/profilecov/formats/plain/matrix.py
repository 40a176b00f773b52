"""A matrix in delimited text: square or triangular, among labels, titles and comments."""

import re
from collections.abc import Sequence
from itertools import product

import numpy as np

from profilecov.errors import InputError, listing
from profilecov.formats.options import LoadOptions, Question
from profilecov.formats.plain.cells import Row, is_figure, number_at, to_number, unprotected
from profilecov.formats.plain.table import ERROR, VALUE, has_header, table_of_values
from profilecov.formats.tables.bins import Side, counted, name_keys
from profilecov.formats.tables.matrix import Matrix
from profilecov.formats.tables.measurement import Measurement, measurements
from profilecov.gaussian.arrays import Array

_TITLE = re.compile(r"covariance|correlation|matrix", re.IGNORECASE)
_NO_DIAGONAL = "If it is a triangle of correlations without its diagonal, add the diagonal."


def _lengths(size: int) -> dict[str, Sequence[int]]:
    return {"square": [size] * size, "lower": range(1, size + 1), "upper": range(size, 0, -1)}


def find_matrix(rows: Sequence[Row], options: LoadOptions) -> Matrix | None:
    """The matrix that holds every row of data, if there is one."""
    content = [row for row in rows if not row.is_comment]
    data = [index for index, row in enumerate(content) if row.is_data] or [
        index for index, row in enumerate(content) if is_figure(row.filled[-1])
    ]
    # The shortest row of a labelled triangle looks like a title, and a header may be numbers.
    for above, below in product((1, 0, -1), (1, 0)) if data else ():
        start, end = data[0] - above, data[-1] + 1 + below
        body, outside = content[start:end], [*content[:start], *content[end:]]
        if not 0 <= start < end <= len(content):
            continue
        if len(body) == 1 and any(is_figure(cell) for row in outside for cell in row.filled):
            continue
        for shape, lengths in _lengths(len(body)).items():
            pairs = list(zip(body, lengths, strict=True))
            if any(len(row.filled) < n or np.isnan(row.numbers[-n:]).any() for row, n in pairs):
                continue
            leading = [row.filled[:-n] for row, n in pairs]
            header = content[start - 1] if start else None
            if not (found := _labels(leading, header, shape)):
                continue
            names, order, extras = found
            is_headed = bool(
                header and names and name_keys(header.filled[-1:])[0] in name_keys(names)
            )
            if not is_headed and has_header(rows):
                return None
            _check_other_labels(names, [] if is_headed else content[:start][-1:], content[end:][:1])
            square = np.zeros((len(body), len(body)))
            for index, (row, n) in enumerate(pairs):
                square[index, index * (shape == "upper") :][:n] = row.numbers[-n:]
            # A square of two rows that lacks a variance has its other entry twice.
            if square.size == 4 and shape != "square" and _repeats_entry(square, shape):
                continue
            numbers = mirrored(square[:, order], options, certain=shape != "square")
            titles = [row for row in rows if row.is_comment or row in outside]
            text = " ".join(
                row.text
                if row is not header or not is_headed
                else " ".join(row.filled[: -len(body)])
                for row in titles
            )
            if shape != "square" and not (is_headed or options.kind):
                _check_diagonal(numbers, names)
            beside = _beside(body, names or (), leading, extras, options) if extras else None
            return Matrix(numbers, Side.of(len(body), names), text, beside)
    return None


def _repeats_entry(square: Array, shape: str) -> bool:
    (first, upper), (lower, last) = square
    return bool(first != last and lower + upper == (first if shape == "lower" else last))


def _labels(
    leading: list[list[str]], header: Row | None, shape: str
) -> tuple[tuple[str, ...] | None, list[int], list[str]] | None:
    """The names, the order of the columns, and the heads of any values and errors.

    None if what surrounds the entries is not plainly labels: it may be numbers of a broken matrix.
    """
    size, in_order = len(leading), list(range(len(leading)))
    heads = [unprotected(cell) for cell in header.filled] if header else []
    above, corner = heads[-size:], heads[:-size]
    has_numbers = bool(header and header.is_data) and heads != [str(size)]
    if not any(leading):
        is_header = len(heads) == size > 1 and not _TITLE.search(" ".join(heads))
        is_table = any(map(VALUE.fullmatch, heads)) and is_header
        if is_table or (has_numbers and not (is_header and counted(name_keys(heads)) == in_order)):
            return None
        return (tuple(heads) if is_header else None), in_order, []
    if not all(leading):
        return None

    extras: list[str] = []
    while corner and len(extras) < min(map(len, leading)) - 1:
        if not (VALUE.fullmatch(corner[-1]) or ERROR.match(corner[-1]) or corner[-1] == "sigma"):
            break
        extras.insert(0, corner.pop())
    cells = [row[: len(row) - len(extras)] for row in leading]
    labels = tuple(unprotected(" ".join(row)) for row in cells)
    keys, keys_above = name_keys(labels), name_keys(above)
    if tuple(above) == labels or (
        shape == "square"
        and len({*keys, *keys_above}) == len(set(keys_above)) == len(set(keys)) == size
    ):
        # The first row and column of any symmetric matrix are alike, as labels would be.
        found = np.array([to_number(" ".join(row).replace(",", ".").rstrip("%")) for row in cells])
        is_rising = np.all(np.diff(found) > 0) and (size > 2 or corner)
        are_labels = np.isnan(found).any() or (
            not any(map(is_figure, corner[-1:])) and (is_rising or counted(keys) is not None)
        )
        order = in_order if tuple(above) == labels else list(map(keys_above.index, keys))
        return (labels, order, extras) if are_labels else None
    # Without a header to confirm them, labels may end in a number only if it counts the rows.
    if size > 1 and counted(name_keys([row[-1] for row in cells])) == in_order:
        cells = [row[:-1] for row in cells]
    has_figure = any(is_figure(cell) for row in cells for cell in row[1:]) or any(
        row and np.isfinite(to_number(row[0].replace(",", ".").rstrip("%"))) for row in cells
    )
    is_counting = len(heads) == size and counted(keys_above) == in_order
    if has_figure or extras or (has_numbers and not is_counting):
        return None
    return labels, in_order, []


def _check_other_labels(names: Sequence[str] | None, *neighbours: Sequence[Row]) -> None:
    for row in (row for rows in neighbours for row in rows):
        is_shifted = set(row.filled) & set(names or ()) and not set(row.filled) >= set(names or ())
        if is_shifted or (
            len(row.filled) == len(names or ()) + 1 and set(row.filled) > set(names or [""])
        ):
            raise InputError(
                f"the columns in line {row.line} are {listing(row.filled)}, but the rows are "
                f"{listing(names or ())}. They must be the same, and in one order. {_NO_DIAGONAL}"
            )


def _check_diagonal(numbers: Array, names: Sequence[str] | None) -> None:
    """A triangle that lacks its diagonal has the shape of a smaller one that has it."""
    variances = np.diag(numbers)
    is_impossible = variances.min() < 0 or np.any(numbers**2 > 1.1 * np.outer(variances, variances))
    starts_late = names and re.search(r"(?<!\d)2$", names[0])
    if (is_impossible or starts_late) and set(variances) not in ({1.0}, {100.0}):
        raise InputError(
            f"this triangle seems not to end in variances. {_NO_DIAGONAL} If it is a covariance "
            "all the same, say so with `kind`."
        )


def _beside(
    body: Sequence[Row],
    names: Sequence[str],
    leading: list[list[str]],
    extras: list[str],
    options: LoadOptions,
) -> Measurement:
    """The columns of values and errors between the labels and the entries."""
    rows = [
        Row(row.line, [name, *map(row.figure, cells[-len(extras) :])])
        for row, name, cells in zip(body, names, leading, strict=True)
    ]
    table = table_of_values([Row(0, ["name", *extras]), *rows], options)
    found = measurements(table, options)[0]
    if len(found.values) < len(body):
        raise InputError("a central value is missing. Add it, or remove its row and column.")
    return found


def mirrored(square: Array, options: LoadOptions, *, certain: bool = False) -> Array:
    """The whole matrix, if one of its triangles is empty."""
    lower, upper = np.tril(square, -1), np.triu(square, 1)
    if lower.any() == upper.any():
        return square
    if not (certain or options.kind or set(np.diag(square)) in ({1.0}, {100.0})):
        raise Question(
            "one triangle is all zeros, so this is either half of a matrix or a Cholesky factor. "
            "If it is half, set `kind` to 'covariance'. If it is a factor L, save L Lᵀ instead.",
            kind="covariance",
        )
    return square + lower.T + upper.T


def explain_no_matrix(rows: Sequence[Row]) -> InputError:
    """Why `find_matrix` found none."""
    content = [row for row in rows if not row.is_comment]
    data = [index for index, row in enumerate(content) if row.is_data]
    if not data:
        return InputError("holds no matrix and no table of values that profilecov can recognise.")
    labelled = sum(np.isnan(content[index].numbers[0]) for index in data) > len(data) / 2
    start = data[0] - (labelled and data[0] and is_figure(content[data[0] - 1].filled[-1]))
    body = content[start : data[-1] + 1]
    for row in body:
        for cell, found in list(zip(row.filled, row.numbers, strict=True))[int(labelled) :]:
            if np.isnan(found):
                number_at(cell, f"line {row.line}")
    counts = np.array([np.isfinite(row.numbers).sum() for row in body])
    nearest = min(_lengths(len(body)).values(), key=lambda lengths: np.sum(counts != lengths))
    index = int(np.argmax(counts != nearest))
    return InputError(
        f"is not a square or triangular matrix: it has {len(body)} rows, and line "
        f"{body[index].line} has {counts[index]} numbers. Start any title or note with #. If it "
        "is a table of uncertainties, head its central values 'value' or name them in `column`."
    )
