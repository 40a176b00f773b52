"""The command for many fits."""

import sys
from contextlib import nullcontext
from typing import Any

import click

import profilecov as pc
from profilecov.cli import model, options, outputs


@click.command()
@model.workspace
@options.poi
@click.option("--toys", type=click.IntRange(1), help="Fit this many toys thrown at the best fit.")
@click.option("--seed", type=click.IntRange(0), default=0, show_default=True, help="For the toys.")
@click.option("-j", "--jobs", type=click.IntRange(1), default=1, help="Processes to fit in.")
@click.option("-o", "--output", metavar="FILE", help="Save the table as .json or .csv.")
@options.as_json
@model.options
def many(workspace: str, **given: Any) -> None:
    """Fit every patch of a patchset, or many toys.

    \b
    Examples:
      profilecov many BkgOnly.json --patchset patchset.json -o fits.csv
      profilecov many workspace.json --poi 'mu_bin*' --toys 500 -j 2
    """
    from concurrent.futures import ProcessPoolExecutor
    from multiprocessing import get_context

    from profilecov.inference.many.table import table_suffix

    outputs.check_targets([workspace], given, any_suffix=True)
    if given["output"] is not None:
        table_suffix(given["output"])
    adjust = model.constraining(given)
    # Forking a process whose BLAS has threads can deadlock.
    pool = ProcessPoolExecutor(given["jobs"], get_context("spawn")) if given["jobs"] > 1 else None
    with pool or nullcontext():
        table = pc.fit_many(
            workspace,
            given["pois"] or None,
            toys=given["toys"],
            seed=given["seed"],
            executor=pool,
            progress=True,
            adjust=adjust,
            **model.model_options(given),
        )
    if given["output"] is not None:
        table.save(given["output"])
    outputs.show(given, table=table)
    if table.problems:
        sys.exit(1)


COMMANDS = (many,)
