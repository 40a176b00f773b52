"""A table in delimited text: values, perhaps with names and a column for each error."""

import re
from collections.abc import Sequence

import numpy as np

from profilecov.errors import InputError, listing
from profilecov.formats.content import Measurement, name_keys
from profilecov.formats.options import LoadOptions
from profilecov.formats.plain.cells import Row, number_at, unprotected
from profilecov.formats.uncertainties import (
    CORRELATED,
    UNCORRELATED,
    Quoted,
    error_columns,
    to_shifts,
)
from profilecov.gaussian.arrays import Array
from profilecov.gaussian.names import labels, matching

_UNIT = r"(\s*[(\[].*[)\]])?"
VALUE = re.compile(rf"(values?|central([ _]values?)?|measure(d|ment)){_UNIT}", re.IGNORECASE)
_NAME = re.compile(r"(bin[ _])?names?|labels?|parameters?|quantity|observable", re.IGNORECASE)
_NUMBERING = re.compile(r"|#|bins?|point|id|index|row|no\.?|unnamed: \d+", re.IGNORECASE)
_EDGE = re.compile(rf"(.*[ _]|[xy])?(low|high|min|max){_UNIT}", re.IGNORECASE)
_SUM = re.compile(r"(grand )?(totals?|sum):?", re.IGNORECASE)
_STARTS_LIKE_A_NUMBER = re.compile(r"[\W_]*\d")


def is_prose(row: Row) -> bool:
    """Whether a row is more likely a title, header or note than data."""
    is_text = np.isnan(row.numbers)
    return 2 * int(is_text.sum()) + int(is_text[0]) > len(is_text)


def has_value_column(row: Row) -> bool:
    """Whether a row heads a column of central values."""
    return any(map(VALUE.fullmatch, row.filled))


def is_as_wide(header: Row, row: Row) -> bool:
    """Whether a header has a cell for each of a row's, not counting padding."""
    is_padded_title = len(header.filled) == 1 < len(row.filled) and bool(header.cells[0])
    same = len(header.cells) == len(row.cells) or len(header.filled) == len(row.filled)
    return same and not is_padded_title


def find_table(rows: Sequence[Row], options: LoadOptions) -> Measurement | None:
    """The table under a header that names its central values, or the `column` option does."""
    headers = [
        (index, header)
        for index, row in enumerate(rows)
        if is_prose(header := _uncommented(row))
        and (has_value_column(header) or (options.column and np.isnan(header.numbers).all()))
    ]
    header_lines = {header.line for _, header in headers}
    for index, header in headers:
        body = _body(rows[index + 1 :])
        # A title may hold the word too, but it has another width or a header below it.
        fits = any(is_as_wide(header, row) for row in body)
        if fits and body[0].line not in header_lines:
            above = [row for row in rows[:index] if not row.is_comment]
            if stray := [row for row in above if not is_prose(row)]:
                raise InputError(f"line {stray[0].line} has numbers above the table's header.")
            return _table(header, body, " ".join(row.text for row in rows[:index]), options)
    return None


def find_column(rows: Sequence[Row]) -> Measurement | None:
    """Numbers in one row or one column, or in a column beside their names."""
    content = [row for row in rows if not row.is_comment]
    is_data = [np.isfinite(row.numbers[-1]) or row.has_failed_number for row in content]
    start = is_data.index(True) if any(is_data) else None
    if start is None:
        return None
    header, body = content[start - 1] if start else None, _body(content[start:])
    widths = {len(row.filled) for row in body}
    names: Sequence[str] | None = None
    if widths == {1}:
        cells = [(row, row.filled[0]) for row in body]
    elif len(body) == 1 and np.isfinite(body[0].numbers).all():
        cells = [(body[0], cell) for cell in body[0].filled]
        names = header.filled if header and len(header.filled) == len(cells) else None
    elif widths == {2} and (
        # Without a header, "1,5" could be one number with a decimal comma.
        all(np.isnan(row.numbers[0]) for row in body)
        or (header and len(header.cells) == len(body[0].cells) and _is_label(header.cells[0]))
    ):
        cells, names = [(row, row.filled[1]) for row in body], [row.filled[0] for row in body]
    else:
        return None
    values = np.array([number_at(row.figure(cell), f"line {row.line}") for row, cell in cells])
    return Measurement(
        None if names is None else labels(map(unprotected, names), len(cells)), values
    )


def _is_label(head: str) -> bool:
    return bool(_NAME.fullmatch(head) or _NUMBERING.fullmatch(head))


def _uncommented(row: Row) -> Row:
    """NumPy writes a header as a comment."""
    if not row.is_comment or len(row.filled) == 1:
        return row
    first, *rest = row.cells
    return Row(row.line, [first.lstrip("# "), *rest] if first.strip("#") else rest)


