"""A matrix in delimited text: square or triangular, or with a row for each pair of bins."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import dropwhile

import numpy as np

from profilecov.arrays import Array
from profilecov.errors import InputError, listing
from profilecov.files import unprotected
from profilecov.formats.cells import Row, is_figure, number_at
from profilecov.formats.options import LoadOptions, Question
from profilecov.formats.plain.sheet import ERROR, TITLE, VALUE, Sheet
from profilecov.formats.plain.table import table_of_values
from profilecov.formats.tables.matrix import Matrix, mirrored, to_matrix
from profilecov.formats.tables.measurement import measurements
from profilecov.formats.tables.table import Axis, Bin, Column, DataTable, Side, counted, name_keys

_COVARIANCE = re.compile(r"covarian|\bcov\b")
_OPEN = (None, "correlation")
_NO_DIAGONAL = "If it is a triangle of correlations without its diagonal, add the diagonal."


def find_matrix(sheet: Sheet, options: LoadOptions) -> Matrix | None:
    """The matrix, or None if the header is that of a table of values."""
    rows = [[row.figure(cell) for cell in row.filled[:4]] for row in sheet.body]
    if set(map(len, rows)) == {3} and not any(map(VALUE.fullmatch, sheet.heads[:2])):
        one, other, cells = map(list, zip(*rows, strict=True))
        is_symmetric = len(rows) == 3 and one == rows[0]
        if set(name_keys(one)) == set(name_keys(other)) and len(rows) > 2 and not is_symmetric:
            axes = [Axis("", list(map(Bin, side))) for side in (one, other)]
            table = DataTable(axes, [Column(" ".join(sheet.heads[2:]), cells)], sheet.text)
            return to_matrix(table, options)
    return None if sheet.is_table else _laid_out(_in_order(sheet), options)


def _in_order(sheet: Sheet) -> Sheet:
    """With the columns in the order of the rows, if every cell is in its place, blank or not."""
    size, width = len(sheet.body), len(sheet.heads)
    above = name_keys(sheet.heads[-size:])
    labels = name_keys([unprotected(row.filled[0]) for row in sheet.body])
    is_full = width > size and all(len(row.cells) == width for row in sheet.body)
    if not is_full or above == labels or len(set(above) & set(labels)) < size:
        return sheet
    order = [*range(width - size), *(width - size + above.index(label) for label in labels)]
    body = [replace(row, cells=[row.cells[index] for index in order]) for row in sheet.body]
    return Sheet([sheet.heads[index] for index in order], body, sheet.prose)


def _laid_out(sheet: Sheet, options: LoadOptions) -> Matrix:
    body, size, heads = sheet.body, len(sheet.body), list(filter(None, sheet.heads))
    above, corner = heads[-size:], heads[:-size]
    extras = list(dropwhile(lambda head: not (VALUE.fullmatch(head) or ERROR.match(head)), corner))
    extras = extras if any(map(VALUE.fullmatch, extras)) else []
    shape, starts = _shape(body, above, len(extras))
    square = np.zeros((size, size))
    for index, (row, start) in enumerate(zip(body, starts, strict=True)):
        found = row.numbers[start + len(extras) :]
        square[index, index * (shape == "upper") :][: len(found)] = found
    labels = [unprotected(" ".join(r.filled[:n])) for r, n in zip(body, starts, strict=True)]
    is_title = TITLE.search(" ".join(heads)) or any(
        r.text.endswith(" ".join(heads)) for r in sheet.prose
    )
    names = labels if starts[0] else above if len(heads) == size > 1 and not is_title else None

    keys, keys_above = name_keys(names or ()), name_keys(above)
    is_headed = bool(names) and set(keys) == set(keys_above) and len(set(keys)) == size
    if is_headed and shape == "square":
        square = square[:, list(map(keys_above.index, keys))]
    for cells in [heads, *(row.filled for row in sheet.prose if not row.is_comment)]:
        is_same = (is_headed and shape == "square") or name_keys(cells[-size:]) == keys
        if len(set(name_keys(cells)) & set(keys)) >= max(size - 1, 1) and not is_same:
            raise InputError(
                f"the columns are {listing(cells)}, but the rows are {listing(labels)}. They must "
                f"be the same. {_NO_DIAGONAL}"
            )
    numbers = mirrored(square, options, certain=shape != "square")
    # A square of two rows that lacks a variance has its other entry twice.
    is_short = size == 2 and numbers[0, 1] in np.diag(numbers)
    is_settled = (is_headed and starts[0] and not is_short) or extras or options.kind not in _OPEN
    may_lack_diagonal = shape != "square" and not is_settled and _could_correlate(numbers, names)
    if may_lack_diagonal and (whole := _with_diagonal(numbers, sheet, options)) is not None:
        if names is not None:
            raise InputError(f"its labels leave one quantity unnamed. {_NO_DIAGONAL}")
        return Matrix(whole, Side.of(size + 1), sheet.text)
    measurement = None
    if extras:
        rows = [
            Row(row.line, [label, *map(row.figure, row.filled[start : start + len(extras)])])
            for row, label, start in zip(body, labels, starts, strict=True)
        ]
        table = table_of_values(Sheet(["name", *extras], rows, []), options)
        measurement = measurements(table, options)[0]
    return Matrix(numbers, Side.of(size, names), sheet.text, measurement)


def _shape(body: Sequence[Row], above: Sequence[str], extras: int) -> tuple[str, Array]:
    """Square, lower or upper; and how many cells of each row are its label."""
    size, rising = len(body), np.arange(1, len(body) + 1)
    shapes = {"square": np.full(size, size), "lower": rising, "upper": rising[::-1]}
    starts = np.zeros(size, int)
    is_headed = [unprotected(row.filled[0]) for row in body] == above
    if is_headed or 2 * sum(np.isnan(row.numbers[0]) for row in body) > size:
        words = ([*map(is_figure, row.filled[1:9]), True].index(True) for row in body)
        starts += [1 + count for count in words]
    for row, start in zip(body, starts, strict=True):
        for index in np.flatnonzero(np.isnan(row.numbers[start:]))[:1]:
            number_at(row.filled[start + index], f"line {row.line}")
    counts = np.array([len(row.filled) for row in body]) - starts - extras
    # A number belongs to a label only if the header repeats it, or it counts the rows.
    firsts = name_keys([r.filled[n:][0] for r, n in zip(body, starts, strict=True) if r.filled[n:]])
    is_label = size > 1 and (
        counted(firsts) == list(rising - 1) or Counter(firsts) == Counter(name_keys(above))
    )
    tries = [(shape, more) for more in (0, 1)[: 1 + is_label] for shape in shapes]
    shape, more = min(tries, key=lambda each: np.sum(counts - each[1] != shapes[each[0]]))
    for index in np.flatnonzero(counts - more != shapes[shape])[:1]:
        hint = f" {_NO_DIAGONAL}" if counts.max() == size - 1 else ""
        raise InputError(
            f"is not a square or triangular matrix: it has {size} rows, and line "
            f"{body[index].line} has {counts[index]} numbers. Start any title or note with #. In "
            f"a table of uncertainties, head the values 'value' or name them in `column`.{hint}"
        )
    return shape, starts + more


def _could_correlate(numbers: Array, names: Sequence[str] | None) -> bool:
    """Whether a triangle could be correlations without their diagonal, and so one row short.

    Labels speak against that, since one quantity would have none. They do not outweigh numbers that
    are written as correlations usually are: as fractions, or in whole percent.
    """
    largest, has_diagonal = np.abs(numbers).max(), set(np.diag(numbers)) in ({1.0}, {100.0})
    is_usual = largest <= 1 or not (numbers % 1).any()
    return bool(largest <= 100 and not has_diagonal and (names is None or is_usual))


def _with_diagonal(numbers: Array, sheet: Sheet, options: LoadOptions) -> Array | None:
    """The correlations, if the call says that the triangle lacks their diagonal, and else None."""
    text, size = sheet.text.lower(), len(numbers)
    if options.kind is None:
        count = options.value_count
        if count == size or (
            count is None and _COVARIANCE.search(text) and "correlation" not in text
        ):
            return None
        if count != size + 1:
            raise Question(
                f"this triangle is either a covariance of {size} quantities, or the correlations "
                f"of {size + 1} without its diagonal. Say which with `kind`.",
                kind="covariance",
            ).left_open(["covariance", "correlation"])
    whole = np.zeros((size + 1, size + 1))
    whole[1:, :-1] = np.tril(numbers)
    return whole + whole.T + np.eye(size + 1) * (1 if np.abs(numbers).max() <= 1 else 100)
