"""Disjoint sets of rows, chosen by name or pattern."""

from collections.abc import Iterable, Mapping, Sequence
from typing import TypeAlias

from profilecov.errors import InputError
from profilecov.names import matching

Patterns: TypeAlias = str | Iterable[str]
Blocks: TypeAlias = Iterable[Patterns] | Mapping[str, Patterns]
Rows: TypeAlias = tuple[int, ...]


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
