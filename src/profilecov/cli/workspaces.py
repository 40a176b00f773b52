"""Commands that take a workspace. "-", or no argument, reads it from standard input."""

import sys
from collections.abc import Callable
from contextlib import nullcontext, redirect_stdout
from dataclasses import replace
from typing import Any

import click

import profilecov as pc
from profilecov.cli import inputs, options, outputs
from profilecov.errors import InputError, import_extra


def _not_a_terminal(_: click.Context, __: click.Parameter, path: str | None) -> str:
    if path is None and sys.stdin.isatty():
        raise click.UsageError("Give a workspace: a file, or JSON on standard input.")
    return "-" if path is None else path


_workspace = click.argument("workspace", required=False, callback=_not_a_terminal)


def _with_minuit(job: Callable[..., Any], likelihood: Any, given: dict[str, Any], *own: str) -> Any:
    """Call a job that runs Minuit, whose complaints must stay out of standard output."""
    settings = {key: given[key] for key in ("verify", "hesse", "engine", "tolerance", *own)}
    with redirect_stdout(sys.stderr):
        return job(likelihood, given["pois"] or None, progress=True, **settings)


def _exit_by_verdict(check: Any, strict: bool) -> None:
    verdict = check.verdict if check else None
    if verdict == "mismatch" or (strict and verdict != "gaussian"):
        sys.exit(1)


@click.command()
@_workspace
@options.poi
@options.output
@click.option("--report", metavar="FILE", help="Write one self-contained HTML page.")
@options.as_json
@options.threshold
@options.group("Nuisance parameters that make one labelled error in HEPData output.")
@click.option("--check/--no-check", default=True, help="Cross-check with MIGRAD.")
@options.checking
@options.model
def run(workspace: str, **given: Any) -> None:
    """Fit a workspace, cross-check its covariance, and regularise it.

    \b
    Example:
      profilecov run workspace.json --poi 'mu_bin*' -o result.json
    """
    outputs.check_targets([workspace], given)
    if given["report"]:
        import_extra("matplotlib", "plot")
    if given["groups"] and not given["output"]:
        raise InputError("--group shapes HEPData output. Add -o, or use profilecov breakdown.")
    likelihood = inputs.likelihood(workspace, given)
    analysis = _with_minuit(pc.run, likelihood, given, "threshold", "check")
    analysis = replace(analysis, settings={**analysis.settings, **inputs.model_settings(given)})
    outputs.save(analysis, given, given["groups"])
    if given["report"]:
        pc.write_report(analysis, given["report"], likelihood)
    outputs.show(given, analysis=analysis)
    _exit_by_verdict(analysis.check, given["strict"])


@click.command()
@_workspace
@options.poi
@options.as_json
@options.checking
@click.option("--span", default=2.0, show_default=True, help="How many σ to scan the profiles to.")
@options.model
def check(workspace: str, **given: Any) -> None:
    """Compare the analytic errors with MIGRAD's profile, and give a verdict.

    \b
    Example:
      profilecov check workspace.json --poi 'mu_bin*' --hesse --strict
    """
    outputs.check_targets([workspace], given)
    likelihood = inputs.likelihood(workspace, given)
    result = _with_minuit(pc.crosscheck, likelihood, given, "span")
    outputs.show(given, check=result)
    _exit_by_verdict(result, given["strict"])


@click.command()
@_workspace
@click.option("--postfit/--prefit", default=False, help="Fitted θ, or (by default) the priors.")
@options.repeated("--channel", "channels", help="A channel to keep.")
@options.repeated("--sample", "samples", help="A sample to sum.")
@click.option("--counting-noise", is_flag=True, help="Add each bin's Poisson variance.")
@options.output
@options.as_json
@options.model
def bins(workspace: str, **given: Any) -> None:
    """The covariance of the expected bin yields.

    \b
    Example:
      profilecov bins workspace.json --sample 'background' -o background.csv
    """
    outputs.check_targets([workspace], given)
    joint = pc.from_pyhf_bins(
        inputs.likelihood(workspace, given),
        postfit=given["postfit"],
        channels=given["channels"] or None,
        samples=given["samples"] or None,
        counting_noise=given["counting_noise"],
    )
    outputs.save(joint, given)
    outputs.show(given, joint=joint)


@click.command()
@_workspace
@options.poi
@click.option("--toys", type=click.IntRange(1), help="Fit this many toys thrown at the best fit.")
@click.option("--seed", type=click.IntRange(0), default=0, show_default=True, help="For the toys.")
@click.option("-j", "--jobs", type=click.IntRange(1), default=1, help="Processes to fit in.")
@click.option("-o", "--output", metavar="FILE", help="Save the table as .json or .csv.")
@options.as_json
@options.model
def many(workspace: str, **given: Any) -> None:
    """Fit every patch of a patchset, or many toys.

    \b
    Examples:
      profilecov many BkgOnly.json --patchset patchset.json -o fits.csv
      profilecov many workspace.json --poi 'mu_bin*' --toys 500 -j 2
    """
    from concurrent.futures import ProcessPoolExecutor
    from multiprocessing import get_context

    from profilecov.profiling.fit_table import table_suffix

    outputs.check_targets([workspace], given, any_suffix=True)
    if given["output"] is not None:
        table_suffix(given["output"])
    adjust = inputs.constraining(given)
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
            **inputs.model_options(given),
        )
    if given["output"] is not None:
        table.save(given["output"])
    outputs.show(given, table=table)
    if table.problems:
        sys.exit(1)


COMMANDS = (run, check, bins, many)