def _body(rows: Sequence[Row]) -> list[Row]:
    """The rows without comments, and without closing notes that no one would take for data."""
    body = [row for row in rows if not row.is_comment]
    while len(body) > 1:
        last, words = body[-1], body[-1].text.split()
        is_apart = last.line > body[-2].line + 1 or len(words) > 2
        is_sentence = len(last.filled) == 1 or len(last.filled) != len(body[0].filled)
        has_figure = len(last.filled) > 1 and np.isfinite(last.numbers[1])
        if not (is_prose(last) and is_apart and is_sentence) or has_figure or "\n" in last.text:
            break
        body.pop()
    return body


def _table(header: Row, body: Sequence[Row], text: str, options: LoadOptions) -> Measurement:
    needed = max(index for index, cell in enumerate(header.cells) if cell) + 1
    for row in body:
        if len(row.cells) < needed or any(row.cells[needed:]):
            raise InputError(
                f"line {row.line} has {len(row.cells)} cells, but the header in line "
                f"{header.line} has {needed}. Give every row one cell for each column."
            )
    heads = [unprotected(cell) for cell in header.cells[:needed]]
    columns = [[row.figure(row.cells[index]) for row in body] for index in range(needed)]
    places = [f"line {row.line}" for row in body]
    value = _value_column(heads, options)
    values = np.array([number_at(*pair) for pair in zip(columns[value], places, strict=True)])

    others = [i for i in range(needed) if i != value and (heads[i] or any(columns[i]))]
    label_columns = _label_columns(heads, others, value)
    naming = next(
        (
            found
            for kind in (_NAME, _EDGE)
            if (found := [i for i in label_columns if kind.fullmatch(heads[i])])
        ),
        label_columns[-1:],
    )
    names = None
    if naming:
        cells = [[unprotected(row.cells[index]) for index in naming] for row in body]
        if blank := [row.line for row in body if not any(row.cells[index] for index in naming)]:
            raise InputError(f"line {blank[0]} has no name. Name it, or remove the row.")
        names = labels(map(" ".join, cells), len(body))

    # A column of words is a remark; one of mistyped numbers is an error to report.
    sources = [
        index
        for index in others
        if index not in label_columns
        and (_is_error(heads[index]) or any(map(_STARTS_LIKE_A_NUMBER.match, columns[index])))
    ]
    errors = error_columns([heads[index] for index in sources])
    quoted = [
        [
            Quoted(
                label,
                columns[sources[plus]][row] or "(empty)",
                None if minus is None else columns[sources[minus]][row],
            )
            for label, plus, minus in errors
        ]
        for row in range(len(body))
    ]
    shifts = to_shifts(quoted, values, places, text, options)
    _check_is_table(names or (), values, shifts)
    # The layout name, value, uncorrelated, ... says that what follows is correlated.
    declaring = [i for i in sources if heads[i].lower() == "uncorrelated"]
    declared = {
        label for label, plus, _ in errors if declaring and sources[plus] > max(value, *declaring)
    }
    aliases = [name_keys(columns[index]) for index in label_columns]
    if len(naming) == 2:
        aliases.append(
            name_keys(
                [
                    f"{low} to {high}"
                    for low, high in zip(*(columns[i] for i in naming), strict=True)
                ]
            )
        )
    return Measurement(names, values, shifts, aliases, shifts=frozenset(declared))


def _check_is_table(names: Sequence[str], values: Array, shifts: dict[str, Array]) -> None:
    lower_case = {name.lower() for name in names}
    if 2 * sum(label.lower() in lower_case for label in shifts) >= len(shifts) > 0:
        raise InputError(
            f"looks like a matrix, but its columns are {listing(shifts)} and its rows "
            f"{listing(names)}. Give both the same names, with the values before the entries."
        )
    if shifts and len(names) > 2 and _SUM.fullmatch(names[-1]):
        columns = np.array([values, *shifts.values()])
        if np.allclose(columns[:, :-1].sum(axis=1), columns[:, -1], rtol=1e-3, atol=0):
            raise InputError(f"the row '{names[-1]}' only adds up the others. Remove it.")


def _value_column(heads: Sequence[str], options: LoadOptions) -> int:
    if options.column:
        found = matching(options.column[-1], heads, "column")
    else:
        found = [index for index, head in enumerate(heads) if VALUE.fullmatch(head)]
    if len(found) != 1:
        raise InputError(
            f"any of {listing(heads[index] for index in found)} could be the central values. "
            "Choose one with `column`."
        )
    return found[0]


def _is_error(head: str) -> bool:
    return bool(UNCORRELATED.fullmatch(head) or CORRELATED.fullmatch(head) or "sys" in head.lower())


def _label_columns(heads: Sequence[str], others: Sequence[int], value: int) -> list[int]:
    found = [
        index
        for index in others
        if (_is_label(heads[index]) and (heads[index] or index < value))
        or (index < value and _EDGE.fullmatch(heads[index]) and not _is_error(heads[index]))
    ]
    first = [index for index in others[:1] if index < value and not _is_error(heads[index])]
    return found or first
