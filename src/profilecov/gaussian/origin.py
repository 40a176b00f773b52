"""What a measurement was made from, so that nothing in it is counted twice."""

import hashlib
import json
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import combinations, count
from typing import Any, NamedTuple, TypeVar

from profilecov.errors import InputError, listing
from profilecov.gaussian.arrays import Array

# A Covariance or a JointCovariance. Both are built on this module.
Measurement = TypeVar("Measurement", bound=Any)

_PRIOR, _ASIMOV = "prior ", "asimov "
# How often numbers were typed in, by the start of their digest, which limits the table's size.
_repeats: dict[str, Iterator[int]] = defaultdict(count)


@dataclass(frozen=True)
class Origin:
    """What the numbers of a covariance do not show.

    Attributes
    ----------
    data_ids
        Identifiers of the data that it contains.
    had_nuisances
        Whether nuisance parameters are folded into the matrix.
    per_bin
        Those of its quantities that are staterror or shapesys parameters.
    qualifiers
        For each quantity from a HEPData table, what tells it from its namesakes in other tables.
    """

    data_ids: frozenset[str] = frozenset()
    had_nuisances: bool = False
    per_bin: frozenset[str] = frozenset()
    qualifiers: Mapping[str, Mapping[str, str]] = field(default_factory=dict)

    def restricted(self, names: Mapping[str, str]) -> "Origin":
        """The origin of the quantities in {old name: new name}."""
        known = self.qualifiers
        return replace(
            self,
            per_bin=frozenset(new for old, new in names.items() if old in self.per_bin),
            qualifiers={new: known[old] for old, new in names.items() if old in known},
        )

    def to_document(self) -> dict[str, Any]:
        """Plain JSON."""
        return {
            "data_ids": sorted(self.data_ids),
            "had_nuisances": self.had_nuisances,
            "per_bin": sorted(self.per_bin),
            "qualifiers": {name: dict(given) for name, given in self.qualifiers.items()},
        }

    @classmethod
    def from_document(cls, document: Any) -> "Origin":
        """The inverse of `to_document`."""
        try:
            return cls(
                frozenset(map(str, document["data_ids"])),
                bool(document["had_nuisances"]),
                frozenset(map(str, document["per_bin"])),
                {
                    str(name): {str(key): str(value) for key, value in given.items()}
                    for name, given in document["qualifiers"].items()
                },
            )
        except (AttributeError, KeyError, TypeError) as error:
            raise InputError(
                "The record of the result's origin is damaged. Save the result again."
            ) from error


def new_ids(names: Sequence[str], values: Array, matrix: Array) -> frozenset[str]:
    """An identifier for a new measurement. Two that give equal numbers are still two.

    They are told apart by counting, not by chance, so that a program always saves the same files.
    """
    content = repr(names).encode() + values.tobytes() + matrix.diagonal().tobytes()
    digest = hashlib.sha256(content).hexdigest()[:16]
    return frozenset([f"{digest}-{next(_repeats[digest[:4]])}"])


def as_asimov(data_ids: Iterable[str]) -> frozenset[str]:
    """The identifiers, marked as those of Asimov data."""
    return frozenset(_ASIMOV + each for each in data_ids)


def has_asimov(data_ids: Iterable[str]) -> bool:
    """Whether any of the data are Asimov data."""
    return any(each.startswith(_ASIMOV) for each in data_ids)


def as_prior(data_ids: frozenset[str], names: Iterable[str]) -> frozenset[str]:
    """The identifiers, and one more that says they enter a fit only as the prior of `names`."""
    data = sorted(each for each in data_ids if not each.startswith(_PRIOR))
    return frozenset([*data, _PRIOR + json.dumps([data, sorted(names)])] if data else [])


def prior_ids(data_ids: frozenset[str], parameters: Collection[str]) -> dict[str, frozenset[str]]:
    """For each mark of `as_prior` that is on these parameters, the identifiers it accounts for."""
    found = {}
    for mark in data_ids:
        with suppress(TypeError, ValueError):
            data, names = json.loads(mark.partition(_PRIOR)[2])
            if all(name in parameters for name in names):
                found[mark] = frozenset([mark, *data])
    return found


