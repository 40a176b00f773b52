"""The command that builds a surrogate."""

from typing import Any

import click

import profilecov as pc
from profilecov.cli import model, options, outputs


@click.command()
@model.workspace
@options.poi
@options.output
@options.as_json
@click.option(
    "--threshold",
    type=float,
    help="Regularise at this stability number. By default it follows the profile as it is.",
)
@model.options
def surrogate(workspace: str, **given: Any) -> None:
    """The profile likelihood, as a small file that needs no workspace.

    \b
    Example:
      profilecov surrogate workspace.json --poi 'mu_bin*' -o surrogate.json
    """
    outputs.check_targets([workspace], given, suffixes=(".json",))
    result = pc.surrogate(model.likelihood(workspace, given), given["pois"] or None)
    if given["threshold"] is not None:
        result = result.regularize(given["threshold"])
    outputs.save(result, given)
    outputs.show(given, surrogate=result)


COMMANDS = (surrogate,)
