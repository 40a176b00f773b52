"""What the readers find in a file, before anything is decided about its meaning."""

import math
import re
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from profilecov.errors import InputError, listing
from profilecov.formats.plain.cells import to_number
from profilecov.gaussian.arrays import Array

_EDGE = r"[+-]?(?:\d+(?:\.\d*)?|\.\d+)(?:[eE][+-]?\d+)?"
_RANGE = re.compile(rf"[\[(]? ?({_EDGE}) ?(?:-|–|to|TO|,) ?({_EDGE}) ?[\])]?")


@dataclass(frozen=True, eq=False)
class Measurement:
    """Central values with labelled errors.

    Attributes
    ----------
    names
        None for a bare column.
    errors
        The signed, absolute shift of each value, by label.
    aliases
        Other ways in which a matrix may refer to the bins: each has a key for every bin.
    in_order
        Whether counting the rows is a safe way to number the bins.
    shifts
        The labels that the file's layout declares to be correlated.
    """

    names: tuple[str, ...] | None
    values: Array
    errors: dict[str, Array] = field(default_factory=dict)
    aliases: Sequence[Sequence[Hashable]] = ()
    in_order: bool = True
    shifts: frozenset[str] = frozenset()
    title: str = ""

    def rows(self, chosen: Sequence[int]) -> "Measurement":
        """Some of the bins."""
        rows = list(chosen)
        names = None if self.names is None else tuple(self.names[row] for row in rows)
        errors = {label: shifts[rows] for label, shifts in self.errors.items()}
        return Measurement(names, self.values[rows], errors, shifts=self.shifts)


@dataclass(frozen=True, eq=False)
class Matrix:
    """A square array of numbers.

    Attributes
    ----------
    text
        What the file says about it.
    bins
        The key of each row, where the order of the rows means nothing.
    measurement
        The values that came with it, in the order of its rows.
    report
        If it was regularised, the report's settings and the matrix before.
    """

    numbers: Array
    names: tuple[str, ...] | None = None
    text: str = ""
    bins: Sequence[Hashable] | None = None
    measurement: Measurement | None = None
    report: tuple[Any, Array] | None = None


def edges_key(*edges: float) -> tuple[float, ...]:
    """A bin's edges or centre, without the last digits in which two tables may differ."""
    return tuple(float(f"{edge:.10g}") for edge in edges)


def label_key(label: str) -> tuple[float, ...] | str:
    """What a label stands for: 1 and 1.0 are one bin, as are 0-10 and [0, 10]."""
    label = " ".join(label.split())
    if not math.isnan(found := to_number(label)):
        return edges_key(found)
    edges = _RANGE.fullmatch(label)
    return edges_key(*map(float, edges.groups())) if edges else label


def name_keys(names: Sequence[str]) -> list[Hashable]:
    """The key of each bin that has a single label."""
    return [(label_key(name),) for name in names]


def counted(keys: Sequence[Hashable]) -> list[int] | None:
    """The position that each key stands for, if they just count from 0 or from 1."""
    for first in (1, 0):
        position: dict[Hashable, int] = {((first + row,),): row for row in range(len(keys))}
        if position.keys() == set(keys):
            return [position[key] for key in keys]
    return None


def joined(parts: Sequence[Measurement]) -> Measurement:
    """Several tables, one after the other."""
    if len(parts) == 1:
        return parts[0]
    names = [name for part in parts for name in part.names or ()]
    if len(set(names)) < len(names):
        names = [f"{part.title}: {name}" for part in parts for name in part.names or ()]
    values = np.concatenate([part.values for part in parts])
    errors = {
        label: np.concatenate([part.errors.get(label, 0 * part.values) for part in parts])
        for label in dict.fromkeys(label for part in parts for label in part.errors)
    }
    return Measurement(
        tuple(names) if len(names) == len(values) else None,
        values,
        errors,
        [
            [key for keys in alias for key in keys]
            for alias in zip(*(part.aliases for part in parts), strict=False)
        ],
        all(part.in_order for part in parts),
        frozenset().union(*(part.shifts for part in parts)),
    )


def matched_rows(matrix: Matrix, measurement: Measurement, option: str) -> list[int]:
    """For each row of the matrix, the row of the same bin in the file that `option` names."""
    size, count = len(matrix.numbers), len(measurement.values)
    keys = matrix.bins or name_keys(matrix.names or ())
    numbers = counted(keys) if keys else list(range(size))
    if numbers is not None or measurement.names is None:
        if size != count:
            raise InputError(
                f"the matrix has {size} rows, but `{option}` has {count}. "
                "If the matrix spans several tables, give them all, in its order."
            )
        if measurement.names is None:
            if matrix.bins and numbers is None and not all(map(is_numeric, keys)):
                raise InputError(f"the bins of the matrix have names. Name them in `{option}` too.")
            return numbers or list(range(size))
    assert measurement.names is not None
    if matrix.names is not None:
        candidates: list[tuple[Sequence[Hashable], Sequence[Hashable]]] = [
            (matrix.names, measurement.names),
            *((keys, alias) for alias in (*measurement.aliases, name_keys(measurement.names))),
        ]
        for wanted, alias in candidates:
            row_of = {key: row for row, key in enumerate(alias)}
            if len(row_of) == count and len(row_of.keys() & wanted) == size:
                return [row_of[key] for key in wanted]
    if numbers is None:
        known = {*measurement.names, *(key for alias in measurement.aliases for key in alias)}
        pairs = zip(matrix.names or (), keys, strict=True)
        missing = [name for name, key in pairs if name not in known and key not in known]
        raise InputError(
            f"the matrix has bins {listing(missing or matrix.names or ())}, which `{option}` "
            f"lacks or repeats: it has {listing(measurement.names)}."
        )
    if not measurement.in_order:
        raise InputError(
            f"the matrix only numbers its bins, and those of `{option}` are not in rising order, "
            "so they cannot be matched. Add a column named 'bin' with each bin's number."
        )
    return numbers


def is_numeric(key: Any) -> bool:
    """Whether a bin is given by numbers alone."""
    return not any(isinstance(part, str) for part in key)
