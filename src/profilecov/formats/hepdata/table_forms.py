"""One HEPData table, from any of its three forms: YAML, the JSON download, the CSV download.

All three come out alike: with the units after a header in brackets, and after a qualifier's value.
"""

import re
import unicodedata
from collections.abc import Sequence
from typing import Any

from profilecov.errors import InputError, naming
from profilecov.formats.cells import Row, is_blank, is_figure, split_rows
from profilecov.formats.fields import entry
from profilecov.formats.tables.shifts import GENERIC
from profilecov.formats.tables.table import Axis, Bin, Column, DataTable, Quoted, without_units

_FIELD = r'^"?#: (name|description|table_doi|data_file|data_license|keyword [^:\n]*):'
# A description runs over unmarked lines until the next field.
_FIELDS = re.compile(rf"{_FIELD}((?<=description:)(?s:.*?)(?=^\W?#: data_file:)|.*)", re.MULTILINE)
_QUALIFIER = re.compile(r"#: ?((?:\([^()]*\)|\{[^{}]*}|[^,])*),*(.*?),*", re.DOTALL)


def _scalar(parent: Any, key: str, *, required: bool = False) -> str:
    found = entry(parent, key, object, None if required else "")
    if isinstance(found, dict | list):
        raise InputError(f"'{key}' must be a number or text.")
    return str(found)


def _label(text: str) -> str:
    """Labels that look alike are one source, however their accents are encoded."""
    return unicodedata.normalize("NFC", text.strip())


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
            label = _label(_scalar(error, "label"))
            if "asymerror" in error:
                sides = entry(error, "asymerror", dict)
                plus, minus = (_scalar(sides, side, required=True) for side in ("plus", "minus"))
                errors.append(Quoted(label, plus, minus))
            elif not error.get("hide"):  # The JSON download's stand-in for no error.
                errors.append(Quoted(label, _scalar(error, "symerror", required=True)))
        column.errors.append(errors)


def _header(variable: Any) -> str:
    name, units = (_scalar(entry(variable, "header", dict), key) for key in ("name", "units"))
    return (f"{name} [{units}]" if units else name).strip()


def from_yaml(document: Any, text: str = "") -> DataTable:
    """A table in the submission format. `text` is its name and description."""
    axes = []
    for variable in entry(document, "independent_variables", list, []):
        with naming(f"variable '{_header(variable)}'"):
            axes.append(Axis(_header(variable), list(map(_bin, entry(variable, "values", list)))))
    columns = []
    for variable in entry(document, "dependent_variables", list):
        columns.append(Column(_header(variable)))
        for qualifier in entry(variable, "qualifiers", list, []):
            value = f"{_scalar(qualifier, 'value')} {_scalar(qualifier, 'units')}"
            columns[-1].qualifiers[_scalar(qualifier, "name")] = value.strip()
        for item in entry(variable, "values", list):
            _append(columns[-1], item)
    return _table(axes, columns, text)


def _table(axes: list[Axis], columns: list[Column], text: str) -> DataTable:
    """The downloads call repeats of a label sys_1, sys_2, where we say sys[0], sys[1]."""
    for column in columns:
        labels = {error.label for row in column.errors for error in row}
        stems = {label.removesuffix("_2") for label in labels} - labels
        renamed = {}
        for stem in filter(GENERIC.fullmatch, stems):
            index = 0
            while (label := f"{stem}_{index + 1}") in labels:
                renamed[label], index = f"{stem}[{index}]", index + 1
        for row in column.errors if renamed else ():
            row[:] = [error._replace(label=renamed.get(error.label, error.label)) for error in row]
    return DataTable(axes, columns, text)


def is_json_download(document: Any) -> bool:
    """Whether parsed JSON is what HEPData serves for one table."""
    return isinstance(document, dict) and {"headers", "values"} <= document.keys()


def from_json(document: dict[str, Any]) -> tuple[str, DataTable]:
    """The name and the table that HEPData serves: by rows, with spanning headers."""
    rows = entry(document, "values", list)
    if not rows:
        raise InputError("the table has no rows.")
    count, width = len(entry(rows[0], "x", list)), len(entry(rows[0], "y", list))
    names: list[str] = []
    for header in entry(document, "headers", list):
        names += [_scalar(header, "name")] * min(entry(header, "colspan", int, 1), count + width)
    if len(names) != count + width:
        raise InputError(f"has {len(names)} headers for {count + width} columns.")
    axes, columns = list(map(Axis, names[:count])), list(map(Column, names[count:]))
    qualifiers = entry(document, "qualifiers", dict, {})
    for name in qualifiers:
        for index, value in _spans(entry(qualifiers, name, list), width).items():
            columns[index].qualifiers[name] = value
    for number, row in enumerate(rows, 1):
        bins, items = entry(row, "x", list), entry(row, "y", list)
        if (len(bins), len(items)) != (count, width):
            raise InputError(f"row {number} has another number of columns than the first.")
        for axis, item in zip(axes, bins, strict=True):
            axis.bins.append(_bin(item))
        for column, item in zip(columns, items, strict=True):
            _append(column, item)
    # A table without an axis is served with a blank one.
    axes = [axis for axis in axes if axis.name or any(map(any, axis.bins))]
    name, description = _scalar(document, "name"), _scalar(document, "description")
    return name, _table(axes, columns, f"{name} {description}")


