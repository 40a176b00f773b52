"""Where the data are in delimited text: below any title and header, above any closing note."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from profilecov.errors import InputError
from profilecov.files import unprotected
from profilecov.formats.cells import Row, is_figure, split_rows
from profilecov.formats.tables.table import NUMBERING, counted, is_numeric, name_keys

VALUE = re.compile(r"(values?|central([ _]values?)?|measure(d|ment))(\s*[(\[].*[)\]])?", re.I)
ERROR = re.compile(r"\W*(total )?(stat|sys|unc|err|lumi|cor(r|related)?(?![a-z]))", re.I)
NAME = re.compile(r"(bin[ _])?names?|labels?|parameters?|quantity|observable|sources?", re.I)
TITLE = re.compile(r"covariance|correlation|matrix", re.I)


class Sheet(NamedTuple):
    """The header's cells, if there is one; the rows of data; and all other rows."""

    heads: list[str]
    body: list[Row]
    prose: list[Row]

    @property
    def text(self) -> str:
        """What the file says about its data."""
        corner = [head for head in self.heads[:1] if TITLE.search(head)]
        return " ".join([*(row.text for row in self.prose), *corner])

    @property
    def is_table(self) -> bool:
        """Whether the header names values or errors, and not the rows as that of a matrix does."""
        heads = list(filter(None, self.heads))
        labels = {unprotected(row.filled[0]) for row in self.body}
        square = [row.filled for row in self.body[:2]]
        is_symmetric = len(self.body) == len(square[0]) > 1 and square[0][1] == square[1][0]
        is_named = any(map(VALUE.fullmatch, heads)) or (_names_columns(heads) and not is_symmetric)
        return is_named and not labels.issuperset(heads[-len(self.body) :])

    def columns(self) -> tuple[list[str], list[list[str]]]:
        """The head and the cells of each column that is not empty."""
        width = max(i + 1 for r in (self.heads, self.body[0].cells) for i, c in enumerate(r) if c)
        for row in self.body:
            if len(row.cells) < width or any(row.cells[width:]) or 0 < len(self.heads) < width:
                raise InputError(
                    f"line {row.line} has {len(row.cells)} cells, which does not fit the first "
                    "row. Give every row one cell for each column, and start a note with #."
                )
        heads = self.heads or [""] * width
        used = [i for i in range(width) if heads[i] or any(row.cells[i] for row in self.body)]
        return [heads[i] for i in used], [[r.figure(r.cells[i]) for r in self.body] for i in used]


def to_sheet(text: str) -> Sheet:
    """The body runs from the first row of numbers to the last, whatever lies between."""
    rows = [row for row in split_rows(text) if row.filled]
    content = [row for row in rows if not row.is_comment]
    data = [index for index, row in enumerate(content) if _is_data(row)]
    data = data or [i for i, row in enumerate(content) if any(map(is_figure, row.filled[1:]))]
    if not data:
        raise InputError("holds no matrix and no table of values that profilecov can recognise.")
    start, end = _extent(content, data[0], data[-1] + 1)
    body, above = content[start:end], [row for row in rows if row.line < content[start].line]
    nearest = [*content[:start][-1:], *above[-1:]]  # The second may be a comment.
    headers = [row for row in nearest if _fits(row, body)]
    header = max(headers, key=lambda row: _names_columns(_uncommented(row)), default=None)
    widths = {len(row.filled) for row in body[:2]}
    is_headed = header and not header.is_comment and widths == {len(header.filled)}
    if not is_headed and body[1:] and _is_header(body[0], body[1:]):
        header = body.pop(0)
    inside = {*body, None if header and header.is_comment else header}
    heads = list(map(unprotected, _uncommented(header))) if header else []
    return Sheet(heads, body, [row for row in rows if row not in inside])


