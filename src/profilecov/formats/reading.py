"""From the files that a call names, and its options, to a covariance or to central values."""

import os
from collections.abc import Sequence
from dataclasses import replace
from functools import cache, partial
from textwrap import shorten
from typing import Any, NamedTuple

import numpy as np

from profilecov.errors import InputError, naming
from profilecov.formats.detection import Source, from_numbers, open_source
from profilecov.formats.hepdata.submission import Submission
from profilecov.formats.matrix_kinds import aligned, interpret, scale_of
from profilecov.formats.options import LoadOptions, Question, is_given
from profilecov.formats.own import opening
from profilecov.formats.plain import matrix as plain_matrix
from profilecov.formats.plain import table as plain_table
from profilecov.formats.tables.bins import Side
from profilecov.formats.tables.error_sources import with_sources
from profilecov.formats.tables.matrix import (
    Matrix,
    entries,
    has_alternatives,
    is_matrix,
    joined,
    to_matrix,
)
from profilecov.formats.tables.measurement import Measurement, measurements, stacked
from profilecov.formats.tables.shifts import chosen
from profilecov.formats.tables.table import Table
from profilecov.formats.text import PathLike
from profilecov.formats.uncertainties import check_totals, with_errors
from profilecov.gaussian.covariance import Covariance
from profilecov.gaussian.joint import JointCovariance
from profilecov.gaussian.names import labels
from profilecov.gaussian.origin import identified


class _Item(NamedTuple):
    """A table or a file, and what to call it in a message; None if it is the only one."""

    title: str | None
    content: Any


class Reader:
    """The files of one call of `load`. Each is parsed once, however many options are tried."""

    def __init__(self, path: PathLike, *, as_tables: bool) -> None:
        self.source = open_source(path, as_tables=as_tables)
        self._open = cache(open_source)

    def covariance(self, options: LoadOptions) -> Covariance | JointCovariance:
        """The covariance in anybody's file."""
        items = self._chosen(self.source, options.table)
        if len(items) == 2 and not options.table and options.values is None:
            options = replace(options, values=(items[1].title,))
        items = items if options.table else items[:1]
        first, is_joined = items[0], len(items) > 1 and options.values is not None
        has_choice = isinstance(first.content, Table) and has_alternatives(first.content)
        if has_choice and (is_joined or _is_matrix(first)):
            options = replace(options, matrix_column=options.column[:1], column=options.column[1:])
        if is_joined:
            matrix: Matrix | None = self._joined(items, options)
        else:
            with naming(items[0].title):
                matrix = _matrix(items[0].content, options)
        if matrix is None:
            options.refuse("values kind", "this is a table of values, not a matrix")
            options.refuse("errors", "this is no matrix. Give a table of errors as `sources`")
            return identified(with_errors(self._values(items, options)[0], options))
        if len(items) > 1 and options.values is None:
            raise InputError("several matrices need the `values` of each, to be joined.")
        if len(items) == 1:
            matrix = self._with_values(matrix, options)
        with naming(items[0].title if len(items) == 1 else None):
            return identified(interpret(matrix, options, partial(self._given_errors, options)))

    def completed(self, saved: Covariance | JointCovariance, options: LoadOptions) -> Any:
        """What we saved, with the values and errors that a matrix alone is given now."""
        options.refuse("kind sources correlated uncorrelated", "this file says what it holds")
        if isinstance(saved, JointCovariance) or saved.values is not None:
            options.refuse("column values errors ignore percent", "this is a complete covariance")
        if isinstance(saved, JointCovariance) or not (
            is_given(options.values) or is_given(options.errors)
        ):
            return saved
        names = None if saved.names == labels(None, len(saved)) else saved.names
        matrix = self._with_values(Matrix(saved.matrix, Side.of(len(saved), names)), options)
        kind = "covariance" if saved.errors_known else "correlation"
        scale, used = scale_of(matrix, kind, options, partial(self._given_errors, options))
        found = matrix.measurement
        if found and len(used) < len(found.errors):
            raise InputError(
                "the values have errors that this saved matrix does not hold. Leave them out "
                "with `ignore`, or load the two apart and add them with +."
            )
        completed = opening.with_values(saved, found and found.values, scale)
        return completed.rename(
            dict(zip(saved.names, matrix.side.names or saved.names, strict=True))
        )

    def values(self, options: LoadOptions) -> Measurement:
        """The central values in any file."""
        return self._values(self._of_values(self.source, options.table), options)[0]

    def _chosen(self, source: Source, patterns: Sequence[str]) -> list[_Item]:
        """The tables that are asked for. Unasked: the only one, or a matrix and then its values."""
        if not isinstance(source, Submission):
            if patterns:
                raise InputError("`table` does not apply: this is not a HEPData submission.")
            return [_Item(None, source)]
        names = [name for pattern in patterns for name in source.find(pattern)] or source.names
        if patterns or len(names) <= 2:
            items = [_table(source, name) for name in names]
            if patterns or len(items) == 1:
                return items
            if _is_matrix(items[0]) != _is_matrix(items[1]):
                return items if _is_matrix(items[0]) else items[::-1]
        listed = "".join(
            f"\n    {name}: {shorten(source.description(name), 140)}" for name in names
        )
        raise Question(
            f"has several tables. Choose one with `table`, or several to stack them. For a "
            f"matrix, name the table of its `values` too:{listed}",
            table=(names[0],),
        )

    def _of_values(self, source: Source, patterns: Sequence[str] = ()) -> list[_Item]:
        items = self._chosen(source, patterns)
        return items if patterns else items[-1:]

    def _named(self, given: Sequence[str], option: str) -> list[_Item]:
        """What `values`, `errors` or `sources` names: tables beside the first, or other files."""
        items, tables = [], self.source
        for name in given:
            is_table = isinstance(tables, Submission) and len(tables.names) > 1
            if (
                is_table
                and isinstance(tables, Submission)
                and (name in tables.names or not os.path.exists(name))
            ):
                items += self._chosen(tables, [name])
                continue
            with naming(name):
                try:
                    items.append(_Item(name, self._of_values(self._open(name))[0].content))
                except Question:
                    raise InputError(
                        f"has several tables. Give `{option}` the file of one."
                    ) from None
        return items

    def _values(
        self, items: Sequence[_Item], options: LoadOptions
    ) -> tuple[Measurement, list[Measurement]]:
        """The values with all their errors, stacked, and the parts that they are stacked from."""
        parts, titles = [], []
        for item in items:
            with naming(item.title):
                found = _measurements(item.content, options)
            parts += found
            titles += [os.path.basename(item.title or "")] * len(found)
        sources = self._named(options.sources, "sources")
        if len(sources) == len(parts) > 1:
            parts = [_with_sources(*pair, options) for pair in zip(parts, sources, strict=True)]
            sources = []
        whole = stacked(parts, titles)
        for source in sources:
            whole = _with_sources(whole, source, options)
        chosen([p for p in options.ignore if p != "*"], [*whole.errors, *whole.ignored])
        check_totals(whole, options)
        return whole, parts

    def _given_values(self, options: LoadOptions) -> tuple[Measurement, list[Measurement]]:
        if isinstance(options.values, tuple):
            return self._values(self._named(options.values, "values"), options)
        return self._values([_Item(None, from_numbers(options.values, "`values`"))], options)

    def _given_errors(self, options: LoadOptions) -> Measurement:
        if not isinstance(options.errors, tuple):
            return from_numbers(options.errors, "`errors`")
        try:
            return self._values(self._named(options.errors, "errors"), LoadOptions())[0]
        except Question as question:
            raise InputError(
                "the file in `errors` must have a single column of numbers."
            ) from question

    def _with_values(self, matrix: Matrix, options: LoadOptions) -> Matrix:
        if matrix.measurement is not None:
            options.refuse("values sources", "this file has central values of its own")
        elif options.values is not None:
            return aligned(matrix, self._given_values(options)[0])
        options.refuse("sources", "there are no central values")
        return matrix

    def _joined(self, items: Sequence[_Item], options: LoadOptions) -> Matrix:
        pieces = []
        for item in items:
            with naming(item.title):
                pieces.append(entries(item.content, next(iter(options.matrix_column), None)))
        whole, parts = self._given_values(options)
        return joined(pieces, parts, whole)


