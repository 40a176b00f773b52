"""A HEPData table as a measurement or as a matrix."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from profilecov.errors import InputError, listing
from profilecov.formats.content import (
    Matrix,
    Measurement,
    edges_key,
    is_numeric,
    label_key,
    name_keys,
)
from profilecov.formats.hepdata.table import Axis, Bin, Column, HepTable
from profilecov.formats.options import LoadOptions
from profilecov.formats.plain.cells import BLANKS, number_at, to_number, unprotected
from profilecov.formats.uncertainties import to_shifts
from profilecov.gaussian.names import matching

# In the submissions that we write: an axis whose labels are names as they stand, and the
# qualifier and the table that hold the report of a regularisation.
NAME_AXIS, REPORT_QUALIFIER, ORIGINAL_TABLE = "name", "regularization", "Before regularisation"

_BIN_NUMBER = re.compile(r"bin([ _]?(number|no\.?|index|id|#))?", re.IGNORECASE)
_MATRIX = re.compile(r"covariance|correlation (matri|coef)|^\W*correlation\W*$", re.IGNORECASE)
_INFINITE = re.compile(r"([+-]?)\.?inf(inity)?", re.IGNORECASE)


def _edge(cell: str) -> float:
    infinite = _INFINITE.fullmatch(cell.strip())
    return float(f"{infinite[1]}inf") if infinite else number_at(cell, "the edge of a bin")


def _key(axis: Axis, item: Bin) -> tuple[float, ...] | str:
    if item.low or item.high:
        return edges_key(_edge(item.low), _edge(item.high))
    return unprotected(item.value) if axis.name == NAME_AXIS else label_key(item.value)


def _axis_keys(axis: Axis) -> list[Any]:
    key_of = {item: _key(axis, item) for item in set(axis.bins)}  # A matrix repeats each bin.
    return [key_of[item] for item in axis.bins]


def _keys(axes: Sequence[Axis]) -> list[Any]:
    return list(zip(*map(_axis_keys, axes), strict=True))


def _name(axes: Sequence[Axis], key: Sequence[Any]) -> str:
    """A label as it stands; numbers after the name of their variable."""
    return ", ".join(
        part
        if isinstance(part, str)
        else f"{axis.name} {' to '.join(f'{edge:.10g}' for edge in part)}".strip()
        for axis, part in zip(axes, key, strict=True)
    )


def _has_errors(column: Column) -> bool:
    return any(
        side.strip() not in BLANKS and to_number(side.rstrip("% ")) != 0
        for errors in column.errors
        for error in errors
        for side in (error.plus, error.minus or "")
    )


def _chosen(columns: Sequence[Column], choice: str | None, *, for_another: bool) -> Column:
    """A column by its number, its header or a qualifier that tells it from the others.

    `for_another` says that the choice may be meant for the other table of a matrix and its values.
    """
    if len(columns) == 1 and (choice is None or for_another):
        return columns[0]
    shared = set.intersection(*(set(column.qualifiers.values()) for column in columns))
    marks = [[c.name, *(q for q in c.qualifiers.values() if q not in shared)] for c in columns]
    if choice is not None and choice.isdecimal() and choice in map(str, range(1, len(columns) + 1)):
        return columns[int(choice) - 1]
    known = list(dict.fromkeys(mark for own in marks for mark in own))
    hits = set(known) if choice is None else {known[i] for i in matching(choice, known, "column")}
    found = [index for index, own in enumerate(marks) if hits.intersection(own)]
    if len(found) > 1:
        choices = listing((f"{index + 1}: {', '.join(marks[index])}" for index in found), 12)
        raise InputError(
            f"has the columns {choices}. Choose one with `column`, by number, name or qualifier."
        )
    return columns[found[0]]


def _text(table: HepTable, column: Column) -> str:
    qualifiers = [text for name, text in column.qualifiers.items() if name != REPORT_QUALIFIER]
    own = " ".join([column.name, *qualifiers])
    # What a column says of itself outweighs a description that covers several.
    general = f"{table.name} {table.description}"
    if re.search("covariance|correlation", own, re.IGNORECASE):
        general = re.sub("(?<=co)variance|correlation", "", general, flags=re.IGNORECASE)
    return f"{general} {own}"


def to_measurement(table: HepTable, options: LoadOptions) -> Measurement:
    """One column's values and errors. Bins that it leaves empty are left out."""
    numbering = [c for c in table.columns if _BIN_NUMBER.fullmatch(c.name) and not _has_errors(c)]
    columns = [column for column in table.columns if column not in numbering] or table.columns
    if len(table.axes) > 1 and not any(map(_has_errors, columns)) and _lists_sources(table):
        raise InputError(
            "lists variations by bin and source, with no central values. Write them as a table "
            "of uncertainties, with a column for each source."
        )
    choice = options.column[-1] if options.column else None
    column = _chosen(columns, choice, for_another=options.values is not None)
    rows = [row for row, cell in enumerate(column.cells) if cell.strip() not in BLANKS]
    if not rows:
        raise InputError(f"column '{column.name}' has no values.")
    places = [f"row {row + 1}" for row in rows]
    values = np.array([number_at(column.cells[row], f"row {row + 1}") for row in rows])
    quoted = [column.errors[row] for row in rows] if _has_errors(column) else []
    errors = to_shifts(quoted, values, places, _text(table, column), options) if quoted else {}
    if not table.axes:
        return Measurement(None, values, errors, title=table.name)

    every_key = _keys(table.axes)
    keys = [every_key[row] for row in rows]
    names = tuple(_name(table.axes, key) for key in keys)
    if repeated := [name for name, times in Counter(names).items() if times > 1]:
        raise InputError(
            f"has more than one row for {listing(repeated, 3)}, so the rows are not separate "
            "measurements. Keep one row for each bin."
        )
    centres = [
        tuple(part if isinstance(part, str) else edges_key(sum(part) / len(part)) for part in key)
        for key in keys
    ]
    aliases = [
        keys,
        centres,
        *(name_keys([other.cells[row] for row in rows]) for other in numbering),
        *(name_keys([axis.bins[row].value for row in rows]) for axis in table.axes),
    ]
    return Measurement(names, values, errors, aliases, _is_in_order(keys), title=table.name)


