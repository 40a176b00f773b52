"""The results of many fits, a row for each."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain, islice
from typing import Any

import numpy as np

from profilecov.arrays import Array
from profilecov.display import MOST_ROWS, Table, rounded
from profilecov.files import PathLike
from profilecov.results import Result, save_figures

# More values with their errors do not fit the terminal.
_MOST_COLUMNS = 2
# Each takes several lines, and most repeat one cause.
_MOST_PROBLEMS = 5


def problem_tables(problems: Mapping[str, str]) -> list[Table]:
    """A table of the first few problems, if there are any."""
    notes = [f"{label}: {text}" for label, text in islice(problems.items(), _MOST_PROBLEMS)]
    if len(problems) > len(notes):
        notes.append(f"... and {len(problems) - len(notes)} more.")
    return [Table("Problems", notes=notes)] if notes else []


@dataclass(frozen=True)
class FitRow:
    """One fit: the best-fit parameters of interest and their profiled errors.

    `problem` says why it has no errors or, if `twice_nll` is NaN too, no result.
    """

    label: str
    twice_nll: float = math.nan
    values: Mapping[str, float] = field(default_factory=dict)
    errors: Mapping[str, float] = field(default_factory=dict)
    at_bound: tuple[str, ...] = ()
    problem: str | None = None


@dataclass(frozen=True, eq=False, repr=False)
class FitTable(Result):
    """Many fits, in order. In the arrays, what a fit could not give is NaN.

    Attributes
    ----------
    labels, twice_nll, at_bound
        For each fit its name, its −2 ln L, and the parameters that ended on a bound.
    names, values, errors
        The parameters of interest, and their best fits and profiled errors with a row for each fit.
    problems
        What went wrong, by the label of the fit.
    seed
        That of the toys, if the fits are of toys.
    """

    labels: tuple[str, ...]
    names: tuple[str, ...]
    twice_nll: Array
    values: Array
    errors: Array
    at_bound: tuple[tuple[str, ...], ...]
    problems: Mapping[str, str]
    seed: int | None = None
    asimov: bool = False

    @classmethod
    def _from_rows(cls, rows: Sequence[FitRow]) -> "FitTable":
        """The table of fits that may each have other parameters."""
        names = tuple(dict.fromkeys(name for row in rows for name in row.values))
        return cls(
            tuple(row.label for row in rows),
            names,
            np.array([row.twice_nll for row in rows]),
            np.array([[row.values.get(name, np.nan) for name in names] for row in rows]),
            np.array([[row.errors.get(name, np.nan) for name in names] for row in rows]),
            tuple(row.at_bound for row in rows),
            {row.label: row.problem for row in rows if row.problem},
        )

    @classmethod
    def _joined(cls, parts: Sequence["FitTable"]) -> "FitTable":
        """Tables of the same parameters, one below the other."""
        return cls(
            tuple(chain.from_iterable(part.labels for part in parts)),
            parts[0].names,
            np.concatenate([part.twice_nll for part in parts]),
            np.concatenate([part.values for part in parts]),
            np.concatenate([part.errors for part in parts]),
            tuple(chain.from_iterable(part.at_bound for part in parts)),
            {label: text for part in parts for label, text in part.problems.items()},
        )

    @cached_property
    def rows(self) -> tuple[FitRow, ...]:
        """Each fit by itself. For very many fits, the arrays take far less memory."""
        return tuple(self._rows())

    def _rows(self) -> Iterator[FitRow]:
        def known(numbers: Array) -> dict[str, float]:
            pairs = zip(self.names, numbers.tolist(), strict=True)
            return {name: number for name, number in pairs if not math.isnan(number)}

        for row, label in enumerate(self.labels):
            figures = float(self.twice_nll[row]), known(self.values[row]), known(self.errors[row])
            yield FitRow(label, *figures, self.at_bound[row], self.problems.get(label))

    def _figures(self) -> dict[str, Any]:
        return {"names": self.names, "seed": self.seed, "rows": list(self._rows())}

    def to_rows(self) -> list[Sequence[Any]]:
        """Headings and every row, for CSV."""
        columns: list[tuple[str, Any]] = [
            ("fit", self.labels),
            ("twice_nll", self.twice_nll.tolist()),
        ]
        for name, values, errors in zip(self.names, self.values.T, self.errors.T, strict=True):
            columns += [(name, values.tolist()), (f"{name} error", errors.tolist())]
        columns.append(("at_bound", map(" ".join, self.at_bound)))
        columns.append(("problem", map(self.problems.get, self.labels)))
        if self.seed is not None:
            columns.append(("seed", [self.seed] * len(self.labels)))
        headings, cells = zip(*columns, strict=True)
        return [headings, *zip(*cells, strict=True)]

    def save(self, path: PathLike) -> None:
        """Write the table as .json or .csv, whole or not at all."""
        save_figures(self, path)

    def __repr__(self) -> str:
        return f"<FitTable of {len(self.labels)} fits, {len(self.problems)} with problems>"

    def tables(self) -> list[Table]:
        names = self.names[:_MOST_COLUMNS]

        def cell(row: FitRow, name: str) -> str:
            value, error = row.values.get(name, math.nan), row.errors.get(name, math.nan)
            spread = "" if math.isnan(error) else f" ± {rounded(error, error)}"
            return f"{rounded(value, error)}{spread}{'*' * (name in row.at_bound)}"

        rows = [
            (row.label, rounded(row.twice_nll, 1.0), *(cell(row, name) for name in names))
            for row in islice(self._rows(), MOST_ROWS)
        ]
        notes = [f"{len(self.labels)} fits, {len(self.problems)} with problems. * is on a bound."]
        if self.seed is not None:
            notes.append(f"The toys have the seed {self.seed}.")
        if len(rows) < len(self.labels):
            notes.append(f"The first {len(rows)} fits are shown.")
        if len(names) < len(self.names):
            notes.append(f"The first {len(names)} of {len(self.names)} quantities are shown.")
        fits = Table("Fits", ("fit", "-2 ln L", *names), rows, notes)
        return [fits, *problem_tables(self.problems)]
