"""A matrix from a table with a row for each pair of bins, or with a column for each bin."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import combinations_with_replacement, pairwise

import numpy as np

from profilecov.arrays import Array
from profilecov.errors import InputError, listing
from profilecov.formats.cells import is_blank, number_at
from profilecov.formats.options import LoadOptions, Question
from profilecov.formats.tables.measurement import Measurement
from profilecov.formats.tables.table import (
    Axis,
    Column,
    DataTable,
    Key,
    Side,
    bin_keys,
    bin_name,
    chosen_column,
    counted,
    name_keys,
    undecorated,
)

_MATRIX = re.compile(r"covariance|correlation (matri|coef)|^\W*correlation\W*$", re.IGNORECASE)
# Correlations with two decimals cannot differ across the diagonal by more through rounding.
_ASYMMETRIC = 0.01


@dataclass(frozen=True, eq=False)
class Matrix:
    """A square of numbers, what the file says about it, and its values in the order of its rows."""

    numbers: Array
    side: Side
    text: str = ""
    measurement: Measurement | None = None


@dataclass(frozen=True, eq=False)
class Entries:
    """A matrix, or a rectangular part of one, with NaN where the table has no entry."""

    numbers: Array
    rows: Side
    columns: Side
    text: str


def is_matrix(table: DataTable) -> bool:
    """Whether both the rows and the columns of a table are the same bins."""
    if _sides(table, square=True) or _column_bins(table):
        return True
    is_called_one = any(map(_MATRIX.search, (table.text, *(c.name for c in table.columns))))
    if is_called_one and (sides := _sides(table, square=False)):
        lone = set(bin_keys(sides[0])) ^ set(bin_keys(sides[1]))
        raise InputError(
            "is called a matrix, but only one of its sides has "
            f"{listing(sorted(bin_name(sides[0], key) for key in lone))}. Both need the same bins, "
            "and the diagonal must be there. If it lies between two tables of values, give it in "
            "`table` together with their own matrices."
        )
    return False


def _sides(table: DataTable, *, square: bool) -> tuple[list[Axis], list[Axis]] | None:
    """The axes of the rows and of the columns, if the table has a row for each pair of bins."""
    half, odd = divmod(len(table.axes), 2)
    if odd or not half or any(column.has_errors for column in table.columns):
        return None
    splits = [(table.axes[:half], table.axes[half:]), (table.axes[::2], table.axes[1::2])]
    same = [
        (one, other) for one, other in splits[:half] if set(bin_keys(one)) == set(bin_keys(other))
    ]
    return same[0] if same else None if square else splits[0]


def _column_bins(table: DataTable) -> list[Key] | None:
    """The bin of each column, if their headers or a qualifier name or number those of the rows."""
    is_square = len(table.axes) == 1 and len(table.columns) == len(table) > 1
    if not is_square or any(column.has_errors for column in table.columns):
        return None
    rows = dict(zip(undecorated(bin_keys(table.axes)), bin_keys(table.axes), strict=True))
    for labels in table.column_labels():
        keys = undecorated(name_keys(labels))
        if set(keys) == rows.keys():
            return [rows[key] for key in keys]
        if counted(keys) == list(range(len(rows))) and labels[0].lower().startswith("bin"):
            return list(rows.values())
    return None


def entries(table: DataTable, options: LoadOptions) -> Entries:
    """Place a table's numbers by their bins. A pair of bins may be repeated."""
    if keys := _column_bins(table):
        column, rows = table.columns[0], Side.along(table.axes)
        columns, cells = rows, [cell for each in table.columns for cell in each.cells]
        pairs = [(row, key) for key in keys for row in bin_keys(table.axes)]
    elif sides := _sides(table, square=False):
        choice = next(iter(options.matrix_column), None) if table.columns[1:] else None
        column = chosen_column(table.columns, choice, ())
        rows, columns, cells = Side.along(sides[0]), Side.along(sides[1]), column.cells
        pairs = list(zip(*map(bin_keys, sides), strict=True))
    else:
        raise InputError("is not a matrix, so it cannot be joined with one.")
    row_of, column_of = ({key: i for i, key in enumerate(side.keys)} for side in (rows, columns))
    row_names, column_names = rows.names or (), columns.names or ()
    numbers = np.full((rows.size, columns.size), np.nan)
    for (one, other), cell in zip(pairs, map(str.strip, cells), strict=True):
        if is_blank(cell):
            continue
        at = row_of[one], column_of[other]
        place = f"the entry for '{row_names[at[0]]}' and '{column_names[at[1]]}'"
        number = number_at(cell.removesuffix("%"), place) / (100 if cell.endswith("%") else 1)
        if not np.isnan(numbers[at]) and numbers[at] != number:
            raise InputError(f"{place} is both {numbers[at]:g} and {number:g}. Keep one.")
        numbers[at] = number
    return Entries(numbers, rows, columns, _text(table, column))


