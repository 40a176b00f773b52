"""From the options that shape a model to its likelihood."""

import re
import sys
from collections.abc import Callable
from functools import partial
from os.path import exists
from typing import Any

import click

import profilecov as pc
from profilecov.cli.options import bundle, pairs, repeated
from profilecov.errors import InputError, listing, naming

MODEL_OPTIONS = (
    *("measurement", "patches", "patchset", "patch_name", "asimov"),
    *("bounds", "inits", "fixed", "mask", "define"),
)
CONSTRAINT_OPTIONS = (
    *(
        "constraints",
        "joint_constraint",
        "surrogate_constraint",
        "rename",
        "drop_missing",
        "shared",
        "separate",
    ),
)


def _workspaces(_: click.Context, __: click.Parameter, paths: tuple[str, ...]) -> str | list[str]:
    if not paths and sys.stdin.isatty():
        raise click.UsageError("Give a workspace: a file, or JSON on standard input.")
    return list(paths) if len(paths) > 1 else next(iter(paths), "-")


def _by_name(read: Callable[[str], Any], *, bare: bool = False) -> Callable[..., dict[str, Any]]:
    """A callback that reads NAME=TEXT into a dict. With `bare`, a name alone has the value None."""

    def callback(_: click.Context, option: click.Parameter, given: tuple[str, ...]) -> Any:
        found: dict[str, Any] = {}
        for entry in given:
            name, equals, text = (part.strip() for part in entry.partition("="))
            if name in found:
                raise click.BadParameter(f"'{name}' is given twice.")
            try:
                if not name or not (text or (bare and not equals)):
                    raise ValueError(entry)
                found[name] = read(text) if text else None
            except ValueError:
                raise click.BadParameter(f"write it as {option.metavar}, not '{entry}'.") from None
        return found

    return callback


def _asimov(ctx: click.Context, option: click.Parameter, given: tuple[str, ...]) -> Any:
    return _by_name(float)(ctx, option, tuple(filter(None, given))) or bool(given)


def with_asimov_values(arguments: list[str]) -> list[str]:
    """The arguments, with an empty value for each --asimov that is not followed by its own.

    Click would take whatever follows for the value, even the name of the workspace.
    """
    completed = []
    for argument, following in zip(arguments, [*arguments[1:], ""], strict=False):
        has_value = "=" in following and not following.startswith("-") and not exists(following)
        completed.append("--asimov=" if argument == "--asimov" and not has_value else argument)
    return completed


def _range(text: str) -> list[float | None]:
    low, high = (side.strip() for side in re.split("[,:]", text.strip("()[]")))
    return [float(side) if side else None for side in (low, high)]


def _value_or_free(text: str) -> float | bool:
    return False if text == "free" else float(text)


workspace = click.argument("workspace", nargs=-1, metavar="[WORKSPACE]...", callback=_workspaces)


options = bundle(
    click.option(
        "--measurement", metavar="NAME", help="The measurement, or the analysis of an HS3 file."
    ),
    repeated("-p", "--patch", "patches", metavar="FILE", help="A JSON patch to apply."),
    click.option("--patchset", metavar="FILE", help="A patchset; its digest is verified."),
    click.option("--patch-name", metavar="NAME", help="The patch to take from the patchset."),
    repeated(
        "--asimov",
        metavar="[PATTERN=VALUE]",
        callback=_asimov,
        help="Fit the data expected at the start values, or at these. For tests and limits they "
        "have no signal, unless you set it.",
    ),
    repeated(
        "--bounds",
        metavar="PATTERN=LOW,HIGH",
        callback=_by_name(_range),
        help="Other bounds; an empty side has none.",
    ),
    repeated("--inits", metavar="PATTERN=VALUE", callback=_by_name(float), help="Another start."),
    repeated(
        "--fixed",
        metavar="PATTERN[=VALUE]",
        callback=_by_name(_value_or_free, bare=True),
        help="Hold parameters at a value, or at their start. The value 'free' frees them.",
    ),
    repeated("--mask", help="Channels to leave out."),
    repeated(
        "--define",
        metavar="NAME=FORMULA",
        callback=_by_name(str),
        help="A formula that replaces a normfactor.",
    ),
    repeated(
        "--constraint",
        "constraints",
        metavar="FILE",
        help="A covariance or surrogate that replaces the constraints of the parameters it names.",
    ),
    click.option(
        "--joint-constraint", is_flag=True, help="Take a saved run's nuisance parameters too."
    ),
    click.option("--surrogate-constraint", is_flag=True, help="Take a saved run's surrogate."),
    repeated(
        "--rename", metavar="OLD=NEW", callback=pairs, help="The model's name for a constraint's."
    ),
    click.option(
        "--drop-missing", is_flag=True, help="Leave out what a constraint has and the model lacks."
    ),
    repeated("--shared", help="Per-bin parameters that a constraint shares with the model."),
    repeated("--separate", help="Parameters of a constraint that are not the model's."),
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
        if given := [key.replace("_", "-") for key in CONSTRAINT_OPTIONS if options[key]]:
            raise InputError(f"--{given[0]} and the like need --constraint.")
        return None
    rename, covariances = dict(options["rename"]), []
    unused = set(rename)
    for path in options["constraints"]:
        loaded = pc.load(
            path, joint=options["joint_constraint"], surrogate=options["surrogate_constraint"]
        )
        if isinstance(loaded, pc.JointCovariance):
            loaded = loaded.full if options["joint_constraint"] else loaded.profiled
        own = {old: new for old, new in rename.items() if old in loaded.names}
        unused -= own.keys()
        covariances.append((path, loaded.rename(own)))
    if unused:
        raise InputError(f"--rename: no constraint has a quantity {listing(sorted(unused))}.")
    choices = {key: options[key] for key in ("drop_missing", "shared", "separate") if options[key]}
    return partial(_constrained, covariances, choices, options["asimov"])


def _constrained(
    covariances: list[tuple[str, Any]], choices: dict[str, Any], asimov: Any, plain: Any
) -> Any:
    from profilecov.likelihoods.public import behind

    constrained = pc.Likelihood(plain)
    for path, loaded in covariances:
        with naming(path):
            constrained = pc.constrain(constrained, loaded, **choices)
    constrained = pc.Likelihood(constrained, asimov=asimov)
    return constrained if isinstance(plain, pc.Likelihood) else behind(constrained)
