"""The exact combination of several models."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np

from profilecov.errors import InputError, listing
from profilecov.files import Json
from profilecov.histfactory.description import (
    Datum,
    Description,
    Functions,
    Normal,
    Parameter,
    Poisson,
)
from profilecov.histfactory.formulas.functions import Formulas
from profilecov.histfactory.formulas.parser import Formula
from profilecov.provenance.merging import Part, merged
from profilecov.workspaces.pyhf_json.document import Specification
from profilecov.workspaces.pyhf_json.samples import BIN_ERROR_TYPES
from profilecov.workspaces.source import Conflict, Source

# The fields of a parameter, by the option that sets them.
_FIELDS = {"inits": ("init",), "bounds": ("lower", "upper"), "fixed": ("fixed",)}
_KINDS = {Normal: "normal", Poisson: "Poisson", Datum: "a covariance", type(None): "absent"}
_CONSTRAINT_KEYS = {"auxdata", "sigmas", "factors"}
_KEYS = {*_FIELDS, *_CONSTRAINT_KEYS}
_REMEDY = (
    "List the workspaces first, and constrain their combination. If they are different things, "
    "list them in constrain's separate."
)
_BIN = re.compile(r"\[\d+\]$")


class _Version(NamedTuple):
    """A parameter as one workspace has it, and the settings that are not just defaults there."""

    parameter: Parameter
    label: str
    stated: set[str]


def combined(sources: Sequence[Source]) -> Source:
    """Parameters of one name are shared. Channels and per-bin uncertainties stay apart.

    Where their names coincide, each gets the number of its workspace, as in `SR@1` and `SR@2`.
    """
    labels = [source.label or f"workspace {n}" for n, source in enumerate(sources, 1)]
    sources = _apart(sources)
    parts = [source.description for source in sources]
    if len({(part.sample_floor, part.bin_floor) for part in parts}) > 1:
        raise InputError("These models clip their yields differently. Build them alike.")
    parameters, conflicts = _shared_parameters(sources, labels)
    origin = merged(list(map(_record, labels, parts)), _REMEDY)
    functions, function_constraints = _shared_functions(parts, labels)
    description = replace(
        parts[0],
        channels=sorted((c for part in parts for c in part.channels), key=lambda c: c.name),
        parameters=parameters,
        pois=tuple({name: None for part in parts for name in part.pois}),
        functions=functions,
        function_constraints=function_constraints,
        multivariate=_shared_multivariate(parts, labels),
        auxdata_order=None,
        origin=replace(origin, nuisances=frozenset()),
        started=frozenset().union(*(part.started for part in parts)),
    )
    label = " + ".join(labels) if any(source.label for source in sources) else None
    twins = [source.twin for source in sources if isinstance(source.twin, Specification)]
    source = Source(description, label, None, None, conflicts)
    return source.with_twin(_joined(twins)) if len(twins) == len(sources) else source


def _record(label: str, part: Description) -> Part:
    """Only the records of constraints need merging: the channels are compared after any mask."""
    shareable = [p for p in part.parameters if not (p.fixed or p.per_bin)]
    nuisances = frozenset(p.name for p in shareable if isinstance(p.constraint, Normal | Poisson))
    return Part(label, [p.name for p in shareable], replace(part.origin, nuisances=nuisances))


def _stem(name: str) -> str:
    return _BIN.sub("", name)


def _numbered(own: Sequence[set[str]], every: Sequence[set[str]]) -> list[dict[str, str]]:
    """For each workspace, new names for those of its `own` that another has among `every`."""
    times = Counter(name for names in every for name in names)
    renames: list[dict[str, str]] = [{} for _ in own]
    for number, names in enumerate(own, 1):
        for name in sorted(name for name in names if times[name] > 1):
            fresh = f"{name}@{number}"
            while fresh in times:
                fresh += f"@{number}"
            times[fresh], renames[number - 1][name] = 1, fresh
    return renames


def _apart(sources: Sequence[Source]) -> list[Source]:
    parts = [source.description for source in sources]
    channels = [{channel.name for channel in part.channels} for part in parts]
    per_bin = [{_stem(p.name) for p in part.parameters if p.per_bin} for part in parts]
    stems = [{_stem(p.name) for p in part.parameters} for part in parts]
    return list(map(_renamed, sources, _numbered(channels, channels), _numbered(per_bin, stems)))


def _renamed(source: Source, channels: Mapping[str, str], stems: Mapping[str, str]) -> Source:
    part, twin = source.description, source.twin
    new = {
        p.name: p.name.replace(stem, stems[stem], 1)
        for p in part.parameters
        if p.per_bin and (stem := _stem(p.name)) in stems
    }

    def each(names: Iterable[str]) -> list[str]:
        return [new.get(name, name) for name in names]

    def functions(old: Functions) -> Functions:
        if new.keys().isdisjoint(old.inputs):
            return old
        if not isinstance(old, Formulas):
            raise InputError(
                "A surrogate constrains a per-bin parameter. Constrain after combining."
            )
        formulas = {name: Formula.of(fresh) for name, fresh in new.items()}
        return Formulas({name: f.substituted(formulas) for name, f in old.definitions.items()})

    description = replace(
        part,
        channels=[
            channel._replace(
                name=channels.get(channel.name, channel.name),
                samples=[
                    s._replace(bin_factors=[*map(each, s.bin_factors)]) for s in channel.samples
                ],
            )
            for channel in part.channels
        ],
        parameters=[p._replace(name=new.get(p.name, p.name)) for p in part.parameters],
        functions=list(map(functions, part.functions)),
        origin=part.origin.renamed(new),
        multivariate=[
            term._replace(quantities=each(term.quantities)) for term in part.multivariate
        ],
    )
    if isinstance(twin, Specification):
        twin = _renamed_specification(twin, channels, stems)
    return replace(source, description=description, twin=twin)


def _renamed_specification(
    twin: Specification, channels: Mapping[str, str], stems: Mapping[str, str]
) -> Specification:
    def named(item: Json, names: Mapping[str, str], **more: Any) -> Json:
        return {**item, "name": names.get(item["name"], item["name"]), **more}

    def sample(item: Json) -> Json:
        modifiers = item["modifiers"]
        renamed = [named(m, stems) if m["type"] in BIN_ERROR_TYPES else m for m in modifiers]
        return {**item, "modifiers": renamed}

    listed = [named(c, channels, samples=list(map(sample, c["samples"]))) for c in twin.channels]
    used = {m["name"] for c in listed for s in c["samples"] for m in s["modifiers"]}
    settings = [named(setting, stems) for setting in twin.settings]
    return replace(twin, channels=listed, settings=[s for s in settings if s["name"] in used])


def _joined(twins: Sequence[Specification]) -> Specification:
    settings: dict[str, Json] = {}
    for twin in twins:
        for setting in twin.settings:
            settings[setting["name"]] = setting | settings.get(setting["name"], {})
    channels = [channel for twin in twins for channel in twin.channels]
    return Specification(channels, list(settings.values()), twins[0].poi, {})


def _shared_parameters(
    sources: Sequence[Source], labels: Sequence[str]
) -> tuple[list[Parameter], list[Conflict]]:
    """A setting that a workspace states holds for all, and two that differ are in conflict."""
    versions: dict[str, list[_Version]] = {}
    for source, label in zip(sources, labels, strict=True):
        for parameter in source.description.parameters:
            keys = _KEYS if source.stated is None else source.stated.get(_stem(parameter.name), ())
            versions.setdefault(parameter.name, []).append(_Version(parameter, label, set(keys)))
    conflicts = [conflict for source in sources for conflict in source.conflicts]
    parameters = [
        _agreed(listed, conflicts) if listed[1:] else listed[0].parameter
        for listed in versions.values()
    ]
    return parameters, conflicts


def _agreed(versions: Sequence[_Version], conflicts: list[Conflict]) -> Parameter:
    agreed = versions[0].parameter
    for option, fields in _FIELDS.items():
        stating = [version for version in versions if option in version.stated] or versions
        if clash := _clash(stating, attrgetter(*fields)):
            message = (
                f"The setting '{option}' of parameter '{agreed.name}' is {clash}. Make them agree, "
                f"or choose with the option {option} (--{option})."
            )
            conflicts.append(Conflict(agreed.name, option, message))
        agreed = agreed._replace(**{key: getattr(stating[0].parameter, key) for key in fields})
    stating = [version for version in versions if version.stated & _CONSTRAINT_KEYS] or versions
    kinds = _clash(versions, lambda p: _KINDS[type(p.constraint)])
    if clash := kinds or _clash(stating, _constraint_text):
        raise InputError(
            f"The constraint of '{agreed.name}' is {clash}. Make them agree, or rename it in one."
        )
    return agreed._replace(constraint=stating[0].parameter.constraint)


def _constraint_text(parameter: Parameter) -> str:
    numbers = parameter.constraint._asdict() if parameter.constraint else {}
    listed = " and ".join(f"{name} {float(number) + 0.0}" for name, number in numbers.items())
    return f"{_KINDS[type(parameter.constraint)]} with {listed}"


def _clash(versions: Sequence[_Version], read: Callable[[Parameter], Any]) -> str | None:
    """The first two values that differ, with their workspaces, in words."""
    first, *others = versions
    for other in others:
        if (theirs := read(other.parameter)) != (own := read(first.parameter)):
            return f"{own} in {first.label} but {theirs} in {other.label}"
    return None


def _shared_functions(
    parts: Sequence[Description], labels: Sequence[str]
) -> tuple[list[Functions], dict[str, Any]]:
    """Formulas of one name must be the same, and are then one quantity with one constraint."""
    meanings: dict[str, tuple[Any, str]] = {}
    formulas: dict[str, Formula] = {}
    others: list[Functions] = []
    for part, label in zip(parts, labels, strict=True):
        own: dict[str, Any] = dict.fromkeys(parameter.name for parameter in part.parameters)
        for functions in part.functions:
            definitions = functions.definitions if isinstance(functions, Formulas) else {}
            formulas |= definitions
            others += [] if definitions else [functions]
            for name in functions.names:
                own[name] = definitions.get(name, object()), part.function_constraints.get(name)
        for name, meaning in own.items():
            first, where = meanings.setdefault(name, (meaning, label))
            if first != meaning:
                raise InputError(
                    f"'{name}' is defined differently in {where} and in {label}. Give both the "
                    "same formula and constraint, or rename it in one."
                )
    constraints = {name: c for part in parts for name, c in part.function_constraints.items()}
    return ([Formulas(formulas), *others] if formulas else others), constraints


def _shared_multivariate(parts: Sequence[Description], labels: Sequence[str]) -> list[Any]:
    terms: list[tuple[Any, str]] = []
    for part, label in zip(parts, labels, strict=True):
        for term in part.multivariate:
            overlapping = [t for t in terms if not set(term.quantities).isdisjoint(t[0].quantities)]
            if not overlapping:
                terms.append((term, label))
                continue
            first, where = overlapping[0]
            same = list(first.quantities) == list(term.quantities)
            if not same or not np.array_equal(first.cholesky, term.cholesky):
                raise InputError(
                    f"The constraint on {listing(term.quantities)} differs between {where} and "
                    f"{label}. Make them agree, or constrain after combining."
                )
    return [term for term, _ in terms]
