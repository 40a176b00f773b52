"""An HS3 file: the part of the standard that is understood, and the choice of an analysis.

Any other type or key could change the likelihood, and so is refused.
"""

import re
from collections.abc import Sequence
from functools import cache, cached_property
from typing import Any

import jsonschema_rs

from profilecov.errors import InputError, listing, naming, suggestion
from profilecov.files import Json
from profilecov.workspaces.validation import breach, checked, place

KINDS = ("Gauss", "Gaussian", "Poisson", "Const")

_ANY: Json = {}
_NAME = {"type": "string", "minLength": 1}
_NUMBER = {"type": "number"}  # A range would make validation twenty times slower.
_OPERAND = {"anyOf": [_NAME, _NUMBER]}
_FLAG = {"enum": [True, False, 0, 1]}
_KIND = {"enum": list(KINDS)}
_CODE = {"type": "integer"}
_LABELS = dict.fromkeys(("title", "description", "dict", "tags"), _ANY)


def _list(items: Json, least: int = 0) -> Json:
    return {"type": "array", "items": items, "minItems": least}


def _object(required: Json, **optional: Json) -> Json:
    return {
        "type": "object",
        "properties": {**_LABELS, **optional, **required},
        "required": list(required),
        "additionalProperties": False,
    }


def _named(required: Json, **optional: Json) -> Json:
    return _object({"name": _NAME, **required}, type=_ANY, **optional)


def _modifier(required: Json, **optional: Json) -> Json:
    common: Json = {"name": _NAME, "constraint": _NAME, "constraint_type": _KIND}
    common |= {"parameters": _list(_NAME), "constraints": _list({"type": ["string", "null"]}, 1)}
    return _object({"type": _ANY, **required}, **common, **optional)


_NAMES = _list(_NAME)
_NUMBERS = _list(_NUMBER)
_HISTOGRAM = _object({"contents": _list(_NUMBER, 1)}, errors=_NUMBERS)
_END = {"type": ["number", "null"]}
_AXIS = _object({"name": _NAME}, min=_END, max=_END, nbins=_CODE, edges=_NUMBERS, value=_NUMBER)
_SCHEME = _object({"type": _NAME, "in": _NAME, "out": {"type": ["string", "null"]}})
_SCALAR = {"parameter": _NAME, "constraint_name": _NAME}
_MODIFIERS = {
    "normsys": _modifier(
        {"data": _object({"hi": _NUMBER, "lo": _NUMBER})},
        interpolation={
            "if": {"type": "object"},
            "then": _SCHEME,
            "else": {"enum": [0, 1, 2, 4, 5]},
        },
        **_SCALAR,
    ),
    "histosys": _modifier(
        {"data": _object({"hi": _HISTOGRAM, "lo": _HISTOGRAM})},
        interpolation={"anyOf": [_CODE, _SCHEME]},
        **_SCALAR,
    ),
    "normfactor": _modifier({}, **_SCALAR),
    "staterror": _modifier({}),
    "shapesys": _modifier({"name": _NAME}, data=_object({"vals": _NUMBERS})),
    "shapefactor": _modifier({"name": _NAME}),
    "custom": _object({"type": _ANY, "name": _NAME}),
}


def _any_modifier() -> Json:
    schema: Json = {"required": ["type"], "properties": {"type": {"enum": list(_MODIFIERS)}}}
    for kind, own in reversed(_MODIFIERS.items()):
        is_kind = {"required": ["type"], "properties": {"type": {"const": kind}}}
        schema = {"if": is_kind, "then": own, "else": schema}
    return schema


_ENTRIES = _list({"type": "object", "required": ["name"], "properties": {"name": _NAME}})
SECTIONS = {
    "analyses": "analysis",
    "likelihoods": "likelihood",
    "distributions": "distribution",
    "data": "data set",
    "functions": "function",
    "domains": "domain",
    "parameter_points": "parameter point",
}
_SCHEMAS = {
    "file": _object({}, metadata=_ANY, misc=_ANY, **dict.fromkeys(SECTIONS, _ENTRIES)),
    "analysis": _object(
        {"name": _NAME, "likelihood": _NAME},
        parameters_of_interest=_NAMES,
        domains=_NAMES,
        domain={"anyOf": [_NAME, _NAMES]},
        init=_NAME,
        nuisance_parameters=_ANY,
        global_observables=_ANY,
    ),
    "likelihood": _object(
        {"name": _NAME, "distributions": _list(_NAME, 1), "data": _NAMES}, aux_distributions=_NAMES
    ),
    "parameter point": _object(
        {
            "name": _NAME,
            "parameters": _list(
                _object(
                    {"name": _NAME},
                    value=_NUMBER,
                    const=_FLAG,
                    **dict.fromkeys(("min", "max", "nbins", "edges", "err", "relErr"), _ANY),
                )
            ),
        }
    ),
    "product_domain": _named({}, axes=_list(_AXIS)),
    "binned": _named(
        {"contents": _list({**_NUMBER, "minimum": 0}, 1)}, axes=_list(_AXIS), errors=_ANY
    ),
    "histfactory_dist": _named(
        {
            "axes": _list(_AXIS, 1),
            "samples": _list(
                _object({"name": _NAME, "data": _HISTOGRAM}, modifiers=_list(_any_modifier())), 1
            ),
        },
        staterror=_object({}, constraint=_KIND, constraint_type=_KIND, relThreshold=_NUMBER),
        default_interpolation=_SCHEME,
    ),
    **dict.fromkeys(
        ("gaussian_dist", "normal_dist"),
        _named({"x": _OPERAND, "mean": _OPERAND, "sigma": _OPERAND}),
    ),
    "poisson_dist": _named({"x": _OPERAND, "mean": _OPERAND}, integer=_FLAG),
    "poisson_continuous_dist": _named({"x": _OPERAND, "mean": _OPERAND}),
    "multivariate_normal_dist": _named(
        {"x": _list(_OPERAND, 1), "mean": _list(_OPERAND), "covariances": _list(_NUMBERS)}
    ),
    "generic_function": _named({"expression": {"type": "string"}}),
    "product": _named({"factors": _list(_OPERAND)}),
    "sum": _named({"summands": _list(_OPERAND)}),
}


