"""HEPData's YAML, written as text: an emitter would take a minute over a large matrix."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

# HEPData refuses a data file above 10,485,760 bytes. It lays the tables of a single-file submission
# out again before it measures them, which adds less than a fifth.
MOST_BYTES = 8_600_000


def flow(item: Any) -> str:
    """One line of ASCII YAML, in which text stays text and every float keeps its digits."""
    if isinstance(item, str):
        return '"' + item.encode("unicode_escape").decode().replace('"', r"\"") + '"'
    if isinstance(item, Mapping):
        return "{" + ", ".join(f"{key}: {flow(inner)}" for key, inner in item.items()) + "}"
    if isinstance(item, list | tuple):
        return "[" + ", ".join(map(flow, item)) + "]"
    return number(float(item))


def number(value: float) -> str:
    """A float as YAML 1.1 spells it, to which 1e-05 and inf are text."""
    text = repr(value)
    if "." in text:
        return text
    return text.replace("inf", ".inf") if math.isinf(value) else text.replace("e", ".0e")


def lines(mapping: Mapping[str, Any]) -> str:
    """A mapping with a line for each key."""
    return "".join(f"{key}: {flow(item)}\n" for key, item in mapping.items())


@dataclass(frozen=True, eq=False)
class Variable:
    """A column of a table. Each of its cells is YAML already."""

    name: str
    units: str
    cells: Sequence[str]
    qualifiers: Mapping[str, str] = field(default_factory=dict)

    def text(self) -> str:
        """The column as an item of a list."""
        header = {"name": self.name} | ({"units": self.units} if self.units else {})
        listed = [{"name": name, "value": value} for name, value in self.qualifiers.items()]
        qualifiers = f"  qualifiers: {flow(listed)}\n" if listed else ""
        cells = "\n  - ".join(self.cells)
        return f"- header: {flow(header)}\n{qualifiers}  values:\n  - {cells}\n"


@dataclass(frozen=True, eq=False)
class ExportedTable:
    """A table to be written. `numbers` are those of its first dependent variable."""

    name: str
    description: str
    axes: Sequence[Variable]
    columns: Sequence[Variable]
    numbers: Sequence[float]

    @cached_property
    def data(self) -> str:
        """The content of its data file."""
        axes, columns = ("".join(map(Variable.text, part)) for part in (self.axes, self.columns))
        return f"independent_variables:\n{axes}dependent_variables:\n{columns}"
