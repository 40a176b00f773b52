"""From the options that shape a model to its likelihood."""

import sys
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import click

import profilecov as pc
from profilecov.cli.options import bundle, pairs, repeated
from profilecov.errors import InputError, listing, naming

MODEL_OPTIONS = ("measurement", "patches", "patchset", "patch_name", "asimov")
CONSTRAINT_OPTIONS = ("constraints", "joint_constraint", "rename", "drop_missing")


def _not_a_terminal(_: click.Context, __: click.Parameter, path: str | None) -> str:
    if path is None and sys.stdin.isatty():
        raise click.UsageError("Give a workspace: a file, or JSON on standard input.")
    return "-" if path is None else path


workspace = click.argument("workspace", required=False, callback=_not_a_terminal)


options = bundle(
    click.option("--measurement", metavar="NAME", help="The measurement; by default the first."),
    repeated("-p", "--patch", "patches", metavar="FILE", help="A JSON patch to apply."),
    click.option("--patchset", metavar="FILE", help="A patchset; its digest is verified."),
    click.option("--patch-name", metavar="NAME", help="The patch to take from the patchset."),
    click.option("--asimov", is_flag=True, help="Fit the data expected at the start values."),
    repeated(
        "--constraint",
        "constraints",
        metavar="FILE",
        help="A covariance that replaces the constraints of the parameters it names.",
    ),
    click.option(
        "--joint-constraint", is_flag=True, help="Take B and θ, not B alone, from a saved run."
    ),
    repeated(
        "--rename", metavar="OLD=NEW", callback=pairs, help="The model's name for a constraint's."
    ),
    click.option(
        "--drop-missing", is_flag=True, help="Leave out what a constraint has and the model lacks."
    ),
)


def model_options(options: dict[str, Any]) -> dict[str, Any]:
    """Those of a command's options that `Likelihood` takes."""
    return {key: options[key] for key in MODEL_OPTIONS}


def model_settings(options: dict[str, Any]) -> dict[str, Any]:
    """The options that were given and shape the model, as a saved run records them."""
    return {key: options[key] for key in (*MODEL_OPTIONS, *CONSTRAINT_OPTIONS) if options[key]}


def likelihood(workspace: Any, options: dict[str, Any]) -> Any:
    """The likelihood of a workspace, with any constraint files applied."""
    adjust = constraining(options)
    plain = pc.Likelihood(workspace, **model_options(options))
    return adjust(plain) if adjust else plain


def constraining(options: dict[str, Any]) -> Callable[[Any], Any] | None:
    """The function that applies the constraint files to a likelihood, if there are any."""
    if not options["constraints"]:
        if any(options[key] for key in CONSTRAINT_OPTIONS):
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
    from profilecov.inference.likelihood import behind, compile_model, public

    model, plain = plain.to_pyhf(), behind(plain)
    for path, loaded in covariances:
        with naming(path):
            model = pc.constrain(model, loaded, drop_missing=drop_missing)
    data = None if asimov else plain.data[: plain.model.bin_count]
    return public(replace(compile_model(model, data), label=plain.label, pois=plain.pois))
