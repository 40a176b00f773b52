"""From the files that a call names, and its options, to a covariance or to central values."""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from itertools import islice
from textwrap import shorten
from typing import Any, NamedTuple, TypeVar

import numpy as np

from profilecov.covariances.covariance import Covariance, JointCovariance
from profilecov.errors import InputError, listing, naming
from profilecov.formats.detection import Contents, from_numbers, open_source
from profilecov.formats.hepdata.submission import Submission
from profilecov.formats.matrix_kinds import aligned, interpret, scale_of
from profilecov.formats.options import LoadOptions, Question
from profilecov.formats.own import opening
from profilecov.formats.plain.matrix import find_matrix
from profilecov.formats.plain.sheet import VALUE, Sheet
from profilecov.formats.plain.table import table_of_errors, table_of_values
from profilecov.formats.tables.error_sources import with_sources
from profilecov.formats.tables.matrix import (
    Entries,
    Matrix,
    entries,
    is_matrix,
    joined,
    mirrored,
    to_matrix,
)
from profilecov.formats.tables.measurement import Measurement, measurements, stacked
from profilecov.formats.tables.shifts import chosen
from profilecov.formats.tables.table import DataTable, Side
from profilecov.formats.uncertainties import NO_ERRORS, check_totals, is_statistical, with_errors
from profilecov.names import labels
from profilecov.provenance.record import digest, identified

T = TypeVar("T")

_NO_MATRIX = "this is not a matrix. For a table of errors, load the values and give it as `sources`"


class Item(NamedTuple):
    """A table or a file, and what messages call it: None if it is the only one."""

    title: str | None
    content: Any
    submission: Submission | None = None

    def publication(self) -> str:
        """An identifier of the submission that it is in, or else of itself."""
        if self.submission is not None and self.submission.identifier:
            return self.submission.identifier
        return digest(repr(self.content).encode(errors="replace"))

    def read(self, step: Callable[..., T], *arguments: Any) -> T:
        """What a step makes of the content. Its errors name the table or file."""
        with naming(self.title):
            return step(self.content, *arguments)


