"""A matrix in delimited text: square or triangular, among labels, titles and comments."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np

from profilecov.errors import InputError, listing, naming
from profilecov.formats.content import Matrix, Measurement, counted, name_keys
from profilecov.formats.options import LoadOptions
from profilecov.formats.plain.cells import Row, is_failed_number, number_at, to_number, unprotected
from profilecov.formats.plain.table import VALUE, has_value_column, is_as_wide, is_prose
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


def find_matrix(rows: Sequence[Row], options: LoadOptions) -> Matrix | None:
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
            names, columns, extras, is_header = found
            above = content[: start - is_header]
            if _leaves_data_out(layout, [] if is_header else above, content[end:]):
                continue
            numbers = _filled_in(layout, columns, options)
            titles = [*above, *content[end:]]
            if header and is_header and len(header.filled) > len(numbers) + len(extras):
                titles.append(Row(header.line, header.filled[:1]))
            comments = [row for row in rows if row.is_comment and not _mark(row)]
            return Matrix(
                numbers,
                names,
                " ".join(row.text for row in (*comments, *titles)),
                measurement=_measurement(layout, names, extras, options),
                report=_report(rows, numbers),
            )
    return None


def _lengths(size: int) -> dict[str, Sequence[int]]:
    return {"square": [size] * size, "lower": range(1, size + 1), "upper": range(size, 0, -1)}


def _layouts(body: Sequence[Row]) -> list[_Layout]:
    layouts = []
    for shape, lengths in _lengths(len(body)).items() if body else ():
        pairs = list(zip(body, lengths, strict=True))
        if all(len(row.filled) >= n and not np.isnan(row.numbers[-n:]).any() for row, n in pairs):
            leading = [row.filled[:-n] for row, n in pairs]
            if all(leading) or not any(leading):
                layouts.append(_Layout(body, shape, leading, [r.numbers[-n:] for r, n in pairs]))
    return layouts


def _labelled(
    layout: _Layout, header: Row | None, *, header_has_numbers: bool
) -> tuple[tuple[str, ...] | None, list[int], list[str], bool] | None:
    """The names, the order of the columns, the heads of values and errors, and if `header` is one.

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
        is_escaped = any(cells[0].startswith("'") for cells in label_cells)
        is_doubtful = not is_escaped and _could_be_entries(labels, before)
        return None if is_doubtful else (labels, in_order, extras, True)
    keys, keys_above = name_keys(labels), name_keys(above)
    is_match = has_labels and len(set(keys)) == size and set(keys) == set(keys_above)
    if (
        is_match
        and not _could_be_entries(labels, before)
        and (layout.shape == "square" or keys == keys_above)
    ):
        column_of = {key: column for column, key in enumerate(keys_above)}
        return labels, [column_of[key] for key in keys], extras, True
    is_title = _TITLE.search(" ".join(heads))
    if header and has_value_column(header) and is_as_wide(header, layout.body[0]) and not is_title:
        return None
    is_counting = len(heads) == size > 1 and counted(keys_above) == in_order
    is_size = heads == [str(size)]
    if header_has_numbers and not (is_size or (is_counting and not has_labels)):
        return None
    if not has_labels:
        is_header = len(heads) == size > 1 and not is_title
        return (tuple(heads) if is_header else None), in_order, [], is_header
    if extras or not _are_labels(layout):
        return None
    if header and len(heads) > 1 and set(keys) & set(keys_above):
        raise InputError(
            f"the columns in line {header.line} are {listing(heads)}, but the rows are "
            f"{listing(labels)}. They must be the same, and in one order if it is a triangle."
        )
    return labels, in_order, [], False


def _leaves_data_out(layout: _Layout, above: Sequence[Row], below: Sequence[Row]) -> bool:
    """Whether this is only what is left of a larger matrix with a spoiled cell."""
    first, last = layout.body[0], layout.body[-1]
    if len(layout.body) == 1:
        return any(np.isfinite(row.numbers).any() for row in (*above, *below))
    if len(layout.body) == 2 and layout.shape != "square":
        # A square of two rows that lacks a variance has its other entry twice.
        one, middle, other = np.concatenate(layout.entries)
        if one != other and middle == (one if layout.shape == "lower" else other):
            return True
    step = {"square": 0, "lower": 1, "upper": -1}[layout.shape]
    for rows, edge, growth in ((above[-1:], first, -step), (below[:1], last, step)):
        for row in rows:
            count, excess = int(np.isfinite(row.numbers).sum()), len(row.filled) - len(edge.filled)
            is_numeric = row.has_failed_number or 2 * count >= len(row.filled) > 1
            is_numeric |= all(map(is_prose, layout.body)) and bool(np.isfinite(row.numbers[-1]))
            if is_numeric and (excess == growth or (len(layout.body) < 3 and abs(excess) < 2)):
                return True
    return False


