"""Central values with labelled errors: from a table, stacked, and matched to a matrix."""

import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from profilecov.arrays import Array
from profilecov.errors import InputError, listing
from profilecov.formats.cells import is_blank, number_at
from profilecov.formats.options import LoadOptions, Question
from profilecov.formats.tables import table as bins
from profilecov.formats.tables.shifts import (
    ERRORS_IN_PERCENT,
    PERCENT_MARK,
    Errors,
    chosen,
    labelled,
    to_shifts,
)
from profilecov.formats.tables.table import (
    Axis,
    Column,
    DataTable,
    Key,
    Side,
    chosen_column,
    without_units,
)

_RELATIVE = re.compile(r"(?<![a-z])rel(ative)?(?![a-z])", re.IGNORECASE)
SAME_ERROR = 0.05  # Errors are often quoted to two digits.
# No measurement has errors of 1000% in every bin, so such numbers are in another unit.
_DWARFING = 10


def mismatch(quoted: Array, own: Array) -> Array:
    """|ln(quoted / own)|, which is zero if both errors are."""
    tiny = np.finfo(float).tiny
    return np.abs(np.log(quoted + tiny) - np.log(own + tiny))


@dataclass(frozen=True, eq=False)
class Measurement:
    """Central values with labelled errors.

    Attributes
    ----------
    names
        None for a bare column.
    errors
        By label, the absolute shifts of the values: two rows, as from `to_shifts`.
    aliases
        The ways in which another table may refer to the bins: each has a key for every bin.
    in_order
        Whether counting the rows is a safe way to number the bins.
    qualifiers
        For each bin, what tells it from the same bin of another slice; or empty.
    correlated, ignored, added
        The labels that the layout declares correlated, that `ignore` left out, and that came
        from a separate table.
    """

    names: tuple[str, ...] | None
    values: Array
    errors: dict[str, Array] = field(default_factory=dict)
    aliases: Sequence[Sequence[Key]] = ()
    in_order: bool = True
    qualifiers: Sequence[dict[str, str]] = ()
    correlated: frozenset[str] = frozenset()
    ignored: frozenset[str] = frozenset()
    added: frozenset[str] = frozenset()

    def rows(self, rows: Sequence[int]) -> "Measurement":
        """Some of the bins."""
        return replace(
            self,
            names=self.names and tuple(self.names[row] for row in rows),
            values=self.values[list(rows)],
            errors={label: shifts[:, list(rows)] for label, shifts in self.errors.items()},
            aliases=[[alias[row] for row in rows] for alias in self.aliases],
            qualifiers=self.qualifiers and [self.qualifiers[row] for row in rows],
        )

    def quadrature(self, labels: Sequence[str]) -> Array:
        """The size of some errors together."""
        shifts = np.vstack([0 * self.values, *(self.errors[label] for label in labels)])
        return np.linalg.norm(shifts, axis=0)

    def lacks_last_bin(self, side: Side, variances: Array) -> bool:
        """Whether the diagonal shows that a numbered covariance omits the bin of a sum rule."""
        is_numbered = side.numbering and not side.is_ordered and self.in_order
        if not (is_numbered and self.errors and len(self.values) == side.size + 1):
            return False
        quoted, own = self.quadrature(list(self.errors)), np.sqrt(np.abs(variances))
        could_be_another = mismatch(quoted[-1], own[-1]) <= SAME_ERROR
        return bool(mismatch(quoted[:-1], own).max() <= SAME_ERROR and not could_be_another)

    def with_errors(
        self, quoted: Errors, places: Sequence[str], ignore: Sequence[str], percent: bool | None
    ) -> tuple["Measurement", list[str]]:
        """With more errors; and those of them that neither label nor cells mark as percentages."""
        ignored, shifts, unmarked = set(self.ignored), dict(self.errors), []
        for pattern in ignore:
            with suppress(InputError):  # It may be meant for another table.
                ignored.update(chosen([pattern], list(quoted)))
        for label in (label for label in quoted if label not in ignored):
            is_marked = bool(PERCENT_MARK.search(label))
            at = [f"{place}, error '{label}'" for place in places]
            is_relative = is_marked if percent is None else percent
            shifts[label] = to_shifts(quoted[label], self.values, is_relative, at)
            has_sign = ["%" in f"{error.plus}{error.minus}" for error in quoted[label]]
            if not is_marked and shifts[label][:, np.logical_not(has_sign)].any():
                unmarked.append(label)
        return replace(self, errors=shifts, ignored=frozenset(ignored)), unmarked

    def matched_rows(self, side: Side, option: str, what: str = "the matrix") -> list[int]:
        """For each bin of another table, the row of the same bin here. `option` named this one."""
        count = len(self.values)
        aliases = [*self.aliases, bins.name_keys(self.names or ())]
        known = {*(self.names or ()), *(key for alias in aliases for key in alias)}
        tries: list[tuple[Sequence[Any], Sequence[Any]]] = []
        # Bins 1 to 5 may be any five of a longer list, so they are not looked up in one.
        if side.size == count or bins.counted(side.keys) is None:
            tries += [(side.names or (), self.names or ()), *((side.keys, a) for a in aliases)]
        if side.size == count or side.numbering is None:
            tries += [(bins.undecorated(side.keys), bins.undecorated(a)) for a in aliases]
        for wanted, alias in tries:
            row_of = {key: row for row, key in enumerate(alias)}
            if len(row_of) == count and len(row_of.keys() & set(wanted)) == side.size:
                return [row_of[key] for key in wanted]
        shares_labels = any(key in known and not bins.is_numeric(key) for key in side.keys)
        if self.names is not None and (side.numbering is None or shares_labels):
            pairs = zip(side.names or (), side.keys, strict=True)
            missing = [name for name, key in pairs if name not in known and key not in known]
            raise InputError(
                f"{what} has bins {listing(missing or side.names or ())}, which `{option}` "
                f"lacks or repeats: it has {listing(self.names)}. Name the bins alike in both."
            )
        if side.size != count:
            raise InputError(
                f"{what} has {side.size} rows, but `{option}` has {count}. "
                "If it spans several tables or columns, give them all, in its order."
            )
        if not (side.is_ordered or side.numbering or all(map(bins.is_numeric, side.keys))):
            raise InputError(f"the bins of {what} have names. Name them in `{option}` too.")
        if not self.in_order:
            raise InputError(
                f"{what} only numbers its bins, and those of `{option}` are not in rising order, "
                "so they cannot be matched. Add a column named 'bin' with each bin's number."
            )
        return side.numbering or list(range(count))


