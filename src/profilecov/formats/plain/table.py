"""A table in delimited text: columns that name the rows, the values, and the errors."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from profilecov.errors import InputError, listing
from profilecov.formats.options import LoadOptions, Question
from profilecov.formats.plain.cells import (
    Row,
    is_blank,
    is_figure,
    number_at,
    to_number,
    unprotected,
)
from profilecov.formats.tables.bins import NUMBERING, name_keys
from profilecov.formats.tables.shifts import up_and_down
from profilecov.formats.tables.table import (
    NAME_AXIS,
    Axis,
    Bin,
    Column,
    Quoted,
    Table,
    chosen_column,
)

_UNIT = r"(\s*[(\[].*[)\]])?"
VALUE = re.compile(rf"(values?|central([ _]values?)?|measure(d|ment)){_UNIT}", re.IGNORECASE)
ERROR = re.compile(r"\W*(total )?(stat|sys|unc|err|lumi|cor(r|related)?(?![a-z]))", re.IGNORECASE)
_NAME = re.compile(r"(bin[ _])?names?|labels?|parameters?|quantity|observable", re.IGNORECASE)
_EDGE = re.compile(rf"(.*?)[ _]?(?:(low?|min)|high|hi|max){_UNIT}", re.IGNORECASE)
_SUM = re.compile(r"(grand )?(totals?|sum):?", re.IGNORECASE)


class _Grid(NamedTuple):
    """Columns of text under their heads, which are empty if the file has no header."""

    heads: list[str]
    columns: list[list[str]]
    lines: list[int]
    text: str

    def is_text(self, index: int) -> bool:
        return not any(map(is_figure, self.columns[index]))

    def is_label(self, index: int) -> bool:
        return bool(_NAME.fullmatch(self.heads[index]) or NUMBERING.fullmatch(self.heads[index]))


def _grid(rows: Sequence[Row]) -> _Grid:
    content = [row for row in rows if not row.is_comment]
    has_figure = [any(map(is_figure, row.filled)) for row in content] + [True]
    if not any(has_figure[:-1]):
        raise InputError("holds no matrix and no table of values that profilecov can recognise.")
    widths = Counter(len(row.cells) for row, has in zip(content, has_figure, strict=False) if has)
    width = widths.most_common(1)[0][0]
    first = next(
        (
            row
            for row, has, next_has in zip(content, has_figure, has_figure[1:], strict=False)
            if has
            and not any(map(VALUE.fullmatch, row.filled))
            and (row.is_data or (next_has and len(row.cells) == width))
        ),
        content[has_figure.index(True)],
    )
    above = [_uncommented(row) for row in rows if row.line < first.line]
    headers = [row for row in above if _is_as_wide(row, first)]
    header = (
        [row for row in headers if any(map(VALUE.fullmatch, row.filled))] or headers or [None]
    )[-1]
    body = [row for row in content if row.line > (header.line if header else first.line - 1)]
    # A closing note is several words, or stands apart, and does not have the table's cells.
    while len(body) > 1 and not body[-1].is_data:
        last = body[-1]
        is_apart = last.line > body[-2].line + 1 or len(last.text.split()) > 2
        is_row = len(last.filled) > 1 and (is_figure(last.filled[1]) or len(last.cells) == width)
        if is_row or not is_apart:
            break
        body.pop()

    top = header or first
    needed = max(i + 1 for row in (top, first) for i, cell in enumerate(row.cells) if cell)
    for row in body:
        if len(row.cells) < needed or any(row.cells[needed:]):
            raise InputError(
                f"line {row.line} has {len(row.cells)} cells, but line {top.line} has {needed}. "
                "Give every row one cell for each column, and start a note with #."
            )
    heads = [*map(unprotected, header.cells if header else ()), *[""] * needed]
    used = [i for i in range(needed) if heads[i] or any(row.cells[i] for row in body)]
    return _Grid(
        [heads[index] for index in used],
        [[row.figure(row.cells[index]) for row in body] for index in used],
        [row.line for row in body],
        " ".join(row.text for row in above if row is not header),
    )


def _uncommented(row: Row) -> Row:
    """NumPy writes a header as a comment."""
    if not row.is_comment or len(row.filled) == 1:
        return row
    first, *rest = row.cells
    return Row(row.line, [first.lstrip("# "), *rest] if first.strip("#") else rest)


def _is_as_wide(header: Row, row: Row) -> bool:
    """Whether a header has a cell for each of a row's, not counting padding."""
    is_padded_title = len(header.filled) == 1 < len(row.filled) and bool(header.cells[0])
    same = len(header.cells) == len(row.cells) or len(header.filled) == len(row.filled)
    return same and not is_padded_title


