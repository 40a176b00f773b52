"""From a command's arguments to likelihoods and covariances."""

import os
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import click

import profilecov as pc
from profilecov.errors import InputError, listing, naming

_MODEL_OPTIONS = ("measurement", "patches", "patchset", "patch_name", "asimov")
_CONSTRAINT_OPTIONS = ("constraints", "joint_constraint", "rename", "drop_missing")
_READING_OPTIONS = (
    "table",
    "column",
    "values",
    "errors",
    "correlated",
    "uncorrelated",
    "ignore",
    "percent",
    "kind",
)


def model_options(options: dict[str, Any]) -> dict[str, Any]:
    """Those of a command's options that `Likelihood` takes."""
    return {key: options[key] for key in _MODEL_OPTIONS}


def model_settings(options: dict[str, Any]) -> dict[str, Any]:
    """The options that were given and shape the model, as a saved run records them."""
    return {key: options[key] for key in (*_MODEL_OPTIONS, *_CONSTRAINT_OPTIONS) if options[key]}


def likelihood(workspace: Any, options: dict[str, Any]) -> Any:
    """The likelihood of a workspace, with any constraint files applied."""
    adjust = constraining(options)
    plain = pc.Likelihood(workspace, **model_options(options))
    return adjust(plain) if adjust else plain


def constraining(options: dict[str, Any]) -> Callable[[Any], Any] | None:
    """The function that applies the constraint files to a likelihood, if there are any."""
    if not options["constraints"]:
        if any(options[key] for key in _CONSTRAINT_OPTIONS):
            raise InputError("--joint-constraint, --rename and --drop-missing need --constraint.")
        return None
    rename, covariances = dict(options["rename"]), []
    unused = set(rename)
    for path in options["constraints"]:
        loaded = pc.load(path, joint=options["joint_constraint"])
        if isinstance(loaded, pc.JointCovariance):
            loaded = loaded.full if options["joint_constraint"] else loaded.profiled
        own = {old: new for old, new in rename.items() if old in loaded.names}
        unused -= own.keys()
        covariances.append((path, loaded.rename(own)))
    if unused:
        raise InputError(f"--rename: no constraint has a quantity {listing(sorted(unused))}.")
    return partial(_constrained, covariances, options["drop_missing"], options["asimov"])


def _constrained(
    covariances: list[tuple[str, Any]], drop_missing: bool, asimov: bool, plain: Any
) -> Any:
    model = plain.to_pyhf()
    for path, loaded in covariances:
        with naming(path):
            model = pc.constrain(model, loaded, drop_missing=drop_missing)
    data = None if asimov else plain.data[: plain.model.bin_count]
    constrained = pc.Likelihood(model, data=data, asimov=asimov)
    constrained.label, constrained.poi = plain.label, plain.poi
    return constrained


def covariance(path: str, options: dict[str, Any], *, joint: bool | None = False) -> Any:
    """What `load` makes of a file."""
    return pc.load(path, joint=joint, **{key: options[key] for key in _READING_OPTIONS})


def joint(path: str, options: dict[str, Any], *, required: bool = True) -> Any:
    """The joint covariance of a workspace, which is fitted, or of any other file.

    Unless one is `required`, a file that has none gives its plain covariance.
    """
    if "pois" in options and _is_workspace(path):
        _refuse(_READING_OPTIONS, options, f"{path} is a workspace")
        return pc.from_pyhf(likelihood(path, options), options["pois"] or None)
    _refuse(("pois", *_MODEL_OPTIONS, *_CONSTRAINT_OPTIONS), options, f"{path} is no workspace")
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