class Reader:
    """The files of one call of `load`. Each is parsed once, however many options are tried."""

    def __init__(self, paths: Sequence[str], *, as_tables: bool) -> None:
        self._open, self._paths = cache(open_source), paths
        self.source = None if paths[1:] else open_source(paths[0], as_tables=as_tables)

    def _items(self, options: LoadOptions) -> list[Item]:
        """The tables or files that the call names, with any matrices first."""
        if self.source is not None:
            return _tables(self.source, options.table)
        options.refuse("table", "a list of files has one table in each")
        items = self._named(self._paths)
        for title in (item.title for item in items if isinstance(item.content, opening.Saved)):
            raise InputError(f"{title} is a saved result. Load each by itself, and use combine.")
        return items

    def covariance(self, options: LoadOptions) -> Covariance | JointCovariance:
        """The covariance in anybody's file."""
        items = self._items(options)
        if len(items) > 1 and not options.table:
            matrices = [item for item in items if item.read(_holds_matrix)]
            beside = tuple(item.title for item in items if all(item is not m for m in matrices))
            if matrices and beside and options.values is None:
                options = replace(options, values=beside)
            elif matrices and beside and self.source is None:
                raise InputError(f"{beside[0]} is no matrix. List it in `values`, or leave it out.")
            items = matrices or items
        result = self._interpreted(items, options)
        if isinstance(result, JointCovariance) and result.nuisance_names:
            used = [*items, *self._named(options.sources)]
            used += self._named(options.values) if isinstance(options.values, tuple) else []
            of = frozenset(item.publication() for item in used)
            result = result._with_origin(publications=dict.fromkeys(result.nuisance_names, of))
        return identified(result)

    def _interpreted(self, items: list[Item], options: LoadOptions) -> Covariance | JointCovariance:
        first, is_joined = items[0], len(items) > 1 and options.values is not None
        table = first.content if isinstance(first.content, DataTable) else None
        if table and table.axes[1:] and table.columns[1:] and (is_joined or first.read(is_matrix)):
            options = replace(options, matrix_column=options.column[:1], column=options.column[1:])
        if isinstance(first.content, Sheet) and options.values is not None and not is_joined:
            options = replace(options, value_count=len(self._given_values(options)[1].values))
        if is_joined:
            pieces = [item.read(_entries, options) for item in items]
            matrix = joined(pieces, *self._given_values(options))
        elif alone := first.read(_matrix, options):
            if len(items) > 1:
                raise InputError("several matrices need the `values` of each, to be joined.")
            matrix = self._with_values(alone, options)
        else:
            options.refuse("values errors kind", _NO_MATRIX)
            if table and not (options.sources or any(c.has_errors for c in table.columns)):
                raise InputError(NO_ERRORS)  # No choice of column would help.
            parts, whole = self._values(items, options)
            self._ask_about_matrix(items, [whole, *parts], options)
            return with_errors(whole, options)
        return interpret(matrix, options, partial(self._given_errors, options))

    def _ask_about_matrix(
        self, items: list[Item], measured: list[Measurement], options: LoadOptions
    ) -> None:
        """Statistical errors count as uncorrelated, which a matrix in the record may belie."""
        errors = list(measured[0].errors)
        stated = [*options.correlated, *options.uncorrelated]
        named = chosen([pattern for pattern in stated if pattern != "*"], errors)
        assumed = [label for label in errors if is_statistical(label) and label not in named]
        if not assumed or "*" in options.uncorrelated or not isinstance(self.source, Submission):
            return
        titles = tuple(item.title for item in items)
        for name, matrix in _matrices(self.source):
            if name not in titles and any(_covers(matrix, each) for each in measured):
                raise Question(
                    f"'{name}' is a matrix for these bins, whose correlations would be left out. "
                    f"Load it with these tables as `values`, or name '{assumed[0]}' in "
                    "`uncorrelated` to do without it.",
                    table=(name,),
                    values=titles,
                )

    def completed(self, saved: Any, options: LoadOptions) -> Any:
        """What we saved, with the values and errors that a matrix alone is given now."""
        options.refuse("table kind sources correlated uncorrelated", "this file says what it holds")
        if saved.values is not None or not isinstance(saved, Covariance):
            options.refuse("column values errors ignore percent", "this file is complete")
        if options.values is None and options.errors is None:
            return saved
        names = None if saved.names == labels(None, len(saved)) else saved.names
        matrix = self._with_values(Matrix(saved.matrix, Side.of(len(saved), names)), options)
        kind, found = "covariance" if saved.errors_known else "correlation", matrix.measurement
        scale, used = scale_of(matrix, kind, options, partial(self._given_errors, options))
        if found and len(used) < len(found.errors):
            raise InputError(
                "the values have errors that this saved matrix does not hold. Leave them out "
                "with `ignore`, or load the two apart and add them with +."
            )
        renaming = dict(zip(saved.names, matrix.side.names or saved.names, strict=True))
        return opening.with_values(saved, found.values if found else None, scale).rename(renaming)

    def values(self, options: LoadOptions) -> Measurement:
        """The central values in any file, without their errors."""
        items = self._items(options)
        is_chosen = options.table or self.source is None
        return self._values(items if is_chosen else items[-1:], replace(options, ignore=("*",)))[1]

    def _named(self, given: Sequence[str]) -> list[Item]:
        """What `values`, `errors` or `sources` names: tables beside the first, or other files."""
        tables = self.source.names if isinstance(self.source, Submission) else []
        items = []
        for name in given:
            if self.source and len(tables) > 1 and (name in tables or not os.path.exists(name)):
                items += _tables(self.source, [name])
                continue
            try:
                with naming(name):
                    items.append(_tables(self._open(name))[-1]._replace(title=name))
            except Question:
                raise InputError(f"{name}: has several tables. Give the file of one.") from None
        return items

    def _values(
        self, items: list[Item], options: LoadOptions
    ) -> tuple[list[Measurement], Measurement]:
        """The values with all their errors: part by part, and stacked."""
        found = [(item.title, part) for item in items for part in item.read(_parts, options)]
        parts, sources = [part for _, part in found], self._named(options.sources)
        if len(sources) == len(parts):
            parts = [sources.pop(0).read(_with_sources, part, options) for part in parts]
        whole = stacked(parts, [os.path.basename(title or "") for title, _ in found])
        for item in sources:
            whole = item.read(_with_sources, whole, options)
        chosen([p for p in options.ignore if p != "*"], [*whole.errors, *whole.ignored])
        check_totals(whole, options)
        return parts, whole

    def _given_values(self, options: LoadOptions) -> tuple[list[Measurement], Measurement]:
        if isinstance(options.values, tuple):
            return self._values(self._named(options.values), options)
        return self._values([Item(None, from_numbers(options.values, "`values`"))], options)

    def _given_errors(self, options: LoadOptions) -> Measurement:
        if not isinstance(options.errors, tuple):
            return from_numbers(options.errors, "`errors`")
        try:
            return self._values(self._named(options.errors), LoadOptions())[1]
        except Question:
            raise InputError("the file in `errors` must have one column of numbers.") from None

    def _with_values(self, matrix: Matrix, options: LoadOptions) -> Matrix:
        if matrix.measurement is not None:
            options.refuse("values sources", "this file has central values of its own")
        elif options.values is not None:
            parts, whole = self._given_values(options)
            found = aligned(matrix, whole)
            if self.source is None:
                _require_each_used(parts, whole, found)
            return found
        options.refuse("sources", "there are no central values")
        return matrix