def pairs_of_bins(rows: Sequence[Row]) -> Table | None:
    """A matrix with two bins and an entry in each row."""
    if any(len(row.filled) != 3 for row in rows if row.is_data and not row.is_comment):
        return None
    grid = _grid(rows)
    if len(grid.heads) != 3 or any(map(ERROR.match, grid.heads[:2])):
        return None
    if set(name_keys(grid.columns[0])) != set(name_keys(grid.columns[1])):
        return None
    axes = [Axis("", list(map(Bin, column))) for column in grid.columns[:2]]
    return Table(axes, [Column(grid.heads[2], grid.columns[2])], grid.text, grid.lines)


def has_header(rows: Sequence[Row]) -> bool:
    """Whether a row heads a column of values or of errors, above rows of its width."""
    return any(
        not row.is_data
        and any(VALUE.fullmatch(cell) or ERROR.match(cell) for cell in row.filled)
        and not re.search("covariance|correlation|matrix", row.text, re.IGNORECASE)
        and _is_as_wide(row, below)
        for row, below in zip(map(_uncommented, rows), rows[1:], strict=False)
    )


def table_of_values(rows: Sequence[Row], options: LoadOptions) -> Table:
    """Values, with what names them before and their errors after."""
    grid = _grid(rows)
    cells = [column[0] for column in grid.columns]
    is_one_row = len(grid.lines) == 1 and all(map(is_figure, cells)) and not options.column
    if is_one_row and not any(VALUE.fullmatch(head) or ERROR.match(head) for head in grid.heads):
        axes = [Axis(NAME_AXIS, list(map(Bin, grid.heads)))] if all(grid.heads) else []
        return Table(axes, [Column("", cells)], lines=grid.lines * len(cells))
    value = _value_column(grid, rows, options)
    for cell, line in zip(grid.columns[value], grid.lines, strict=True):
        if not (cell and is_blank(cell)):
            number_at(cell, f"line {line}")
    others = [index for index in range(len(grid.heads)) if index != value]
    keys = _key_columns(grid, others, value, options)
    # A column of words is a remark; one of mistyped numbers is an error to report.
    sources = [
        index
        for index in others
        if index not in keys
        and any(grid.heads)
        and (ERROR.match(grid.heads[index]) or not grid.is_text(index))
    ]
    heads = [grid.heads[index] for index in sources]
    sided = {head for pair in up_and_down(heads).values() for head in pair}
    errors = [
        [
            Quoted(head, grid.columns[index][row] or ("" if head in sided else "(empty)"))
            for head, index in zip(heads, sources, strict=True)
        ]
        for row in range(len(grid.lines))
    ]
    # The layout name, value, uncorrelated, ... says that what follows is correlated.
    declaring = [index for index in sources if grid.heads[index].lower() == "uncorrelated"]
    following = [grid.heads[i] for i in sources if declaring and i > max(value, *declaring)]
    axes, numbering = _axes(grid, keys)
    _check_is_table(axes, heads, [grid.columns[index] for index in (value, *sources)])
    if not any(map(grid.is_label, keys)) and not VALUE.fullmatch(grid.heads[value]) and not sources:
        axes = [
            axis
            for axis in axes
            if not all(is_figure(item.value or item.low) for item in axis.bins)
        ]
    columns = [Column(grid.heads[value], grid.columns[value], errors), *numbering]
    return Table(
        axes, columns, grid.text, grid.lines, frozenset([*following, *up_and_down(following)])
    )


def table_of_errors(rows: Sequence[Row]) -> Table:
    """Columns of errors, after those that name the bins or the sources."""
    grid = _grid(rows)
    if not any(grid.heads):
        raise InputError("has no header. Head each column with the name of its source or bin.")
    every = range(len(grid.heads))
    keys = [i for i in every if grid.is_label(i) or grid.is_text(i)] + [
        index for pair in _edges(grid, every[:2]) for index in pair
    ]
    axes = [axis for index in keys if grid.is_text(index) for axis in _axes(grid, [index])[0]]
    axes += _axes(grid, [index for index in keys if not grid.is_text(index)])[0]
    if not axes and not ERROR.match(grid.heads[0]):
        raise InputError("has no column that names its rows. Add one headed 'bin' or 'name'.")
    columns = [Column(grid.heads[i], grid.columns[i]) for i in every if i not in keys]
    return Table(axes, columns, grid.text, grid.lines)


