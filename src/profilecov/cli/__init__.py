"""Commands: parse, call, print. Each imports its work when it runs, so that help is instant."""

import errno
import io
import sys
import warnings
from typing import Any

import click

from profilecov import __version__
from profilecov.cli import covariance_commands, fit_commands, limit_commands, model, outputs
from profilecov.display import printable
from profilecov.errors import ProfileCovError


class _BadInput(click.ClickException):
    exit_code = 2


class _Commands(click.Group):
    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        # A command also answers to the name of its function in Python.
        name = cmd_name.replace("_", "-")
        return super().get_command(ctx, "upper-limit" if name == "upper-limits" else name)

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        return super().parse_args(ctx, model.with_asimov_values(args))

    def main(self, *args: Any, **kwargs: Any) -> Any:
        try:
            return super().main(*args, **kwargs)
        except OSError as error:
            # Click prints the help and the version itself, past the guard of `printing`.
            if error.errno != errno.ENOSPC or error.filename is not None:
                raise
            failure = _BadInput(str(outputs.unprintable(error)))
            failure.show()
            sys.exit(failure.exit_code)

    def invoke(self, ctx: click.Context) -> Any:
        for stream in (sys.stdout, sys.stderr):
            if isinstance(stream, io.TextIOWrapper):
                stream.reconfigure(errors="replace")  # σ and χ are not in every code page.
        try:
            with warnings.catch_warnings():
                warnings.showwarning = _show_warning
                return super().invoke(ctx)
        except ProfileCovError as error:
            raise _BadInput(printable(str(error))) from error
        except MemoryError as error:
            raise _BadInput("The memory ran out. Choose fewer quantities or bins.") from error


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    click.echo(f"Warning: {message}", err=True)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="profilecov")
def main() -> None:
    """Covariances from pyhf workspaces: profiled, checked and regularised.

    \b
    Example:
      profilecov run workspace.json --poi 'mu_bin*' -o result.json

    The exit status is 0 on success, 1 if a check or some of many fits failed, and 2 on bad input.
    A long job that is stopped keeps what has finished, and exits with 130 or 143.
    """


for module in (fit_commands, limit_commands, covariance_commands):
    for command in module.COMMANDS:
        main.add_command(command)
