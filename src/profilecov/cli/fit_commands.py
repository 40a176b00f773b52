"""Commands that fit a workspace: the main job, its parts, impacts and many fits."""

import sys
from collections.abc import Callable
from contextlib import redirect_stdout
from dataclasses import replace
from typing import Any

import click

import profilecov as pc
from profilecov.cli import jobs, model, options, outputs
from profilecov.errors import InputError, import_extra

_TABLE_SUFFIXES = (".json", ".csv")
# Each point is a fit, so more is surely a slip of the keyboard.
_MOST_SCAN_POINTS = 100_000
_table_output = click.option("-o", "--output", metavar="FILE", help="Save as .json or .csv.")
_checking = options.bundle(
    click.option(
        "--strict", is_flag=True, help="Exit with status 1 unless the verdict is gaussian."
    ),
    click.option(
        "--tolerance",
        default=0.1,
        show_default=True,
        help="How far the Gaussian may lie from the profile, in σ.",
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
@outputs.presentation
@click.option("--check/--no-check", default=True, help="Cross-check against the exact profile.")
@click.option("--surrogate/--no-surrogate", default=True, help="Build the surrogate.")
@_checking
@model.options
def run(workspace: str, **given: Any) -> None:
    """Fit a workspace, check and regularise its covariance, and build its surrogate.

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
    analysis = _with_minuit(pc.run, likelihood, given, "threshold", "check", "surrogate")
    analysis = replace(analysis, settings={**analysis.settings, **model.model_settings(given)})
    outputs.save(analysis, given, given["groups"])
    if given["report"]:
        pc.write_report(analysis, given["report"], likelihood)
    outputs.show(given, analysis=analysis)
    _exit_by_verdict(analysis.check, given["strict"])


@click.command()
@model.workspace
@options.poi
@_table_output
@options.as_json
@_checking
@click.option("--span", default=2.0, show_default=True, help="How many σ to scan the profiles to.")
@model.options
def check(workspace: str, **given: Any) -> None:
    """Compare the covariance with the exact profile and with MIGRAD, and give a verdict.

    \b
    Example:
      profilecov check workspace.json --poi 'mu_bin*' --hesse --strict
    """
    outputs.check_targets([workspace], given, suffixes=_TABLE_SUFFIXES)
    likelihood = model.likelihood(workspace, given)
    result = _with_minuit(pc.crosscheck, likelihood, given, "span")
    outputs.save(result, given)
    outputs.show(given, check=result)
    _exit_by_verdict(result, given["strict"])


def _grids(ctx: click.Context, option: click.Parameter, given: tuple[str, ...]) -> Any:
    grids = {}
    for name, text in options.pairs(ctx, option, given):
        try:
            low, high, count = text.split(":")
            grids[name] = float(low), float(high), int(count)
        except ValueError:
            raise click.BadParameter(f"write it as {option.metavar}, not '{text}'.") from None
        if not 1 <= grids[name][2] <= _MOST_SCAN_POINTS:
            raise click.BadParameter(f"ask for 1 to {_MOST_SCAN_POINTS} points, not {count}.")
    return grids


@click.command()
@model.workspace
@options.poi
@options.repeated(
    "--scan", metavar="NAME=LOW:HIGH:POINTS", callback=_grids, help="Also scan this parameter."
)
@click.option("--contour", nargs=2, metavar="FIRST SECOND", help="Also trace this contour.")
@options.repeated(
    "--sigma", metavar="NUMBER", type=float, help="A contour's level is its square; by default 1."
)
@_table_output
@options.as_json
@model.options
def profile(workspace: str, **given: Any) -> None:
    """Give the intervals of the exact profile likelihood, with scans and contours.

    \b
    Example:
      profilecov profile workspace.json --poi mu --scan mu=0:2:11 -o scan.csv
    """
    import numpy as np

    from profilecov.profiles.profile import ProfileTable

    outputs.check_targets([workspace], given, suffixes=_TABLE_SUFFIXES)
    pair, sigmas = given["contour"], given["sigma"] or (1.0,)
    if given["sigma"] and not pair:
        raise InputError("--sigma sets the levels of a contour. Add --contour FIRST SECOND.")
    pois = given["pois"] or tuple(dict.fromkeys([*given["scan"], *(pair or ())])) or None
    with redirect_stdout(sys.stderr):
        exact = pc.Profile(model.likelihood(workspace, given), pois)
        # The intervals come first: they settle which minimum the rises are measured from.
        exact.intervals()
        grids = {name: np.linspace(*grid) for name, grid in given["scan"].items()}
        scans = {name: np.column_stack([at, exact.scan(name, at)]) for name, at in grids.items()}
        levels = [(pair[0], pair[1], sigma) for sigma in sigmas if pair]
        contours = {level: exact.contour(*level) for level in levels}
    result = ProfileTable(exact, scans, contours)
    outputs.save(result, given)
    outputs.show(given, profile=result)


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


@click.command()
@model.workspace
@click.option(
    "--postfit/--prefit", default=False, help="Whether the chosen channels' data are fitted too."
)
@options.repeated("--channel", "channels", help="A channel to keep.")
@options.repeated("--sample", "samples", help="A sample to sum.")
@click.option("--counting-noise", is_flag=True, help="Add each bin's Poisson variance.")
@options.output
@options.as_json
@model.options
def bins(workspace: str, **given: Any) -> None:
    """The covariance of the expected bin yields.

    Without --postfit, free normalisations are fitted on the channels that are not chosen, with the
    parameter of interest held. Give --fixed for any that those channels cannot determine.

    \b
    Example:
      profilecov bins workspace.json --channel 'signal*' --sample background -o background.csv
    """
    outputs.check_targets([workspace], given)
    joint = pc.from_pyhf_bins(
        model.likelihood(workspace, given),
        postfit=given["postfit"],
        channels=given["channels"] or None,
        samples=given["samples"] or None,
        counting_noise=given["counting_noise"],
    )
    outputs.save(joint, given)
    outputs.show(given, joint=joint)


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


COMMANDS = (run, check, profile, surrogate, bins, many, impacts)
