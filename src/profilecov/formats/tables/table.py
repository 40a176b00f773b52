"""A table as a file spells it, in HEPData's terms: its columns, and its bins as keys and names."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple, TypeAlias

from profilecov.errors import InputError
from profilecov.files import unprotected
from profilecov.formats.cells import is_blank, number_at, to_number
from profilecov.formats.options import BLANK, Question
from profilecov.names import matching

# For each axis a label, or a tuple of one number or two edges.
Key: TypeAlias = tuple[Any, ...]

# An axis with this header has labels that are names as they stand.
NAME_AXIS = "name"
NUMBERING = re.compile(
    r"#|(bins?[ _]?)?(number|no\.?|index|id|#)|bins?|point|row|unnamed: \d+", re.IGNORECASE
)
_EDGE = r"[+-]?(?:\d+(?:\.\d*)?|\.\d+)(?:[eE][+-]?\d+)?"
_RANGE = re.compile(rf"[\[(]? ?({_EDGE}) ?(?:-|–|to|TO|,) ?({_EDGE}) ?[\])]?")
_DECORATION = re.compile(r"^bin[ _#]*(?=\d+$)|\$|\s*\[?[MGT]eV\]?$", re.IGNORECASE)
_INFINITE = re.compile(r"([+-]?)\.?inf(inity)?", re.IGNORECASE)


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


class Side(NamedTuple):
    """The rows or the columns of a matrix.

    Attributes
    ----------
    numbering
        If the labels only count, or there are none, the position that each row stands for.
    is_ordered
        Whether the file puts the rows in an order, as a list of pairs of bins does not.
    """

    size: int
    names: tuple[str, ...] | None
    keys: Sequence[Key]
    numbering: list[int] | None
    is_ordered: bool = True

    @classmethod
    def of(cls, size: int, names: Sequence[str] | None = None) -> "Side":
        """Rows in a given order, with or without labels."""
        if names is None:
            return cls(size, None, [], list(range(size)))
        keys = name_keys(names)
        return cls(size, tuple(names), keys, counted(undecorated(keys)))

    @classmethod
    def along(cls, axes: Sequence[Axis]) -> "Side":
        """The distinct bins of some axes."""
        keys = list(dict.fromkeys(bin_keys(axes)))
        if all(map(is_numeric, keys)):
            keys.sort()
        numbering = counted(undecorated(keys))
        # A histogram numbers its bins by edges: from 0.5 to 1.5 or, if it says so, from 1 to 2.
        if len(axes) == 1 and all(is_numeric(key) and key[0][-1] - key[0][0] == 1 for key in keys):
            numbering = counted(list(map(centre, keys)))
            if re.search(r"\b(bin|index)|^(i|x|row)?$", axes[0].name, re.IGNORECASE):
                numbering = numbering or counted([(key[0][:1],) for key in keys])
        return cls(len(keys), tuple(bin_name(axes, key) for key in keys), keys, numbering, False)


def _rounded(*edges: float) -> tuple[float, ...]:
    """Without the last digits, in which two tables may differ."""
    return tuple(float(f"{edge:.10g}") for edge in edges)


def label_key(label: str) -> tuple[float, ...] | str:
    """What a label stands for: 1 and 1.0 are one bin, as are 0-10 and [0, 10]."""
    label = " ".join(label.split())
    if not math.isnan(found := to_number(label)):
        return _rounded(found)
    edges = _RANGE.fullmatch(label if label.startswith("-") else label.replace("--", "–"))
    return _rounded(*map(float, edges.groups())) if edges else label


def name_keys(names: Sequence[str]) -> list[Key]:
    """The key of each bin that has a single label."""
    return [(label_key(name),) for name in names]


def undecorated(keys: Sequence[Key]) -> list[Key]:
    """Keys with labels such as "Bin 3", "0-10 GeV" and "0 < pT < 10" as their numbers."""

    def plain(label: str) -> tuple[float, ...] | str:
        return label_key(re.sub("<[^<]+<=?", ",", _DECORATION.sub("", label)))

    return [tuple(plain(part) if isinstance(part, str) else part for part in key) for key in keys]


def _edge(cell: str) -> float:
    infinite = _INFINITE.fullmatch(cell.strip())
    return float(f"{infinite[1]}inf") if infinite else number_at(cell, "the edge of a bin")


def _key(axis: Axis, item: Bin) -> tuple[float, ...] | str:
    # Beside bins with edges, the CSV download repeats a single value as both edges.
    if item.low != item.high:
        return _rounded(_edge(item.low), _edge(item.high))
    label = item.value or item.low
    return unprotected(label) if axis.name == NAME_AXIS else label_key(label)


def bin_keys(axes: Sequence[Axis]) -> list[Key]:
    """The key of each row."""
    parts = []
    for axis in axes:
        key_of = {item: _key(axis, item) for item in set(axis.bins)}  # A matrix repeats each bin.
        parts.append([key_of[item] for item in axis.bins])
    return list(zip(*parts, strict=True))


def centre(key: Key) -> Key:
    """A key with the middle of each pair of edges."""
    return tuple(part if isinstance(part, str) else _rounded(sum(part) / len(part)) for part in key)


def spelled(part: tuple[float, ...] | str) -> str:
    """One part of a key as text."""
    return part if isinstance(part, str) else " to ".join(f"{edge:.10g}" for edge in part)


def bin_name(axes: Sequence[Axis], key: Key) -> str:
    """A label as it stands; numbers after the name of their variable."""
    return ", ".join(
        part if isinstance(part, str) else f"{without_units(axis.name)} {spelled(part)}".strip()
        for axis, part in zip(axes, key, strict=True)
    )


def counted(keys: Sequence[Key]) -> list[int] | None:
    """The position that each key stands for, if they just count from 0 or from 1."""
    for first in (1, 0):
        position: dict[Key, int] = {((first + row,),): row for row in range(len(keys))}
        if position.keys() == set(keys):
            return [position[key] for key in keys]
    return None


def is_numeric(key: Key) -> bool:
    """Whether a bin is given by numbers alone."""
    return not any(isinstance(part, str) for part in key)