def measurements(table: DataTable, options: LoadOptions) -> list[Measurement]:
    """The columns that `column` chooses."""
    numbering = [c for c in table.columns if bins.NUMBERING.fullmatch(c.name) and not c.has_errors]
    columns = [column for column in table.columns if column not in numbering] or table.columns
    # One choice serves both a matrix and its values, and may be meant for either.
    choices = options.column or options.matrix_column
    if table.lines or (len(columns) == 1 and options.values is not None):
        choices = ()
    found = []
    for index, choice in enumerate(choices or [None]):
        column = chosen_column(columns, choice, (*options.matrix_column, *options.column[:index]))
        qualifiers = {name: _plainly(value) for name, value in column.qualifiers.items()}
        # Rows without bins are only numbered, so the header must tell them from other tables'.
        are_unnamed = not (table.axes or table.lines) and len(table) > 1
        if are_unnamed or len({without_units(other.name) for other in columns}) > 1:
            qualifiers["column"] = without_units(column.name)
        part = _measurement(table, column, numbering, options)
        found.append(replace(part, qualifiers=[qualifiers] * len(part.values)))
    return found


def _plainly(qualifier: str) -> str:
    """One spelling for 8000.0 GEV and 8000 GeV, however a download spaces its commas."""
    first, *rest = re.sub(r"\s*,\s*", ", ", qualifier).split() or [""]
    plain = " ".join([re.sub(r"(?<=\d)\.0+(?!\d)", "", first), *rest])
    return re.sub(r"\b([MGT])EV\b", r"\1eV", plain)


def _measurement(
    table: DataTable, column: Column, numbering: Sequence[Column], options: LoadOptions
) -> Measurement:
    """One column's values and errors. Bins that it leaves empty are left out."""
    places = [table.place(row) for row in range(len(table))]
    rows = [row for row, cell in enumerate(column.cells) if not is_blank(cell)]
    if not rows:
        raise InputError(f"column '{column.name}' has no values.")
    values = np.array([number_at(column.cells[row], places[row]) for row in rows])
    found = Measurement(None, values, correlated=table.correlated)
    if column.has_errors and "*" in options.ignore:
        found = replace(found, ignored=frozenset("*"))
    elif column.has_errors:
        every, at = labelled(column.errors, places), [places[row] for row in rows]
        quoted = {label: [errors[row] for row in rows] for label, errors in every.items()}
        found, unmarked = found.with_errors(quoted, at, options.ignore, options.percent)
        if options.percent is None:
            _ask_percent(found, unmarked, table.text, column.name)
    if table.axes:
        return _with_bins(found, table, rows, numbering)
    name = without_units(column.name)
    return replace(found, names=(name,)) if name and len(table) == 1 and not table.lines else found


