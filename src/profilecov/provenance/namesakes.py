"""Which parameters of one name are the same, and new names for those that are not.

A combination records what it kept apart, so that a later one decides as a single one would have.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from profilecov.errors import InputError, listing
from profilecov.names import matching
from profilecov.provenance.merging import Part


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
