"""How a measurement is shown to its readers: bins, labels, units and descriptions."""

import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from types import MappingProxyType
from typing import Any

import numpy as np

from profilecov.arrays import Array, numbers, vector
from profilecov.covariances.breakdown import Groups
from profilecov.errors import InputError, checking_options, naming, suggestion
from profilecov.files import PathLike, decode, label, read_bytes
from profilecov.names import positions

_TEXTS = ("observable", "observable_units", "quantity", "units", "description", "comment")
_KEYWORDS = ("reactions", "observables", "cmenergies", "phrases")
# HEPData's limit.
_LONGEST_KEYWORD = 128


@dataclass(frozen=True, kw_only=True)
class Presentation:
    """What a HEPData export or a plot says about the measured quantities. All is optional.

    Attributes
    ----------
    observable, observable_units
        What the bins are bins of, such as "$p_T$" and "GeV".
    edges
        The n + 1 edges of n bins, or a pair (low, high) for each, in the order of the quantities.
        The first and the last edge may be infinite.
    labels
        Text to show in place of some names, as {name: text}.
    quantity, units
        What is measured, after scaling, such as "dσ/dpT" and "fb/GeV".
    scale
        What a value of 1 stands for, such as the predicted cross-section of each bin: one positive
        number, one for each quantity, or a mapping by name. It is taken as exact.
    description, comment
        Text for the table of values, and for the whole submission.
    qualifiers
        Conditions shown above each column, such as {"SQRT(S)": "13000 GeV"}.
    keywords
        HEPData's "reactions", "observables", "cmenergies" (in GeV) and "phrases".
    groups
        The nuisance parameters that make up each labelled error, as for `breakdown`.
    """

    observable: str = ""
    observable_units: str = ""
    edges: Any = None
    labels: Mapping[str, str] = field(default_factory=dict)
    quantity: str = ""
    units: str = ""
    scale: Any = 1.0
    description: str = ""
    comment: str = ""
    qualifiers: Mapping[str, Any] = field(default_factory=dict)
    keywords: Mapping[str, Any] = field(default_factory=dict)
    groups: Groups | None = None

    def __post_init__(self) -> None:
        for key in _TEXTS:
            if not isinstance(getattr(self, key), str):
                raise InputError(f"'{key}' must be text. In a YAML file, put it in quotes.")
        checked = {
            "edges": None if self.edges is None else _edges(self.edges),
            "labels": _each(self.labels, "labels", _text),
            "scale": _scale(self.scale),
            "qualifiers": _each(self.qualifiers, "qualifiers", _text),
            "keywords": _each(self.keywords, "keywords", _keyword),
            "groups": None if self.groups is None else _each(self.groups, "groups", _texts),
        }
        vars(self).update(checked)

    @classmethod
    def of(cls, given: "Presentation | Mapping[str, Any] | PathLike | None") -> "Presentation":
        """From a mapping with the attributes as keys, or the path of a YAML file that holds one."""
        if given is None or isinstance(given, Presentation):
            return given or cls()
        if isinstance(given, str | os.PathLike):
            from profilecov.formats.yaml_documents import parse_yaml

            with naming(label(given)):
                documents = [found for found in parse_yaml(decode(read_bytes(given))) if found]
                if len(documents) != 1 or not isinstance(documents[0], dict):
                    raise InputError("must hold one mapping, with lines such as 'units: fb'.")
                return cls.of({key: item for key, item in documents[0].items() if item != ""})
        if not isinstance(given, Mapping):
            raise InputError(
                "Give a Presentation, a dict or the path of a YAML file, "
                f"not {type(given).__name__}."
            )
        known = [attribute.name for attribute in fields(cls)]
        for key in given:
            if key not in known:
                raise InputError(f"'{key}' is not part of a presentation. {suggestion(key, known)}")
        return cls(**given)

    def __reduce__(self) -> tuple[Any, ...]:
        plain = {k: dict(v) if isinstance(v, Mapping) else v for k, v in vars(self).items()}
        return self.of, (plain,)

    def bins(self, names: Sequence[str]) -> Array | None:
        """The low and the high edge of each of these quantities; None if there are no edges."""
        if self.edges is not None and len(self.edges) != len(names):
            raise InputError(
                f"'edges' makes {len(self.edges)} bins, but there are {len(names)} quantities. "
                f"Give {len(names) + 1} edges, or select the quantities that are bins."
            )
        return None if self.edges is None else np.array(self.edges)

    def factors(self, names: Sequence[str]) -> Array:
        """The scale of each of these quantities."""
        if isinstance(self.scale, float):
            return np.full(len(names), self.scale)
        return vector(self.scale, names, "'scale'")

    def label(self, name: str) -> str:
        """What to call a quantity or a parameter."""
        return self.labels.get(name, name)

    @checking_options
    def check(self, names: Sequence[str], others: Sequence[str] = ()) -> None:
        """Refuse edges, scales and labels that are not for these quantities or `others`."""
        self.bins(names)
        self.factors(names)
        positions(self.labels, [*names, *others], "the names that 'labels' can replace")

    @property
    def observable_title(self) -> str:
        """The observable with its units, for an axis."""
        return _with_units(self.observable, self.observable_units)

    @property
    def quantity_title(self) -> str:
        """The quantity with its units, for an axis."""
        return _with_units(self.quantity, self.units)


