"""Labels: checking them, and finding them by name or by pattern."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from fnmatch import fnmatchcase
from typing import TypeAlias

from profilecov.errors import InputError, listing, suggestion

Patterns: TypeAlias = str | Iterable[str]
Blocks: TypeAlias = Iterable[Patterns] | Mapping[str, Patterns]
Rows: TypeAlias = tuple[int, ...]


def labels(names: Iterable[str] | None, count: int, prefix: str = "x") -> tuple[str, ...]:
    """`count` distinct names; by default x0, x1 and so on."""
    if names is None:
        return tuple(f"{prefix}{index}" for index in range(count))
    checked = (names,) if isinstance(names, str) else tuple(map(str, names))
    if len(checked) != count:
        raise InputError(f"{len(checked)} names were given for {count} quantities.")
    if len(set(checked)) != count:
        repeated = [name for name, times in Counter(checked).items() if times > 1]
        raise InputError(f"Names must be distinct. Rename the repeats of {listing(repeated)}.")
    return checked


def positions(wanted: Iterable[str], names: Sequence[str], where: str = "the names") -> list[int]:
    """The position in `names` of each exact name in `wanted`."""
    index_of = {name: index for index, name in enumerate(names)}
    try:
        return [index_of[name] for name in wanted]
    except KeyError as error:
        missing = error.args[0]
        hint = suggestion(missing, map(str, names))
        raise InputError(f"'{missing}' is missing from {where}. {hint}") from None


def matching(
    patterns: str | Iterable[str],
    names: Sequence[str],
    what: str = "parameter",
    *,
    skip: Collection[str] = (),
) -> list[int]:
    """Positions of the names that match, in the order of the patterns and without repeats.

    Each pattern takes the first reading that matches anything: an exact name; a per-bin set (`mu`
    for `mu[0]`, `mu[1]`); a shell pattern with literal brackets (`mu[*]`); a shell pattern with
    character classes (`mu_bin[1-3]`). Only an exact name selects a name in `skip`.
    """
    found: dict[int, None] = {}
    index_of = {name: index for index, name in enumerate(names)}
    for pattern in [patterns] if isinstance(patterns, str) else patterns:
        if not isinstance(pattern, str):
            raise InputError(f"A {what} is chosen by its name or a pattern, not by {pattern!r}.")
        hits = [index_of[pattern]] if pattern in index_of else _by_pattern(pattern, names, skip)
        if not hits:
            raise InputError(f"No {what} matches '{pattern}'. {suggestion(pattern, names)}")
        found.update(dict.fromkeys(hits))
    return list(found)


def _by_pattern(pattern: str, names: Sequence[str], skip: Collection[str]) -> list[int]:
    literal = pattern.replace("[", "[[]")
    for readings in ((literal, f"{literal}[[]*]"), (pattern,)):
        hits = [
            index
            for index, name in enumerate(names)
            if any(fnmatchcase(name, reading) for reading in readings)
        ]
        if hits:
            # If every hit is skipped, the caller is better placed to say why they will not do.
            return [index for index in hits if names[index] not in skip] or hits
    return []


def renamed(names: Sequence[str], mapping: Mapping[str, str]) -> tuple[str, ...]:
    """`names` with some replaced, as {old: new}."""
    positions(mapping, names, "the names to replace")
    return labels([mapping.get(name, name) for name in names], len(names))


def disjoint_rows(blocks: Blocks, names: Sequence[str], what: str) -> dict[str, Rows]:
    """The rows of each block by its label. Blocks given as a list are numbered from 1."""
    if not isinstance(blocks, Iterable):
        raise InputError(f"Give the {what}s as a list of names or patterns, not as {blocks!r}.")
    if not isinstance(blocks, Mapping):
        listed = [blocks] if isinstance(blocks, str) else blocks
        blocks = {str(number): patterns for number, patterns in enumerate(listed, 1)}
    found: dict[str, Rows] = {}
    owners: dict[int, str] = {}
    for label, patterns in blocks.items():
        rows = matching(patterns if isinstance(patterns, Iterable) else [patterns], names, "point")
        if not rows:
            raise InputError(f"The {what} '{label}' is empty. Give it a name or a pattern.")
        for row in rows:
            if owners.setdefault(row, label) != label:
                raise InputError(
                    f"'{names[row]}' is in both {what} '{owners[row]}' and {what} '{label}'. "
                    "Keep it in one."
                )
        found[str(label)] = tuple(sorted(rows))
    if not found:
        raise InputError(f"The list of {what}s is empty. Give at least one, or None.")
    return found


def block_rows(blocks: Blocks | None, names: Sequence[str]) -> tuple[Rows, ...]:
    """The rows of each block to regularise by itself; none for the matrix as a whole."""
    return () if blocks is None else tuple(disjoint_rows(blocks, names, "block").values())
