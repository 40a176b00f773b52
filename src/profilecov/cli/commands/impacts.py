"""The command for impacts by refits."""

from typing import Any

import click

import profilecov as pc
from profilecov.cli import jobs, model, options


@click.command()
@model.workspace
@options.poi
@click.option("--prefit/--no-prefit", default=True, help="Also shift by the constraints' widths.")
@jobs.plot
@jobs.output
@model.options
def impacts(workspace: Any, **given: Any) -> None:
    """Rank the nuisance parameters by refits, up and down.

    \b
    Example:
      profilecov impacts workspace.json -o impacts.csv --plot impacts.pdf
    """

    def job(_: None) -> Any:
        likelihood = model.likelihood(workspace, given)
        return pc.impacts(likelihood, given["pois"] or None, prefit=given["prefit"])

    jobs.run(workspace, given, job, "ranking")


COMMANDS = (impacts,)
