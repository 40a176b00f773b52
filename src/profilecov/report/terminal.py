"""Tables on a terminal, at most 80 columns wide."""

import shutil
from collections.abc import Iterable

from rich import box
from rich.console import Console
from rich.table import Table as RichTable
from rich.text import Text

from profilecov.display import Table

WIDTH = 80


def printable(text: str) -> str:
    """`text` with control characters spelled out, so that a name cannot steer the terminal."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


def print_tables(tables: Iterable[Table]) -> None:
    """Print tables to standard output. Long ones are cut short, and long names fold."""
    console = Console(width=min(WIDTH, max(shutil.get_terminal_size().columns, 60)))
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


def _grid(table: Table) -> RichTable:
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
