"""Bins as keys, by which tables that spell them differently are matched, and as names."""

import math
import re
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

from profilecov.files import unprotected
from profilecov.formats.plain.cells import number_at, to_number
from profilecov.formats.tables.table import Axis, Bin, without_units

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
