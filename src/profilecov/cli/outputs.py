"""Where a command's results go."""

import errno
import os
import shutil
import stat
import sys
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import click

from profilecov.display import WIDTH, printable, write_tables
from profilecov.errors import InputError, naming

_INPUT_KEYS = (
    "patches", "patchset", "constraints", "values", "errors", "sources", "prediction",
    "presentation",
)  # fmt: skip

presentation = click.option(
    "--presentation",
    metavar="FILE",
    help="YAML with the bin edges, units, scale and descriptions of HEPData output.",
)


def check_targets(
    sources: Iterable[str | Sequence[str]],
    options: Mapping[str, Any],
    *,
    suffixes: Sequence[str] | None = None,
) -> None:
    """Refuse, before any work, an output that cannot be written or would replace an input.

    `suffixes` are those that the command's result can be saved with; by default a covariance's.
    """
    targets = [options[key] for key in ("output", "report") if options.get(key) is not None]
    inputs: list[str] = []
    for given in (*sources, *(options.get(key) or () for key in _INPUT_KEYS)):
        inputs += [given] if isinstance(given, str) else given
    if inputs.count("-") > 1:
        raise InputError("Standard input can be read only once. Give the other input as a file.")
    if len({os.path.realpath(target) for target in targets}) < len(targets):
        raise InputError(f"{targets[0]} is given for two outputs. Give each its own file.")
    _check_format(options, suffixes)
    for target in targets:
        _check_writable(target)
        if os.path.exists(target) and any(_is_input(Path(target), source) for source in inputs):
            raise InputError(f"{target} is an input of this command. Write to another file.")


def _check_format(options: Mapping[str, Any], suffixes: Sequence[str] | None) -> None:
    if options.get("output") is None and options.get("presentation") is None:
        return
    from profilecov.files import output_suffix
    from profilecov.formats.presentation import Presentation
    from profilecov.formats.saving import HEPDATA_SUFFIXES, SUFFIXES

    output = options.get("output")
    suffix = None if output is None else output_suffix(output, suffixes or SUFFIXES)
    if options.get("presentation") is not None:
        if suffix not in HEPDATA_SUFFIXES and not options.get("report"):
            raise InputError("--presentation shapes HEPData output. Add -o with a .zip or .yaml.")
        if not os.path.isfile(options["presentation"]):  # It is read again after the work.
            raise InputError(f"{options['presentation']}: no such file. Check the name.")
        Presentation.of(options["presentation"])


def check_presentation(likelihood: Any, options: Mapping[str, Any]) -> None:
    """Refuse, before the fit, edges or scales that are not for its parameters of interest."""
    if options.get("presentation") is not None:
        from profilecov.formats.presentation import Presentation
        from profilecov.likelihoods.building import as_compiled

        compiled, shown = as_compiled(likelihood), Presentation.of(options["presentation"])
        names = compiled.wanted(options["pois"] or None)
        with naming(options["presentation"]):
            shown.bins(names)
            shown.factors(names)


def _check_writable(target: str) -> None:
    """Try what saving will do, which tells more than permissions do."""
    folder = os.path.dirname(os.path.realpath(target))
    try:
        with suppress(FileNotFoundError):
            os.stat(target)  # Fails for a name that is too long.
        if os.path.isdir(target) or target.endswith(os.sep) or not os.path.isdir(folder):
            raise InputError(f"{target} cannot be written. Name a file in a folder that exists.")
        if os.path.exists(target) and not os.access(target, os.W_OK):
            raise PermissionError(0, "it is read-only")
        if os.path.isfile(target) or not os.path.exists(target):
            tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise InputError(
            f"{target} cannot be written: {error.strerror}. Choose another name or folder."
        ) from error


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
        from profilecov.formats import saving

        is_hepdata = options["output"].lower().endswith(saving.HEPDATA_SUFFIXES)
        shown = options.get("presentation") if is_hepdata else None
        saving.save(result, options["output"], groups=groups, presentation=shown)
        if not options.get("as_json"):
            click.echo(f"Saved to {printable(options['output'])}.", err=True)


def show(options: Mapping[str, Any], **results: Any) -> None:
    """Print results as tables, or as one JSON object by their keywords if there are several."""
    results = {key: result for key, result in results.items() if result is not None}
    if options["as_json"]:
        from profilecov.files import to_json

        figures = {key: it.to_dict() for key, it in results.items()}
        with printing():
            click.echo(to_json(figures if len(figures) > 1 else next(iter(figures.values()))))
    else:
        from rich.console import Console

        from profilecov.results import headed_tables

        width = min(WIDTH, max(shutil.get_terminal_size().columns, 60))
        tables = [table for result in results.values() for table in headed_tables(result)]
        with printing():
            write_tables(tables, Console(width=width))


@contextmanager
def printing() -> Iterator[None]:
    """Turn a standard output that is full or closed into an error with a message."""
    if sys.stdout is None or sys.stdout.closed:
        raise InputError("Standard output is closed, so the result cannot be printed.")
    try:
        yield
        sys.stdout.flush()
    except (OSError, SystemExit) as raised:
        # Rich answers a broken pipe by exiting.
        error = raised if isinstance(raised, OSError) else raised.__context__
        if not isinstance(error, OSError):
            raise
        failure = unprintable(error)
        # A reader that has seen enough, like `head`, needs no message.
        raise click.exceptions.Exit(2) if error.errno == errno.EPIPE else failure from error


def unprintable(error: OSError) -> InputError:
    """Give up on standard output, and say why."""
    # Python would try what is left in the buffer again on exit, and change the status.
    with suppress(OSError), open(os.devnull, "wb") as nowhere:
        os.dup2(nowhere.fileno(), sys.stdout.fileno())
    return InputError(f"Standard output cannot be written: {error.strerror}.")
