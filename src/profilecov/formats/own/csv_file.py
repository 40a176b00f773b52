"""Our CSV, written and read back, also after a spreadsheet has saved it again.

Below the matrix, comment rows hold the rest of the state. Each has a key, any keys nested in it
with a colon, then a JSON value; or `[]` and the items of a list; or `[][]` and a row of a table.
"""

import csv
import io
import json
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from profilecov.covariances.covariance import Covariance
from profilecov.errors import InputError, naming
from profilecov.files import parse_json, protected, to_csv, unprotected
from profilecov.formats.cells import number_at
from profilecov.formats.own import version_1
from profilecov.formats.own.documents import EXTRA_KEYS, FORMAT, VERSION, covariance_document
from profilecov.results import ASIMOV

_LIST, _TABLE = "[]", "[][]"
_HEADER = re.compile(r'^"?name"?([,;\t|])', re.MULTILINE)
_COMMENT = re.compile(r'"?# [\w ]+"?([,;\t|]?)')
_END = re.compile(rf'\n"?# (?:(Covariance|Correlation) matrix"?[,;\t|"]*\r?$|{FORMAT}\b)', re.M)
_DECIMAL_COMMA = re.compile(r"[-+]?\d+,\d+([eE][-+]?\d+)?")
_REMEDY = "Undo the edit, or delete the lines that start with # to read it as a plain matrix."


def title(covariance: Covariance) -> str:
    """What kind of matrix it is."""
    return "Covariance matrix" if covariance.errors_known else "Correlation matrix"


def covariance_to_csv(covariance: Covariance) -> bytes:
    """A header, a row for each quantity, then the comment rows."""
    state, names = covariance_document(covariance), list(map(protected, covariance.names))
    heading, table = ["name", *names], covariance.matrix
    if covariance.values is not None:
        heading, table = ["name", "value", *names], np.column_stack([covariance.values, table])
    rows = [heading, *([name, *row] for name, row in zip(names, table.tolist(), strict=True))]
    rows += [[f"# {title(covariance)}"], *[[f"# {ASIMOV}"]] * covariance.asimov]
    rows += [[f"# {FORMAT}", VERSION]]
    for key in EXTRA_KEYS:
        rows += _comment_rows([f"# {key}"], state[key]) if key in state else []
    return to_csv(rows)


def _comment_rows(path: list[str], item: Any) -> Iterator[list[Any]]:
    def cells(items: Iterable[Any]) -> list[Any]:
        return [one if type(one) is float else json.dumps(one) for one in items]

    if isinstance(item, Mapping) and item:
        for key, inner in item.items():
            yield from _comment_rows([*path, protected(f"{json.dumps(key)[1:-1]}:")], inner)
    elif not isinstance(item, list | tuple):
        yield path + cells([item])
    elif item and all(isinstance(row, list | tuple) for row in item):
        yield from ([*path, _TABLE, *cells(row)] for row in item)
    else:
        yield [*path, _LIST, *cells(item)]


def from_csv(text: str) -> dict[str, Any] | None:
    """The document that our CSV stands for; None if this is other text."""
    end = _END.search(text)
    header = end and _HEADER.search(text, 0, end.start())
    if not end or not header:
        return None
    try:
        table = _split(text[header.start() : end.start()], header[1])
        comments = list(_comments(text[end.start() :]))
    except csv.Error as error:
        raise InputError(f"is not delimited text ({error}). Look for an unclosed quote.") from error
    versions = [_value(row[0]) for key, *row in comments if key == FORMAT and row]
    names = [unprotected(row[0]) for row in table[1:]]
    heads = [unprotected(cell) for cell in table[0][1:]]
    is_whole = heads in (names, ["value", *names]) and len(set(map(len, table))) == 1
    if not (is_whole and names):
        if not versions:  # Version 1 had no mark, so this may be anybody's.
            return None
        raise InputError(f"its rows are no longer those that its header names. {_REMEDY}")
    numbers = [_numbers(row[1:], name) for name, row in zip(names, table[1:], strict=True)]
    document = {
        "format": FORMAT,
        "version": versions[0] if versions else 1,
        "names": names,
        "values": None if heads == names else [row[0] for row in numbers],
        "covariance": [row[-len(names) :] for row in numbers],
        "is_correlation": end[1] == "Correlation",
    }
    for key, *row in comments if versions else version_1.csv_comments(comments, _TABLE):
        if key in EXTRA_KEYS:
            try:
                _insert(document, key, row)
            except (InputError, ValueError, TypeError, AttributeError) as error:
                raise InputError(f"a line '# {key}' cannot be read. {_REMEDY}") from error
    return document


def _split(text: str, delimiter: str) -> list[list[str]]:
    """The rows, without the empty cells and lines that spreadsheets add."""
    rows = list(csv.reader(io.StringIO(text, newline=""), delimiter=delimiter))
    for row in rows:
        while row and not row[-1].strip():
            row.pop()
    return [row for row in rows if row]


def _comments(text: str) -> Iterator[list[str]]:
    # A tool that changes the delimiter may leave comments as they were, or quote them whole.
    for line in text.splitlines():
        if found := _COMMENT.match(line):
            row = _split(line.rstrip(), found[1] or ",")[0]
            key, *cells = _split(row[0], ",")[0] if len(row) == 1 else row
            yield [key.removeprefix("# "), *cells]


def _insert(parent: Any, key: str, cells: list[str]) -> None:
    while cells and cells[0].endswith(":"):
        parent = parent.setdefault(key, {})
        key, cells = json.loads(f'"{unprotected(cells[0])[:-1]}"'), cells[1:]
    first, *rest = cells
    if first == _TABLE:
        parent.setdefault(key, []).append(_values(rest))
    else:
        parent[key] = _values(rest) if first == _LIST else _value(first)


def _values(cells: list[str]) -> list[Any]:
    try:
        return list(map(float, cells))
    except ValueError:
        return list(map(_value, cells))


def _value(cell: str) -> Any:
    """A cell as JSON, allowing for a spreadsheet's FALSE and 0,5."""
    cell = _with_point(cell.strip())
    return parse_json((cell.lower() if cell.isalpha() else cell).encode())


def _with_point(cell: str) -> str:
    return cell.replace(",", ".") if _DECIMAL_COMMA.fullmatch(cell) else cell


def _numbers(cells: list[str], name: str) -> list[float]:
    try:
        return list(map(float, cells))
    except ValueError:
        # Beside a decimal point, a comma marks thousands or a mistake.
        has_points = any("." in cell for cell in cells)
        with naming(f"row '{name}'"):
            return [
                number_at(cell if has_points else _with_point(cell), f"column {column}")
                for column, cell in enumerate(cells, 2)
            ]
