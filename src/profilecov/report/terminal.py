"""Tables on a terminal, at most 80 columns wide."""

import shutil
from collections.abc import Iterable

from rich.console import Console

from profilecov.display import WIDTH, Table, write_tables


def print_tables(tables: Iterable[Table]) -> None:
    """Print tables to standard output, no wider than the terminal."""
    write_tables(tables, Console(width=min(WIDTH, max(shutil.get_terminal_size().columns, 60))))