def _extent(rows: Sequence[Row], first: int, end: int) -> tuple[int, int]:
    """The range of the data, widened by rows that only look like a title or a note."""
    start = first
    if not is_figure(rows[first].filled[0]):  # The tip of a labelled triangle has one number.
        figures = [sum(map(is_figure, row.filled[-4:])) for row in rows]
        is_headed = end > first + 1 and _is_header(rows[first], rows[first + 1 : end])
        if first and not is_headed and figures[first - 1 : end][:3] in ([1, 2], [1, 2, 3]):
            start -= 1
        if end < len(rows) and figures[start : end + 1][-3:] in ([2, 1], [3, 2, 1]):
            end += 1
    # Rows of words with the cells of their neighbours are spoiled data.
    while end < len(rows) and _is_like(rows[end - 1], rows[end]):
        end += 1
    for index, row in enumerate(rows[:start]):
        is_as_wide = len(row.filled) == len(rows[first].filled)
        is_adjacent = row.line + 1 == rows[index + 1].line
        if is_as_wide and is_adjacent and any(map(VALUE.fullmatch, row.filled)):
            start = index + 1
    return start, end


def _names_columns(heads: Sequence[str]) -> bool:
    return any(VALUE.fullmatch(head) or ERROR.match(head) for head in heads)


def _fits(header: Row, body: Sequence[Row]) -> bool:
    """Whether a row of words has a head for each column, or for all but that of the labels."""
    heads, width = list(filter(None, _uncommented(header))), max(len(row.filled) for row in body)
    if len(heads) == 1 < width or (header.delimiter == " " and TITLE.search(" ".join(heads[1:]))):
        return not header.cells[0] and width == 2
    return width - len(heads) in (0, 1) or len(header.cells) == len(body[0].cells)


def _is_data(row: Row) -> bool:
    """A title is one cell; between spaces, it starts with a word and has few figures."""
    if row.delimiter != " ":
        return any(map(is_figure, row.filled))
    return is_figure(row.filled[0]) or sum(map(is_figure, row.filled[-3:])) > 1


def _is_like(row: Row, below: Row) -> bool:
    is_name = len(below.cells) == len(row.cells) and below.text.isidentifier()
    is_cells = row.delimiter != " " or (len(row.filled) == 2 and not is_figure(row.filled[0]))
    is_as_wide = is_cells and len(below.filled) == len(row.filled)
    return below.line == row.line + 1 and (is_as_wide or (is_name and len(row.cells) > 1))


def _is_header(row: Row, below: Sequence[Row]) -> bool:
    """Whether a row with numbers only gives the size of a matrix, or labels its columns."""
    if row.filled == [str(len(below))]:
        return max(len(other.filled) for other in below) == len(below) > 1
    has_corner = not is_figure(row.filled[0])
    if has_corner and (NAME.fullmatch(row.filled[0]) or NUMBERING.fullmatch(row.filled[0])):
        return row.filled[0] != below[0].filled[0]
    keys = name_keys(row.filled[has_corner:])
    # The first row and column of any symmetric matrix are alike, as labels would be.
    is_rising = len(keys) > 2 and all(map(is_numeric, keys)) and keys == sorted(set(keys))
    labels = name_keys([other.filled[0] for other in below])
    is_wider = max(len(other.filled) for other in below) > len(keys) == len(below) > 1
    if is_wider and len(set(keys)) == len(keys) and set(keys) == set(labels) and keys != labels:
        return True
    is_repeated = keys == labels
    is_counting = counted(keys) == list(range(len(below))) and len(below) > 1
    if is_repeated:
        return has_corner or is_rising or is_counting or not all(map(is_numeric, keys))
    return is_counting and not has_corner and max(len(r.filled) for r in below) >= len(below)


def _uncommented(row: Row) -> list[str]:
    """NumPy writes a header as a comment."""
    first, *rest = row.cells
    if row.is_comment and (first != "#" or row.delimiter == " "):
        return [first.lstrip("# "), *rest] if first.strip("#") else rest
    return list(row.cells)
