"""The record that every likelihood, result and cost carries of what it contains."""

import hashlib
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import count
from typing import Any, TypeVar

from profilecov.arrays import Array
from profilecov.errors import naming
from profilecov.files import as_document, converted
from profilecov.provenance.priors import NO_PRIORS, Priors
from profilecov.provenance.verdict import CheckSummary
from profilecov.results import Result

_T = TypeVar("_T")
_R = TypeVar("_R", bound="Recorded")

# How often numbers were typed in, by the start of their digest, which limits the table's size.
_repeats: dict[str, Iterator[int]] = defaultdict(count)


def _renamed(names: Iterable[str], mapping: Mapping[str, str]) -> frozenset[str]:
    return frozenset(mapping.get(name, name) for name in names)


def _rekeyed(by_name: Mapping[str, _T], mapping: Mapping[str, str]) -> dict[str, _T]:
    return {mapping.get(name, name): item for name, item in by_name.items()}


@dataclass(frozen=True)
class Input:
    """An earlier measurement that enters a later one as the prior of its parameters `names`.

    Attributes
    ----------
    data_ids, nuisances, profiled, has_unnamed
        As in its `Provenance`, under the names of the later measurement.
    joint, aliases
        Its joint covariance, from which `combine` can bring the profiled parameters back, and for
        each name there the name here.
    """

    names: frozenset[str]
    data_ids: frozenset[str]
    nuisances: frozenset[str] = frozenset()
    profiled: frozenset[str] = frozenset()
    has_unnamed: bool = False
    aliases: Mapping[str, str] = field(default_factory=dict, compare=False)
    joint: Any = field(default=None, compare=False, repr=False)

    def renamed(self, mapping: Mapping[str, str]) -> "Input":
        """With some of the later measurement's names replaced."""
        return replace(
            self,
            names=_renamed(self.names, mapping),
            nuisances=_renamed(self.nuisances, mapping),
            profiled=_renamed(self.profiled, mapping),
            aliases={there: mapping.get(here, here) for there, here in self.aliases.items()},
        )


