"""From the options that answer what a file cannot tell to its covariance."""

from typing import Any

import click

import profilecov as pc
from profilecov.cli.options import bundle, repeated

READING_OPTIONS = (
    "table",
    "column",
    "values",
    "errors",
    "correlated",
    "uncorrelated",
    "ignore",
    "percent",
    "kind",
)


options = bundle(
    click.option("--table", metavar="NAME", help="A table of a HEPData submission."),
    repeated("--column", metavar="NAME", help="One of a table's dependent variables."),
    repeated("--values", metavar="FILE", help="The central values for a matrix."),
    repeated("--errors", metavar="LABEL", help="The errors, or their file, for a correlation."),
    repeated("--correlated", help="Errors that move all bins together."),
    repeated("--uncorrelated", help="Errors that move each bin by itself."),
    repeated("--ignore", help="Errors to leave out."),
    click.option(
        "--percent/--no-percent", default=None, help="Whether bare errors are in percent."
    ),
    click.option(
        "--kind",
        type=click.Choice(["covariance", "correlation", "relative", "inverse"]),
        help="What a matrix is.",
    ),
)


def covariance(path: str, options: dict[str, Any], *, joint: bool | None = False) -> Any:
    """What `load` makes of a file."""
    return pc.load(path, joint=joint, **{key: options[key] for key in READING_OPTIONS})