def _with_bins(
    found: Measurement, table: DataTable, rows: Sequence[int], numbering: Sequence[Column]
) -> Measurement:
    """With the names of the bins, and the other ways to refer to them."""
    axes = [Axis(axis.name, [axis.bins[row] for row in rows]) for axis in table.axes]
    naming = [axis for axis in axes if not _gives_centres(axis, axes)]
    keys = bins.bin_keys(naming)
    names = tuple(bins.bin_name(naming, key) for key in keys)
    if repeated := [name for name, times in Counter(names).items() if times > 1]:
        raise InputError(
            f"has more than one row for {listing(repeated, 3)}, so the rows are not separate "
            "measurements. Keep one row for each bin."
        )
    aliases = [
        keys,
        list(map(bins.centre, keys)),
        bins.bin_keys(axes),
        *(bins.name_keys([other.cells[row] for row in rows]) for other in numbering),
        *(bins.bin_keys([axis]) for axis in axes),
        *(bins.name_keys([item.value for item in axis.bins]) for axis in axes),
    ]
    # Either the first or the last variable may be the outer one.
    is_sorted = not all(map(bins.is_numeric, keys)) or keys == sorted(keys)
    in_order = bool(table.lines) or is_sorted or keys == sorted(keys, key=lambda key: key[::-1])
    if len(axes) == 2 and all(map(bins.is_numeric, keys)):  # They may be the low and high edge.
        aliases.append([(sum(key, ()),) for key in keys])
    return replace(found, names=names, aliases=aliases, in_order=in_order)


def _ask_percent(found: Measurement, unmarked: list[str], text: str, header: str) -> None:
    sizes = found.quadrature(unmarked)
    dwarfed = (
        len(sizes) > 1 and found.values.all() and np.all(sizes > _DWARFING * np.abs(found.values))
    )
    is_mentioned = unmarked and PERCENT_MARK.search(f"{text} {without_units(header)}")
    # Beside values in percent, "stat (%)" may only give the unit.
    is_unit = "%" in header and any(map(PERCENT_MARK.search, found.errors))
    if relative := list(filter(_RELATIVE.search, unmarked)):
        raise Question(
            f"the errors {listing(relative)} are called relative, but have no % sign. Say with "
            "`percent` whether they are percentages. Fractions must be multiplied by 100 first.",
            percent=True,
        ).left_open((True, False))
    if dwarfed or is_mentioned or is_unit:
        reason = "they dwarf the values" if dwarfed else "the table speaks of percent"
        raise Question(
            f"the errors {listing(unmarked or found.errors)} have no % sign, but {reason}. "
            "Set `percent` to say whether they are percentages of the values.",
            percent=bool(dwarfed or "%" not in header),
        ).unless(ERRORS_IN_PERCENT.search(text) and "%" not in header, (True, False))


def _gives_centres(axis: Axis, axes: Sequence[Axis]) -> bool:
    """Whether an axis only gives a point inside each bin of another."""
    for other in axes:
        pairs = set(bins.bin_keys([axis, other]))
        if len(pairs) == len({edges for _, edges in pairs}) > 1 and all(
            bins.is_numeric((x, edges)) and len(x) < len(edges) and edges[0] <= x[0] <= edges[1]
            for x, edges in pairs
        ):
            return True
    return False


def stacked(parts: Sequence[Measurement], titles: Sequence[str]) -> Measurement:
    """Several tables or columns, one after the other. Errors with one label are one source."""
    if len(parts) == 1:
        return parts[0]
    if len({bool(part.errors) for part in parts}) > 1:
        raise InputError("only some of the tables or columns to be stacked have errors.")
    own = [part.qualifiers[0] if part.qualifiers else {} for part in parts]
    differing = [name for name in own[0] if len({each.get(name) for each in own}) > 1]
    slices = ["".join(f", {name} {each.get(name)}" for name in differing) for each in own]
    rows = [(name, index) for index, part in enumerate(parts) for name in part.names or ()]
    for form in ("{0}", "{0}{1}", "{2}: {0}"):
        names = [form.format(name, slices[index], titles[index]) for name, index in rows]
        if len(set(names)) == len(names):
            break
    else:
        raise InputError("a table or column is given twice, or nothing tells it from another.")
    values = np.concatenate([part.values for part in parts])
    aliases = [
        [key for keys in alias for key in keys]
        for alias in zip(*(part.aliases for part in parts), strict=False)
    ]
    for name in differing if aliases else ():  # A matrix may have an axis for the slices.
        outer = bins.name_keys([each.get(name, "") for part in parts for each in part.qualifiers])
        pairs = list(zip(outer, aliases[0], strict=True))
        aliases += [[one + other for one, other in pairs], [other + one for one, other in pairs]]
    return Measurement(
        tuple(names) if len(names) == len(values) else None,
        values,
        {
            label: np.hstack(
                [part.errors.get(label, np.zeros((2, len(part.values)))) for part in parts]
            )
            for label in dict.fromkeys(label for part in parts for label in part.errors)
        },
        aliases,
        all(part.in_order for part in parts),
        [each for part in parts for each in part.qualifiers or [{}] * len(part.values)],
        frozenset().union(*(part.correlated for part in parts)),
        frozenset().union(*(part.ignored for part in parts)),
        frozenset().union(*(part.added for part in parts)),
    )
