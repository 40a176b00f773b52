"""A matrix in delimited text: square or triangular, among labels, titles and comments."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np

from profilecov.errors import InputError, listing
from profilecov.formats.cells import Row, number_at, unprotected
from profilecov.formats.content import Matrix, Measurement, counted, name_keys
from profilecov.formats.options import Options
from profilecov.formats.plain_table import VALUE, has_value_column, is_prose
from profilecov.formats.text import parse_json
from profilecov.formats.uncertainties import UNLABELLED, Quoted, to_shifts
from profilecov.gaussian.arrays import Array

SETTINGS_MARK, ORIGINAL_MARK = "# regularization", "# original"

_ERROR = re.compile(r"(total )?(errors?|err|uncertainty|unc|sigma)", re.IGNORECASE)
_TITLE = re.compile(r"covariance|correlation|matrix", re.IGNORECASE)
# The short rows of a labelled triangle look like prose, so this many may belong to the matrix.
_DOUBTFUL_ROWS = 4


@dataclass(frozen=True, eq=False)
class _Layout:
    """Rows that form a matrix, each split into what precedes its entries and the entries."""

    body: Sequence[Row]
    shape: str
    leading: list[list[str]]
    entries: list[Array]


def find_matrix(rows: Sequence[Row], options: Options) -> Matrix | None:
    """The largest matrix that leaves only prose above and below it."""
    content = [row for row in rows if not row.is_comment]
    solid = [index for index, row in enumerate(content) if not is_prose(row)]
    first, last = (solid[0], solid[-1] + 1) if solid else (len(content), 0)
    starts = range(max(first - _DOUBTFUL_ROWS, 0), min(first + 2, len(content)))
    ends = range(min(last + _DOUBTFUL_ROWS, len(content)), last - 1, -1)
    for start, end in product(starts, ends):
        header = content[start - 1] if start else None
        for layout in _layouts(content[start:end]):
            found = _labelled(layout, header, header_has_numbers=start > first)
            if found is None:
                continue
            names, columns, extras = found
            numbers = _filled_in(layout, options)[:, columns]
            titles = [*content[: max(start - (names is not None), 0)], *content[end:]]
            if header and names is not None and _TITLE.search(header.filled[0]):
                titles.append(Row(header.line, [c for c in header.filled if c not in names]))
            comments = [row for row in rows if row.is_comment and not _mark(row)]
            return Matrix(
                numbers,
                names,
                " ".join(row.text for row in (*comments, *titles)),
                measurement=_measurement(layout, names, extras, options),
                report=_report(rows, numbers),
            )
    return None


def _layouts(body: Sequence[Row]) -> list[_Layout]:
    size = len(body)
    shapes = {"square": [size] * size, "lower": range(1, size + 1), "upper": range(size, 0, -1)}
    layouts = []
    for shape, lengths in shapes.items() if body else ():
        pairs = list(zip(body, lengths, strict=True))
        if all(len(row.filled) >= n and not np.isnan(row.numbers[-n:]).any() for row, n in pairs):
            leading = [row.filled[:-n] for row, n in pairs]
            if all(leading) or not any(leading):
                layouts.append(_Layout(body, shape, leading, [r.numbers[-n:] for r, n in pairs]))
    return layouts


def _labelled(
    layout: _Layout, header: Row | None, *, header_has_numbers: bool
) -> tuple[tuple[str, ...] | None, list[int], list[str]] | None:
    """The names, the order of the columns and the headers of any values and errors.

    None if what surrounds the entries is not plainly labels: it may be numbers of a broken matrix.
    """
    size, in_order = len(layout.body), list(range(len(layout.body)))
    heads = [unprotected(cell) for cell in header.filled] if header else []
    above, before = heads[-size:], heads[:-size]
    extras: list[str] = []
    room = min(map(len, layout.leading)) - 1
    while (
        before
        and len(extras) < room
        and (VALUE.fullmatch(before[-1]) or _ERROR.fullmatch(before[-1]))
    ):
        extras.insert(0, before.pop())
    label_cells = [cells[: len(cells) - len(extras)] for cells in layout.leading]
    labels = tuple(unprotected(" ".join(cells)) for cells in label_cells)
    has_labels = room >= 0

    if has_labels and tuple(above) == labels:
        return labels, in_order, extras
    keys, keys_above = name_keys(labels), name_keys(above)
    is_match = has_labels and len(set(keys)) == size and set(keys) == set(keys_above)
    if is_match and (layout.shape == "square" or keys == keys_above):
        column_of = {key: column for column, key in enumerate(keys_above)}
        return labels, [column_of[key] for key in keys], extras
    if header and has_value_column(header):
        return None
    is_counting = len(heads) == size > 1 and counted(keys_above) == in_order
    is_size = heads == [str(size)]
    if header_has_numbers and not (is_size or (is_counting and not has_labels)):
        return None
    if not has_labels:
        is_header = len(heads) == size > 1 and not _TITLE.search(" ".join(heads))
        return (tuple(heads) if is_header else None), in_order, []
    if extras or not _are_labels(layout):
        return None
    if header and len(heads) > 1 and set(keys) & set(keys_above):
        raise InputError(
            f"the columns in line {header.line} are {listing(heads)}, but the rows are "
            f"{listing(labels)}. They must be the same, and in one order if it is a triangle."
        )
    return labels, in_order, []


def _are_labels(layout: _Layout) -> bool:
    """Labels may end in a number only if those numbers count the rows."""
    pairs = zip(layout.body, layout.leading, strict=True)
    is_text = [np.isnan(row.numbers[: len(cells)]) for row, cells in pairs]
    if all(text.all() for text in is_text):
        return True
    order = counted(name_keys([cells[-1] for cells in layout.leading]))
    size = len(layout.body)
    return size > 1 and order == list(range(size)) and all(text[:-1].all() for text in is_text)


def _filled_in(layout: _Layout, options: Options) -> Array:
    size = len(layout.body)
    square = np.zeros((size, size))
    for row, entries in enumerate(layout.entries):
        start = row if layout.shape == "upper" else 0
        square[row, start : start + len(entries)] = entries
    return mirrored(square, options, certain=layout.shape != "square")


def mirrored(square: Array, options: Options, *, certain: bool = False) -> Array:
    """The whole matrix, if one of its triangles is empty."""
    lower, upper = np.tril(square, -1), np.triu(square, 1)
    if lower.any() == upper.any():
        return square
    if not (certain or options.kind or set(np.diag(square)) in ({1.0}, {100.0})):
        raise InputError(
            "one triangle is all zeros, so this is either half of a matrix or a Cholesky factor. "
            "If it is half, set `kind` to 'covariance'."
        )
    return square + lower.T + upper.T


def _measurement(
    layout: _Layout, names: tuple[str, ...] | None, extras: list[str], options: Options
) -> Measurement | None:
    """The columns of values and errors between the labels and the entries."""
    if not extras:
        return None
    is_value = [bool(VALUE.fullmatch(head)) for head in extras]
    if sum(is_value) != 1 or len(extras) > 2:
        raise InputError(
            f"has {listing(extras)} beside the matrix. Keep one column of values and at most one "
            "of errors, or move the errors to a file given as `errors`."
        )
    places = [f"line {row.line}" for row in layout.body]
    values, quoted = [], []
    for row, leading, place in zip(layout.body, layout.leading, places, strict=True):
        cells = [row.figure(cell) for cell in leading[-len(extras) :]]
        values.append(number_at(cells.pop(is_value.index(True)), place))
        quoted.append([Quoted(UNLABELLED, cell) for cell in cells])
    centre = np.array(values)
    return Measurement(names, centre, to_shifts(quoted, centre, places, "", options))


def _mark(row: Row) -> str | None:
    return next((m for m in (SETTINGS_MARK, ORIGINAL_MARK) if row.filled[0] == m), None)


def _report(rows: Sequence[Row], numbers: Array) -> tuple[object, Array] | None:
    settings = [row for row in rows if _mark(row) == SETTINGS_MARK and len(row.filled) == 2]
    if not settings:
        return None
    original = [row.numbers[1:] for row in rows if _mark(row) == ORIGINAL_MARK]
    if [len(entries) for entries in original] != [len(numbers)] * len(numbers):
        raise InputError(
            f"the '{ORIGINAL_MARK}' lines do not match the matrix. If the file was edited, remove "
            f"them and line {settings[0].line}."
        )
    return parse_json(settings[0].filled[1].encode()), np.array(original)


def explain_no_matrix(rows: Sequence[Row]) -> InputError:
    """Why `find_matrix` found none."""
    content = [row for row in rows if not row.is_comment]
    solid = [index for index, row in enumerate(content) if not is_prose(row)]
    if not solid:
        return InputError("holds no matrix and no table of values that profilecov can recognise.")
    body = content[solid[0] : solid[-1] + 1]
    labelled = sum(np.isnan(row.numbers[0]) for row in body) > len(body) / 2
    for row in body:
        for cell, found in list(zip(row.filled, row.numbers, strict=True))[int(labelled) :]:
            if np.isnan(found):
                number_at(cell, f"line {row.line}")
    counts = [int(np.isfinite(row.numbers).sum()) for row in body]
    steps = np.diff(counts)
    odd = np.flatnonzero(steps != np.sign(np.median(steps))).tolist() if len(steps) else []
    index = 0
    if odd:  # One faulty row spoils the steps on both its sides, unless it is at an end.
        index = 0 if odd == [0] and len(steps) > 1 else odd[0] + 1
    return InputError(
        f"is not a square or triangular matrix: it has {len(body)} rows, and line "
        f"{body[index].line} has {counts[index]} numbers. If it is a table of uncertainties, head "
        "its central values 'value' or name them in `column`."
    )
