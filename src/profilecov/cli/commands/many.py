"""The command for many fits."""

from typing import Any

import click

import profilecov as pc
from profilecov.cli import jobs, model, options


@click.command()
@model.workspace
@options.poi
@click.option("--toys", type=click.IntRange(1), help="Fit this many toys thrown at the best fit.")
@click.option("--seed", type=click.IntRange(0), help="For the toys; by default a fresh one.")
@click.option("--no-errors", is_flag=True, help="Find best fits only, which is much faster.")
@jobs.processes
@jobs.output
@model.options
def many(workspace: Any, **given: Any) -> None:
    """Fit every patch of a patchset, or many toys.

    \b
    Examples:
      profilecov many BkgOnly.json --patchset patchset.json -o fits.csv
      profilecov many workspace.json --poi 'mu_bin*' --toys 500 -j 2
    """

    def job(executor: Any) -> Any:
        return pc.fit_many(
            workspace,
            given["pois"] or None,
            toys=given["toys"],
            seed=given["seed"],
            errors=not given["no_errors"],
            adjust=model.constraining(given),
            executor=executor,
            progress=True,
            **model.model_options(given),
        )

    jobs.run(workspace, given, job)


COMMANDS = (many,)