def content_ids(measurement: Any) -> frozenset[str]:
    """An identifier for a measurement whose file records none: a digest of what it says."""
    stat = getattr(measurement, "stat", measurement)
    if stat.values is None:
        return frozenset()
    qualifiers = sorted((name, sorted(q.items())) for name, q in stat.origin.qualifiers.items())
    digest = hashlib.sha256(repr((stat.names, qualifiers)).encode())
    digest.update(stat.values.tobytes() + stat.errors.tobytes())
    if stat is not measurement:
        digest.update(repr(measurement.nuisance_names).encode() + measurement.shifts.tobytes())
    return frozenset([digest.hexdigest()[:16]])


def identified(measurement: Measurement) -> Measurement:
    """The same covariance or joint covariance, identified by `content_ids`."""
    identifiers = content_ids(measurement)
    if hasattr(measurement, "stat"):
        return replace(measurement, stat=measurement.stat.with_origin(data_ids=identifiers))
    return measurement.with_origin(data_ids=identifiers)


class Contents(NamedTuple):
    """What a term of a sum holds that no other term may.

    `nuisances` are the parameters that it profiles or holds a prior for, without the per-bin ones,
    whose names recur by accident. None means that there are some, whose names are lost.
    """

    data_ids: frozenset[str]
    nuisances: frozenset[str] | None = frozenset()


def per_bin_names(measurement: Any) -> frozenset[str]:
    """The staterror and shapesys parameters of a covariance or joint covariance."""
    if not hasattr(measurement, "stat"):
        return frozenset(measurement.origin.per_bin)
    return measurement.priors.per_bin_names if measurement.priors else frozenset()


def contents_of(measurement: Any) -> Contents:
    """The contents of a covariance, or of a joint covariance with its θ profiled."""
    covariance = getattr(measurement, "profiled", measurement)
    joint = covariance.joint
    if joint is None or joint.stat.origin.had_nuisances:
        unknown = covariance.origin.had_nuisances
        return Contents(covariance.data_ids, None if unknown else frozenset())
    held = set(joint.nuisance_names)
    if joint.priors is not None:
        # A free parameter that is among the quantities can be shared like any of them.
        held = held.difference(covariance.names).union(joint.priors.names)
    return Contents(covariance.data_ids, frozenset(held - per_bin_names(joint)))


def require_distinct_data(data_ids: Iterable[frozenset[str]], what: str = "Measurement") -> None:
    """Refuse to count any data twice."""
    first_in: dict[str, int] = {}
    for number, identifiers in enumerate(data_ids, 1):
        for identifier in identifiers:
            if (first := first_in.setdefault(identifier, number)) != number:
                raise InputError(
                    f"{what}s {first} and {number} contain the same data, which would count twice. "
                    "One is a copy or a part of the other, was constrained by it, or shares a "
                    "channel with it. Leave one out, or mask the shared channel."
                )


def require_independent(terms: Sequence[Contents], what: str = "Term") -> None:
    """Refuse to add terms that share data, or that each profile the same nuisance parameter."""
    require_distinct_data([term.data_ids for term in terms], what)
    for (first, (_, one)), (second, (_, other)) in combinations(enumerate(terms, 1), 2):
        if frozenset() in (one, other):
            continue
        if one is None or other is None:
            raise InputError(
                f"{what}s {first} and {second} may share nuisance parameters, but "
                f"{what.lower()} {first if one is None else second} no longer knows its own. "
                + LOST_NUISANCES_REMEDY
            )
        if shared := sorted(one & other):
            raise InputError(
                f"{what}s {first} and {second} each contain {listing(shared)}, so in a sum that "
                "uncertainty would wrongly average down. Use combine(), or fit the workspaces "
                "together by giving them as a list."
            )


LOST_NUISANCES_REMEDY = (
    "Use the joint covariance, or a result saved as .json, which keeps them. If the measurements "
    "share no systematic, say so with Covariance(cov.matrix, cov.values, cov.names)."
)
