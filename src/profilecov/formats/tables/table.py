"""A table as a file spells it, in HEPData's terms, and the choice of its columns."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from profilecov.errors import InputError
from profilecov.formats.options import BLANK, Question
from profilecov.formats.plain.cells import is_blank, to_number
from profilecov.names import matching


class Bin(NamedTuple):
    """A value, two edges, or all three, as written."""

    value: str = ""
    low: str = ""
    high: str = ""


class Quoted(NamedTuple):
    """One error of one bin, as written. `minus` is None for a symmetric one."""

    label: str
    plus: str
    minus: str | None = None


@dataclass(frozen=True)
class Axis:
    """An independent variable."""

    name: str
    bins: list[Bin] = field(default_factory=list)


@dataclass(frozen=True, eq=False)
class Column:
    """A dependent variable. Its errors, if any, are listed by row."""

    name: str
    cells: list[str] = field(default_factory=list)
    errors: list[list[Quoted]] = field(default_factory=list)
    qualifiers: dict[str, str] = field(default_factory=dict)

    @cached_property
    def has_errors(self) -> bool:
        """Whether any of its errors is neither blank nor zero."""
        return any(
            not is_blank(side) and to_number(side.rstrip("% ")) != 0
            for errors in self.errors
            for error in errors
            for side in (error.plus, error.minus or "")
        )


@dataclass(frozen=True)
class DataTable:
    """Axes and columns, all of one length.

    Attributes
    ----------
    text
        What the file says about the table: its name, description or title.
    lines
        The line of each row in plain text, where the file's reader has chosen the column.
    correlated
        The labels that the layout declares to be correlated.
    """

    axes: list[Axis]
    columns: list[Column]
    text: str = ""
    lines: Sequence[int] = ()
    correlated: frozenset[str] = frozenset()

    def __post_init__(self) -> None:
        if not self.columns or not self.columns[0].cells:
            raise InputError("the table has no dependent values.")
        lengths = [(column.name, len(column.cells)) for column in self.columns]
        for name, length in lengths + [(axis.name, len(axis.bins)) for axis in self.axes]:
            if length != len(self):
                raise InputError(
                    f"variable '{name}' has {length} values, but '{lengths[0][0]}' has "
                    f"{len(self)}. Every variable needs one for each row."
                )

    def __len__(self) -> int:
        return len(self.columns[0].cells)

    def column_labels(self) -> list[list[str]]:
        """The ways to label columns that are bins or sources: by header, or by a qualifier."""
        return [[without_units(column.name) for column in self.columns]] + [
            [re.sub(r"(?<=\d) [A-Za-z]+$", "", c.qualifiers.get(name, "")) for c in self.columns]
            for name in self.columns[0].qualifiers
        ]

    def place(self, row: int) -> str:
        """Where a row is, for messages."""
        return f"line {self.lines[row]}" if self.lines else f"row {row + 1}"


def without_units(header: str) -> str:
    """A header without the units that HEPData's downloads add to it."""
    return re.sub(r"(^|\s)\[(?![-+.\d]+, ?[-+.\d]+]$).*]$", "", header, flags=re.DOTALL).strip()


def chosen_column(columns: Sequence[Column], choice: str | None, kept: Sequence[str]) -> Column:
    """A column by its number, header or qualifier. A proposal for `column` starts with `kept`."""
    shared = set.intersection(*(set(column.qualifiers.items()) for column in columns))
    marks = [
        [column.name, *(item[1] for item in column.qualifiers.items() if item not in shared)]
        for column in columns
    ]
    found = list(range(len(columns))) if choice is None else _matches(choice, marks)
    if len(found) == 1:
        return columns[found[0]]

    def promise(index: int) -> tuple[bool, bool]:
        is_data = re.search("observed|data|measured", " ".join(marks[index]), re.IGNORECASE)
        return columns[index].has_errors, columns[index].has_errors and bool(is_data)

    listed = "".join(f"\n    #{index + 1}: {', '.join(marks[index])}" for index in found)
    best = max(found, key=promise)
    question = Question(
        f"has several columns. Choose one with `column`, or several to stack them:{listed}",
        column=(*kept, f"#{best + 1}"),
    )
    stands_out = sum(promise(index) == promise(best) for index in found) == 1
    raise question.unless(stands_out, [index + 1 for index in found], column=(*kept, BLANK))


def _matches(choice: str, marks: Sequence[Sequence[str]]) -> list[int]:
    found = [index for index in range(len(marks)) if choice.removeprefix("#") == str(index + 1)]
    if found and choice.startswith("#"):
        return found
    known = list(dict.fromkeys(mark for own in marks for mark in own))
    # Units may be left out, and 13 stands for 13.0.
    hits = {m for m in known if choice in (m, without_units(m))} or {
        mark for mark in known if to_number(mark.partition(" ")[0]) == to_number(choice)
    }
    if not hits and not found:
        hits = {mark for mark in known if mark.startswith(f"{choice} ")}
        hits = hits or {known[index] for index in matching(choice, known, "column")}
    return sorted({*found, *(index for index, own in enumerate(marks) if hits.intersection(own))})
