"""What the commands for long jobs share: processes, stopping, and where the result goes."""

import io
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

import click

import profilecov as pc
from profilecov.cli import options, outputs
from profilecov.errors import InputError, import_extra

_PICTURES = (".pdf", ".png", ".svg")

processes = click.option(
    "-j", "--jobs", type=click.IntRange(1), default=1, help="Processes to fit in."
)
plot = click.option("--plot", metavar="FILE", help="Draw the result as .pdf, .png or .svg.")
output = options.bundle(
    click.option("-o", "--output", metavar="FILE", help="Save the result as .json or .csv."),
    options.as_json,
)


def run(
    workspace: Any, given: dict[str, Any], job: Callable[[Any], Any], drawing: str | None = None
) -> None:
    """Check the outputs, run `job` with an executor or None, then save, print and draw its result.

    After Ctrl-C or SIGTERM, what has finished is saved and printed. `drawing` names the function
    of `pc.plot` that `--plot` calls.
    """
    from profilecov.likelihoods.many.jobs import Interrupted, Workers

    _check_outputs(workspace, given)
    count, status = given.get("jobs", 1), 0
    with _sigterm_as_ctrl_c() as received:
        try:
            with Workers(count) if count > 1 else nullcontext() as executor:
                result = job(executor)
        except KeyboardInterrupt as stop:
            result = stop.finished if isinstance(stop, Interrupted) else None
            status = 128 + (received[0] if received else signal.SIGINT)
    if result is not None:
        outputs.save(result, given)
        outputs.show(given, result=result)
    if status:
        kept = "Nothing had finished." if result is None else "This is the part that had finished."
        click.echo(f"Stopped. {kept}", err=True)
        sys.exit(status)
    if drawing and given["plot"] is not None:
        _draw(drawing, result, given["plot"])
    toys = getattr(result, "toys", None)
    if getattr(result, "problems", None) or (toys and toys.failed):
        sys.exit(1)


def _check_outputs(workspace: Any, given: dict[str, Any]) -> None:
    sources, picture = [workspace] if isinstance(workspace, str) else workspace, given.get("plot")
    outputs.check_targets(sources, {**given, "report": picture}, suffixes=(".json", ".csv"))
    if picture is not None:
        if Path(picture).suffix.lower() not in _PICTURES:
            raise InputError(f"{picture}: the suffix chooses the format. Use .pdf, .png or .svg.")
        import_extra("matplotlib", "plot")


@contextmanager
def _sigterm_as_ctrl_c() -> Iterator[list[int]]:
    """Yields a list, which gets the signal if it comes."""
    received: list[int] = []

    def stop(number: int, _: Any) -> None:
        received.append(number)
        if len(received) == 1:  # Batch systems repeat it, which must not cut the stopping short.
            raise KeyboardInterrupt

    if threading.current_thread() is not threading.main_thread():
        yield received
        return
    before = signal.signal(signal.SIGTERM, stop)
    try:
        yield received
    finally:
        signal.signal(signal.SIGTERM, before)


def _draw(drawing: str, result: Any, path: str) -> None:
    from matplotlib.figure import Figure

    from profilecov.files import write_atomically

    figure, picture = Figure(layout="constrained"), io.BytesIO()
    getattr(pc.plot, drawing)(result, ax=figure.subplots())
    figure.savefig(picture, format=Path(path).suffix[1:].lower(), dpi=150)
    write_atomically(path, picture.getvalue())
