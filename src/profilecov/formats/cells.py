"""Delimited text as rows of cells, and single cells as numbers or names."""

import csv
import io
import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice

import numpy as np

from profilecov.arrays import Array
from profilecov.errors import InputError

# Enough to get past a title and a header when guessing the delimiter.
_SAMPLE_LINES = 60
_SPELLINGS = str.maketrans("−–dD", "--ee")
_EXPONENT = r"(?:[eEdD][+\-−]?\d+)?"
_NUMBER = re.compile(rf"[+\-−–]?(?:\d+(?:\.\d*)?|\.\d+){_EXPONENT}")
_WITH_COMMA = re.compile(rf"[+\-−–]?\d+,\d+{_EXPONENT}\s*%?")
_THOUSANDS = re.compile(r"[+\-−–]?[1-9]\d{0,2},\d{3}")
_OUTRANKS_COMMA = re.compile(r'^[^"]*[^,\s"][;\t] ?[+\-−]?\d|^[^,]*\d,\d+ +-?\d+,\d')
_FAILED = re.compile(
    r"[+\-−]?(nan|inf(inity)?|#?n/?a|null|none|#[a-z/0]+[!?]|[-+−($€]*\.?\d[-+−\d\s.,'%)eE]*)",
    re.IGNORECASE,
)
_COMMENT = re.compile(r"#(?!N/A|[A-Z/0]+[!?])")  # Not a spreadsheet's #DIV/0!
_WORD = re.compile(r'"([^"]*)"|(\S+)')
# In characters: some hundred cells, which tell as much as the row of a large matrix does.
_SAMPLE_WIDTH = 2000


def to_number(cell: str) -> float:
    """The finite number that a cell spells, or NaN."""
    cell = cell.strip()
    found = float(cell.translate(_SPELLINGS)) if _NUMBER.fullmatch(cell) else math.nan
    return found if math.isfinite(found) else math.nan


def is_blank(cell: str) -> bool:
    """Whether a cell is empty, or has only the dashes of a missing value or a rule."""
    return not cell.strip("-–— \t")


def is_figure(cell: str) -> bool:
    """Whether a cell is a number, or was meant as one, as NaN and 1,234.5 are."""
    is_range = re.fullmatch(r"[-\d.]+ ?- ?[-\d.]+", cell)
    return bool(_NUMBER.fullmatch(cell) or (_FAILED.fullmatch(cell) and not is_range))


def number_at(cell: str, place: str) -> float:
    """The number in a cell that must hold one."""
    found = to_number(cell)
    if math.isnan(found):
        shown = f"'{cell:.40}' is not a finite number" if cell.strip() else "a number is missing"
        raise InputError(f"{place}: {shown}. Write it like 0, 1234.5 or 1.2e-3.")
    return found


@dataclass(frozen=True, eq=False)
class Row:
    """One line of delimited text."""

    line: int
    cells: Sequence[str]
    delimiter: str = ","
    decimal_comma: bool = False

    @cached_property
    def filled(self) -> list[str]:
        """The cells that hold something."""
        return [cell for cell in self.cells if not is_blank(cell)]

    @property
    def is_comment(self) -> bool:
        """Whether it starts with #."""
        return any(map(_COMMENT.match, self.filled[:1]))

    @property
    def text(self) -> str:
        """The cells as a sentence."""
        return " ".join(self.filled)

    def figure(self, cell: str) -> str:
        """A cell with its decimal comma, if it has one, as a point."""
        return (
            cell.replace(",", ".") if self.decimal_comma and _WITH_COMMA.fullmatch(cell) else cell
        )

    @cached_property
    def numbers(self) -> Array:
        """The filled cells as numbers, with 5% as 0.05 and NaN for text."""
        first, rest = self.filled[:1], self.filled[1:]
        try:  # Large matrices are plain numbers after their label, which NumPy reads at once.
            found = np.array(rest, dtype=float)
            if "_" in "".join(rest) or not np.isfinite(found).all():
                raise ValueError("Python reads 1_0 and inf as numbers")
        except ValueError:
            found = np.array([self._number(cell) for cell in rest])
        return np.concatenate([[self._number(cell) for cell in first], found])

    def _number(self, cell: str) -> float:
        cell = self.figure(cell)
        return to_number(cell[:-1]) / 100 if cell.endswith("%") else to_number(cell)


def split_rows(text: str, delimiters: str = "\t;,| ") -> list[Row]:
    """The rows that are not empty, split at the delimiter that finds the most numbers."""
    lines = [_with_closed_quotes(line) for line in io.StringIO(text, newline="")]
    try:
        delimiter = _delimiter(lines, delimiters)
        rows = [row for row in _rows(lines, delimiter) if any(row.cells)]
    except csv.Error as error:
        raise InputError(f"is not delimited text ({error}). Look for an unclosed quote.") from error
    if ("," in text if delimiter != "," else '"' in text) and _has_decimal_commas(rows):
        return [replace(row, decimal_comma=True) for row in rows]
    return rows


def _with_closed_quotes(line: str) -> str:
    """Comments are free text, where a lone quote must not swallow the lines that follow."""
    return line.replace('"', "") if line.startswith("#") and line.count('"') % 2 else line


def _rows(lines: Sequence[str], delimiter: str) -> Iterator[Row]:
    if delimiter == " ":
        for number, line in enumerate(lines, 1):
            cells = map("".join, _WORD.findall(line)) if '"' in line else line.split()
            yield Row(number, list(cells), delimiter)
        return
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    for record in reader:
        # A protected name keeps its spaces.
        yield Row(reader.line_num, [c if c[:1] == "'" else c.strip() for c in record], delimiter)


def _delimiter(lines: Sequence[str], delimiters: str) -> str:
    content = (line for line in lines if line.strip() and not _COMMENT.match(line))
    sample = [line[:_SAMPLE_WIDTH] for line in islice(content, _SAMPLE_LINES)]

    def numbers_found(delimiter: str) -> int:
        # In "a;1,5" the comma belongs to a number, even if that number is mistyped.
        usable = (line for line in sample if delimiter != "," or not _OUTRANKS_COMMA.search(line))
        rows = (row for line in usable for row in _rows([line], delimiter) if len(row.cells) > 1)
        cells = (cell.rstrip("% ") for row in rows for cell in row.cells)
        return sum(bool(_NUMBER.fullmatch(cell) or _WITH_COMMA.fullmatch(cell)) for cell in cells)

    return max(delimiters, key=numbers_found)


def _has_decimal_commas(rows: Sequence[Row]) -> bool:
    data = [row for row in rows if not row.is_comment]
    commas = [
        (row.line, cell)
        for row in data
        for cell in row.cells
        if "," in cell and _WITH_COMMA.fullmatch(cell)
    ]
    if not commas:
        return False
    # Beside a decimal point, a cell with a comma is a label or a mistake, but no number.
    cells = (cell for row in data for cell in row.cells)
    if any("." in cell and _NUMBER.fullmatch(cell.rstrip("% ")) for cell in cells):
        return False
    if all(_THOUSANDS.fullmatch(cell) for _, cell in commas):
        line, cell = commas[0]
        raise InputError(
            f"line {line}: the comma in '{cell}' may mark decimals or thousands. "
            "Write the numbers with a decimal point and no other separator."
        )
    return True
