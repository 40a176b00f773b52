"""A matrix in delimited text: square or triangular, or with a row for each pair of bins."""

import re
from collections.abc import Sequence
from itertools import dropwhile

import numpy as np

from profilecov.errors import InputError, listing
from profilecov.formats.options import LoadOptions
from profilecov.formats.plain.cells import Row, is_figure, number_at, unprotected
from profilecov.formats.plain.sheet import ERROR, TITLE, VALUE, Sheet
from profilecov.formats.plain.table import table_of_values
from profilecov.formats.tables.bins import Side, counted, name_keys
from profilecov.formats.tables.matrix import Matrix, mirrored, to_matrix
from profilecov.formats.tables.measurement import measurements
from profilecov.formats.tables.table import Axis, Bin, Column, Table
from profilecov.gaussian.arrays import Array

_NO_DIAGONAL = "If it is a triangle of correlations without its diagonal, add the diagonal."


def find_matrix(sheet: Sheet, options: LoadOptions) -> Matrix | None:
    """The matrix, or None if the header is that of a table of values."""
    rows = [[row.figure(cell) for cell in row.filled[:4]] for row in sheet.body]
    if set(map(len, rows)) == {3} and not any(map(VALUE.fullmatch, sheet.heads[:2])):
        one, other, cells = map(list, zip(*rows, strict=True))
        is_symmetric = len(rows) == 3 and one == rows[0]
        if set(name_keys(one)) == set(name_keys(other)) and len(rows) > 2 and not is_symmetric:
            axes = [Axis("", list(map(Bin, side))) for side in (one, other)]
            table = Table(axes, [Column(" ".join(sheet.heads[2:]), cells)], sheet.text)
            return to_matrix(table, options)
    return None if sheet.is_table else _laid_out(sheet, options)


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
                f"be the same, and in one order. {_NO_DIAGONAL}"
            )
    numbers = mirrored(square, options, certain=shape != "square")
    if shape != "square" and not (is_headed and starts[0] and size > 2) and not options.kind:
        has_values = options.values is not None or bool(extras)
        _check_diagonal(numbers, labels, is_vouched=has_values or "cov" in sheet.text.lower())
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
    is_label = size > 1 and (counted(firsts) == list(rising - 1) or firsts == name_keys(above))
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


def _check_diagonal(numbers: Array, labels: Sequence[str], *, is_vouched: bool) -> None:
    """A triangle that lacks its diagonal has the shape of a smaller one that has it."""
    variances = np.diag(numbers)
    is_impossible = variances.min() < 0 or np.any(numbers**2 > 1.1 * np.outer(variances, variances))
    # A square of two rows that lacks a variance has its other entry twice.
    is_short = len(numbers) == 2 and numbers[0, 1] in variances
    starts_late = re.search(r"(?<!\d)2$", labels[0])
    # Only strong correlations between neighbours can pass for variances.
    unit = 1 if (numbers % 1).any() else 100
    are_strong = len(numbers) > 2 and unit / 10 <= variances.min() <= variances.max() < unit
    is_doubtful = is_impossible or is_short or starts_late or (are_strong and not is_vouched)
    if is_doubtful and set(variances) not in ({1.0}, {100.0}):
        raise InputError(
            f"this triangle may not end in variances. {_NO_DIAGONAL} If it is a covariance "
            "all the same, say so with `kind`."
        )
