"""The parameters that a model's modifiers call for, in pyhf's order and with pyhf's defaults."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import repeat
from typing import Any

import numpy as np

from profilecov.errors import InputError, listing
from profilecov.files import Json
from profilecov.histfactory.description import Constraint, Normal, Parameter, Poisson
from profilecov.workspaces.pyhf_json.document import by_name
from profilecov.workspaces.pyhf_json.samples import (
    BIN_ERROR_TYPES,
    MODIFIER_TYPES,
    PER_BIN_TYPES,
    JsonChannels,
    place,
)

_ALPHA = {"inits": [0.0], "bounds": [(-5.0, 5.0)], "auxdata": [0.0]}
_FREE_FACTOR = {"inits": [1.0], "bounds": [(0.0, 10.0)]}
_GAMMA = {"inits": [1.0], "bounds": [(1e-10, 10.0)]}
_LUMI = {"inits": [None], "bounds": [None], "auxdata": [None], "sigmas": [1.0]}
_SCALAR_DEFAULTS: dict[str, Json] = {
    "histosys": _ALPHA,
    "normsys": _ALPHA,
    "normfactor": _FREE_FACTOR,
    "lumi": _LUMI,
}


@dataclass
class _ParameterSet:
    kind: str
    values: dict[str, list[Any]]
    fixed: list[bool] = field(default_factory=lambda: [False])


def collect_parameters(
    channels: JsonChannels, settings: list[Json]
) -> tuple[list[Parameter], dict[str, list[str]]]:
    """The parameters with a measurement's settings applied, and those of each modifier's name."""
    sets = _default_sets(channels)
    if not sets:
        raise InputError("No sample has a modifier, so no parameter is free. Add a normfactor.")
    for name, setting in by_name(settings, "The setting for parameter").items():
        if name in sets:
            _configure(name, sets[name], setting)
    if "lumi" in sets and (unset := [k for k, v in sets["lumi"].values.items() if v == [None]]):
        raise InputError(
            f"The lumi modifier has no defaults, and the measurement lacks its {listing(unset)}. "
            "Add a parameter 'lumi' with auxdata, sigmas, inits and bounds."
        )

    parameters: list[Parameter] = []
    members = {}
    for name, entry in sets.items():
        values, size = entry.values, len(entry.fixed)
        members[name] = (
            [f"{name}[{i}]" for i in range(size)] if entry.kind in PER_BIN_TYPES else [name]
        )
        constraints: Iterable[Constraint | None] = repeat(None)
        if "factors" in values:
            constraints = map(Poisson, values["auxdata"], values["factors"])
        elif "auxdata" in values:
            constraints = map(Normal, values["auxdata"], values.get("sigmas", [1.0]))
        lower, upper = zip(*values["bounds"], strict=True)
        per_bin = repeat(entry.kind in BIN_ERROR_TYPES)
        parameters += map(
            Parameter,
            members[name],
            values["inits"],
            lower,
            upper,
            entry.fixed,
            constraints,
            per_bin,
        )
    return parameters, members


def _default_sets(channels: JsonChannels) -> dict[str, _ParameterSet]:
    sets: dict[str, _ParameterSet] = {}
    for kind in MODIFIER_TYPES:
        if kind == "staterror":
            found = _staterror_sets(channels)
        elif kind in PER_BIN_TYPES:
            found = _shape_sets(channels, kind)
        else:
            names: dict[str, None] = {}
            for _, sample in channels:
                if new := set(sample.names[kind]).difference(names):
                    names.update(dict.fromkeys(sorted(new)))
            found = {name: _ParameterSet(kind, _SCALAR_DEFAULTS[kind]) for name in names}
        for name, entry in found.items():
            first = sets.setdefault(name, entry).kind
            if first != kind and (first, kind) != ("histosys", "normsys"):
                raise InputError(
                    f"'{name}' names both a {first} and a {kind} modifier, but only a histosys "
                    "and a normsys can share a parameter. Rename one."
                )
    return sets


def _repeated(defaults: Json, size: int) -> dict[str, list[Any]]:
    return {key: value * size for key, value in defaults.items()}


def _shape_sets(channels: JsonChannels, kind: str) -> dict[str, _ParameterSet]:
    sets: dict[str, _ParameterSet] = {}
    for channel, sample in channels:
        for name, errors in sorted(zip(sample.names[kind], sample.data[kind], strict=True)):
            where = place(channel.name, sample.name, name)
            if kind == "shapefactor":
                fresh = _ParameterSet(
                    kind, _repeated(_FREE_FACTOR, channel.size), [False] * channel.size
                )
                sets.setdefault(name, fresh)
                continue
            if name in sets:
                raise InputError(f"{where}: a shapesys cannot be shared. Give it its own name.")
            fixed = [not (n > 0 and e > 0) for n, e in zip(sample.nominal, errors, strict=True)]
            counts = [
                1.0 if unused else nominal**2 / error**2
                for unused, nominal, error in zip(fixed, sample.nominal, errors, strict=True)
            ]
            values = {**_repeated(_GAMMA, channel.size), "auxdata": counts, "factors": counts}
            sets[name] = _ParameterSet(kind, values, fixed)
    return sets


def _staterror_sets(channels: JsonChannels) -> dict[str, _ParameterSet]:
    """The width is √(Σ error²) / Σ nominal, over the samples that carry the modifier."""
    carriers: dict[str, dict[str, dict[str, Any]]] = {}
    for channel, sample in channels:
        for name, errors in zip(sample.names["staterror"], sample.data["staterror"], strict=True):
            in_channel = carriers.setdefault(name, {}).setdefault(channel.name, {})
            in_channel[sample.name] = (sample.nominal, errors)

    sets = {}
    for name, by_channel in sorted(carriers.items()):
        first = next(iter(by_channel))
        widths: list[float] = []
        for channel_name, samples in by_channel.items():
            if odd := samples.keys() ^ by_channel[first].keys():
                raise InputError(
                    f"Staterror '{name}' is shared by channels '{first}' and '{channel_name}', but "
                    f"sample {listing(sorted(odd))} carries it in only one, which pyhf cannot "
                    "build. Give each channel's staterror its own name."
                )
            nominal, errors = np.array(list(samples.values()), dtype=float).transpose(1, 0, 2)
            total = nominal.sum(axis=0)
            widths += (
                np.hypot.reduce(np.abs(errors)) / np.where(total > 0, total, np.inf)
            ).tolist()
        values = _repeated({**_GAMMA, "auxdata": [1.0]}, len(widths))
        values["sigmas"] = [width or 1.0 for width in widths]
        sets[name] = _ParameterSet("staterror", values, [width == 0 for width in widths])
    return sets


def _configure(name: str, entry: _ParameterSet, setting: Json) -> None:
    size = len(entry.fixed)
    entry.values = dict(entry.values)
    for key, value in setting.items():
        if key == "fixed":
            entry.fixed = [value] * size
        elif key != "name":
            if key not in entry.values:
                raise InputError(f"Parameter '{name}': a {entry.kind} takes no '{key}'. Remove it.")
            if len(value) != size or (key == "bounds" and any(len(pair) != 2 for pair in value)):
                unit = "[lower, upper] pair(s)" if key == "bounds" else "number(s)"
                raise InputError(
                    f"Parameter '{name}': '{key}' has the wrong length. Give {size} {unit}."
                )
            entry.values[key] = value