def _spans(entries: list[Any], width: int) -> dict[int, str]:
    """The value of one qualifier in each column that is known to have it.

    An entry gives its first column, and how many have it before the next entry. Unless that is all
    of them, it does not say which.
    """
    starts, end = [], 0
    for item in entries:
        starts.append(entry(item, "group", int, end))
        end = starts[-1] + entry(item, "colspan", int, 1)
    placed: dict[int, str] = {}
    for item, start, stop in zip(entries, starts, [*starts[1:], width], strict=False):
        is_filled = entry(item, "colspan", int, 1) >= stop - start
        columns = range(width)[start : stop if is_filled else start + 1]
        placed |= dict.fromkeys(columns, _scalar(item, "value"))
    return placed


def is_csv_download(text: str) -> bool:
    """Whether text has the fields with which HEPData starts a table."""
    return bool(re.search(_FIELD, text, re.MULTILINE))


def from_csv(text: str) -> tuple[str, DataTable]:
    """The name and the table of a download, which repeats the bins for each column."""
    text = re.sub(r"\r\n?", "\n", text)
    fields = {name: value.strip(' ",;\t\n') for name, value in _FIELDS.findall(text)}
    start = next(_FIELDS.finditer(text)).start() if fields else 0
    body = _FIELDS.sub(lambda found: "\n" * found[0].count("\n"), text[start:])
    rows = split_rows("\n" * text.count("\n", 0, start) + body, ",;\t")
    qualifiers: dict[str, str] = {}
    parts: list[tuple[dict[str, str], list[Row]]] = []
    for row in rows:
        if found := _QUALIFIER.fullmatch(",".join(map(row.figure, row.cells))):
            units = found[1][len(without_units(found[1])) :].strip()[1:-1]
            qualifiers[without_units(found[1])] = f"{found[2]} {units}".strip()
        elif not parts or qualifiers or _is_header(row, parts[-1][1]):
            parts.append((qualifiers, [row]))
            qualifiers = {}
        else:
            parts[-1][1].append(row)
    parsed = [_column(qualifiers, *part) for qualifiers, part in parts]
    if any(axes != parsed[0][0] for axes, _ in parsed):
        raise InputError("its parts have different bins, so they are not one table. Split it.")
    name, description = fields.get("name", ""), fields.get("description", "")
    axes = parsed[0][0] if parsed else []
    return name, _table(axes, [c for _, c in parsed], f"{name} {description}")


def _is_header(row: Row, above: Sequence[Row]) -> bool:
    """An empty line announces a header. Editors add and remove them, so more must speak for it."""
    last = next(cell for cell in reversed(row.cells) if cell)
    is_apart = row.line > above[-1].line + 1
    is_alike = row.cells[0] == above[0].cells[0] and len(row.filled) > 1
    is_text = not (is_figure(last) or is_blank(last))
    return last.endswith(" -") or is_apart + is_alike + is_text > 1


def _column(qualifiers: dict[str, str], header: Row, *body: Row) -> tuple[list[Axis], Column]:
    width = max(i + 1 for row in (header, *body) for i, cell in enumerate(row.cells) if cell)
    for row in (header, *body):
        if len(row.cells) < width:
            raise InputError(f"line {row.line} lacks some of the table's {width} columns.")
    heads = header.cells[:width]
    cells = [[row.figure(row.cells[index]) for row in body] for index in range(width)]
    value = width - 1
    while (
        value >= 2
        and heads[value - 1].endswith("+")
        and heads[value] == f"{heads[value - 1][:-1]}-"
    ):
        value -= 2
    if stray := [head for head in heads[: value + 1] if head.endswith((" +", " -"))]:
        raise InputError(f"line {header.line}: '{stray[0]}' is not in a closing pair of errors.")

    axes, index = [], 0
    while index < value:
        name = heads[index].removesuffix("LOW").strip()
        edges = [f"{name} {edge}".strip().lower() for edge in ("low", "high")]
        parts = ["value"] * (name == heads[index])  # Older downloads have no centres.
        if [head.lower() for head in heads[index + len(parts) : value][:2]] == edges:
            parts += ["low", "high"]
        rows = zip(*cells[index : index + (len(parts) or 1)], strict=True)
        axes.append(
            Axis(name, [Bin(**dict(zip(parts or ["value"], row, strict=True))) for row in rows])
        )
        index += len(parts) or 1
    labels = {plus: _label(heads[plus][:-1]) for plus in range(value + 1, width, 2)}
    errors = [
        [Quoted(label, cells[plus][row], cells[plus + 1][row]) for plus, label in labels.items()]
        for row in range(len(body))
    ]
    return axes, Column(heads[value], cells[value], errors, qualifiers)