def _lists_sources(table: HepTable) -> bool:
    return any(re.search("source|systematic", axis.name, re.IGNORECASE) for axis in table.axes)


def _is_in_order(keys: list[Any]) -> bool:
    """Whether the bins rise, with either the first or the last variable as the outer one."""
    if not all(map(is_numeric, keys)):
        return True
    return keys in (sorted(keys), sorted(keys, key=lambda key: key[::-1]))


def is_matrix(table: HepTable) -> bool:
    """Whether both the rows and the columns of a table are bins."""
    return bool(_sides(table) or _column_bins(table))


def to_matrix(table: HepTable, options: LoadOptions) -> tuple[Matrix, Column] | None:
    """The matrix and the column that it comes from, unless the table holds something else."""
    if sides := _sides(table):
        choice = options.column[0] if options.column else None
        column = _chosen(table.columns, choice, for_another=options.values is not None)
        axes, entries = sides[0], list(zip(*map(_keys, sides), column.cells, strict=True))
    elif keys := _column_bins(table):
        axes, column, rows = table.axes, table.columns[0], _keys(table.axes)
        entries = [
            (row, key, cell)
            for key, each in zip(keys, table.columns, strict=True)
            for row, cell in zip(rows, each.cells, strict=True)
        ]
    else:
        return None
    return _assembled(entries, axes, _text(table, column)), column


def _sides(table: HepTable) -> tuple[list[Axis], list[Axis]] | None:
    """The axes of the rows and of the columns, if the table has a row for each pair of bins."""
    half, odd = divmod(len(table.axes), 2)
    if odd or not half or any(map(_has_errors, table.columns)):
        return None
    splits = [(table.axes[:half], table.axes[half:]), (table.axes[::2], table.axes[1::2])]
    lone = [set(_keys(first)) ^ set(_keys(second)) for first, second in splits[:half]]
    if set() in lone:
        return splits[lone.index(set())]
    if any(_MATRIX.search(text) for text in (table.description, *(c.name for c in table.columns))):
        names = sorted(_name(splits[0][0], key) for key in lone[0])
        if len(names) < len(table.columns[0].cells):
            raise InputError(
                f"is called a matrix, but only one of its sides has {listing(names)}. Both need "
                "the same bins, and the diagonal must be there."
            )
    return None


def _column_bins(table: HepTable) -> list[Any] | None:
    """The bin of each column, if their headers or a qualifier name the bins of the rows."""
    is_square = len(table.axes) == 1 and len(table.columns) == len(table.axes[0].bins) > 1
    if not is_square or any(map(_has_errors, table.columns)):
        return None
    namings = [[column.name for column in table.columns]] + [
        [column.qualifiers.get(name, "") for column in table.columns]
        for name in table.columns[0].qualifiers
    ]
    rows = set(_keys(table.axes))
    return next((keys for keys in map(name_keys, namings) if set(keys) == rows), None)


def _assembled(entries: list[tuple[Any, Any, str]], axes: Sequence[Axis], text: str) -> Matrix:
    """Place entries by their bins. A pair may be repeated, or given in one order only."""
    keys = list(dict.fromkeys(row for row, _, _ in entries))
    if all(map(is_numeric, keys)):
        keys.sort()
    names = tuple(_name(axes, key) for key in keys)
    index_of = {key: index for index, key in enumerate(keys)}
    found: dict[tuple[int, int], float] = {}
    for row, column, cell in entries:
        if cell.strip() in BLANKS:
            continue
        pair = index_of[row], index_of[column]
        place = f"the entry for '{names[pair[0]]}' and '{names[pair[1]]}'"
        cell = cell.strip()
        number = number_at(cell.removesuffix("%"), place) / (100 if cell.endswith("%") else 1)
        if found.setdefault(pair, number) != number:
            raise InputError(f"{place} is both {found[pair]:g} and {number:g}. Keep one.")
    for row in range(len(keys)):
        for column in range(row + 1):
            if (row, column) not in found and (column, row) not in found:
                raise InputError(
                    f"the matrix has no entry for '{names[row]}' and '{names[column]}'. "
                    "Add it, as 0 if they are uncorrelated."
                )
    numbers = np.full((len(keys), len(keys)), math.nan)
    numbers[tuple(np.array(list(found)).T)] = list(found.values())
    return Matrix(np.where(np.isnan(numbers), numbers.T, numbers), names, text, keys)
