"""The results of many fits, a row for each."""

import csv
import io
import math
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from profilecov.display import Table, Tabular, rounded
from profilecov.errors import InputError
from profilecov.formats.plain.cells import protected
from profilecov.formats.text import PathLike, to_json, write_atomically
from profilecov.gaussian.arrays import Array

_MOST_COLUMNS = 2


def table_suffix(path: PathLike) -> str:
    """The suffix of a file for a table of fits, if it is one that can be written."""
    if (suffix := Path(path).suffix.lower()) not in (".json", ".csv"):
        raise InputError(f"{path}: the suffix chooses the format. Use .json or .csv.")
    return suffix


@dataclass(frozen=True)
class FitRow:
    """One fit: the best-fit B and their profiled errors.

    `problem` says why it has no errors or, if `twice_nll` is NaN too, no result.
    """

    label: str
    twice_nll: float = math.nan
    values: Mapping[str, float] = field(default_factory=dict)
    errors: Mapping[str, float] = field(default_factory=dict)
    at_bound: tuple[str, ...] = ()
    problem: str | None = None


@dataclass(frozen=True, repr=False)
class FitTable(Tabular):
    """The `rows` of many fits, in order. In the arrays, what a fit could not give is NaN."""

    rows: tuple[FitRow, ...]

    @property
    def names(self) -> tuple[str, ...]:
        """The names of B: the columns of `values` and `errors`."""
        return tuple(dict.fromkeys(name for row in self.rows for name in row.values))

    @property
    def values(self) -> Array:
        """The best-fit B, with a row for each fit."""
        return self._columns(row.values for row in self.rows)

    @property
    def errors(self) -> Array:
        """The profiled errors, with a row for each fit."""
        return self._columns(row.errors for row in self.rows)

    @property
    def problems(self) -> dict[str, str]:
        """What went wrong, by the label of the fit."""
        return {row.label: row.problem for row in self.rows if row.problem}

    def _columns(self, rows: Iterable[Mapping[str, float]]) -> Array:
        names = self.names
        return np.array([[row.get(name, np.nan) for name in names] for row in rows])

    def to_dict(self) -> dict[str, Any]:
        """Every row, for JSON."""
        return {"names": self.names, "rows": [asdict(row) for row in self.rows]}

    def save(self, path: PathLike) -> None:
        """Write the table as .json or .csv, whole or not at all."""
        if table_suffix(path) == ".json":
            write_atomically(path, to_json(self.to_dict()) + "\n")
            return
        headings = [protected(f"{name}{end}") for name in self.names for end in ("", " error")]
        figures = np.stack([self.values, self.errors], axis=-1).reshape(len(self.rows), -1)
        text = io.StringIO()
        writer = csv.writer(text)
        writer.writerow(["fit", "twice_nll", *headings, "at_bound", "problem"])
        for row, numbers in zip(self.rows, figures.tolist(), strict=True):
            words = map(protected, (" ".join(row.at_bound), row.problem or ""))
            writer.writerow([protected(row.label), row.twice_nll, *numbers, *words])
        write_atomically(path, text.getvalue().encode())

    def __repr__(self) -> str:
        return f"<FitTable of {len(self.rows)} fits, {len(self.problems)} with problems>"

    def tables(self) -> list[Table]:
        names = self.names[:_MOST_COLUMNS]

        def cell(row: FitRow, name: str) -> str:
            value, error = row.values.get(name, math.nan), row.errors.get(name, math.nan)
            return (
                f"{rounded(value, error)} ± {rounded(error, error)}{'*' * (name in row.at_bound)}"
            )

        rows = [
            (row.label, rounded(row.twice_nll, 1.0), *(cell(row, name) for name in names))
            for row in self.rows
        ]
        notes = [f"{len(self.rows)} fits, {len(self.problems)} with problems. * is on a bound."]
        if len(names) < len(self.names):
            notes.append(f"The first {len(names)} of {len(self.names)} quantities are shown.")
        tables = [Table("Fits", ("fit", "-2 ln L", *names), rows, notes)]
        if problems := [f"{label}: {text}" for label, text in self.problems.items()]:
            rest = [f"... and {len(problems) - 5} more."] * (len(problems) > 5)
            tables.append(Table("Problems", notes=problems[:5] + rest))
        return tables
