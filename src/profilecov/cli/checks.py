"""The commands that run MIGRAD: `run` and `check`."""

import sys
from collections.abc import Callable
from contextlib import redirect_stdout
from dataclasses import replace
from typing import Any

import click

import profilecov as pc
from profilecov.cli import model, options, outputs
from profilecov.errors import InputError, import_extra

_checking = options.bundle(
    click.option(
        "--strict", is_flag=True, help="Exit with status 1 unless the verdict is gaussian."
    ),
    click.option(
        "--tolerance",
        default=0.1,
        show_default=True,
        help="How far an interval may end from ±σ, relative to σ.",
    ),
    click.option("--verify/--no-verify", default=True, help="Confirm with pyhf's own logpdf."),
    click.option("--hesse", is_flag=True, help="Add HESSE's errors, and say if they are off."),
    click.option(
        "--engine",
        type=click.Choice(["compiled", "pyhf"]),
        default="compiled",
        show_default=True,
        help="The likelihood that MIGRAD runs on; pyhf's is slow.",
    ),
)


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
@model.workspace
@options.poi
@options.output
@click.option("--report", metavar="FILE", help="Write one self-contained HTML page.")
@options.as_json
@options.threshold
@options.group("Nuisance parameters that make one labelled error in HEPData output.")
@click.option("--check/--no-check", default=True, help="Cross-check with MIGRAD.")
@_checking
@model.options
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
    likelihood = model.likelihood(workspace, given)
    analysis = _with_minuit(pc.run, likelihood, given, "threshold", "check")
    analysis = replace(analysis, settings={**analysis.settings, **model.model_settings(given)})
    outputs.save(analysis, given, given["groups"])
    if given["report"]:
        pc.write_report(analysis, given["report"], likelihood)
    outputs.show(given, analysis=analysis)
    _exit_by_verdict(analysis.check, given["strict"])


@click.command()
@model.workspace
@options.poi
@options.as_json
@_checking
@click.option("--span", default=2.0, show_default=True, help="How many σ to scan the profiles to.")
@model.options
def check(workspace: str, **given: Any) -> None:
    """Compare the analytic errors with MIGRAD's profile, and give a verdict.

    \b
    Example:
      profilecov check workspace.json --poi 'mu_bin*' --hesse --strict
    """
    outputs.check_targets([workspace], given)
    likelihood = model.likelihood(workspace, given)
    result = _with_minuit(pc.crosscheck, likelihood, given, "span")
    outputs.show(given, check=result)
    _exit_by_verdict(result, given["strict"])


COMMANDS = (run, check)
