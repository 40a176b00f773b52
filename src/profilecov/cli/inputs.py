"""The joint covariance of a workspace or of any other file."""

import os
from contextlib import suppress
from typing import Any

import click

import profilecov as pc
from profilecov.cli.model import CONSTRAINT_OPTIONS, MODEL_OPTIONS, likelihood
from profilecov.cli.reading import READING_OPTIONS, covariance
from profilecov.errors import InputError


def joint(path: str, options: dict[str, Any], *, required: bool = True) -> Any:
    """The joint covariance of a workspace, which is fitted, or of any other file.

    Unless one is `required`, a file that has none gives its plain covariance.
    """
    if "pois" in options and _is_workspace(path):
        _refuse(READING_OPTIONS, options, f"{path} is a workspace")
        return pc.from_pyhf(likelihood(path, options), options["pois"] or None)
    _refuse(("pois", *MODEL_OPTIONS, *CONSTRAINT_OPTIONS), options, f"{path} is no workspace")
    return covariance(path, options, joint=required or None)


def _is_workspace(path: str) -> bool:
    from profilecov.formats.text import STANDARD_INPUT, read_json

    # Looking into a pipe would use it up. Whatever is not a JSON object is for `load` to judge.
    if path != STANDARD_INPUT and os.path.isfile(path):
        with suppress(InputError, TypeError):
            return "channels" in read_json(path)
    return path == STANDARD_INPUT


def _refuse(keys: tuple[str, ...], options: dict[str, Any], reason: str) -> None:
    """Whoever gives an option that would have no effect expects another result."""
    for option in click.get_current_context().command.params:
        if option.name in keys and options[option.name]:
            raise InputError(f"{option.opts[-1]} does not apply: {reason}.")