def _with_units(text: str, units: str) -> str:
    return f"{text} [{units}]".strip() if units else text


def _edges(given: Any) -> tuple[tuple[float, float], ...]:
    try:
        # YAML spells infinity .inf.
        edges = np.char.replace(np.char.lower(np.array(given, str)), ".inf", "inf").astype(float)
    except (TypeError, ValueError):
        edges = np.zeros(0)
    if edges.ndim == 1:
        edges = np.column_stack([edges[:-1], edges[1:]])
    if edges.shape[1:] != (2,) or not edges.size:
        raise InputError("'edges' must be a list of numbers, or of pairs [low, high].")
    for low, high in edges:
        if not low < high or (math.isinf(low) and math.isinf(high)):
            raise InputError(
                f"'edges' has a bin from {low:g} to {high:g}. Each must rise, and have a finite "
                "edge. For several slices, give a pair [low, high] for each bin."
            )
    if any(len(np.unique(edges[np.isinf(side)], axis=0)) > 1 for side in edges.T):
        raise InputError("'edges' may have only one underflow and one overflow bin.")
    return tuple(map(tuple, edges.tolist()))


def _scale(given: Any) -> Any:
    keys = list(given.keys()) if hasattr(given, "keys") else None
    factors = numbers(given if keys is None else [given[key] for key in keys], "'scale'")
    if factors.ndim > 1 or np.any(factors <= 0):
        raise InputError("'scale' must be a positive number, or one for each quantity.")
    if keys is not None:
        return MappingProxyType(dict(zip(keys, factors.tolist(), strict=True)))
    return tuple(factors.tolist()) if factors.ndim else float(factors)


def _each(given: Any, what: str, convert: Any) -> Mapping[str, Any]:
    if not isinstance(given, Mapping):
        raise InputError(f"'{what}' must be a mapping, with entries such as 'name: text'.")
    with naming(f"'{what}'"):
        return MappingProxyType({str(key): convert(key, item) for key, item in given.items()})


def _text(key: str, given: Any) -> str:
    if isinstance(given, Mapping | list | tuple):
        raise InputError(f"'{key}' must be text. In a YAML file, put it in quotes.")
    return str(given)


def _texts(key: str, given: Any) -> tuple[str, ...]:
    several = isinstance(given, list | tuple | set | frozenset)
    return tuple(_text(key, item) for item in (given if several else [given]))


def _keyword(key: str, given: Any) -> tuple[Any, ...]:
    if key not in _KEYWORDS:
        raise InputError(f"HEPData has no keyword '{key}'. {suggestion(key, _KEYWORDS)}")
    words = _texts(key, given)
    if key == "cmenergies":
        return tuple(numbers(words, "'cmenergies', in GeV,").tolist())
    if max(map(len, words), default=0) > _LONGEST_KEYWORD:
        raise InputError(f"each of '{key}' may have at most {_LONGEST_KEYWORD} characters.")
    return words
