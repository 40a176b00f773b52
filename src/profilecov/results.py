"""The base of every result: it is immutable, prints as tables, and is saved as its figures."""

import io
import math
from collections.abc import Mapping
from dataclasses import fields, is_dataclass, replace
from typing import Any

import numpy as np

from profilecov.arrays import read_only
from profilecov.display import WIDTH, Table, write_tables
from profilecov.files import (
    Json,
    PathLike,
    output_suffix,
    protected,
    to_csv,
    to_json,
    write_atomically,
)
from profilecov.intervals import Interval

HEADER: dict[str, Any] = {"format": "profilecov", "version": 3}
ASIMOV = "Asimov data"


class Result:
    """A subclass is a frozen dataclass as a rule, and describes itself in `tables`.

    Its public fields are its figures, unless it overrides `_figures`. One that is a table of
    numbers also has `to_rows`, for CSV.
    """

    def tables(self) -> list[Table]:
        """The summary that the terminal, notebooks and the HTML report show."""
        raise NotImplementedError

    def to_dict(self) -> dict[str, Any]:
        """The figures, for JSON."""
        return _heading(self) | _nested(self._figures())

    def _figures(self) -> dict[str, Any]:
        own = (field.name for field in fields(self))  # type: ignore[arg-type]
        return self._attributes(*(name for name in own if name[0] != "_" and name != "asimov"))

    def _attributes(self, *names: str) -> dict[str, Any]:
        return {name: getattr(self, name) for name in names}

    def __post_init__(self) -> None:
        for value in vars(self).values():
            # Other mappings make their arrays only when they are asked for.
            for each in value.values() if isinstance(value, dict) else [value]:
                if isinstance(each, np.ndarray):
                    read_only(each)

    def __getstate__(self) -> dict[str, Any]:
        """The fields, without what has been cached."""
        if not is_dataclass(self):
            return vars(self)
        return self._attributes(*(field.name for field in fields(self)))

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        Result.__post_init__(self)

    def __str__(self) -> str:
        from rich.console import Console

        text = io.StringIO()
        console = Console(file=text, width=WIDTH, color_system=None, force_jupyter=False)
        write_tables(headed_tables(self), console)
        return text.getvalue().rstrip()

    def _repr_html_(self) -> str:
        return "".join(table.shortened().html() for table in headed_tables(self))


def _nested(figure: Any) -> Any:
    """A figure with the results and the intervals inside it as dicts."""
    if isinstance(figure, Result):
        return figure.to_dict()
    if isinstance(figure, Interval):
        return figure._asdict()
    if is_dataclass(figure):
        figure = vars(figure)
    if isinstance(figure, Mapping):
        return {key: _nested(item) for key, item in figure.items()}
    if isinstance(figure, list | tuple) and not all(map(np.isscalar, figure)):
        return list(map(_nested, figure))
    return figure


def is_asimov(result: Any) -> bool:
    """Whether a result is from Asimov data, which all that is made from it says in its heading."""
    return getattr(result, "asimov", False) is True


def headed(heading: str, result: Any) -> str:
    """The heading of a summary, a plot or a page, with what the result is from."""
    return ": ".join(filter(None, [ASIMOV * is_asimov(result), heading]))


def headed_tables(result: Result) -> list[Table]:
    """A result's tables, with what it is from in the title of the first."""
    tables = result.tables()
    return [replace(table, title=headed(table.title, result)) for table in tables[:1]] + tables[1:]


def _heading(result: Result) -> dict[str, str]:
    """The same for JSON, and as a column of CSV."""
    return {"data": ASIMOV} if is_asimov(result) else {}


def json_file(result: Result, contents: Json) -> str:
    """The text of a file that keeps these contents of a result, under the header of our format."""
    return to_json(HEADER | _heading(result) | contents | HEADER) + "\n"


def figure_suffixes(result: Result) -> tuple[str, ...]:
    """The formats in which a result's figures can be saved."""
    return (".json", ".csv") if hasattr(result, "to_rows") else (".json",)


def save_figures(result: Any, path: PathLike) -> None:
    """Write a result that is not read back: its figures as .json, or its rows as .csv."""
    if output_suffix(path, figure_suffixes(result)) == ".json":
        figures = {"result": type(result).__name__, **result.to_dict()}
        write_atomically(path, json_file(result, figures))
        return
    (headings, *rows), about = result.to_rows(), _heading(result)
    table = [[*headings, *about], *([*row, *about.values()] for row in rows)]
    write_atomically(path, to_csv(list(map(_cell, row)) for row in table))


def _cell(given: Any) -> Any:
    """Text stays text, and what is missing stays empty."""
    if isinstance(given, str):
        return given and protected(given)
    return "" if given is None or math.isnan(given) else given
