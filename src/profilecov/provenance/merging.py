"""The one rule for using measurements together: whatever they share must count once.

A combination, a constraint in a model, a list of workspaces and a sum of costs all ask `merged`.
"""

from collections import defaultdict
from collections.abc import Collection, Sequence
from itertools import combinations
from typing import NamedTuple

from profilecov.errors import InputError, listing
from profilecov.provenance.priors import NO_PRIORS, Prior, Priors
from profilecov.provenance.record import Input, Provenance

UNNAMED_REMEDY = (
    "Use the joint covariance, or a result saved as .json, which keeps them. If the measurements "
    "share no systematic, say so with Covariance(cov.matrix, cov.values, cov.names)."
)


class Part(NamedTuple):
    """One of several measurements: what messages call it, its free parameters, and its record."""

    title: str
    names: Collection[str]
    origin: Provenance


def merged(parts: Sequence[Part], remedy: str, *, shares_priors: bool = True) -> Provenance:
    """The record of several measurements together, or an error if something would count twice.

    Parameters of one name are the same. With `shares_priors`, the caller counts the prior of each
    once; without, it adds the measurements as they are. `remedy` says how to share a parameter.
    """
    for one, other in combinations(parts, 2):
        common = set(one.origin.inputs).intersection(other.origin.inputs if shares_priors else ())
        _require_distinct_data(one, other, common)
        _require_nothing_hidden(one, other, common, remedy)
        if not shares_priors:
            _require_distinct_priors(one, other, remedy)
    origins = [part.origin for part in parts]
    failures = [check for each in origins if (check := each.altered().check)]
    stated = {each.is_statistical for each in origins}
    publications: dict[str, frozenset[str]] = defaultdict(frozenset)
    for name, of in (item for each in origins for item in each.publications.items()):
        publications[name] |= of
    return Provenance(
        data_ids=frozenset().union(*(each.data_ids for each in origins)),
        asimov=any(each.asimov for each in origins),
        nuisances=frozenset().union(*(each.nuisances for each in origins)),
        per_bin=frozenset().union(*(each.per_bin for each in origins)),
        priors=_merged_priors(parts, shares_priors),
        profiled=frozenset().union(*(each.profiled for each in origins)),
        has_unnamed=any(each.has_unnamed for each in origins),
        inputs=tuple(dict.fromkeys(entry for each in origins for entry in each.inputs)),
        publications=dict(publications),
        qualifiers=_common_qualifiers(origins),
        is_statistical=False if False in stated else None if None in stated else True,
        check=min(
            failures, key=lambda check: (check.verdict != "mismatch", check.reason), default=None
        ),
    )


def with_constraints(model: Provenance, names: Collection[str], added: Provenance) -> Provenance:
    """The record of a model with the free parameters `names`, and of constraints added to it."""
    remedy = (
        "Merge the measurements with combine and constrain once, or measure those parameters as "
        "parameters of interest too. If they are different things, list them in separate."
    )
    parts = [Part("the model", names, model), Part("the constraint", (), added)]
    return merged(parts, remedy, shares_priors=False)


def _both(one: Part, other: Part) -> str:
    return f"{one.title[:1].upper()}{one.title[1:]} and {other.title}"


def _require_distinct_data(one: Part, other: Part, common: set[Input]) -> None:
    shared = one.origin.data_ids & other.origin.data_ids
    if shared.difference(*(entry.data_ids for entry in common)):
        raise InputError(
            f"{_both(one, other)} contain the same data, which would count twice. One is a copy "
            "or a part of the other, was constrained by it, or shares a channel with it. Leave "
            "one out, or mask the shared channel."
        )


def _require_nothing_hidden(one: Part, other: Part, common: set[Input], remedy: str) -> None:
    """A parameter that was profiled in one measurement can be in no other."""

    def hidden(part: Part) -> tuple[frozenset[str], bool]:
        own = [entry for entry in part.origin.inputs if entry not in common]
        has_unnamed = part.origin.has_unnamed or any(entry.has_unnamed for entry in own)
        return part.origin.profiled.union(*(entry.profiled for entry in own)), has_unnamed

    for hiding, seeing in ((one, other), (other, one)):
        (profiled, has_unnamed), (theirs, they_have_unnamed) = hidden(hiding), hidden(seeing)
        per_bin = seeing.origin.per_bin
        if has_unnamed and (theirs or they_have_unnamed or seeing.origin.nuisances - per_bin):
            raise InputError(
                f"{_both(one, other)} may share nuisance parameters, but {hiding.title} no longer "
                f"knows its own. {UNNAMED_REMEDY}"
            )
        if shared := sorted((profiled & theirs.union(seeing.names)) - per_bin):
            raise InputError(
                f"{_both(one, other)} each contain {listing(shared)}, which {hiding.title} has "
                f"profiled and cannot share, so it would wrongly average down. {remedy}"
            )


def _require_distinct_priors(one: Part, other: Part, remedy: str) -> None:
    twice = one.origin.constrained & other.origin.constrained
    if tied := sorted(twice & (one.origin.per_bin | other.origin.per_bin)):
        raise InputError(
            f"{_both(one, other)} each hold the prior of {listing(tied)}. Such names of a bin's "
            "own uncertainty recur by accident: rename them, or use combine."
        )
    if twice:
        raise InputError(
            f"{_both(one, other)} each contain the prior of {listing(sorted(twice))}, so in a sum "
            f"that uncertainty would wrongly average down. {remedy}"
        )


def _merged_priors(parts: Sequence[Part], are_shared: bool) -> Priors | None:
    """Each parameter's one prior. One that some part measures may have its prior in only some."""
    measured = {name for p in parts for name in p.names if name not in p.origin.nuisances}
    priors: dict[str, Prior] = {}
    first_in: dict[str, Part] = {}
    for part in parts:
        own = (part.origin.priors or NO_PRIORS).by_name()
        for name in part.names:
            first, old, new = first_in.setdefault(name, part), priors.get(name), own.get(name)
            if new is not None:
                priors[name] = new if old is None else old.shared_with(new)
            if are_shared and first is not part and (name not in measured or (old and new)):
                _require_same_prior(name, (first, old), (part, new))
    if any(part.origin.priors is None for part in parts):
        return None
    groups = [(part.origin.priors or NO_PRIORS).groups for part in parts]
    return Priors.of(priors, {name: label for each in groups for name, label in each.items()})


def _require_same_prior(name: str, *versions: tuple[Part, Prior | None]) -> None:
    (one, old), (other, new) = versions
    if one.origin.priors is None or other.origin.priors is None:
        raise InputError(
            f"{_both(one, other)} share '{name}', but it is not known whether both hold its "
            "prior. List the priors in from_minuit(priors=...)."
        )
    if not (old.agrees(new) if old and new else old is new):
        here, there = (f"the prior {prior}" if prior else "no prior" for prior in (old, new))
        raise InputError(
            f"'{name}' has {here} in {one.title}, but {there} in {other.title}. If they are "
            "different things, list it in separate."
        )


def _common_qualifiers(origins: Sequence[Provenance]) -> dict[str, dict[str, str]]:
    """For each quantity, the qualifiers on which its measurements do not disagree."""
    stated: dict[str, dict[str, set[str]]] = defaultdict(lambda: defaultdict(set))
    for origin in origins:
        for name, qualifiers in origin.qualifiers.items():
            for key, value in qualifiers.items():
                stated[name][key].add(value)
    return {
        name: {key: min(values) for key, values in by_key.items() if len(values) == 1}
        for name, by_key in stated.items()
    }
