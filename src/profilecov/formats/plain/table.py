"""A table in delimited text: columns that name the rows, the values, and the errors."""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from profilecov.errors import InputError, listing
from profilecov.formats.cells import is_figure, number_at, to_number
from profilecov.formats.options import BLANK, LoadOptions, Question
from profilecov.formats.plain.sheet import ERROR, NAME, VALUE, Sheet
from profilecov.formats.tables.shifts import up_and_down
from profilecov.formats.tables.table import (
    NAME_AXIS,
    NUMBERING,
    Axis,
    Bin,
    Column,
    DataTable,
    Quoted,
    chosen_column,
)

_EDGE = re.compile(r"(.*[ _]|[xy])?(low|high|min|max)(\s*[(\[].*[)\]])?", re.IGNORECASE)
_DIFFERENCE = re.compile(r"(d|delta|δ|Δ)[\W_]*(stat|sys|[a-z]$)", re.IGNORECASE)
_SUM = re.compile(r"(grand )?(totals?|sum):?", re.IGNORECASE)
# A total that was printed to four digits agrees with its parts to this.
_SUMS_UP = 1e-3


def _is_label(head: str) -> bool:
    return bool(NAME.fullmatch(head) or NUMBERING.fullmatch(head))


def _is_text(cells: Sequence[str]) -> bool:
    return not any(map(is_figure, cells))


def table_of_values(sheet: Sheet, options: LoadOptions) -> DataTable:
    """Values, with what names them before and their errors after."""
    if sheet.heads and all(map(is_figure, sheet.heads)):  # Only a matrix is headed by numbers.
        first = replace(sheet.body[0], line=sheet.body[0].line - 1, cells=sheet.heads)
        sheet = Sheet([], [first, *sheet.body], sheet.prose)
    (heads, columns), lines = sheet.columns(), [row.line for row in sheet.body]
    if len(lines) == 1 and not (sheet.is_table or options.column or _is_text(columns[0])):
        axes = [Axis(NAME_AXIS, list(map(Bin, heads)))] if all(heads) else []
        return DataTable(
            axes, [Column("", [cells[0] for cells in columns])], lines=lines * len(heads)
        )
    value = _value_column(heads, columns, sheet.body[0].delimiter, options)
    if "" in columns[value]:
        number_at("", f"line {lines[columns[value].index('')]}")
    keys, errors = _keys_and_errors(heads, columns, value, options)
    if not (sheet.is_table or errors or any(_is_label(heads[i]) for i in keys)):
        keys = [i for i in keys if np.isnan(list(map(to_number, columns[i]))).any()]  # Not the x.
    keys, counts = _names_and_counts(heads, columns, keys)
    for blank in (lines[columns[i].index("")] for i in keys if "" in columns[i]):
        raise InputError(f"line {blank} has no name. Name it, or remove the row.")
    if keys and errors:
        numbers = [columns[i] for i in (value, *errors)]
        _check_is_table(columns[keys[0]], [heads[i] for i in errors], numbers)
    axes = [Axis(heads[i] if keys[1:] else NAME_AXIS, list(map(Bin, columns[i]))) for i in keys]
    quoted = _quoted([Column(heads[i], columns[i]) for i in errors], len(lines))
    found = [
        Column(heads[value], columns[value], quoted),
        *(Column("#", columns[i]) for i in counts),
    ]
    return DataTable(axes, found, sheet.text, lines, _declared_correlated(heads, value, errors))


def _keys_and_errors(
    heads: list[str], columns: list[list[str]], value: int, options: LoadOptions
) -> tuple[list[int], list[int]]:
    """The columns that tell the rows apart, and those that hold errors."""
    has_names = any(map(NAME.fullmatch, heads))
    keys, errors = [], []
    for index, head in enumerate(heads):
        is_error = ERROR.match(head) or head in (*options.correlated, *options.uncorrelated)
        is_before = index < value and not is_error
        if index == value:
            continue
        if _is_label(head) or (is_before and (not has_names or not head or _EDGE.fullmatch(head))):
            keys.append(index)
        # A column of words is a remark; one of mistyped numbers is an error to report.
        elif any(heads) and (is_error or not _is_text(columns[index])):
            errors.append(index)
    return keys, errors


