"""One HEPData table, from any of its three spellings: YAML, the JSON download, the CSV download."""

import math
import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from profilecov.errors import InputError, naming
from profilecov.formats.fields import entry
from profilecov.formats.plain.cells import Row
from profilecov.formats.uncertainties import Quoted, error_columns

_CSV_FIELD = re.compile(
    r"#: (name|description|table_doi|data_file|keyword [^:]*): ?(.*)", re.DOTALL
)


class Bin(NamedTuple):
    """A value, two edges, or all three, as written."""

    value: str = ""
    low: str = ""
    high: str = ""


@dataclass(frozen=True)
class Axis:
    """An independent variable."""

    name: str
    bins: list[Bin] = field(default_factory=list)


@dataclass(frozen=True)
class Column:
    """A dependent variable."""

    name: str
    qualifiers: dict[str, str]
    cells: list[str] = field(default_factory=list)
    errors: list[list[Quoted]] = field(default_factory=list)


@dataclass(frozen=True)
class HepTable:
    """Axes and columns, all of one length."""

    name: str
    description: str
    axes: list[Axis]
    columns: list[Column]

    def __post_init__(self) -> None:
        if not self.columns or not self.columns[0].cells:
            raise InputError("the table has no dependent values.")
        lengths = [(column.name, len(column.cells)) for column in self.columns]
        for name, length in lengths + [(axis.name, len(axis.bins)) for axis in self.axes]:
            if length != lengths[0][1]:
                raise InputError(
                    f"variable '{name}' has {length} values, but '{lengths[0][0]}' has "
                    f"{lengths[0][1]}. Every variable needs one for each row."
                )


def _scalar(parent: Any, key: str, *, required: bool = False) -> str:
    found = entry(parent, key, object, None if required else "")
    if isinstance(found, dict | list):
        raise InputError(f"'{key}' must be a number or text.")
    return str(found)


def _bin(item: Any) -> Bin:
    has_edges = isinstance(item, dict) and ("low" in item or "high" in item)
    return Bin(
        _scalar(item, "value", required=not has_edges),
        _scalar(item, "low", required=has_edges),
        _scalar(item, "high", required=has_edges),
    )


def _append(column: Column, item: Any) -> None:
    with naming(f"row {len(column.cells) + 1} of '{column.name}'"):
        column.cells.append(_scalar(item, "value", required=True))
        if unknown := item.keys() - {"value", "errors", "group"}:
            raise InputError(f"'{min(unknown)}' is not part of the format. Is it a typing error?")
        errors = []
        for error in entry(item, "errors", list, []):
            # Labels that look alike are one source, however their accents are encoded.
            label = unicodedata.normalize("NFC", _scalar(error, "label").strip())
            if "asymerror" in error:
                sides = entry(error, "asymerror", dict)
                plus, minus = (_scalar(sides, side, required=True) for side in ("plus", "minus"))
                errors.append(Quoted(label, plus, minus))
            elif not error.get("hide"):  # The JSON download's stand-in for no error.
                errors.append(Quoted(label, _scalar(error, "symerror", required=True)))
        column.errors.append(errors)


def _header(variable: Any) -> str:
    return _scalar(entry(variable, "header", dict), "name")


def from_yaml(document: Any, name: str = "", description: str = "") -> HepTable:
    """A table in the submission format."""
    axes = []
    for variable in entry(document, "independent_variables", list, []):
        with naming(f"variable '{_header(variable)}'"):
            axes.append(Axis(_header(variable), list(map(_bin, entry(variable, "values", list)))))
    columns = []
    for variable in entry(document, "dependent_variables", list):
        qualifiers = {
            _scalar(qualifier, "name"): _scalar(qualifier, "value")
            for qualifier in entry(variable, "qualifiers", list, [])
        }
        columns.append(Column(_header(variable), qualifiers))
        for item in entry(variable, "values", list):
            _append(columns[-1], item)
    return HepTable(name, description, axes, columns)


def is_json_download(document: Any) -> bool:
    """Whether parsed JSON is what HEPData serves for one table."""
    return isinstance(document, dict) and {"headers", "values"} <= document.keys()