def _table(tables: Submission, name: str) -> _Item:
    title = name if len(tables.names) > 1 else None
    with naming(title):
        return _Item(title, tables[name])


def _is_matrix(item: _Item) -> bool:
    with naming(item.title):
        return is_matrix(item.content)


def _matrix(content: Any, options: LoadOptions) -> Matrix | None:
    """The matrix in a table or a file; None if it holds values instead."""
    if isinstance(content, np.ndarray):
        if content.ndim != 2 or content.shape[0] != content.shape[1]:
            raise InputError(f"holds an array of shape {content.shape}, not a square matrix.")
        return Matrix(plain_matrix.mirrored(content, options), Side.of(len(content)))
    if isinstance(content, list):
        if options.values is None and (options.column or options.sources):
            return None
        rows = content
        if matrix := plain_matrix.find_matrix(rows, options):
            return matrix
        content = plain_table.pairs_of_bins(rows)
        if content is None and not plain_table.has_header(rows):
            raise plain_matrix.explain_no_matrix(rows)
    if isinstance(content, Table) and is_matrix(content):
        return to_matrix(entries(content, next(iter(options.matrix_column), None)))
    return None


def _measurements(content: Any, options: LoadOptions) -> list[Measurement]:
    if isinstance(content, opening.Saved):
        saved = content.choose()
        content = saved.values if saved.values is None else Measurement(saved.names, saved.values)
    elif isinstance(content, np.ndarray):
        content = from_numbers(content, "The array")
    elif isinstance(content, list):
        has_values = any(plain_table.VALUE.fullmatch(c) for row in content[:9] for c in row.filled)
        matrix = plain_matrix.find_matrix(content, options) if has_values else None
        content = (matrix and matrix.measurement) or plain_table.table_of_values(content, options)
    if isinstance(content, Measurement):
        return [content]
    if content is None or (not content.lines and is_matrix(content)):
        raise InputError("is a matrix, where central values are needed.")
    return measurements(content, options)


def _with_sources(measurement: Measurement, item: _Item, options: LoadOptions) -> Measurement:
    with naming(item.title):
        table = (
            plain_table.table_of_errors(item.content)
            if isinstance(item.content, list)
            else item.content
        )
        if not isinstance(table, Table):
            raise InputError("is not a table, as `sources` must be.")
        return with_sources(measurement, table, options)
