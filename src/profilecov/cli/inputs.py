"""From the files that a command names, and the options about them, to a covariance."""

import os
import re
import shlex
import sys
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import fields
from typing import Any

import click
from click.core import ParameterSource

import profilecov as pc
from profilecov.cli.model import CONSTRAINT_OPTIONS, MODEL_OPTIONS, likelihood
from profilecov.cli.options import bundle, repeated
from profilecov.cli.outputs import check_presentation
from profilecov.display import printable
from profilecov.errors import InputError
from profilecov.formats.options import BLANK, KINDS, LoadOptions, OpenQuestionsError

READING_OPTIONS = tuple(
    each.name for each in fields(LoadOptions) if each.name not in ("matrix_column", "value_count")
)

options = bundle(
    repeated("--table", metavar="NAME", help="A table of a HEPData submission."),
    repeated("--column", metavar="NAME", help="One of a table's dependent variables."),
    repeated("--values", metavar="FILE", help="The central values for a matrix."),
    repeated("--errors", metavar="LABEL", help="The errors, or their file, for a correlation."),
    repeated("--sources", metavar="FILE", help="A separate table of errors by source."),
    repeated("--correlated", help="Errors that move all bins together."),
    repeated("--uncorrelated", help="Errors that move each bin by itself."),
    repeated("--ignore", help="Errors to leave out."),
    click.option(
        "--percent/--no-percent", default=None, help="Whether bare errors are in percent."
    ),
    click.option(
        "--sources-percent/--no-sources-percent", default=None, help="The same for --sources."
    ),
    click.option("--kind", metavar="KIND", help=f"What a matrix is: {', '.join(KINDS)}."),
)
# Keys that only a workspace has, in pyhf's JSON or HS3, and the mark of our own files.
_WORKSPACE = re.compile(r'"(channels|distributions)"\s*:\s*\[')
_SAVED = re.compile(r'"format"\s*:\s*"profilecov"')


class _Questions(click.ClickException):
    """A message of several lines, which other errors are not allowed."""

    exit_code = 2


def covariance(path: str, options: dict[str, Any], *, joint: bool | None = False) -> Any:
    """What `load` makes of a file. Its messages speak of the command's options."""
    try:
        return pc.load(path, joint=joint, **{key: options[key] for key in READING_OPTIONS})
    except InputError as error:
        text = re.sub(f"`({'|'.join(READING_OPTIONS)})`", lambda name: _flag(name[1]), str(error))
        if not isinstance(error, OpenQuestionsError):
            raise InputError(text) from error
        text = text.removesuffix(error.call) + _command(path, error.answers)
        raise _Questions("\n".join(map(printable, text.split("\n")))) from error


def _flag(name: str, setting: bool = True) -> str:
    return f"--{'' if setting else 'no-'}{name.replace('_', '-')}"


def _command(path: str, answers: Any) -> str:
    """The command as it was typed, with the answers in place of what it said about them."""
    name = click.get_current_context().info_name or ""
    typed = iter(sys.argv[1:] if {name, path} <= set(sys.argv) else [name, path])
    # A flag has no place for a blank, and the choices above name it.
    answers = {key: it for key, it in answers.items() if not (it == BLANK and "percent" in key)}
    replaced = {_flag(key) for key, answer in answers.items() if not isinstance(answer, bool)}
    words = ["profilecov"]
    for word in typed:
        if word in replaced:
            next(typed, None)
        elif word.partition("=")[0] not in replaced:
            words.append(word)
    for key, answer in answers.items():
        if isinstance(answer, bool):
            words.append(_flag(key, answer))
            continue
        for item in [answer] if isinstance(answer, str) else answer:
            words += [_flag(key), item]
    return shlex.join(words)


def joint(paths: Sequence[str], options: dict[str, Any], *, required: bool = True) -> Any:
    """The joint covariance of workspaces, which are fitted together, or of any other file.

    Unless one is `required`, a file that has none gives its plain covariance.
    """
    others = [path for path in paths if "pois" not in options or not _is_workspace(path)]
    if not others:
        _refuse(READING_OPTIONS, f"{paths[0]} is a workspace")
        fitted = likelihood(paths[0] if len(paths) == 1 else list(paths), options)
        check_presentation(fitted, options)
        return pc.from_pyhf(fitted, options["pois"] or None)
    if len(paths) > 1:
        raise InputError(
            f"{others[0]} is no workspace, and only workspaces can be fitted together. Join "
            "results with `profilecov combine` first."
        )
    _refuse(("pois", *MODEL_OPTIONS, *CONSTRAINT_OPTIONS), f"{paths[0]} is no workspace")
    return covariance(paths[0], options, joint=required or None)


def _is_workspace(path: str) -> bool:
    """Told without parsing the file, which its reader will do."""
    from profilecov.files import STANDARD_INPUT, decode, read_bytes

    # Looking into a pipe would use it up. Whatever is not text is for `load` to judge.
    if path == STANDARD_INPUT or not os.path.isfile(path):
        return path == STANDARD_INPUT
    with suppress(InputError):
        text = decode(read_bytes(path))
        return bool(_WORKSPACE.search(text)) and not _SAVED.search(text)
    return False


def _refuse(keys: tuple[str, ...], reason: str) -> None:
    """Whoever gives an option that would have no effect expects another result."""
    ctx = click.get_current_context()
    for option in ctx.command.params:
        if (
            option.name in keys
            and ctx.get_parameter_source(option.name) is not ParameterSource.DEFAULT
        ):
            raise InputError(f"{option.opts[-1]} does not apply: {reason}.")
