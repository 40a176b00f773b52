"""The command for the covariance of bin yields."""

from typing import Any

import click

import profilecov as pc
from profilecov.cli import model, options, outputs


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


COMMANDS = (bins,)