def _names_and_counts(
    heads: list[str], columns: list[list[str]], keys: list[int]
) -> tuple[list[int], list[int]]:
    """Of the `keys`, those that name the rows, and those that only number them besides."""
    counts = [i for i in keys if NUMBERING.fullmatch(heads[i] or "#") and not _is_text(columns[i])]
    counts = [
        i for i in counts if len(set(columns[i])) == len(columns[i]) and len(keys) > len(counts)
    ]
    names = [i for i in keys if NAME.fullmatch(heads[i])]
    return names or [i for i in keys if i not in counts], counts


def _quoted(errors: list[Column], count: int) -> list[list[Quoted]]:
    """The errors of each row. Only one side of an asymmetric error may be empty."""
    sides = {label for pair in up_and_down([e.name for e in errors]).values() for label in pair}
    return [
        [Quoted(e.name, e.cells[row] or "(empty)" * (e.name not in sides)) for e in errors]
        for row in range(count)
    ]


def _declared_correlated(heads: list[str], value: int, errors: list[int]) -> frozenset[str]:
    """The layout name, value, uncorrelated, ... says that what follows is correlated."""
    declaring = [index for index in errors if heads[index].lower() == "uncorrelated"]
    following = [heads[index] for index in errors if declaring and index > max(value, *declaring)]
    return frozenset([*following, *up_and_down(following)])


def table_of_errors(sheet: Sheet) -> DataTable:
    """Columns of errors, after those that name the bins or the sources."""
    heads, columns = sheet.columns()
    axes: list[Axis] = []
    errors: list[Column] = []
    for head, cells in zip(heads, columns, strict=True):
        is_edge = _EDGE.fullmatch(head) and not errors and not _is_text(columns[0])
        if is_edge or _is_label(head) or _is_text(cells):
            axes.append(Axis("", list(map(Bin, cells))))
        else:
            errors.append(Column(head, cells))
    if not (axes and any(heads)):
        raise InputError("needs a header, and a first column headed 'bin', 'name' or 'source'.")
    return DataTable(axes, errors, sheet.text, [row.line for row in sheet.body])


def _value_column(
    heads: list[str], columns: list[list[str]], gap: str, options: LoadOptions
) -> int:
    if len(options.column) > 1:
        raise InputError("has one set of errors, so `column` can choose only one column of values.")
    if options.column:
        named = list(map(Column, heads))
        return named.index(chosen_column(named, options.column[0], options.matrix_column))
    found = [index for index, head in enumerate(heads) if VALUE.fullmatch(head) or len(heads) == 1]
    if len(found) == 1:
        return found[0]
    if len(heads) == 2 and not ERROR.match(heads[1]):
        x, y = ([to_number(cell) for cell in cells] for cells in columns)
        # Without a header, "1,5" could be one number with a decimal comma.
        is_split = gap == "," and not any(heads) and all(map(str.isdigit, columns[1]))
        is_x = np.all(np.diff(x) > 0) and x[1:] != y[:1] and not is_split
        if is_x or np.isnan(x).all() or _is_label(heads[0]):
            return 1
    before_errors = [index - 1 for index, head in enumerate(heads) if ERROR.match(head)][:1]
    # A head such as dy or dstat is that of another error.
    if before_errors and _DIFFERENCE.match(heads[before_errors[0]]):
        before_errors = []
    after_edges = [2] * (len(heads) > 2 and columns[0][1:] == columns[1][:-1])
    said = found or before_errors or after_edges * (len(heads) == 3)
    listed = listing((f"#{number} {head}".strip() for number, head in enumerate(heads, 1)), 12)
    raise Question(
        f"does not say which of the columns {listed} holds the values. Choose it with `column`.",
        column=(*options.matrix_column, f"#{max([*said, *after_edges, 1][0], 0) + 1}"),
    ).unless(
        len(said) == 1 and said[0] >= 0,
        range(1, len(heads) + 1),
        column=(*options.matrix_column, BLANK),
    )


def _check_is_table(names: list[str], labels: list[str], columns: list[list[str]]) -> None:
    if 2 * len({label.lower() for label in labels} & set(map(str.lower, names))) >= len(labels):
        raise InputError(
            f"looks like a matrix, but its columns are {listing(labels)} and its rows "
            f"{listing(names)}. Give both the same names, with the values before the entries."
        )
    if len(names) > 2 and _SUM.fullmatch(names[-1]):
        found = np.array([list(map(to_number, cells)) for cells in columns])
        if np.allclose(found[:, :-1].sum(axis=1), found[:, -1], rtol=_SUMS_UP, atol=0):
            raise InputError(f"the row '{names[-1]}' only adds up the others. Remove it.")
