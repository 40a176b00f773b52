"""The samples of a model in pyhf's order, with their modifiers sorted by type and checked."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from profilecov.errors import InputError
from profilecov.files import Json
from profilecov.workspaces.pyhf_json.document import by_name, refuse_repeats

# In the order of pyhf's parameters.
MODIFIER_TYPES = (
    "histosys",
    "lumi",
    "normfactor",
    "normsys",
    "shapefactor",
    "shapesys",
    "staterror",
)
BIN_ERROR_TYPES = ("shapesys", "staterror")
PER_BIN_TYPES = ("shapefactor", *BIN_ERROR_TYPES)


class JsonSample(NamedTuple):
    """One sample of one channel. `names` and `data` list its modifiers by type."""

    name: str
    nominal: list[float]
    names: dict[str, list[str]]
    data: dict[str, list[Any]]


class JsonChannel(NamedTuple):
    """A channel, and where its bins stand in the data."""

    name: str
    start: int
    size: int
    samples: list[JsonSample]


@dataclass(frozen=True)
class JsonChannels:
    """All channels and their samples, each sorted by name."""

    channels: list[JsonChannel]

    @property
    def bin_count(self) -> int:
        """The number of bins in all channels together."""
        return self.channels[-1].start + self.channels[-1].size

    def __iter__(self) -> Iterator[tuple[JsonChannel, JsonSample]]:
        return ((channel, sample) for channel in self.channels for sample in channel.samples)


def place(channel: str, sample: str, modifier: str | None = None) -> str:
    """The start of a message about a sample, or about one of its modifiers."""
    return f"Channel '{channel}', sample '{sample}'" + (f", modifier '{modifier}'" * bool(modifier))


class Background:
    """The samples of a workspace, read once for all the patches of a patchset."""

    def __init__(self, channels: list[Json]) -> None:
        self._samples = {
            (channel["name"], sample["name"]): (sample, read_sample(channel["name"], sample))
            for channel in channels
            for sample in channel["samples"]
        }

    def read(self, channel: str, sample: Json) -> JsonSample:
        """As `read_sample`. Patching copies what it changes, so the same object is unchanged."""
        original, known = self._samples.get((channel, sample["name"]), (None, None))
        return known if known and original is sample else read_sample(channel, sample)


def read_channels(channels: list[Json], background: Background | None = None) -> JsonChannels:
    """Sort and check the channels of a specification that meets the schema."""
    read, result, start = background.read if background else read_sample, [], 0
    for name, channel in sorted(by_name(channels, "Channel").items()):
        listed = by_name(channel["samples"], f"In channel '{name}', sample")
        samples = [read(name, sample) for _, sample in sorted(listed.items())]
        size = len(samples[0].nominal)
        for sample in samples:
            if len(sample.nominal) != size:
                raise InputError(
                    f"{place(name, sample.name)} has length {len(sample.nominal)}, but sample "
                    f"'{samples[0].name}' has length {size}. Give each sample one yield per bin."
                )
        result.append(JsonChannel(name, start, size, samples))
        start += size
    return JsonChannels(result)


def read_sample(channel: str, sample: Json) -> JsonSample:
    """Group one sample's modifiers by type."""
    names: dict[str, list[str]] = {kind: [] for kind in MODIFIER_TYPES}
    data: dict[str, list[Any]] = {kind: [] for kind in MODIFIER_TYPES}
    for modifier in sample["modifiers"]:
        kind = modifier["type"]
        names[kind].append(modifier["name"])
        data[kind].append(modifier["data"])

    for kind, listed in names.items():
        if len(listed) > 1 and len(set(listed)) < len(listed):
            refuse_repeats(listed, f"{place(channel, sample['name'])}: the {kind} modifier")
    size = len(sample["data"])
    lengths = (
        ("histosys", [len(shift["hi_data"]) for shift in data["histosys"]]),
        ("histosys", [len(shift["lo_data"]) for shift in data["histosys"]]),
        ("shapesys", list(map(len, data["shapesys"]))),
        ("staterror", list(map(len, data["staterror"]))),
    )
    for kind, found in lengths:
        if found.count(size) != len(found):
            wrong = next(index for index, length in enumerate(found) if length != size)
            raise InputError(
                f"{place(channel, sample['name'], names[kind][wrong])} has data of length "
                f"{found[wrong]}, but the sample has length {size}. Give one number per bin."
            )
    return JsonSample(sample["name"], sample["data"], names, data)
