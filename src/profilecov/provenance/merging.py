"""The one rule for using measurements together: whatever they share must count once.

A combination, a constraint in a model, a list of workspaces and a sum of costs all ask `merged`.
Before that, `tell_apart` gives new names to parameters that only share a name. A combination
records those, so that a later one decides as a single one would have.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import combinations
from typing import NamedTuple

from profilecov.errors import InputError, listing
from profilecov.names import matching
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


class Naming(NamedTuple):
    """The names that measurements have in their combination.

    Attributes
    ----------
    mappings
        For each measurement, {old name: new name}.
    apart, kept_apart
        The names that are each measurement's own, and the original behind each generated name.
    """

    mappings: list[dict[str, str]]
    apart: set[str]
    kept_apart: dict[str, str]
    notes: list[str]


def declared(
    candidates: Iterable[str], shared: str | Iterable[str], separate: str | Iterable[str]
) -> tuple[set[str], set[str]]:
    """The names that the options `shared` and `separate` match."""
    names = list(dict.fromkeys(candidates))
    together, split = (
        {names[index] for index in matching(patterns, names)} for patterns in (shared, separate)
    )
    if both := together & split:
        raise InputError(f"{listing(sorted(both))} cannot be both shared and separate.")
    return together, split


def ask_about_labels(labels: Sequence[str]) -> None:
    """Ask whether labels that recur beyond their submission stand for one uncertainty."""
    if labels:
        raise InputError(
            f"The errors {listing(labels, 40)} have one name in measurements that are not from "
            "one submission, so they may have nothing to do with each other. List each in shared "
            "(--shared) if it is the same uncertainty, or in separate (--separate) if it is not. "
            "Both take patterns."
        )


def tell_apart(
    parts: Sequence[Part], shared: str | Iterable[str], separate: str | Iterable[str]
) -> Naming:
    """Rename whatever has a namesake that is something else."""
    plain = [_plain_names(part) for part in parts]
    candidates = list(dict.fromkeys(name for names in plain for name in names.values()))
    hidden = sorted(name for part in parts for name in part.origin.hidden)
    together, split = declared([*candidates, *hidden], shared, separate)
    earlier = {name for part in parts for name in part.origin.kept_apart.values()}
    if both := together & earlier:
        raise InputError(
            f"An earlier combination kept {listing(sorted(both))} apart. Give `shared` there too."
        )
    times = Counter(name for names in plain for name in set(names.values()))
    per_bin = {name for part in parts for name in part.origin.per_bin if times[name] > 1}
    apart = (per_bin - together) | split | earlier
    foreign = _foreign_labels(parts, plain)
    ask_about_labels([name for name in foreign if name not in together | apart])

    mappings, slices = _qualified(parts, plain, together, apart)
    kept_apart = _number(parts, mappings, apart, foreign)
    notes = [
        f"{reason}: {listing(name for name in candidates if name in names)}."
        for reason, names in (
            ("Kept apart despite their names", apart.difference(foreign)),
            ("Kept apart between submissions, and shared within each", apart.intersection(foreign)),
            ("Kept apart by their qualifiers, unless listed in `shared`", slices),
        )
        if names.intersection(candidates)
    ]
    changes = [{old: new for old, new in each.items() if old != new} for each in mappings]
    return Naming(changes, apart, kept_apart, notes)


def _foreign_labels(parts: Sequence[Part], plain: Sequence[dict[str, str]]) -> list[str]:
    """The labels of someone else's table that recur beyond its submission."""
    users = defaultdict(list)
    for part, names in zip(parts, plain, strict=True):
        for name, base in names.items():
            users[base].append(part.origin.publications.get(name, frozenset()))
    return [base for base, of in users.items() if any(of) and not frozenset.intersection(*of)]


def _suffix(qualifiers: Mapping[str, str], key: str) -> str:
    return f", {key} {qualifiers[key]}"


def _plain_names(part: Part) -> dict[str, str]:
    """Each parameter's name without what an earlier combination added to it."""
    earlier = part.origin.kept_apart
    names = {name: earlier.get(name, name) for name in part.names}
    for name, qualifiers in part.origin.qualifiers.items():
        if name in names and name not in earlier:
            for key in sorted(qualifiers, reverse=True):
                names[name] = names[name].removesuffix(_suffix(qualifiers, key))
    return names


def _qualified(
    parts: Sequence[Part],
    plain: Sequence[dict[str, str]],
    together: set[str],
    apart: set[str],
) -> tuple[list[dict[str, str]], set[str]]:
    """Each measurement's {old name: new name}, and the names that qualifiers had to tell apart."""
    namesakes = defaultdict(list)
    for index, part in enumerate(parts):
        for name in (name for name in part.names if name not in part.origin.nuisances):
            qualifiers = part.origin.qualifiers.get(name, {})
            namesakes[plain[index][name]].append((index, name, qualifiers))
    mappings, slices = [dict(names) for names in plain], set()
    for base, members in namesakes.items():
        if base in together or base in apart:
            continue
        stated = {item for _, _, qualifiers in members for item in qualifiers.items()}
        differing = sorted(key for key, n in Counter(key for key, _ in stated).items() if n > 1)
        if not differing:
            _require_one_meaning(base, [qualifiers for _, _, qualifiers in members])
        longest = max((name for _, name, _ in members), key=lambda name: (len(name), name))
        for index, name, qualifiers in members:
            if lacking := [key for key in differing if key not in qualifiers]:
                raise InputError(
                    f"There are several '{base}', which differ in {listing(lacking)}, and "
                    f"{parts[index].title} does not say which it has. List the name in `shared` "
                    "if all are one quantity, or in `separate` if none are."
                )
            suffixes = "".join(_suffix(qualifiers, key) for key in differing)
            mappings[index][name] = base + suffixes if differing else longest
        if differing:
            slices.add(base)
    return mappings, slices


def _require_one_meaning(name: str, described: Sequence[Mapping[str, str]]) -> None:
    """One description may say less than another. If each says something else, they may differ."""
    fullest = max(described, key=len)
    for qualifiers in described:
        if extra := sorted(qualifiers.keys() - fullest.keys()):
            own = sorted(fullest.keys() - qualifiers.keys())
            raise InputError(
                f"One '{name}' is qualified by {listing(own)} and another by {listing(extra)}, so "
                "they may be different quantities. List the name in `shared` if they are one, or "
                "in `separate` if they are not."
            )


def _number(
    parts: Sequence[Part], mappings: Sequence[dict[str, str]], apart: set[str], foreign: list[str]
) -> dict[str, str]:
    """Give what is `apart` its measurement's number, counting those in earlier combinations.

    A `foreign` label takes the number of the first measurement from its submission.
    """
    taken = {name for mapping in mappings for name in mapping.values()}
    kept_apart, before = {}, 0
    in_submission: dict[tuple[str, frozenset[str]], str] = {}
    for part, mapping in zip(parts, mappings, strict=True):
        ends = {name: name.rpartition("@")[2] for name in part.origin.kept_apart}
        numbers = {name: int(end) for name, end in ends.items() if end.isdecimal()}
        for name, base in mapping.items():
            if base not in apart:
                continue
            stem, number = base, before + numbers.get(name, 1)
            while f"{stem}@{number}" in taken:
                stem += "@"
            new = f"{stem}@{number}"
            if base in foreign and (of := part.origin.publications.get(name)):
                first = in_submission.setdefault((base, of), new)
                new = new if first in mapping.values() else first
            mapping[name], kept_apart[new] = new, base
            taken.add(new)
        before += max(numbers.values(), default=1)
    return kept_apart
