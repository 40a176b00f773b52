"""A separate table of errors by source: sources in its columns, in its rows, or one in each row."""

from dataclasses import replace

import numpy as np

from profilecov.errors import InputError, listing
from profilecov.formats.options import LoadOptions, Question
from profilecov.formats.tables import table as bins
from profilecov.formats.tables.measurement import Measurement
from profilecov.formats.tables.shifts import ERRORS_IN_PERCENT, PERCENT_MARK, labelled, up_and_down
from profilecov.formats.tables.table import DataTable, Quoted, Side, without_units

_WHAT = "the table of sources"


def with_sources(measurement: Measurement, table: DataTable, options: LoadOptions) -> Measurement:
    """Add the errors in `table`. One that has the label of an earlier error takes its place."""
    side, rows = _by_bin(table, measurement)
    matched = measurement.matched_rows(side, "values", _WHAT)
    names = measurement.names or [f"row {row + 1}" for row in range(len(measurement.values))]
    if missing := [name for row, name in enumerate(names) if row not in matched]:
        raise InputError(f"{_WHAT} lacks {listing(missing)}. It must cover every bin.")
    places = [f"bin '{name}'" for name in names]
    quoted = labelled([rows[row] for row in np.argsort(matched)], places)

    percent = options.sources_percent
    if percent is None and all(PERCENT_MARK.search(column.name) for column in table.columns):
        percent = True
    percent = (options.percent or None) if percent is None else percent
    found, unmarked = measurement.with_errors(quoted, places, options.ignore, percent)
    if percent is None and unmarked:
        is_large = np.median(found.quadrature(unmarked) > np.abs(found.values))
        raise Question(
            f"the errors {listing(unmarked)} have no % sign. Set `sources_percent` to say whether "
            "they are percentages of the values.",
            sources_percent=bool(is_large or PERCENT_MARK.search(table.text)),
        ).unless(ERRORS_IN_PERCENT.search(table.text), (True, False))
    return replace(found, added=found.added.union(quoted))


def _by_bin(table: DataTable, measurement: Measurement) -> tuple[Side, list[list[Quoted]]]:
    """The table's bins, and the errors of each."""
    known = {part for alias in measurement.aliases for key in alias for part in key}
    known.update(measurement.names or ())
    sources = [
        axis
        for axis in table.axes
        if all(not bins.is_numeric(key) and key[0] not in known for key in bins.bin_keys([axis]))
    ]
    axes = [axis for axis in table.axes if axis not in sources[-1:]]
    if not sources:
        labels = [c.name if "%" in c.name else without_units(c.name) for c in table.columns]
        distinct = (
            each for each in (labels, *table.column_labels()) if len(set(each)) == len(each)
        )
        labels = next(distinct, labels)
        by_row = zip(*(column.cells for column in table.columns), strict=True)
        rows = [list(map(Quoted, labels, cells)) for cells in by_row]
    elif not axes:
        labels = [item.value for item in sources[-1].bins]
        rows = [list(map(Quoted, labels, column.cells)) for column in table.columns]
        return _columns_as_bins(table, measurement), rows
    else:
        cells = {column.name: column.cells for column in table.columns}
        sides = next(iter(up_and_down(cells).values()), list(cells)[:1])
        if len(sides) != len(table.columns):
            raise InputError(
                f"has a row for each bin and source, and the columns {listing(cells)}. "
                "Keep one column, or two named up and down."
            )
        rows = [
            [Quoted(item.value, *(cells[name][row] for name in sides))]
            for row, item in enumerate(sources[-1].bins)
        ]
    if not axes:
        return Side.of(len(rows)), rows
    side = Side.along(axes)
    gathered: dict[bins.Key, list[Quoted]] = {key: [] for key in side.keys}
    for key, row in zip(bins.bin_keys(axes), rows, strict=True):
        gathered[key] += row
    return side, list(gathered.values())


def _columns_as_bins(table: DataTable, measurement: Measurement) -> Side:
    """By whatever tells the columns apart; in their order if nothing does, or only words."""
    known = {key for alias in measurement.aliases for key in alias}
    for labels in table.column_labels():
        keys = bins.name_keys(labels)
        are_bins = known & set(keys) or all(map(bins.is_numeric, bins.undecorated(keys)))
        if are_bins and len(set(keys)) == len(keys):
            return Side.of(len(labels), labels)
    return Side.of(len(table.columns))
