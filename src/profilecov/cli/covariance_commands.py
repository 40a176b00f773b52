"""Commands that take covariances: saved results, HEPData tables and plain matrices."""

import math
import os
from typing import Any

import click

import profilecov as pc
from profilecov.cli import inputs, model, options, outputs
from profilecov.cli import inputs as reading
from profilecov.errors import InputError, naming


def _of_b(loaded: Any) -> Any:
    return loaded.profiled if isinstance(loaded, pc.JointCovariance) else loaded


@click.command()
@click.argument("files", nargs=-1, required=True)
@options.poi
@options.group("Nuisance parameters to count together.")
@options.output
@outputs.presentation
@options.as_json
@model.options
@reading.options
def breakdown(files: tuple[str, ...], **given: Any) -> None:
    """Split the uncertainty by source, and rank the nuisance parameters.

    FILES are workspaces to fit together, or one saved run or table of labelled errors.

    \b
    Example:
      profilecov breakdown workspace.json --poi 'mu_bin*' --group 'jets=jet_*'
    """
    outputs.check_targets(files, given)
    joint = inputs.joint(files, given)
    with naming(", ".join(files)):
        parts = joint.breakdown(given["groups"])
    is_hepdata = (given["output"] or "").lower().endswith((".zip", ".yaml", ".yml"))
    outputs.save(joint, given, given["groups"] if is_hepdata else None)
    outputs.show(given, joint=joint, breakdown=parts, ranking=joint.ranking())


@click.command()
@click.argument("file")
@options.regularizing
@click.option(
    "--max-variance-change",
    type=float,
    metavar="FRACTION",
    help="In place of a threshold: the strongest pass that raises no variance by more.",
)
@options.output
@outputs.presentation
@options.as_json
@reading.options
def regularize(file: str, **given: Any) -> None:
    """Raise the small eigenvalues of a covariance, so that its χ² is stable.

    A saved run or a table of labelled errors is regularised by its systematic errors alone,
    starting from the matrix as it was measured.

    \b
    Example:
      profilecov regularize measurement.csv --threshold 4 -o stable.json
    """
    outputs.check_targets([file], given)
    if given["max_variance_change"] is not None and given["threshold"] == math.inf:
        raise InputError("Give either --max-variance-change or --no-regularize, not both.")
    covariance = inputs.joint([file], given, required=False)
    settings = {key: given[key] for key in ("repeat", "blocks", "max_variance_change")}
    with naming(file):
        result = covariance.regularize(given["threshold"], **settings)
    if result is covariance and given["threshold"] != math.inf:
        click.echo(f"{file} is regularised this much already, and stays as it is.", err=True)
    outputs.save(result, given)
    outputs.show(given, report=result.regularization)


@click.command()
@click.argument("file")
@click.option("--prediction", metavar="FILE", help="Predicted values, for χ² and pulls.")
@click.option(
    "--fitted", default=0, metavar="N", help="How many of the prediction's parameters were fitted."
)
@options.regularizing
@options.repeated("--scan", "thresholds", metavar="Z", type=float, help="A threshold to try.")
@options.repeated("--decorrelate", help="Systematics to rank by what decorrelating them does.")
@options.group("Bins that stay correlated when decorrelating; by default none do.")
@click.option(
    "--correlation", default=0.0, show_default=True, help="What is left between the groups."
)
@options.as_json
@reading.options
def stability(file: str, **given: Any) -> None:
    """Show how much χ² hangs on the correlations, and what regularising would change.

    \b
    Example:
      profilecov stability measurement.csv --prediction theory.csv
    """
    from profilecov.covariances.regularization_report import DEFAULT_THRESHOLD

    outputs.check_targets([file], given)
    if given["groups"] and not given["decorrelate"]:
        raise InputError("--group needs --decorrelate.")
    subject = inputs.joint([file], given, required=bool(given["decorrelate"]))
    if given["fitted"] and not (given["prediction"] and isinstance(subject, pc.JointCovariance)):
        raise InputError("--fitted needs --prediction, and a file whose sources are known.")
    prediction: Any = pc.load_values(given["prediction"]) if given["prediction"] else None
    threshold = DEFAULT_THRESHOLD if given["threshold"] is None else given["threshold"]
    results: dict[str, Any] = {}
    with naming(file):
        results["directions"] = pc.stability.unstable_directions(
            subject, threshold, prediction=prediction
        )
        results["scan"] = pc.stability.scan_thresholds(
            subject,
            *([given["thresholds"]] if given["thresholds"] else []),
            prediction=prediction,
            repeat=given["repeat"],
            blocks=given["blocks"],
        )
        has_chi2 = prediction is not None and _of_b(subject).stability < math.inf
        if has_chi2 and isinstance(subject, pc.JointCovariance):
            results["comparison"] = subject.compare(prediction, given["fitted"])
        if given["decorrelate"]:
            results["decorrelations"] = pc.stability.rank_decorrelations(
                subject,
                given["groups"] and list(given["groups"].values()),
                systematics=given["decorrelate"],
                correlation=given["correlation"],
                prediction=prediction,
            )
    outputs.show(given, **results)


@click.command()
@click.argument("files", nargs=-1, required=True)
@options.repeated(
    "--shared", help="Per-bin parameters, or bins with other qualifiers, that are the same."
)
@options.repeated("--separate", help="Parameters that only share a name.")
@options.output
@outputs.presentation
@options.as_json
@reading.options
def combine(files: tuple[str, ...], **given: Any) -> None:
    """Combine measurements that share quantities or nuisance parameters by name.

    \b
    Example:
      profilecov combine electrons.json muons.json -o combined.json
    """
    outputs.check_targets(files, given)
    if len({os.path.realpath(file) for file in files}) < len(files):
        raise InputError("A file is given twice, which would count its data twice.")
    joints = [inputs.joint([file], given, required=False) for file in files]
    result = pc.combine(joints, shared=given["shared"], separate=given["separate"])
    outputs.save(result, given)
    outputs.show(given, joint=result)


COMMANDS = (breakdown, regularize, stability, combine)
