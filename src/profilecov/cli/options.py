"""Options that several commands share."""

from collections.abc import Callable
from typing import Any

import click

Decorator = Callable[[Any], Any]


def bundle(*decorators: Decorator) -> Decorator:
    """Several options as one decorator, in the order given."""

    def decorate(command: Any) -> Any:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return decorate


def _pairs(_: click.Context, option: click.Parameter, given: tuple[str, ...]) -> list[list[str]]:
    pairs = [text.split("=", 1) for text in given]
    for pair in pairs:
        if len(pair) != 2 or not all(pair):
            raise click.BadParameter(f"write it as {option.metavar}, not '{'='.join(pair)}'.")
    return pairs


def _groups(ctx: click.Context, option: click.Parameter, given: tuple[str, ...]) -> Any:
    groups: dict[str, list[str]] = {}
    for name, patterns in _pairs(ctx, option, given):
        groups.setdefault(name, []).extend(pattern.strip() for pattern in patterns.split(","))
    return groups or None


def repeated(*names: str, metavar: str = "PATTERN", help: str, **settings: Any) -> Decorator:
    """An option that may be given several times."""
    return click.option(
        *names, metavar=metavar, multiple=True, help=f"{help} Repeatable.", **settings
    )


def group(help: str) -> Decorator:
    """Named groups of patterns."""
    return repeated("--group", "groups", metavar="NAME=PATTERN,...", callback=_groups, help=help)


poi = repeated("--poi", "pois", help="A quantity to measure; by default the measurement's POI.")
as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON in place of tables.")
output = click.option(
    "-o", "--output", metavar="FILE", help="Save as .json, .csv, .npy, or HEPData .zip or .yaml."
)
threshold = click.option(
    "--threshold", type=float, help="The largest stability number Z to accept.  [default: 4]"
)

model = bundle(
    click.option("--measurement", metavar="NAME", help="The measurement; by default the first."),
    repeated("-p", "--patch", "patches", metavar="FILE", help="A JSON patch to apply."),
    click.option("--patchset", metavar="FILE", help="A patchset; its digest is verified."),
    click.option("--patch-name", metavar="NAME", help="The patch to take from the patchset."),
    click.option("--asimov", is_flag=True, help="Fit the data expected at the start values."),
    repeated(
        "--constraint",
        "constraints",
        metavar="FILE",
        help="A covariance that replaces the constraints of the parameters it names.",
    ),
    click.option(
        "--joint-constraint", is_flag=True, help="Take B and θ, not B alone, from a saved run."
    ),
    repeated(
        "--rename", metavar="OLD=NEW", callback=_pairs, help="The model's name for a constraint's."
    ),
    click.option(
        "--drop-missing", is_flag=True, help="Leave out what a constraint has and the model lacks."
    ),
)

checking = bundle(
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

reading = bundle(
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

regularizing = bundle(
    threshold,
    click.option("--repeat", is_flag=True, help="Repeat until Z is at most the threshold."),
    repeated(
        "--block",
        "blocks",
        metavar="PATTERN,...",
        callback=lambda _, __, given: [text.split(",") for text in given] or None,
        help="A block to regularise by itself.",
    ),
)
