"""From the errors that a table quotes to a signed shift of each value, by label."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from contextlib import suppress
from typing import TypeAlias

import numpy as np

from profilecov.arrays import Array
from profilecov.errors import InputError, require_memory
from profilecov.formats.cells import is_blank, number_at
from profilecov.formats.tables.table import Quoted
from profilecov.names import matching

Errors: TypeAlias = dict[str, list[Quoted]]

UNLABELLED = "error"
# Labels that say so little that tables repeat them.
GENERIC = re.compile(r"stat|syst?|error", re.IGNORECASE)
PERCENT_MARK = re.compile(
    r"\s*[(\[](in )?\\?%[)\]]|\b(in|as) \\?%|(?<![\d\s_/])[\s_/]*\\?%$|per ?cent", re.IGNORECASE
)
ERRORS_IN_PERCENT = re.compile(
    rf"(uncertaint|error)[^.]*({PERCENT_MARK.pattern})|per ?cent(age)? (uncertaint|error)",
    re.IGNORECASE,
)

_AT_END = r"(?=\W*$|\s*[(\[])"
_OPPOSITES = [
    (re.compile(up, re.IGNORECASE), downs.split())
    for up, downs in {
        "up": "down dn dw dwn do",
        rf"upper{_AT_END}": "lower",
        rf"plus{_AT_END}": "minus",
        rf"pos{_AT_END}": "neg",
        rf"hi(gh)?{_AT_END}": "low lo",
        r"(?<=_)p$": "m",
        r"(?<=_)u$": "d",
        rf"^\+|\+{_AT_END}|\+(?=1\W*(sig|σ|$))": "- −",
    }.items()
]


def labelled(rows: Sequence[Sequence[Quoted]], places: Sequence[str]) -> Errors:
    """Each source's error in each bin. Repeats become sys[0], sys[1], or else jes_1, jes_2."""
    # HEPData pads short lists of errors with blank ones.
    rows = [[e for e in row if e.label or not is_blank(e.plus + (e.minus or ""))] for row in rows]
    counts = [Counter(error.label or UNLABELLED for error in row) for row in rows]
    repeated = {label: times for count in counts for label, times in count.items() if times > 1}
    require_memory(len(set().union(*counts)) * len(rows), "The table of errors", "Split it.")
    found: Errors = {}
    absent = Quoted("", "")
    for index, (row, count) in enumerate(zip(rows, counts, strict=True)):
        seen: Counter[str] = Counter()
        for error in row:
            label = error.label or UNLABELLED
            name = _numbered(label, seen[label]) if label in repeated else label
            if name not in found:
                found[name] = [absent] * len(rows)
            if count[label] != repeated.get(label, 1) or found[name][index] is not absent:
                raise InputError(
                    f"{places[index]} has {count[label]} errors labelled '{label}', which cannot "
                    "be matched with those of other rows. Give each its own label."
                )
            found[name][index] = error
            seen[label] += 1
    for label, (up, down) in up_and_down(found).items():
        pairs = zip(found[up], found.pop(down), strict=True)
        found[up] = [Quoted(label, _only_side(one), _only_side(other)) for one, other in pairs]
        found = {label if name == up else name: errors for name, errors in found.items()}
    return found


def _numbered(label: str, index: int) -> str:
    """The downloads number repeats as authors do, so only generic ones can be told for repeats."""
    return f"{label}[{index}]" if GENERIC.fullmatch(label) else f"{label}_{index + 1}"


def _respelled(label: str) -> str:
    if found := re.fullmatch(r"(.*)\[(\d{1,4})]", label):
        return f"{found[1]}_{int(found[2]) + 1}"
    return re.sub(r"_([1-9]\d{0,3})$", lambda number: f"[{int(number[1]) - 1}]", label)


def _only_side(error: Quoted) -> str:
    return error.plus if error.plus.strip("0.%- ") or error.minus is None else error.minus


def up_and_down(labels: Collection[str]) -> dict[str, tuple[str, str]]:
    """The pairs of labels, such as jesUp and jesDown, that are two sides of one source."""
    unpaired = {label.lower(): label for label in labels}
    pairs: dict[str, tuple[str, str]] = {}
    for label in labels:
        for side, downs in ((m, downs) for up, downs in _OPPOSITES for m in up.finditer(label)):
            before, after = label[: side.start()], label[side.end() :]
            partners = [
                key for down in downs if (key := f"{before}{down}{after}".lower()) in unpaired
            ]
            if partners and label.lower() in unpaired:
                name = re.sub(r"(__1|[\s_,.]*)\0(\s*\))?|\(\0\)", "", f"{before}\0{after}", count=1)
                name = name.strip(" _") or UNLABELLED
                is_taken = name in labels or name in pairs
                pairs[label if is_taken else name] = (
                    unpaired.pop(label.lower()),
                    unpaired.pop(partners[0]),
                )
    return pairs


def chosen(patterns: Sequence[str], labels: Sequence[str], skip: Collection[str] = ()) -> list[str]:
    """The labels that match. sys[0] and sys_1 answer to each other's spelling."""
    renamed = list(map(_respelled, labels))
    found: list[int] = []
    for pattern in patterns:
        with suppress(InputError):
            found += matching(pattern, labels, skip=skip)
            continue
        skipped = {new for new, label in zip(renamed, labels, strict=True) if label in skip}
        found += matching(pattern, renamed, "error label", skip=skipped)
    return [labels[index] for index in dict.fromkeys(found)]


def to_shifts(
    errors: Sequence[Quoted], values: Array, percent: bool, places: Sequence[str]
) -> Array:
    """One source's shifts of the values, in two rows. `percent` applies without a % sign.

    For the sides p and m, the first row is (p − m)/2. Where they have one sign, the source also
    moves the value by sign(p) √(pm), independently of the first. The error is then (|p| + |m|)/2
    in either case, and no correlation jumps when p and m change places.
    """

    def side(cells: Sequence[str]) -> tuple[Array, Array]:
        # The CSV download writes the other side of +1 as -+1.
        cells = [cell.strip().replace("±", "").replace("-+", "-") for cell in cells]
        pairs = zip(cells, places, strict=True)
        written = np.array([0 if is_blank(c) else number_at(c.rstrip("%"), at) for c, at in pairs])
        is_relative = [percent or cell.endswith("%") for cell in cells]
        return written, np.where(is_relative, written * values / 100, written)

    written_plus, plus = side([error.plus for error in errors])
    written_minus, minus = side([error.minus or "" for error in errors])
    is_symmetric = np.array([error.minus is None for error in errors])
    minus = np.where(is_symmetric, -plus, minus)
    # Sides without a minus sign are sizes. Symmetric errors have one only in the CSV download.
    is_mirrored = (written_plus == -written_minus) & (written_plus > 0)
    smaller = np.where(is_mirrored, 0, np.minimum(written_plus, written_minus))
    if smaller.min() >= 0 and smaller.max() > 0:
        minus = np.where(is_mirrored | is_symmetric, minus, -minus)
    same_sign = np.sign(plus) * np.sqrt(np.maximum(plus * minus, 0))
    return np.array([(plus - minus) / 2, same_sign]) + 0.0