def _text(table: DataTable, column: Column) -> str:
    own, general = " ".join([column.name, *column.qualifiers.values()]), table.text
    # What a column says of itself outweighs a description that covers several.
    if re.search("covariance|correlation", own, re.IGNORECASE):
        general = re.sub("(?<=co)variance|correlation", "", general, flags=re.IGNORECASE)
    return f"{general} {own}"


def _whole(numbers: Array, names: Sequence[str]) -> Array:
    """With each pair of bins that is given in one order only filled in."""
    numbers = np.where(np.isnan(numbers), numbers.T, numbers)
    for row, column in np.argwhere(np.isnan(np.tril(numbers)))[:1]:
        raise InputError(
            f"the matrix has no entry for '{names[row]}' and '{names[column]}'. "
            "Add it, as 0 if they are uncorrelated."
        )
    return numbers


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
        ).left_open(["covariance"])
    return square + lower.T + upper.T


def to_matrix(table: DataTable, options: LoadOptions) -> Matrix:
    """A table that holds a whole matrix."""
    found = entries(table, options)
    order = list(map(found.columns.keys.index, found.rows.keys))
    numbers = _whole(found.numbers[:, order], found.rows.names or ())
    return Matrix(mirrored(numbers, options), found.rows, found.text)


def joined(pieces: Sequence[Entries], parts: Sequence[Measurement], whole: Measurement) -> Matrix:
    """One matrix from those of several measurements and, if given, those between them.

    Bins that a measurement's own matrix lacks are left out.
    """
    count = len(parts)
    slots = [(index, index) for index in range(count)]
    if len(pieces) != count:
        slots = list(combinations_with_replacement(range(count), 2))
    if len(pieces) != len(slots):
        raise InputError(
            f"`table` has {len(pieces)} matrices and `values` {count} parts. Give a matrix for "
            "each part, or for each pair: for A and B that is AA, AB, BB. To add matrices of the "
            "same bins, load each and use +."
        )
    starts = np.cumsum([0, *(len(part.values) for part in parts)])
    numbers = np.zeros((starts[-1], starts[-1]))
    fits = [{slot: _placed(piece, parts, *slot) for slot in slots} for piece in pieces]
    for number, fit in enumerate(fits, 1):
        # The bins tell where a matrix belongs; between parts with the same bins, the order does.
        slot = next((slot for slot in slots if fit[slot] is not None), None)
        if slot is None:
            raise InputError(
                f"matrix {number} of `table` does not have the bins of the parts that are left. "
                "For parts A and B, give AA, AB, BB."
            )
        slots.remove(slot)
        one, other = (slice(starts[index], starts[index + 1]) for index in slot)
        numbers[other, one] = np.nan
        numbers[one, other] = fit[slot]
    owns = [numbers[start:stop, start:stop] for start, stop in pairwise(starts)]
    covered = np.flatnonzero(
        np.concatenate([np.isfinite(own).any(axis=0) for own in owns])
    ).tolist()
    whole, text = whole.rows(covered), " ".join(piece.text for piece in pieces)
    names = whole.names or [f"row {row + 1}" for row in covered]
    return Matrix(
        _whole(numbers[np.ix_(covered, covered)], names), Side.of(len(covered)), text, whole
    )


def _rows_of(part: Measurement, side: Side, variances: Array | None) -> list[int]:
    """The bins of a part that one side of a matrix has.

    A matrix between two parts has no `variances` to show that it omits the last bin. If the part's
    own matrix has that bin, its entry here will be found missing.
    """
    is_short = side.numbering is not None and side.size == len(part.values) - 1
    if is_short and (variances is None or part.lacks_last_bin(side, variances)):
        part = part.rows(range(side.size))
    return part.matched_rows(side, "values")


def _placed(piece: Entries, parts: Sequence[Measurement], one: int, other: int) -> Array | None:
    """The numbers in the order of two parts' bins, if those are the piece's, either way round."""
    for numbers, sides in (
        (piece.numbers, (piece.rows, piece.columns)),
        (piece.numbers.T, (piece.columns, piece.rows)),
    ):
        with suppress(InputError):
            variances = np.diag(numbers) if one == other else None
            rows, columns = (
                _rows_of(parts[index], side, variances)
                for index, side in zip((one, other), sides, strict=True)
            )
            found = np.full((len(parts[one].values), len(parts[other].values)), np.nan)
            found[np.ix_(rows, columns)] = numbers
            # A part's own matrix is symmetric, which one between two parts hardly is.
            scale = np.nanmax(np.abs(found), initial=0)
            if one != other or not np.any(np.abs(found - found.T) > _ASYMMETRIC * scale):
                return found
    return None
