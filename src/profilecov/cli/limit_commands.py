"""The commands for hypothesis tests, upper limits and significances."""

from collections.abc import Callable
from typing import Any

import click

import profilecov as pc
from profilecov.cli import jobs, model, options

_ARGUMENTS = ("poi", "value", "level", "test_stat", "toys", "seed")

_test_stat = click.option(
    "--test-stat",
    type=click.Choice(["qtilde", "q"]),
    default="qtilde",
    show_default=True,
    help="With q, the signal strength may be fitted below zero.",
)
_shared = options.bundle(
    click.option("--poi", metavar="NAME", help="The signal strength; by default the model's POI."),
    click.option(
        "--toys", type=click.IntRange(1), help="Throw this many toys under each hypothesis."
    ),
    click.option("--seed", type=click.IntRange(0), help="For the toys; by default a fresh one."),
    jobs.processes,
    jobs.output,
    model.options,
)


def _arguments(given: dict[str, Any], executor: Any) -> dict[str, Any]:
    chosen = {key: given[key] for key in _ARGUMENTS if given.get(key) is not None}
    return {**chosen, "executor": executor, "progress": True}


def _job(function: str, workspace: Any, given: dict[str, Any]) -> Callable[[Any], Any]:
    if given["toys"] is None and given["seed"] is not None:
        raise click.UsageError("--seed needs --toys.")
    return lambda executor: getattr(pc, function)(
        model.likelihood(workspace, given), **_arguments(given, executor)
    )


@click.command()
@model.workspace
@click.option("--value", type=float, help="The signal strength to test.  [default: 1]")
@_test_stat
@_shared
def hypotest(workspace: Any, **given: Any) -> None:
    """Test one signal strength with CLs, observed and expected.

    \b
    Examples:
      profilecov hypotest workspace.json --value 1.5
      profilecov hypotest workspace.json --toys 10000 --seed 1 -j 2
    """
    jobs.run(workspace, given, _job("hypotest", workspace, given))


@click.command("upper-limit")
@model.workspace
@click.option("--level", type=float, help="The CLs at the limit.  [default: 0.05]")
@click.option(
    "--value", type=float, help="For a patchset, where to give CLs and exclude.  [default: 1]"
)
@_test_stat
@jobs.plot
@_shared
def upper_limit(workspace: Any, **given: Any) -> None:
    """The upper limit on a signal strength, or on every patch of a patchset.

    With --patchset and no --patch-name, it gives a table of all patches, and --plot draws the
    exclusion contour. Otherwise --plot draws CLs against the signal strength.

    \b
    Examples:
      profilecov upper-limit workspace.json --plot cls.pdf
      profilecov upper-limit BkgOnly.json --patchset patchset.json -o limits.csv
    """

    def every_patch(executor: Any) -> Any:
        return pc.upper_limits(
            workspace,
            adjust=model.constraining(given),
            **_arguments(given, executor),
            **model.model_options(given),
        )

    one_model = _job("upper_limit", workspace, given)
    if given["patchset"] is not None and given["patch_name"] is None:
        jobs.run(workspace, given, every_patch, "exclusion")
    elif given["value"] is not None:
        raise click.UsageError("--value applies to a whole patchset. To test one, use hypotest.")
    else:
        jobs.run(workspace, given, one_model, "cls")


@click.command()
@model.workspace
@click.option("--value", type=float, help="The signal strength to expect.  [default: 1]")
@_shared
def significance(workspace: Any, **given: Any) -> None:
    """The significance of an excess, observed and expected.

    \b
    Example:
      profilecov significance workspace.json
    """
    jobs.run(workspace, given, _job("significance", workspace, given))


COMMANDS = (hypotest, upper_limit, significance)
