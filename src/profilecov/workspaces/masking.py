"""The option `mask`: a model without some of its channels."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain

from profilecov.errors import InputError, naming
from profilecov.histfactory.description import Channel, Description, Functions
from profilecov.histfactory.formulas.functions import Formulas
from profilecov.histfactory.formulas.graph import in_order
from profilecov.names import matching
from profilecov.workspaces.pyhf_json.document import Specification
from profilecov.workspaces.source import Source


def masked(source: Source, patterns: str | Iterable[str]) -> Source:
    """The source without the matching channels, and without the parameters that only they use."""
    channels = source.description.channels
    with naming("mask"):
        patterns = patterns if isinstance(patterns, Iterable) else [patterns]
        gone = set(matching(patterns, [channel.name for channel in channels], "channel"))
    if not gone:
        return source
    if len(gone) == len(channels):
        raise InputError("mask: this leaves out every channel. Keep at least one.")
    kept = [channel for index, channel in enumerate(channels) if index not in gone]
    twin, source = source.twin, replace(source, description=_only(source.description, kept))
    if not source.description.parameters:
        raise InputError("mask: the remaining channels have no parameter. Keep more of them.")
    if isinstance(twin, Specification):
        names = {channel.name for channel in kept}
        pruned = [channel for channel in twin.channels if channel["name"] in names]
        return source.with_twin(replace(twin, channels=pruned))
    return replace(source, twin=None)


def _quantities_in(channels: Iterable[Channel]) -> Iterator[str]:
    """Every quantity that the yields use, with repeats."""
    for channel in channels:
        for sample in channel.samples:
            interpolated = (sample.shifts.quantities, sample.scalings.quantities)
            yield from chain(*interpolated, sample.factors, *sample.bin_factors)


def _only(description: Description, channels: list[Channel]) -> Description:
    """A constraint that joins quantities stays whole, with all that it depends on."""
    needed = {*_quantities_in(channels), *description.function_constraints}
    needed.update(name for term in description.multivariate for name in term.quantities)
    for functions in reversed(description.functions):
        if not isinstance(functions, Formulas):
            needed.update(functions.inputs, functions.names)
            continue
        for name in reversed(in_order(functions.definitions)):
            if name in needed:
                needed.update(functions.definitions[name].names)

    remaining: list[Functions] = []
    for functions in description.functions:
        if not isinstance(functions, Formulas):
            remaining.append(functions)
            continue
        for name in in_order(functions.definitions):
            if needed.issuperset(functions.definitions[name].names):
                needed.add(name)  # It can still be a parameter of interest.
        if kept := {name: f for name, f in functions.definitions.items() if name in needed}:
            remaining.append(Formulas(kept))
    order = description.auxdata_order
    return replace(
        description,
        channels=channels,
        parameters=[parameter for parameter in description.parameters if parameter.name in needed],
        functions=remaining,
        auxdata_order=order and [name for name in order if name in needed],
    )
