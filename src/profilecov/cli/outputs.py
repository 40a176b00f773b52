"""Where a command's results go."""

import os
import stat
import sys
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import click

from profilecov.errors import InputError

_INPUT_KEYS = ("patches", "patchset", "constraints", "values", "errors", "prediction")


def check_targets(
    sources: Iterable[str], options: Mapping[str, Any], *, any_suffix: bool = False
) -> None:
    """Refuse, before any work, an output that cannot be written or would replace an input."""
    targets = [options[key] for key in ("output", "report") if options.get(key) is not None]
    inputs = list(sources)
    for key in _INPUT_KEYS:
        given = options.get(key) or ()
        inputs += [given] if isinstance(given, str) else given
    if inputs.count("-") > 1:
        raise InputError("Standard input can be read only once. Give the other input as a file.")
    if len({os.path.realpath(target) for target in targets}) < len(targets):
        raise InputError(f"{targets[0]} is given for two outputs. Give each its own file.")
    if options.get("output") is not None and not any_suffix:
        from profilecov.formats.saving import output_suffix

        output_suffix(options["output"])
    for target in map(Path, targets):
        if target.is_dir() or not target.resolve().parent.is_dir():
            raise InputError(f"{target} cannot be written. Name a file in a folder that exists.")
        if target.exists() and any(_is_input(target, source) for source in inputs):
            raise InputError(f"{target} is an input of this command. Write to another file.")


def _is_input(target: Path, source: str) -> bool:
    with suppress(OSError):
        found = os.fstat(sys.stdin.fileno()) if source == "-" else os.stat(source)
        if stat.S_ISDIR(found.st_mode):
            return Path(source).resolve() in target.resolve().parents
        # A submission's tables lie beside it.
        if Path(source).name == "submission.yaml" and target.suffix == ".yaml":
            return target.resolve().parent == Path(source).resolve().parent
        return os.path.samestat(found, target.stat())
    return False


def save(result: Any, options: Mapping[str, Any], groups: Any = None) -> None:
    """Write the result if an output was asked for."""
    if options["output"] is not None:
        from profilecov.formats.saving import save as write

        write(result, options["output"], groups=groups)


def show(options: Mapping[str, Any], **results: Any) -> None:
    """Print results as tables, or as one JSON object by their keywords if there are several."""
    results = {key: result for key, result in results.items() if result is not None}
    if options["as_json"]:
        from profilecov.formats.text import to_json

        figures = {key: result.to_dict() for key, result in results.items()}
        click.echo(to_json(figures if len(figures) > 1 else next(iter(figures.values()))))
    else:
        from profilecov.report.terminal import print_tables

        print_tables(table for result in results.values() for table in result.tables())