@dataclass(frozen=True)
class Provenance:
    """What a measurement contains, so that nothing in it is counted twice.

    Attributes
    ----------
    data_ids, asimov
        Identifiers of all its data, and whether any of those are Asimov data.
    nuisances, per_bin
        Those of its parameters that are nuisance parameters, and that are a staterror or shapesys.
    priors
        The constraint terms on its parameters; None if they are not known.
    profiled, has_unnamed
        The nuisance parameters that are no longer among its parameters, apart from the per-bin
        ones, and whether there are some whose names are lost.
    inputs
        The earlier measurements that are priors in it.
    publications
        For each nuisance parameter that is a label in someone else's table, whose tables use it.
    qualifiers
        For each quantity from a HEPData table, what tells it from its namesakes in other tables.
    kept_apart
        After `combine`, the original name behind each generated one.
    is_statistical
        Whether the errors that none of its nuisance parameters account for are purely statistical.
        None if nobody has said.
    check
        What a cross-check found, if there was one.
    """

    data_ids: frozenset[str] = frozenset()
    asimov: bool = False
    nuisances: frozenset[str] = frozenset()
    per_bin: frozenset[str] = frozenset()
    priors: Priors | None = field(default_factory=lambda: NO_PRIORS)
    profiled: frozenset[str] = frozenset()
    has_unnamed: bool = False
    inputs: tuple[Input, ...] = ()
    publications: Mapping[str, frozenset[str]] = field(default_factory=dict)
    qualifiers: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    kept_apart: Mapping[str, str] = field(default_factory=dict)
    is_statistical: bool | None = None
    check: CheckSummary | None = None

    @property
    def constrained(self) -> frozenset[str]:
        """The parameters whose prior it holds, or may hold."""
        return self.nuisances if self.priors is None else frozenset(self.priors.names)

    @property
    def hidden(self) -> frozenset[str]:
        """The profiled parameters, those of its inputs included."""
        return self.profiled.union(*(each.profiled for each in self.inputs))

    @property
    def from_inputs(self) -> frozenset[str]:
        """The parameters whose prior is an earlier measurement."""
        return frozenset().union(*(each.names for each in self.inputs))

    def checked(self, check: CheckSummary | None) -> "Provenance":
        """With the outcome of a cross-check, which cannot clear a failure of its inputs."""
        earlier = self.check
        if check and not check.has_failed and earlier and earlier == earlier.inherited():
            check = replace(
                check,
                verdict=earlier.verdict,
                reason=earlier.reason,
                parts=earlier.parts,
                reach=None,
            )
        return replace(self, check=check)

    def altered(self) -> "Provenance":
        """The record of a result whose numbers are no longer those that were checked."""
        return replace(self, check=self.check and self.check.inherited())

    def renamed(self, mapping: Mapping[str, str], names: Iterable[str] = ()) -> "Provenance":
        """With some names replaced, as {old: new}. `names` are those of its quantities."""
        of_quantities = {name: mapping.get(name, name) for name in names}
        return replace(
            self,
            nuisances=_renamed(self.nuisances, mapping),
            per_bin=_renamed(self.per_bin, mapping),
            priors=self.priors and self.priors.renamed(mapping),
            profiled=_renamed(self.profiled, mapping),
            inputs=tuple(each.renamed(mapping) for each in self.inputs),
            publications=_rekeyed(self.publications, mapping),
            qualifiers=_rekeyed(self.qualifiers, mapping),
            kept_apart={new: old for new, old in self.kept_apart.items() if new not in mapping},
            check=self.check and self.check.restricted(of_quantities),
        )

    def folded(self, gone: Collection[str]) -> "Provenance":
        """With the priors of these parameters folded into the rest, where no merge finds them."""
        gone = frozenset(gone)
        inputs = [each for each in self.inputs if not gone.isdisjoint(each.names)]
        # An input's data identify it, so the quantities that it measured need not be remembered.
        lost = (self.nuisances | (self.constrained - self.from_inputs)) & gone
        profiled = self.profiled.union(lost, *(each.profiled | each.nuisances for each in inputs))
        return replace(
            self,
            nuisances=self.nuisances - gone,
            priors=self.priors and self.priors.without(gone),
            profiled=profiled - self.per_bin,
            has_unnamed=self.has_unnamed or any(each.has_unnamed for each in inputs),
            inputs=tuple(each for each in self.inputs if gone.isdisjoint(each.names)),
        )

    def restricted(self, kept: Collection[str]) -> "Provenance":
        """The record of some of the parameters, with the others profiled."""
        in_order, kept = kept if isinstance(kept, Sequence) else sorted(kept), frozenset(kept)
        every = self.nuisances | self.constrained | self.from_inputs
        rest = self.folded(every - kept)
        return replace(
            rest,
            per_bin=self.per_bin & kept,
            priors=rest.priors if rest.constrained else NO_PRIORS,
            publications={name: of for name, of in self.publications.items() if name in kept},
            qualifiers={name: given for name, given in self.qualifiers.items() if name in kept},
            is_statistical=self.is_statistical if every <= kept else False,
            check=self.check and self.check.restricted({name: name for name in in_order}),
        )

    def widened(self, names: Collection[str], added: "Provenance") -> "Provenance":
        """The record after the uncertainty of `added` is put on the quantities `names`."""
        # A prior that has been widened is no longer the one in another measurement.
        own = self.altered().folded(self.from_inputs.intersection(names))
        other = added.altered().restricted(())
        return replace(
            own,
            asimov=own.asimov or other.asimov,
            profiled=own.profiled | other.profiled,
            has_unnamed=own.has_unnamed or other.has_unnamed,
            is_statistical=bool(own.is_statistical and other.is_statistical),
            check=own.check or other.check,
        )

    def frozen(self, names: Collection[str]) -> "Provenance":
        """The record of the parameters `names` with all others frozen, which then add nothing."""
        names = frozenset(names)
        priors = self.priors or NO_PRIORS
        has_priors = not names.isdisjoint(priors.names)
        return Provenance(
            self.data_ids,
            self.asimov,
            self.nuisances & names,
            self.per_bin & names,
            priors.without(self.constrained - names) if has_priors else NO_PRIORS,
            self.hidden,
            self.has_unnamed,
            qualifiers=self.qualifiers,
            is_statistical=self.is_statistical,
        )

    def disowned(self, names: Collection[str]) -> "Provenance":
        """Without these profiled parameters, which the user has declared to be nobody else's."""
        inputs = (replace(each, profiled=each.profiled.difference(names)) for each in self.inputs)
        return replace(self, profiled=self.profiled.difference(names), inputs=tuple(inputs))

    def as_prior(
        self, names: Collection[str], rename: Mapping[str, str], joint: Any = None
    ) -> "Provenance":
        """The record of a constraint on its parameters `names`, in a model that may rename them."""
        own = self.restricted(names)
        # Whatever was a prior in it is now part of one larger prior.
        whole = own.folded(own.from_inputs)
        nuisances = (whole.nuisances | whole.constrained | whole.profiled) - own.per_bin
        entry = Input(
            frozenset(names),
            own.data_ids,
            nuisances.intersection(names),
            nuisances.difference(names),
            whole.has_unnamed,
            {name: name for name in sorted(nuisances.union(names))},
            joint,
        )
        check = self.altered().check
        return Provenance(own.data_ids, own.asimov, inputs=(entry.renamed(rename),), check=check)

    def to_document(self) -> dict[str, Any]:
        """The fields that say something. The verdict and the inputs' joints are saved apart."""
        inputs = tuple(replace(entry, joint=None) for entry in self.inputs)
        # Sorted sets make every save of one result the same.
        every = as_document(replace(self, inputs=inputs, check=None), "deterministic")
        defaults = as_document(NO_ORIGIN, "deterministic")
        return {key: item for key, item in every.items() if item != defaults[key]}

    @classmethod
    def from_document(cls, document: Any, check: Any) -> "Provenance":
        """The inverse of `to_document`, given also the document of the verdict."""
        with naming("'origin'"):
            origin = converted(document or {}, cls)
            priors = origin.priors and origin.priors.checked()
        with naming("'check_summary'"):
            summary = converted(check, CheckSummary) if check else None
        return replace(origin, priors=priors, check=summary)


