"""The tables that a measurement is published as.

Their YAML is written as text: an emitter would take a minute over a large matrix.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from profilecov.arrays import Array
from profilecov.covariances.covariance import Covariance
from profilecov.covariances.spectrum import correlation_of
from profilecov.errors import naming
from profilecov.files import protected
from profilecov.formats.own.csv_file import title
from profilecov.formats.presentation import Presentation
from profilecov.intervals import SIGMA_68, SIGMA_95, Interval
from profilecov.names import labels
from profilecov.provenance.verdict import CheckSummary

# HEPData refuses a data file above 10,485,760 bytes. It lays the tables of a single-file submission
# out again before it measures them, which adds less than a fifth.
MOST_BYTES = 8_600_000
_LONGEST_NUMBER = len("  - {value: -1.2345678901234567e-100}\n")
# Above this, the second triangle only doubles the minutes that validating takes.
_MOST_IN_FULL = 100
_ALWAYS_SHOWN = ("stat", "total", "regularisation")


def flow(item: Any) -> str:
    """One line of ASCII YAML, in which text stays text and every float keeps its digits."""
    if isinstance(item, str):
        return '"' + item.encode("unicode_escape").decode().replace('"', r"\"") + '"'
    if isinstance(item, Mapping):
        return "{" + ", ".join(f"{key}: {flow(inner)}" for key, inner in item.items()) + "}"
    if isinstance(item, list | tuple):
        return "[" + ", ".join(map(flow, item)) + "]"
    return number(float(item))


def number(value: float) -> str:
    """A float as YAML 1.1 spells it, to which 1e-05 and inf are text."""
    text = repr(value)
    if "." in text:
        return text
    return text.replace("inf", ".inf") if math.isinf(value) else text.replace("e", ".0e")


def lines(mapping: Mapping[str, Any]) -> str:
    """A mapping with a line for each key."""
    return "".join(f"{key}: {flow(item)}\n" for key, item in mapping.items())


@dataclass(frozen=True, eq=False)
class Variable:
    """A column of a table. Each of its cells is YAML already."""

    name: str
    units: str
    cells: Sequence[str]
    qualifiers: Mapping[str, str] = field(default_factory=dict)

    def text(self) -> str:
        """The column as an item of a list."""
        header = {"name": self.name} | ({"units": self.units} if self.units else {})
        listed = [{"name": name, "value": value} for name, value in self.qualifiers.items()]
        qualifiers = f"  qualifiers: {flow(listed)}\n" if listed else ""
        cells = "\n  - ".join(self.cells)
        return f"- header: {flow(header)}\n{qualifiers}  values:\n  - {cells}\n"


@dataclass(frozen=True, eq=False)
class ExportedTable:
    """A table to be written. `numbers` are those of its first dependent variable."""

    name: str
    description: str
    axes: Sequence[Variable]
    columns: Sequence[Variable]
    numbers: Sequence[float]

    @cached_property
    def data(self) -> str:
        """The content of its data file."""
        axes, columns = ("".join(map(Variable.text, part)) for part in (self.axes, self.columns))
        return f"independent_variables:\n{axes}dependent_variables:\n{columns}"


@dataclass(frozen=True, eq=False)
class Publication:
    """A covariance in its published units, with its `errors` by source.

    `elsewhere` tells a reader where to find a matrix that no table can hold.
    """

    covariance: Covariance
    errors: Mapping[str, Array]
    shown: Presentation
    elsewhere: str

    def tables(self) -> list[ExportedTable]:
        """The values, the intervals, the Gaussian's centre and the matrices, where they exist."""
        covariance, matrices = self.covariance, list(self._matrices())
        if covariance.values is None:
            return matrices or [self._diagonal()]
        tables = [self._values(covariance.values, has_matrices=bool(matrices))]
        if covariance.check and covariance.check.intervals68:
            tables.append(self._intervals(covariance.values, covariance.check))
        if covariance.centre is not None and (covariance.centre != covariance.values).any():
            tables.append(self._centre(covariance.centre))
        return tables + matrices

    @cached_property
    def _axes(self) -> list[Variable]:
        """The columns that say which bin a row is. The last one alone tells all rows apart."""
        shown, names = self.shown, self.covariance.names
        with naming("'labels'"):
            texts = labels(map(shown.label, names), len(names))
        cells = [flow({"value": protected(text)}) for text in texts]
        if (bins := shown.bins(names)) is None:
            return [Variable(shown.observable or "name", shown.observable_units, cells)]
        ranges = [flow({"low": low, "high": high}) for low, high in bins]
        axis = Variable(shown.observable or "bin", shown.observable_units, ranges)
        if len(set(ranges)) < len(ranges):
            return [axis, Variable("name", "", cells)]
        return [axis] if texts == names else [Variable("name", "", cells), axis]

    def _column(self, cells: list[str], qualifiers: Mapping[str, str] | None = None) -> Variable:
        shown, check = self.shown, self.covariance.check
        verdict = {"Cross-check": check.verdict} if check else {}
        every = {**shown.qualifiers, **verdict, **(qualifiers or {})}
        return Variable(shown.quantity or "Value", shown.units, cells, every)

    def _values(self, values: Array, has_matrices: bool) -> ExportedTable:
        errors = self._errors_that_fit()
        ends = [f", label: {flow(self.shown.label(name))}}}" for name in errors]
        cells = []
        for value, sizes in zip(
            values.tolist(), np.array([*errors.values()]).T.tolist(), strict=True
        ):
            listed = [f"{{symerror: {number(s)}{end}" for s, end in zip(sizes, ends, strict=True)]
            # HEPData rejects a row whose errors are all zero.
            with_errors = ", errors: [\n      " + ",\n      ".join(listed) + "]"
            cells.append(f"{{value: {number(value)}{with_errors if any(sizes) else ''}}}")
        sentences = [
            self.shown.description or "Best-fit values.",
            "The errors add in quadrature to the total, and give sizes only: how the rows vary "
            "together is in the covariance matrix.",
        ]
        if "stat" in errors:
            sentences.append(
                "The error stat is the spread from the data, unconstrained parameters included."
            )
        if "regularisation" in errors:
            sentences.append("The error regularisation is what regularising added to the fit's.")
        if not has_matrices:
            sentences.append(self.elsewhere)
        if check := self.covariance.check:
            sentences.append(_verdict(check))
        column = self._column(cells)
        return ExportedTable("Values", " ".join(sentences), self._axes, [column], values.tolist())

    def _errors_that_fit(self) -> Mapping[str, Array]:
        """The errors, with the smallest summed in quadrature if the table would be too large."""
        errors, totals = self.errors, self.covariance.errors
        bins = sum(len(cell) + 6 for axis in self._axes for cell in axis.cells)
        room = (MOST_BYTES - bins) / len(totals) - 4 * _LONGEST_NUMBER
        scale = np.where(totals > 0, totals, 1.0)
        order = sorted(errors, key=lambda n: (n not in _ALWAYS_SHOWN, -np.max(errors[n] / scale)))
        sizes = np.cumsum([_LONGEST_NUMBER + 14 + len(flow(self.shown.label(n))) for n in order])
        rest = dict.fromkeys(order[int(np.searchsorted(sizes, room)) :])
        if len(rest) < 2:
            return errors
        summed = np.linalg.norm([errors[name] for name in rest], axis=0)
        kept = {name: sizes for name, sizes in errors.items() if name not in rest}
        return kept | {f"{len(rest)} smaller sources": summed}

    def _intervals(self, values: Array, check: CheckSummary) -> ExportedTable:
        columns, remarks = [], []
        for level, intervals in (("68%", check.intervals68), ("95%", check.intervals95)):
            if not intervals:
                continue
            rows = [intervals.get(n, Interval(math.nan, math.nan)) for n in self.covariance.names]
            cells = list(map(_asymmetric, values.tolist(), rows))
            columns.append(self._column(cells, {"Confidence level": level}))
            if any(texts := list(map(_remark, rows))):
                cells = [flow({"value": text or "-"}) for text in texts]
                remarks.append(Variable("Remark", "", cells, {"Confidence level": level}))
        description = (
            "Best-fit values with the intervals of the profile likelihood, where -2 ln L has risen "
            f"by {SIGMA_68**2:.3g} (68%) or by {SIGMA_95**2:.3g} (95%). They are not regularised. "
            + _verdict(check)
        )
        return ExportedTable("Intervals", description, self._axes, columns + remarks, [*values])

    def _centre(self, centre: Array) -> ExportedTable:
        parts = {"centre": centre, "lower bound": self.covariance.bounds[:, 0]}
        parts["upper bound"] = self.covariance.bounds[:, 1]
        columns = [
            self._column(
                [flow({"value": end if math.isfinite(end) else "-"}) for end in numbers],
                {"Gaussian": name},
            )
            for name, numbers in parts.items()
        ]
        description = (
            "The best fit lies on a bound. To follow the likelihood, a chi-square must take its "
            "residuals from this centre, not from the values, and stay within the bounds."
            + " The centre belongs to the regularised matrix."
            * self._is_regularised
        )
        return ExportedTable("Centre and bounds", description, self._axes, columns, [*centre])

    def _diagonal(self) -> ExportedTable:
        numbers = np.diag(self.covariance.matrix).tolist()
        column = Variable("Diagonal", "", [flow({"value": entry}) for entry in numbers])
        description = f"The diagonal of the matrix. {self.elsewhere}"
        return ExportedTable("Diagonal", description, self._axes, [column], numbers)

    @property
    def _is_regularised(self) -> bool:
        report = self.covariance.regularization
        return bool(report and report.modes_raised)

    def _matrices(self) -> Iterator[ExportedTable]:
        covariance, report = self.covariance, self.covariance.regularization
        if (places := self._places()) is None:
            return
        versions = {"": (covariance.matrix, "with all sources.")}
        if report and self._is_regularised:
            is_fit = covariance.values is not None and not report.earlier_threshold
            versions = {
                "Fitted" if is_fit else "Original": (report.original, "before regularisation."),
                "Regularised": (covariance.matrix, f"for use in fits. {report.headline()}"),
            }
        axis = self._axes[-1]
        axes = [replace(axis, cells=[axis.cells[row] for row in side.tolist()]) for side in places]
        half = " Only the lower triangle is listed." * (len(places[0]) < covariance.matrix.size)
        for version, (matrix, remark) in versions.items():
            kinds = {title(covariance): matrix}
            if covariance.errors_known and (np.diag(matrix) > 0).all():
                kinds["Correlation matrix"] = correlation_of(matrix)
            for kind, entries in kinds.items():
                name = f"{version} {kind}".strip().capitalize()
                has_units = self.shown.units and kind == "Covariance matrix"
                numbers = entries[places].tolist()
                column = Variable(
                    kind,
                    f"({self.shown.units})$^2$" if has_units else "",
                    [f"{{value: {number(entry)}}}" for entry in numbers],
                    self.shown.qualifiers,
                )
                yield ExportedTable(name, f"{name}, {remark}{half}", axes, [column], numbers)

    def _places(self) -> tuple[Array, ...] | None:
        """The entries that a table has room for: all, one triangle or none."""
        size = len(self.covariance)
        label = np.mean([len(f"  - {cell}\n") for cell in self._axes[-1].cells])
        most = MOST_BYTES / (2 * label + _LONGEST_NUMBER)
        if size <= _MOST_IN_FULL and size**2 <= most:
            return tuple(np.indices((size, size)).reshape(2, -1))
        return np.tril_indices(size) if size * (size + 1) / 2 <= most else None


def _verdict(check: CheckSummary) -> str:
    return f"Verdict of the cross-check against the likelihood: {check.verdict}. {check.reason}"


def _asymmetric(value: float, interval: Interval) -> str:
    offsets = {"minus": interval.lower - value, "plus": interval.upper - value}
    sides = {side: size if math.isfinite(size) else "" for side, size in offsets.items()}
    errors = {"errors": [{"asymerror": sides, "label": "total"}]} if any(sides.values()) else {}
    return flow({"value": value} | errors)


def _remark(interval: Interval) -> str:
    ends = {
        "lower": (interval.lower, interval.lower_bound),
        "upper": (interval.upper, interval.upper_bound),
    }
    return "; ".join(
        f"{side} end {'set by a bound' if math.isfinite(end) else 'not found'}"
        for side, (end, at_bound) in ends.items()
        if at_bound or not math.isfinite(end)
    )