def _require_each_used(parts: list[Measurement], whole: Measurement, matrix: Matrix) -> None:
    """Whoever lists a file expects its bins in the result."""
    names, used = iter(whole.names or ()), set(matrix.side.names or ())
    for part in parts:
        if (own := list(islice(names, len(part.values)))) and used.isdisjoint(own):
            raise InputError(
                f"no matrix has the bins {listing(own)}. Give one for each file of values, or load "
                "that file by itself."
            )


def _tables(source: Contents, patterns: Sequence[str] = ()) -> list[Item]:
    """The tables that are asked for. Unasked: the only one, or a matrix and then its values."""
    if not isinstance(source, Submission):
        if patterns:
            raise InputError("`table` does not apply: this is not a HEPData submission.")
        return [Item(None, source)]
    names = [name for pattern in patterns for name in source.find(pattern)] or source.names
    if patterns or len(names) <= 2:
        items = []
        for name in names:
            with naming(title := name if source.names[1:] else None):
                items.append(Item(title, source.table(name), source))
        if patterns or len(items) == 1:
            return items
        if items[0].read(is_matrix) != items[1].read(is_matrix):
            return items if items[0].read(is_matrix) else items[::-1]
    listed = "".join(f"\n    {name}: {shorten(source.description(name), 200)}" for name in names)
    matrix = _first_matrix(source)
    raise Question(
        "has several tables. Choose one with `table`, or several to stack them. For a matrix, "
        f"name the table of its `values` too:{listed}",
        **(matrix or {"table": (names[0],)}),
    ).unless(matrix, names)


def _first_matrix(source: Submission) -> dict[str, tuple[str, ...]]:
    """The options for a matrix that has as many rows as all the tables before it."""
    with suppress(InputError, StopIteration):
        name, matrix = next(_matrices(source))
        before = source.names[: source.names.index(name)]
        if matrix.side.size == sum(len(source.table(each)) for each in before):
            return {"table": (name,), "values": tuple(before)}
    return {}


def _matrices(source: Submission) -> Iterator[tuple[str, Matrix]]:
    """The tables that are described as covariances or correlations, and can be read as such."""
    for name in source.names:
        if re.search("cov|correlation", source.description(name), re.IGNORECASE):
            with suppress(InputError):
                if matrix := _matrix(source.table(name), LoadOptions()):
                    yield name, matrix


def _covers(matrix: Matrix, measurement: Measurement) -> bool:
    try:
        aligned(matrix, measurement)
    except InputError:
        return False
    return True


def _matrix(content: Any, options: LoadOptions) -> Matrix | None:
    """The matrix in a table or a file; None if it holds values instead."""
    if isinstance(content, np.ndarray):
        if content.ndim != 2 or content.shape[0] != content.shape[1]:
            raise InputError(f"holds an array of shape {content.shape}, not a square matrix.")
        return Matrix(mirrored(content, options), Side.of(len(content)))
    if isinstance(content, Sheet):
        is_table = options.values is None and (options.column or options.sources)
        return None if is_table else find_matrix(content, options)
    if isinstance(content, DataTable) and is_matrix(content):
        return to_matrix(content, options)
    return None


def _holds_matrix(content: Any) -> bool:
    if isinstance(content, Sheet):
        with suppress(InputError):
            return (
                not content.is_table
                and find_matrix(content, LoadOptions(kind="covariance")) is not None
            )
        return False
    return is_matrix(content) if isinstance(content, DataTable) else np.ndim(content) == 2


def _entries(content: Any, options: LoadOptions) -> Entries:
    """A matrix, or the part of one that lies between two tables."""
    if isinstance(content, DataTable):
        return entries(content, options)
    if (matrix := _matrix(content, options)) is None:
        raise InputError("is not a matrix, so it cannot be joined with one.")
    return Entries(matrix.numbers, matrix.side, matrix.side, matrix.text)


def _parts(content: Any, options: LoadOptions) -> list[Measurement]:
    """The central values in a table or a file."""
    if isinstance(content, opening.Saved):
        saved = content.choose()
        content = None if saved.values is None else Measurement(saved.names, saved.values)
    elif isinstance(content, np.ndarray):
        content = from_numbers(content, "The array")
    elif isinstance(content, Sheet):
        matrix = any(map(VALUE.fullmatch, content.heads)) and find_matrix(content, options)
        content = matrix.measurement if matrix else table_of_values(content, options)
    if isinstance(content, Measurement):
        return [content]
    if content is None or (not content.lines and is_matrix(content)):
        raise InputError("is a matrix, where central values are needed.")
    return measurements(content, options)


def _with_sources(content: Any, measurement: Measurement, options: LoadOptions) -> Measurement:
    table = table_of_errors(content) if isinstance(content, Sheet) else content
    if not isinstance(table, DataTable) or any(column.has_errors for column in table.columns):
        raise InputError("is not a table of errors alone, as `sources` must be.")
    return with_sources(measurement, table, options)
