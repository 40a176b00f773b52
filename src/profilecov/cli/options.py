"""Options that several commands share."""

import math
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


def pairs(_: click.Context, option: click.Parameter, given: tuple[str, ...]) -> list[list[str]]:
    pairs = [text.split("=", 1) for text in given]
    for pair in pairs:
        if len(pair) != 2 or not all(pair):
            raise click.BadParameter(f"write it as {option.metavar}, not '{'='.join(pair)}'.")
    return pairs


def _groups(ctx: click.Context, option: click.Parameter, given: tuple[str, ...]) -> Any:
    groups: dict[str, list[str]] = {}
    for name, patterns in pairs(ctx, option, given):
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


def _switch_off(ctx: click.Context, _: click.Parameter, off: bool) -> None:
    ctx.meta["no_regularize"] = off


def _threshold(ctx: click.Context, _: click.Parameter, given: float | None) -> float | None:
    if not ctx.meta.get("no_regularize"):
        return given
    if given is not None:
        raise click.UsageError("Give either --threshold or --no-regularize, not both.")
    return math.inf


threshold = bundle(
    click.option(
        "--threshold",
        type=float,
        callback=_threshold,
        help="The largest stability number Z to accept.  [default: 4]",
    ),
    click.option(
        "--no-regularize",
        is_flag=True,
        is_eager=True,
        expose_value=False,
        callback=_switch_off,
        help="Leave the covariance as it is.",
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