@cache
def _validator(kind: str) -> Any:
    return jsonschema_rs.Draft7Validator(_SCHEMAS[kind])


def validated(entry: Any, kind: str) -> Json:
    """`entry`, if it is an HS3 object of this kind with nothing unknown in it."""
    entry, valid = checked(_validator(kind), entry, kind)
    if valid:
        return entry
    error = next(iter(_validator(kind).iter_errors(entry)))
    path = list(error.instance_path)
    if unknown := getattr(error.kind, "unexpected", None):
        raise InputError(
            f"{place(entry, path)} has the unknown key {listing(unknown)}, which may change the "
            "likelihood. Remove it if it does not."
        )
    if path and (options := getattr(error.kind, "options", None)):
        raise InputError(
            f"{place(entry, path)} is {error.instance!r:.80}, which is not supported. "
            f"It can be {', '.join(map(repr, options))}."
        )
    raise InputError(breach(entry, path, error, "the rules of HS3"))


class Document:
    """An HS3 file. An object is checked when it is asked for, so unused ones may be anything."""

    def __init__(self, content: Any) -> None:
        self.content = validated(content, "file")
        self.sections: dict[str, dict[str, Json]] = {what: {} for what in SECTIONS.values()}
        for key, what in SECTIONS.items():
            for entry in self.content.get(key, ()):
                first = self.sections[what].setdefault(entry["name"], entry)
                if first is not entry and first != entry:
                    raise InputError(
                        f"The {what} '{entry['name']}' is listed twice. Remove or rename one."
                    )

    def get(self, what: str, name: str, types: Sequence[str] = ()) -> Json:
        """The checked object of a section. If the section has types, it must have one of these."""
        entries = self.sections[what]
        if name not in entries:
            raise InputError(f"The file has no {what} '{name}'. {suggestion(name, entries)}")
        kind = entries[name].get("type") if types else what
        if types and kind not in types:
            raise InputError(
                f"The {what} '{name}' is of type {kind!r:.80}, which is not supported here. "
                f"Only {listing(types)} can be read."
            )
        with naming(f"{what.capitalize()} '{name}'"):
            return validated(entries[name], str(kind))

    def splits_formulas(self) -> bool:
        """Whether the writer may be a ROOT that cuts formula factors apart, as from 6.36 on."""
        written = re.search(r"'version': '6\.(\d\d)", repr(self.content.get("metadata")))
        return written is None or int(written[1]) >= 35

    @cached_property
    def implies_constraints(self) -> bool:
        """Whether a modifier that names no constraint has the usual one, as before version 0.3."""
        version = re.search(r"'hs3_version': '?(\d+)\.(\d+)", repr(self.content.get("metadata")))
        return version is None or (int(version[1]), int(version[2])) < (0, 3)

    def analysis(self, name: str | None) -> Json:
        """The named analysis, or by default the one on observed data."""
        analyses = {key: self.get("analysis", key) for key in self.sections["analysis"]} or {
            key: {"name": key, "likelihood": key} for key in self.sections["likelihood"]
        }
        if not analyses:
            kinds = {
                str(entry.get("type")): None
                for what in ("data set", "distribution")
                for entry in self.sections[what].values()
            }
            raise InputError(
                "This HS3 file has no analysis or likelihood, so nothing says what to fit to which "
                f"data. It holds {listing(kinds) or 'nothing'}; what can be read is a "
                "'histfactory_dist' with 'binned' data."
            )
        if name is None:
            return self._observed(list(analyses.values()))
        if name not in analyses:
            raise InputError(f"No analysis is named '{name}'. {suggestion(name, analyses)}")
        return analyses[name]

    def is_asimov(self, analysis: Json) -> bool:
        """Whether an analysis is on Asimov data, which only its names can tell."""
        return self._mentions(analysis, "asimov")

    def _mentions(self, analysis: Json, pattern: str) -> bool:
        data = self.get("likelihood", analysis["likelihood"])["data"]
        names = (analysis["name"], analysis["likelihood"], *data)
        return any(re.search(pattern, name, re.IGNORECASE) for name in names)

    def _observed(self, analyses: list[Json]) -> Json:
        real = [analysis for analysis in analyses if not self.is_asimov(analysis)]
        pattern = "obs_?data|data_?obs|observed|combdata"
        observed = [analysis for analysis in real if self._mentions(analysis, pattern)] or real
        if len({analysis["likelihood"] for analysis in observed}) == 1:
            return observed[0]
        problem = "More than one analysis may be" if observed else "No analysis is"
        raise InputError(
            f"{problem} on observed data. Choose one with measurement (--measurement): "
            f"{listing(analysis['name'] for analysis in observed or analyses)}."
        )
