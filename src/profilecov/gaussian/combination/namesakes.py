"""Which parameters of one name are the same, and new names for those that are not.

A combination records what it kept apart, so that a later one decides as a single one would have.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from profilecov.errors import InputError, listing
from profilecov.gaussian.joint import JointCovariance
from profilecov.gaussian.names import matching
from profilecov.gaussian.origin import per_bin_names


class Naming(NamedTuple):
    """The measurements under the names that they have in the combination, and why."""

    joints: list[JointCovariance]
    kept_apart: dict[str, str]
    qualifiers: dict[str, dict[str, str]]
    notes: list[str]


def tell_apart(
    joints: Sequence[JointCovariance], shared: str | Iterable[str], separate: str | Iterable[str]
) -> Naming:
    """Rename whatever has a namesake that is something else."""
    plain = [_plain_names(joint) for joint in joints]
    candidates = list(dict.fromkeys(name for names in plain for name in names.values()))
    together, split = (
        {candidates[index] for index in matching(patterns, candidates)}
        for patterns in (shared, separate)
    )
    if both := together & split:
        raise InputError(f"{listing(sorted(both))} cannot be both shared and separate.")
    earlier = {name for joint in joints for name in (joint.kept_apart or {}).values()}
    if both := together & earlier:
        raise InputError(
            f"An earlier combination kept {listing(sorted(both))} apart. Give `shared` there too."
        )
    times = Counter(name for names in plain for name in set(names.values()))
    per_bin = {name for joint in joints for name in per_bin_names(joint) if times[name] > 1}
    apart = (per_bin - together) | split | earlier

    mappings, slices = _qualified(joints, plain, together, apart)
    kept_apart = _number(joints, mappings, apart)
    renamed = [
        joint.rename({old: new for old, new in mapping.items() if old != new})
        for joint, mapping in zip(joints, mappings, strict=True)
    ]
    notes = [
        f"{reason}: {listing(name for name in candidates if name in names)}."
        for reason, names in (
            ("Kept apart despite their names", apart),
            ("Kept apart by their qualifiers, unless listed in `shared`", slices),
        )
        if names.intersection(candidates)
    ]
    return Naming(renamed, kept_apart, _common_qualifiers(renamed), notes)


def _suffix(qualifiers: Mapping[str, str], key: str) -> str:
    return f", {key} {qualifiers[key]}"


def _plain_names(joint: JointCovariance) -> dict[str, str]:
    """Each parameter's name without what an earlier combination added to it."""
    earlier = joint.kept_apart or {}
    names = {name: earlier.get(name, name) for name in (*joint.names, *joint.nuisance_names)}
    for name, qualifiers in joint.stat.origin.qualifiers.items():
        if name in names and name not in earlier:
            for key in sorted(qualifiers, reverse=True):
                names[name] = names[name].removesuffix(_suffix(qualifiers, key))
    return names


def _qualified(
    joints: Sequence[JointCovariance],
    plain: Sequence[dict[str, str]],
    together: set[str],
    apart: set[str],
) -> tuple[list[dict[str, str]], set[str]]:
    """Each measurement's {old name: new name}, and the names that qualifiers had to tell apart."""
    namesakes = defaultdict(list)
    for index, joint in enumerate(joints):
        for name in joint.names:
            qualifiers = joint.stat.origin.qualifiers.get(name, {})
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
                    f"measurement {index + 1} does not say which it has. List the name in `shared` "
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
    joints: Sequence[JointCovariance], mappings: Sequence[dict[str, str]], apart: set[str]
) -> dict[str, str]:
    """Give what is `apart` its measurement's number, counting those in earlier combinations."""
    taken = {name for mapping in mappings for name in mapping.values()}
    kept_apart, before = {}, 0
    for joint, mapping in zip(joints, mappings, strict=True):
        ends = {name: name.rpartition("@")[2] for name in joint.kept_apart or {}}
        numbers = {name: int(end) for name, end in ends.items() if end.isdecimal()}
        for name, base in mapping.items():
            if base in apart:
                stem, number = base, before + numbers.get(name, 1)
                while f"{stem}@{number}" in taken:
                    stem += "@"
                mapping[name] = f"{stem}@{number}"
                kept_apart[mapping[name]] = base
                taken.add(mapping[name])
        before += max(numbers.values(), default=1)
    return kept_apart


def _common_qualifiers(joints: Sequence[JointCovariance]) -> dict[str, dict[str, str]]:
    """For each quantity, the qualifiers on which its measurements do not disagree."""
    stated: dict[str, dict[str, set[str]]] = defaultdict(lambda: defaultdict(set))
    for joint in joints:
        for name, qualifiers in joint.stat.origin.qualifiers.items():
            for key, value in qualifiers.items():
                stated[name][key].add(value)
    return {
        name: {key: min(values) for key, values in by_key.items() if len(values) == 1}
        for name, by_key in stated.items()
    }
