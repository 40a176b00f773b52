"""The joint covariance of a workspace or of any other file."""

import os
import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import click
from click.core import ParameterSource

import profilecov as pc
from profilecov.cli.model import CONSTRAINT_OPTIONS, MODEL_OPTIONS, likelihood
from profilecov.cli.outputs import check_presentation
from profilecov.cli.reading import READING_OPTIONS, covariance
from profilecov.errors import InputError

# Keys that only a workspace has, in pyhf's JSON or HS3, and the mark of our own files.
_WORKSPACE = re.compile(r'"(channels|distributions)"\s*:\s*\[')
_SAVED = re.compile(r'"format"\s*:\s*"profilecov"')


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
    from profilecov.formats.text import STANDARD_INPUT, decode, read_bytes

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
