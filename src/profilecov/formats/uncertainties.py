"""Labelled errors: from what a table quotes to shifts, and from shifts to a covariance."""

import math
import re
from collections import Counter
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from profilecov.errors import InputError, listing, require_memory
from profilecov.formats.content import Measurement
from profilecov.formats.options import LoadOptions
from profilecov.formats.plain.cells import BLANKS, number_at
from profilecov.gaussian.arrays import Array
from profilecov.gaussian.covariance import Covariance
from profilecov.gaussian.joint import JointCovariance
from profilecov.gaussian.names import matching

UNLABELLED = "error"

_SUFFIX = r"[\W_]*((err|unc)[a-z]*[\W_]*)?"
STATISTICAL = re.compile(rf"\W*stat(s|istics?|istical)?{_SUFFIX}", re.IGNORECASE)
UNCORRELATED = re.compile(rf"{STATISTICAL.pattern}|((sys|stat)[a-z]*[\W_]*)?uncor.*", re.IGNORECASE)
CORRELATED = re.compile(r"(sys[a-z]*[\W_]*)?cor(r|related)?[\W_\d]*", re.IGNORECASE)
_TOTAL = re.compile(rf"tot(al)?{_SUFFIX}", re.IGNORECASE)
_SUBTOTAL = re.compile(r"(?<![a-z])tot(al)?(?![a-z])", re.IGNORECASE)
_SIDE = re.compile(r"(.*?)(?:\s*([+-])|[\s_](up|down|dn|plus|minus))", re.IGNORECASE | re.DOTALL)
_IN_PERCENT = re.compile(r"per ?cent|[(\[]\\?%[)\]]|in \\?%", re.IGNORECASE)


class Quoted(NamedTuple):
    """One error of one bin, as written. `minus` is None for a symmetric one."""

    label: str
    plus: str
    minus: str | None = None


def error_columns(headers: Sequence[str]) -> list[tuple[str, int, int | None]]:
    """The label and position of each error, with neighbours such as 'x +', 'x -' as one."""
    sides = []
    for header in headers:
        found = _SIDE.fullmatch(header)
        is_up = found and (found[2] or found[3]).lower() in ("+", "up", "plus")
        sides.append((found[1], bool(is_up)) if found else None)
    columns: list[tuple[str, int, int | None]] = []
    taken = set()
    for index, side in enumerate(sides):
        if index in taken:
            continue
        others = range(index + 1, len(sides)) if side else ()
        partner = next(
            (i for i in others if side and sides[i] == (side[0], not side[1]) and i not in taken),
            None,
        )
        if side is None or partner is None:
            columns.append((headers[index], index, None))
        else:
            taken.add(partner)
            columns.append((side[0], index, partner) if side[1] else (side[0], partner, index))
    return columns


def to_shifts(
    quoted: Sequence[Sequence[Quoted]],
    values: Array,
    places: Sequence[str],
    text: str,
    options: LoadOptions,
) -> dict[str, Array]:
    """Each label's signed shift of each value, from the errors quoted in each bin."""
    if "*" in options.ignore:
        return {}
    bins = _by_label(quoted, places)
    labels = list(dict.fromkeys(label for errors in bins for label in errors))
    ignored = _chosen(options.ignore, labels)
    require_memory(len(labels) * len(values), "The table of errors", "Split it.")
    shifts = {label: np.zeros(len(values)) for label in labels if label not in ignored}
    unsigned = np.zeros(len(values))
    for row, (errors, value) in enumerate(zip(bins, values, strict=True)):
        for label, error in errors.items():
            if label in shifts:
                place = f"{places[row]}, error '{label}'"
                shifts[label][row] = _shift(error, value, bool(options.percent), place)
                if "%" not in f"{error.plus}{error.minus}":
                    unsigned[row] = max(unsigned[row], abs(shifts[label][row]))
    if options.percent is None and unsigned.any():
        dwarfed = len(values) > 1 and values.all() and np.all(unsigned > 10 * np.abs(values))
        if dwarfed or _IN_PERCENT.search(" ".join([text, *shifts])):
            reason = "they dwarf the values" if dwarfed else "the table speaks of percent"
            raise InputError(
                f"the errors have no % sign, but {reason}. "
                "Set `percent` to say whether they are percentages of the values."
            )
    return shifts


def _by_label(quoted: Sequence[Sequence[Quoted]], places: Sequence[str]) -> list[dict[str, Quoted]]:
    """Name the errors. Those that share a label become sys[0], sys[1], in each bin's order."""
    # HEPData pads short lists of errors with blank ones.
    kept = [[e for e in errors if e.label or not _is_blank(e)] for errors in quoted]
    counts = [Counter(error.label or UNLABELLED for error in errors) for errors in kept]
    repeated = {label: times for count in counts for label, times in count.items() if times > 1}
    bins = []
    for errors, count, place in zip(kept, counts, places, strict=True):
        seen: Counter[str] = Counter()
        named = {}
        for error in errors:
            label = error.label or UNLABELLED
            if count[label] != repeated.get(label, 1):
                raise InputError(
                    f"{place} has {count[label]} errors labelled '{label}', but another has "
                    f"{repeated[label]}, so they cannot be matched. Give each its own label."
                )
            named[f"{label}[{seen[label]}]" if label in repeated else label] = error
            seen[label] += 1
        if len(named) < len(errors):
            raise InputError(f"{place} repeats the label of an error. Give each its own.")
        bins.append(named)
    return bins