def from_json(document: dict[str, Any]) -> HepTable:
    """A table as HEPData serves it: by rows, with headers that may span columns."""
    rows = entry(document, "values", list)
    if not rows:
        raise InputError("the table has no rows.")
    count, width = len(entry(rows[0], "x", list)), len(entry(rows[0], "y", list))
    names: list[str] = []
    for header in entry(document, "headers", list):
        names += [_scalar(header, "name")] * min(entry(header, "colspan", int, 1), count + width)
    if len(names) != count + width:
        raise InputError(f"has {len(names)} headers for {count + width} columns.")
    axes = [Axis(name) for name in names[:count]]
    columns = [Column(name, {}) for name in names[count:]]
    qualifiers = entry(document, "qualifiers", dict, {})
    for name in qualifiers:
        start = 0
        for qualifier in entry(qualifiers, name, list):
            end = start + entry(qualifier, "colspan", int, 1)
            for column in columns[start:end]:
                column.qualifiers[name] = _scalar(qualifier, "value")
            start = end
    for number, row in enumerate(rows, 1):
        bins, items = entry(row, "x", list), entry(row, "y", list)
        if (len(bins), len(items)) != (count, width):
            raise InputError(f"row {number} has another number of columns than the first.")
        for axis, item in zip(axes, bins, strict=True):
            axis.bins.append(_bin(item))
        for column, item in zip(columns, items, strict=True):
            _append(column, item)
    return HepTable(_scalar(document, "name"), _scalar(document, "description"), axes, columns)


def is_csv_download(rows: Sequence[Row]) -> bool:
    """Whether delimited text has the comments with which HEPData starts a table."""
    return any(_CSV_FIELD.match(row.text) for row in rows if row.is_comment)


def from_csv(rows: Sequence[Row]) -> HepTable:
    """A table with a block of rows for each dependent variable, each under its qualifiers."""
    fields: dict[str, str] = {}
    qualifiers: dict[str, str] = {}
    blocks: list[tuple[dict[str, str], list[Row]]] = []
    first = next(i for i, row in enumerate(rows) if row.is_comment and _CSV_FIELD.match(row.text))
    for row in rows[first:]:
        if found := row.is_comment and _CSV_FIELD.match(row.text):
            fields[found[1]] = found[2]
        elif row.is_comment:
            qualifiers[row.filled[0].lstrip("#: ")] = " ".join(row.filled[1:])
        elif not blocks or (row.filled[0] == blocks[0][1][0].filled[0] and len(row.filled) > 1):
            blocks.append((qualifiers, [row]))
            qualifiers = {}
        else:
            blocks[-1][1].append(row)
    parsed = [_block(qualifiers, *block) for qualifiers, block in blocks]
    if any(axes != parsed[0][0] for axes, _ in parsed):
        raise InputError("its blocks have different bins, so they are not one table. Split it.")
    axes, columns = parsed[0][0] if parsed else [], [column for _, column in parsed]
    return HepTable(fields.get("name", ""), fields.get("description", ""), axes, columns)


def _block(qualifiers: dict[str, str], header: Row, *body: Row) -> tuple[list[Axis], Column]:
    used = [
        i
        for i, head in enumerate(header.cells)
        if head or any(any(r.cells[i : i + 1]) for r in body)
    ]
    for row in body:
        if len(row.cells) <= used[-1] or any(row.cells[len(header.cells) :]):
            raise InputError(f"line {row.line} does not have the columns of line {header.line}.")
    heads = [header.cells[index] for index in used]
    cells = [[row.figure(row.cells[index]) for row in body] for index in used]
    value = len(heads) - 1
    while value >= 2 and heads[value].endswith(" -") and heads[value - 1].endswith(" +"):
        value -= 2
    if stray := [head for head in heads[: value + 1] if head.endswith((" +", " -"))]:
        raise InputError(f"line {header.line}: '{stray[0]}' is not in a closing pair of errors.")

    parts: list[tuple[str, dict[str, list[str]]]] = []
    for head, column in zip(heads[:value], cells, strict=False):
        name, _, edge = head.rpartition(" ")
        name, part = (name, edge.lower()) if edge in ("LOW", "HIGH") else (head, "value")
        starts_axis = not parts or parts[-1][0] != name or part == "value" or part in parts[-1][1]
        if starts_axis:
            parts.append((name, {}))
        parts[-1][1][part] = column
    axes = [
        Axis(name, [Bin(**{part: found[part][row] for part in found}) for row in range(len(body))])
        for name, found in parts
    ]
    sides = cells[value + 1 :]
    pairs = error_columns(heads[value + 1 :])
    errors = [
        [
            Quoted(label, sides[plus][row], None if minus is None else sides[minus][row])
            for label, plus, minus in pairs
        ]
        for row in range(len(body))
    ]
    return axes, Column(heads[value], qualifiers, cells[value], errors)


def from_triples(rows: Sequence[Row]) -> HepTable | None:
    """Plain text in HEPData's layout of a matrix: two bins and an entry in each row."""
    content = [row for row in rows if not row.is_comment]
    start = next((i for i, row in enumerate(content) if not math.isnan(row.numbers[-1])), None)
    if start is None or any(len(row.filled) != 3 for row in content[start:]):
        return None
    body = content[start:]
    axes = [Axis("", [Bin(row.filled[side]) for row in body]) for side in (0, 1)]
    cells = [row.figure(row.filled[2]) for row in body]
    text = " ".join(row.text for row in rows if row.line < body[0].line)
    return HepTable("", "", axes, [Column(text, {}, cells, [[] for _ in body])])
