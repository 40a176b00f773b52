"""From pyhf's channels and parameters to the neutral description of a model."""

from collections.abc import Mapping, Sequence
from operator import itemgetter

from profilecov.errors import InputError, suggestion
from profilecov.histfactory import description as neutral
from profilecov.workspaces.pyhf_json.document import Specification
from profilecov.workspaces.pyhf_json.parameters import collect_parameters
from profilecov.workspaces.pyhf_json.samples import (
    PER_BIN_TYPES,
    Background,
    JsonChannel,
    JsonChannels,
    JsonSample,
    place,
    read_channels,
)


def describe(
    specification: Specification, background: Background | None = None, *, observed: bool = True
) -> neutral.Description:
    """The description of a workspace's model, with its observations if they are wanted."""
    channels = read_channels(specification.channels, background)
    parameters, sets = collect_parameters(channels, specification.settings)
    described = describe_channels(channels, sets)
    if observed:
        described = [_observed(channel, specification.observations) for channel in described]
    return neutral.Description(
        described, parameters, (specification.poi,) * bool(specification.poi)
    )


def describe_channels(
    channels: JsonChannels,
    sets: Mapping[str, Sequence[str]],
    shift_code: neutral.ShiftCode = "code4p",
    scaling_code: neutral.ScalingCode = "code4",
) -> list[neutral.Channel]:
    """The channels, given the names of the parameters that each modifier's name stands for."""
    described = []
    staterrors_used: dict[str, int] = {}
    for channel in channels.channels:
        samples = []
        for sample in channel.samples:
            shifts, scalings = sample.data["histosys"], sample.data["normsys"]
            hi, lo = list(map(itemgetter("hi"), scalings)), list(map(itemgetter("lo"), scalings))
            if scalings and not min(*hi, *lo) > 0:
                raise _not_positive(channel, sample, hi, lo)
            samples.append(
                neutral.Sample(
                    sample.name,
                    sample.nominal,
                    neutral.Shifts(
                        sample.names["histosys"],
                        list(map(itemgetter("hi_data"), shifts)),
                        list(map(itemgetter("lo_data"), shifts)),
                        [shift_code] * len(shifts),
                    ),
                    neutral.Scalings(sample.names["normsys"], hi, lo, [scaling_code] * len(hi)),
                    sample.names["lumi"] + sample.names["normfactor"],
                    [
                        _bin_factor(channel, sample, name, sets[name], staterrors_used.get(name, 0))
                        for kind in PER_BIN_TYPES
                        for name in sample.names[kind]
                    ],
                )
            )
        # A staterror that channels share has parameters of its own in each.
        for name in {name for sample in channel.samples for name in sample.names["staterror"]}:
            staterrors_used[name] = staterrors_used.get(name, 0) + channel.size
        described.append(neutral.Channel(channel.name, samples))
    return described


def _bin_factor(
    channel: JsonChannel, sample: JsonSample, name: str, parameters: Sequence[str], first: int
) -> Sequence[str]:
    if first + channel.size > len(parameters):
        raise InputError(
            f"{place(channel.name, sample.name, name)} has {channel.size} bins, but "
            f"{len(parameters) - first} parameters from an earlier channel; pyhf would scale the "
            "other bins by an unrelated parameter. Give it its own name."
        )
    return parameters[first : first + channel.size]


def _not_positive(
    channel: JsonChannel, sample: JsonSample, hi: list[float], lo: list[float]
) -> InputError:
    row = next(row for row, sides in enumerate(zip(hi, lo, strict=True)) if not min(sides) > 0)
    return InputError(
        f"{place(channel.name, sample.name, sample.names['normsys'][row])} has hi = {hi[row]:g} "
        f"and lo = {lo[row]:g}, but a normsys is interpolated in their logarithms. Make both "
        "positive, or use a histosys."
    )


def _observed(channel: neutral.Channel, counts: Mapping[str, Sequence[float]]) -> neutral.Channel:
    name, size = channel.name, len(channel.samples[0].nominal)
    if name not in counts:
        raise InputError(
            f"Channel '{name}' has no observation. Add one. {suggestion(name, counts)}"
        )
    if len(counts[name]) != size:
        raise InputError(
            f"The observation of channel '{name}' has length {len(counts[name])}, but "
            f"its samples have length {size}. Give one count per bin."
        )
    return channel._replace(observed=counts[name])
