"""Results as plain tables, which notebooks, the terminal and the HTML report all render."""

import math
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from html import escape
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from rich.console import Console

# A table and its notes then fit the 24 lines of a plain terminal, whose width is the next.
MOST_ROWS = 20
# Also that of a notebook's output, and of what is pasted into an email.
WIDTH = 80


@dataclass(frozen=True)
class Table:
    """A title, rows of text and closing notes. Every string is text, never markup."""

    title: str
    columns: Sequence[str] = ()
    rows: Sequence[Sequence[str]] = ()
    notes: Sequence[str] = ()
    # Whether every row is the point of the table, so that none may be left out.
    whole: bool = False

    def shortened(self, most: int = MOST_ROWS) -> "Table":
        """The first rows, with a note that counts the rest."""
        if self.whole or len(self.rows) <= most:
            return self
        rest = f"{len(self.rows) - most} more rows are not shown."
        return Table(self.title, self.columns, self.rows[:most], [rest, *self.notes])

    def html(self) -> str:
        """The table as an HTML fragment."""

        def line(tag: str, cells: Sequence[str]) -> str:
            return "<tr>" + "".join(f"<{tag}>{_text(cell)}</{tag}>" for cell in cells) + "</tr>"

        parts = [f"<h3>{_text(self.title)}</h3>"]
        if self.rows:
            body = "".join(line("td", row) for row in self.rows)
            parts.append(
                f"<table><thead>{line('th', self.columns)}</thead><tbody>{body}</tbody></table>"
            )
        parts += [f"<p>{_text(note)}</p>" for note in self.notes]
        # The classes stop a notebook's MathJax from reading names with `$` as formulas.
        return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'


def _text(text: str) -> str:
    # JupyterLab looks for formulas regardless of classes, but not across elements.
    return escape(text).replace("$", "<span>$</span>")


def printable(text: str) -> str:
    """`text` with control characters spelled out, so that a name cannot steer the terminal."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


def write_tables(tables: Iterable[Table], console: "Console") -> None:
    """Write tables as text. Long ones are cut short, and long names fold."""
    from rich.text import Text

    for index, whole in enumerate(tables):
        table = whole.shortened()
        if index:
            console.print()
        console.print(Text(printable(table.title), style="bold"))
        if table.rows:
            console.print(_grid(table))
        for note in table.notes:
            for line in Text(printable(note)).wrap(console, console.width):
                line.rstrip()
                console.print(line)


def _grid(table: Table) -> Any:
    from rich import box
    from rich.table import Table as RichTable
    from rich.text import Text

    grid = RichTable(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for index, heading in enumerate(table.columns):
        # Headings and names may fold, but a number stays in one piece.
        widest = max(len(row[index]) for row in table.rows)
        grid.add_column(
            Text(printable(heading)),
            justify="right" if index else "left",
            overflow="fold",
            min_width=min(widest, 24) if index else None,
        )
    for row in table.rows:
        grid.add_row(*(Text(printable(cell)) for cell in row))
    return grid


def rounded(value: float, error: float, *, signed: bool = False, digits: int = 3) -> str:
    """Write `value` down to the last of `digits` significant digits of `error`."""
    sign = "+" if signed else ""
    if math.isnan(value):
        return "-"
    if not (math.isfinite(value) and math.isfinite(error) and error > 0):
        return f"{value:{sign}.6g}"
    last = math.floor(math.log10(error)) - digits + 1
    value = round(float(value), -last) + 0.0  # Adding zero turns −0.0 into 0.0.
    if -7 <= last <= 3:
        return f"{value:{sign}.{max(-last, 0)}f}"
    first = math.floor(math.log10(abs(value))) if value else last
    return f"{value:{sign}.{min(max(first - last, 0), 15)}e}"


@contextmanager
def progress_bar(description: str, total: int, wanted: bool) -> Iterator[Callable[[], None]]:
    """Yields a function to call after each step. The bar shows on a terminal or in a notebook."""
    if not wanted or not (sys.stderr.isatty() or "ipykernel" in sys.modules):
        yield lambda: None
        return
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(description, total=total)
        yield lambda: bar.advance(task)