def _value_column(grid: _Grid, rows: Sequence[Row], options: LoadOptions) -> int:
    columns = [Column(head) for head in grid.heads]
    if len(options.column) > 1:
        raise InputError("has one set of errors, so `column` can choose only one column of values.")
    if options.column:
        return columns.index(chosen_column(columns, options.column[0], options.matrix_column))
    found = [index for index, head in enumerate(grid.heads) if VALUE.fullmatch(head)]
    if len(columns) == 1 or len(found) == 1:
        return (found or [0])[0]
    if len(columns) == 2 and not ERROR.match(grid.heads[1]):
        x, y = ([to_number(cell) for cell in column] for column in grid.columns)
        # Without a header, "1,5" could be one number with a decimal comma.
        is_split = not any(grid.heads) and all(re.fullmatch(r"\d+", c) for c in grid.columns[1])
        is_x = (
            np.all(np.diff(x) > 0)
            and x[1:] != y[:1]
            and not (is_split and rows[-1].delimiter == ",")
        )
        if np.isnan(x).all() or grid.is_label(0) or is_x:
            return 1
    errors = [index for index, head in enumerate(grid.heads) if ERROR.match(head)]
    low, high = grid.columns[:2]
    likely = (found or [max(errors[0] - 1, 0) if errors else 1 + (low[1:] == high[:-1])])[0]
    listed = listing((f"#{i + 1} {head}".strip() for i, head in enumerate(grid.heads)), 12)
    raise Question(
        f"does not say which of the columns {listed} holds the values. Choose it with `column`.",
        column=(*options.matrix_column, f"#{min(likely + 1, len(columns))}"),
    )


def _key_columns(grid: _Grid, others: Sequence[int], value: int, options: LoadOptions) -> list[int]:
    """The columns that tell the rows apart: those before the values that are no errors."""
    named = {*options.correlated, *options.uncorrelated}
    before = [
        i
        for i in others
        if i < value and not (ERROR.match(grid.heads[i]) or grid.heads[i] in named)
    ]
    labels = [index for index in others if grid.is_label(index)]
    if any(_NAME.fullmatch(grid.heads[index]) for index in labels):
        before = [i for i in before if not grid.heads[i] or _EDGE.fullmatch(grid.heads[i])]
    return sorted({*labels, *before})


def _edges(grid: _Grid, keys: Sequence[int]) -> list[tuple[int, int]]:
    found = [(index, _EDGE.fullmatch(grid.heads[index])) for index in keys]
    return [
        (low, high)
        for low, one in found
        for high, other in found
        if one and other and one[1] == other[1] and one[2] and not other[2]
    ]


def _axes(grid: _Grid, keys: Sequence[int]) -> tuple[list[Axis], list[Column]]:
    """The axes that name the rows, and beside them any column that only numbers the rows."""
    numbering = [
        index
        for index in keys
        if len(keys) > 1
        and (grid.is_label(index) or (not grid.heads[index] and any(grid.heads)))
        and all(map(str.isdigit, grid.columns[index]))
        and len(set(grid.columns[index])) == len(grid.lines)
    ]
    keys = [index for index in keys if index not in numbering] or numbering[:1]
    keys = [index for index in keys if _NAME.fullmatch(grid.heads[index])] or keys
    high_of = dict(_edges(grid, keys))
    axes = []
    for index in (index for index in keys if index not in high_of.values()):
        cells, head = grid.columns[index], grid.heads[index]
        if "" in cells:
            raise InputError(
                f"line {grid.lines[cells.index('')]} has no name. Name it, or remove the row."
            )
        if index in high_of:
            edges = zip(cells, grid.columns[high_of[index]], strict=True)
            axes.append(
                Axis(
                    re.sub(f"(?i)^{_EDGE.pattern}$", r"\1", head),
                    [Bin("", *pair) for pair in edges],
                )
            )
        else:
            axes.append(
                Axis(
                    NAME_AXIS if len(keys) == 1 or _NAME.fullmatch(head) else head,
                    list(map(Bin, cells)),
                )
            )
    return axes, [Column("bin", grid.columns[index]) for index in numbering]


def _check_is_table(axes: Sequence[Axis], labels: Sequence[str], cells: list[list[str]]) -> None:
    names = [item.value for axis in axes[:1] for item in axis.bins]
    lower_case = {name.lower() for name in names}
    if 2 * sum(label.lower() in lower_case for label in labels if label) >= len(labels) > 0:
        raise InputError(
            f"looks like a matrix, but its columns are {listing(labels)} and its rows "
            f"{listing(names)}. Give both the same names, with the values before the entries."
        )
    if labels and len(names) > 2 and _SUM.fullmatch(names[-1]):
        columns = np.array([list(map(to_number, column)) for column in cells])
        if np.allclose(columns[:, :-1].sum(axis=1), columns[:, -1], rtol=1e-3, atol=0):
            raise InputError(f"the row '{names[-1]}' only adds up the others. Remove it.")