NO_ORIGIN = Provenance()


class Recorded(Result):
    """A result with a record of what it contains."""

    origin: Provenance

    @property
    def asimov(self) -> bool:
        """Whether it is from Asimov data."""
        return self.origin.asimov

    @property
    def data_ids(self) -> frozenset[str]:
        """Identifiers of the data that it contains."""
        return self.origin.data_ids

    @property
    def check(self) -> CheckSummary | None:
        """What a cross-check found, if there was one."""
        return self.origin.check

    def _with_origin(self: _R, **fields: Any) -> _R:
        """The same result with some fields of its `origin` replaced."""
        return replace(self, origin=replace(self.origin, **fields))  # type: ignore[type-var]

    def _with_check(self: _R, check: CheckSummary | None) -> _R:
        """The same result, carrying the summary of a cross-check."""
        return self._with_origin(check=self.origin.checked(check).check)


def digest(*contents: bytes) -> str:
    """A short identifier of some bytes."""
    return hashlib.sha256(b"".join(contents)).hexdigest()[:16]


def channel_id(name: str, counts: Array, nominal: Array) -> str:
    """A digest of a channel's name, its counts and the largest row of `nominal`, its samples.

    So another signal on the same events is recognised, but not another experiment that happens to
    count as many. The number that a combination adds to a name is left out.
    """
    content = re.sub(r"(@\d+)+$", "", name).encode(errors="replace")
    content += counts.tobytes() + nominal[nominal.sum(axis=1).argmax()].tobytes()
    return hashlib.blake2b(content, digest_size=8).hexdigest()


def new_ids(names: Sequence[str], values: Array, matrix: Array) -> frozenset[str]:
    """An identifier for a new measurement. Two that give equal numbers are still two.

    They are told apart by counting, not by chance, so that a program always saves the same files.
    """
    own = digest(repr(names).encode(), values.tobytes(), matrix.diagonal().tobytes())
    return frozenset([f"{own}-{next(_repeats[own[:4]])}"])


def identified(measurement: Any) -> Any:
    """A covariance or joint one whose file has no identifier, with a digest of what it says."""
    stat = getattr(measurement, "stat", measurement)
    if stat.values is None:
        return measurement._with_origin(data_ids=frozenset())
    qualifiers = sorted((name, sorted(q.items())) for name, q in stat.origin.qualifiers.items())
    contents = [repr((stat.names, qualifiers)).encode(), stat.values, stat.errors]
    if stat is not measurement:
        contents += [repr(measurement.nuisance_names).encode(), measurement.shifts]
    return measurement._with_origin(data_ids=frozenset([digest(*map(bytes, contents))]))