def _is_blank(error: Quoted) -> bool:
    return error.plus.strip() in BLANKS and (error.minus or "").strip() in BLANKS


def _shift(error: Quoted, value: float, percent: bool, place: str) -> float:
    def absolute(cell: str) -> float:
        cell = cell.strip().removeprefix("±")
        if cell in BLANKS:
            return 0.0
        size = number_at(cell.removesuffix("%"), place)
        return size * value / 100 if percent or cell.endswith("%") else size

    plus = absolute(error.plus)
    if error.minus is None:
        return plus
    # The mean size, unlike half the difference, does not cancel when both go the same way.
    minus = absolute(error.minus)
    return math.copysign((abs(plus) + abs(minus)) / 2, plus - minus or plus)


def _chosen(
    patterns: Sequence[str], labels: Sequence[str], skip: Collection[str] = ()
) -> list[str]:
    return [labels[index] for index in matching(patterns, labels, "error label", skip=skip)]


def described_by_matrix(patterns: Sequence[str], labels: Sequence[str]) -> list[str]:
    """The labels that `errors` selects."""
    chosen = _chosen(patterns, labels)
    _check_totals(chosen, patterns)
    return chosen


def _check_totals(labels: Sequence[str], named: Collection[str]) -> None:
    """A total beside its own parts would count them twice."""
    for label in labels if len(labels) > 1 else ():
        beside_stat = _TOTAL.fullmatch(label) and any(map(STATISTICAL.fullmatch, labels))
        if beside_stat or (_SUBTOTAL.search(label) and label not in named):
            otherwise = "" if beside_stat else ", or name it in full if it is a source of its own"
            raise InputError(
                f"the error '{label}' looks like a sum of others, which would count twice. "
                f"Leave out either the sum or its parts with `ignore`{otherwise}."
            )


def _correlated(measurement: Measurement, labels: Sequence[str], options: LoadOptions) -> list[str]:
    """The labels that move all bins together, by the options or else by the file's own word."""
    independent = {
        label for label in labels if UNCORRELATED.fullmatch(re.sub(r"\[\d+]$", "", label))
    }
    yes, no = (
        set(_chosen([pattern for pattern in patterns if pattern != "*"], labels, independent))
        for patterns in (options.correlated, options.uncorrelated)
    )
    # An exact name wins over a pattern.
    yes -= set(options.uncorrelated).difference(options.correlated)
    no -= set(options.correlated).difference(options.uncorrelated)
    rest = [label for label in labels if label not in yes | no | independent]
    yes.update(rest if "*" in options.correlated else ())
    no.update(rest if "*" in options.uncorrelated else ())
    if yes & no:
        raise InputError(
            f"both `correlated` and `uncorrelated` match {listing(sorted(yes & no))}. Narrow one."
        )
    unknown = []
    for label in rest if "*" not in (*options.correlated, *options.uncorrelated) else ():
        is_moot = len(measurement.values) == 1 or not measurement.errors[label].any()
        if is_moot or label in measurement.shifts or CORRELATED.fullmatch(label):
            yes.add(label)
        else:
            unknown.append(label)
    if unknown:
        raise InputError(
            f"the file does not say whether the errors {listing(unknown)} are correlated between "
            "bins. Name each in `correlated` or `uncorrelated`; '*' stands for all the rest. If a "
            "matrix goes with this table, load the matrix and give the table as `values`."
        )
    return [label for label in labels if label in yes]


def with_errors(
    measurement: Measurement,
    options: LoadOptions,
    matrix: Array | float = 0.0,
    used: Sequence[str] = (),
) -> JointCovariance:
    """Add to `matrix`, which holds the errors in `used`, all the other errors of a measurement."""
    count, errors = len(measurement.values), measurement.errors
    if not errors:
        raise InputError(
            "holds values, but no errors and no matrix. Load the matrix that goes with it, and "
            "give this as `values`."
        )
    _check_totals(list(errors), {*used, *options.correlated, *options.uncorrelated})
    labels = [label for label in errors if label not in used]
    correlated = _correlated(measurement, labels, options)
    require_memory(4 * count**2, f"The covariance of {count} values", "Split the table.")
    variances = sum(
        (errors[label] ** 2 for label in labels if label not in correlated), np.zeros(count)
    )
    stat = Covariance(np.diag(variances) + matrix, measurement.values, measurement.names)
    return JointCovariance.from_shifts(stat, {label: errors[label] for label in correlated})
