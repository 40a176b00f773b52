"""From a parsed file and the options to a covariance, or to central values."""

import os
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from profilecov.errors import InputError, listing, naming
from profilecov.formats.bare import BareMatrix, title
from profilecov.formats.content import Matrix, Measurement, joined
from profilecov.formats.detection import Source, from_numbers, open_source
from profilecov.formats.fields import report_settings
from profilecov.formats.hepdata import contents as hepdata
from profilecov.formats.hepdata.table import from_triples
from profilecov.formats.matrix_kinds import interpret
from profilecov.formats.options import LoadOptions
from profilecov.formats.plain import matrix as plain_matrix
from profilecov.formats.plain import table as plain_table
from profilecov.formats.plain.cells import Row
from profilecov.formats.text import parse_json
from profilecov.formats.uncertainties import with_errors
from profilecov.gaussian.covariance import Covariance
from profilecov.gaussian.joint import JointCovariance
from profilecov.gaussian.names import labels

if TYPE_CHECKING:
    from profilecov.formats.hepdata.submission import Submission

Result = Covariance | JointCovariance


def read_covariance(source: Source, options: LoadOptions, file_name: str) -> Result:
    """What `load` returns."""
    found: Matrix | Measurement
    if not isinstance(source, Result | Measurement | list | np.ndarray):
        return _from_submission(source, options, file_name)
    options.refuse("table", "this is not a HEPData submission")
    if isinstance(source, BareMatrix):
        report = source.regularization
        earlier = (report_settings(report), report.original) if report else None
        has_names = source.names != labels(None, len(source))
        found = Matrix(
            source.matrix, source.names if has_names else None, title(source), report=earlier
        )
    elif isinstance(source, Result):
        every = "column values errors correlated uncorrelated ignore percent kind"
        options.refuse(every, "this file holds a complete covariance")
        return source
    elif isinstance(source, list):
        found = _from_rows(source, options)
    elif isinstance(source, Measurement):
        found = source
    elif source.ndim == 2 and source.shape[0] == source.shape[1]:
        found = Matrix(plain_matrix.mirrored(source, options))
    else:
        raise InputError(f"holds an array of shape {source.shape}, not a square matrix.")
    return _completed(found, options, file_name)


def _completed(
    found: Matrix | Measurement,
    options: LoadOptions,
    file_name: str,
    tables: "Submission | None" = None,
) -> Result:
    if isinstance(found, Matrix):
        return interpret(found, options, file_name, partial(_fetch, options, tables))
    options.refuse("values errors kind", "this is a table of values, not a matrix")
    return with_errors(found, options)


def _from_rows(rows: list[Row], options: LoadOptions) -> Matrix | Measurement:
    names_own_column = options.column and options.values is None
    if not names_own_column and (matrix := plain_matrix.find_matrix(rows, options)):
        return matrix
    if (triples := from_triples(rows)) and (listed := hepdata.to_matrix(triples, options)):
        return listed[0]
    if measurement := plain_table.find_table(rows, options):
        return measurement
    raise plain_matrix.explain_no_matrix(rows)


def _from_submission(tables: "Submission", options: LoadOptions, file_name: str) -> Result:
    if options.table is None and (pair := _matrix_and_values(tables)):
        values = pair[1:] or None if options.values is None else options.values
        options = replace(options, table=pair[0], values=values)
    name = _table_name(tables, options.table)
    with naming(name if len(tables.names) > 1 else None):
        listed = hepdata.to_matrix(tables[name], options)
        if listed is None:
            return _completed(hepdata.to_measurement(tables[name], options), options, file_name)
        matrix, column = listed
        settings = column.qualifiers.get(hepdata.REPORT_QUALIFIER, "")
        if settings.startswith("{") and hepdata.ORIGINAL_TABLE in tables.names:
            before = hepdata.to_matrix(tables[hepdata.ORIGINAL_TABLE], options)
            if before is None or before[0].bins != matrix.bins:
                raise InputError(f"'{hepdata.ORIGINAL_TABLE}' has other bins. Remove that table.")
            matrix = replace(matrix, report=(parse_json(settings.encode()), before[0].numbers))
        return _completed(matrix, options, file_name, tables)


def _matrix_and_values(tables: "Submission") -> tuple[str, ...]:
    """The matrix and any values of a submission that holds nothing else, as ours do."""
    names = [name for name in tables.names if name != hepdata.ORIGINAL_TABLE]
    if len(tables.names) == 1 or len(names) > 2:
        return ()
    matrices = []
    for name in names:
        with naming(name):
            matrices += [name] if hepdata.is_matrix(tables[name]) else []
    return (*matrices, *(n for n in names if n not in matrices)) if len(matrices) == 1 else ()


def _table_name(tables: "Submission", wanted: str | None) -> str:
    if wanted is not None and tables.names == [""]:
        raise InputError("holds a single table with no name. Leave out `table`.")
    names = tables.names if wanted is None else tables.find(wanted)
    if len(names) > 1:
        raise InputError(f"has the tables {listing(names, 12)}. Choose one with `table`.")
    return names[0]


def _fetch(
    options: LoadOptions, tables: "Submission | None", given: Any, option: str
) -> Measurement:
    """What `values` or `errors` stands for: numbers, tables beside the matrix, or other files."""
    if not isinstance(given, tuple):
        return from_numbers(given, f"`{option}`")
    own = replace(options, table=None) if option == "values" else LoadOptions()
    parts = []
    for item in given:
        is_table = tables is not None and len(tables.names) > 1
        if tables and is_table and (item in tables.names or not os.path.exists(item)):
            for name in tables.find(item):
                with naming(name):
                    parts.append(read_measurement(tables, replace(own, table=name)))
        else:
            with naming(item):
                part = read_measurement(open_source(item), own)
            parts.append(replace(part, title=os.path.basename(item)))
    return joined(parts)


def read_measurement(source: Source, options: LoadOptions) -> Measurement:
    """The central values of any source, with their errors if it is a table."""
    if not isinstance(source, Result | Measurement | list | np.ndarray):
        pair = _matrix_and_values(source) if options.table is None else ()
        table = source[pair[-1] if pair else _table_name(source, options.table)]
        if hepdata.is_matrix(table):
            raise InputError("is a matrix, where central values are needed.")
        return hepdata.to_measurement(table, options)
    options.refuse("table", "this is not a HEPData submission")
    if isinstance(source, Result):
        return Measurement(source.names, source.values)
    if isinstance(source, Measurement):
        return source
    if isinstance(source, np.ndarray):
        return from_numbers(source, "The array")
    if any(map(plain_table.has_value_column, source)) and not options.column:
        matrix = plain_matrix.find_matrix(source, options)
        if matrix and matrix.measurement:
            return matrix.measurement
    if found := plain_table.find_table(source, options) or plain_table.find_column(source):
        return found
    raise InputError(
        "is not a column of numbers, with or without names. If it has several columns, head the "
        "right one 'value' or name it in `column`."
    )