def _could_be_entries(labels: Sequence[str], corner: Sequence[str]) -> bool:
    """The first row and column of any symmetric matrix are alike, as labels would be."""
    found = np.array([to_number(label.replace(",", ".").rstrip("%")) for label in labels])
    if np.isnan(found).any():
        return False
    if corner and (is_failed_number(corner[-1]) or not np.isnan(to_number(corner[-1]))):
        return True
    is_rising = len(found) > 2 and np.all(np.diff(found) > 0)
    is_numbering = all(map(str.isdigit, labels)) and (corner or counted(name_keys(labels)))
    return not (is_rising or is_numbering)


def _are_labels(layout: _Layout) -> bool:
    """Labels may end in a number only if those numbers count the rows."""
    pairs = zip(layout.body, layout.leading, strict=True)
    is_text = [np.isnan(row.numbers[: len(cells)]) for row, cells in pairs]
    if all(text.all() for text in is_text):
        return not any(is_failed_number(cell) for cells in layout.leading for cell in cells[1:])
    order = counted(name_keys([cells[-1] for cells in layout.leading]))
    size = len(layout.body)
    return size > 1 and order == list(range(size)) and all(text[:-1].all() for text in is_text)


def _filled_in(layout: _Layout, columns: list[int], options: LoadOptions) -> Array:
    size = len(layout.body)
    square = np.zeros((size, size))
    for row, entries in enumerate(layout.entries):
        start = row if layout.shape == "upper" else 0
        square[row, start : start + len(entries)] = entries
    return mirrored(square[:, columns], options, certain=layout.shape != "square")


def mirrored(square: Array, options: LoadOptions, *, certain: bool = False) -> Array:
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
    layout: _Layout, names: tuple[str, ...] | None, extras: list[str], options: LoadOptions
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
    first = row.filled[0].partition(",")[0]
    return first if first in (SETTINGS_MARK, ORIGINAL_MARK) else None


def _report(rows: Sequence[Row], numbers: Array) -> tuple[object, Array] | None:
    # A tool that changes the delimiter may leave comments as they were.
    rows = [
        Row(row.line, row.text.split(",")) if row.text.startswith(f"{_mark(row)},") else row
        for row in rows
        if row.is_comment
    ]
    lines = [row for row in rows if _mark(row) == SETTINGS_MARK]
    if not any(row.filled[1:2] == ["threshold"] for row in lines):
        return None
    original = [row.numbers[1:] for row in rows if _mark(row) == ORIGINAL_MARK]
    sizes = [len(entries) for entries in original]
    if sizes != [len(numbers)] * len(numbers) or any(len(row.filled) < 3 for row in lines):
        raise InputError(
            f"the lines marked '{SETTINGS_MARK}' and '{ORIGINAL_MARK}' do not match the matrix. "
            "If the file was edited, remove them."
        )
    settings = {}
    for row in lines:
        with naming(f"line {row.line}"):  # A spreadsheet writes false back as FALSE.
            setting = ",".join(map(row.figure, row.filled[2:])).lower()
            settings[row.filled[1]] = parse_json(setting.encode())
    return settings, np.array(original)


def explain_no_matrix(rows: Sequence[Row]) -> InputError:
    """Why `find_matrix` found none."""
    content = [row for row in rows if not row.is_comment]
    solid = [index for index, row in enumerate(content) if not is_prose(row)]
    if not solid:
        return InputError("holds no matrix and no table of values that profilecov can recognise.")
    width = len(content[solid[0]].cells)
    spoiled = [
        index
        for index, row in enumerate(content)
        if row.has_failed_number
        or (len(row.cells) == width > 2 and np.isfinite(row.numbers[1:]).any())
    ]
    body = content[min(solid + spoiled) : max(solid + spoiled) + 1]
    labelled = sum(np.isnan(row.numbers[0]) for row in body) > len(body) / 2
    for row in body:
        for cell, found in list(zip(row.filled, row.numbers, strict=True))[int(labelled) :]:
            if np.isnan(found):
                number_at(cell, f"line {row.line}")
    counts = np.array([np.isfinite(row.numbers).sum() for row in body])
    nearest = min(_lengths(len(body)).values(), key=lambda lengths: np.sum(counts != lengths))
    index = int(np.argmax(counts != nearest))
    return InputError(
        f"is not a square or triangular matrix: it has {len(body)} rows, and line "
        f"{body[index].line} has {counts[index]} numbers. If it is a table of uncertainties, head "
        "its central values 'value' or name them in `column`."
    )
