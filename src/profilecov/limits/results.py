"""What a hypothesis test, a limit and a significance return."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

from profilecov.arrays import Array
from profilecov.display import Table, rounded
from profilecov.intervals import Interval
from profilecov.limits.formulas import BAND_NAMES
from profilecov.results import Result

EXPECTED = tuple(f"expected {band}" for band in BAND_NAMES)
_STATISTICS = {"qtilde": "q̃", "q": "q", "q0": "q₀"}


def figure(number: float, error: float = 0.0) -> str:
    """A number to four digits, or with the statistical error that it has."""
    if error > 0 and math.isfinite(number):
        return f"{rounded(number, error, digits=2)} ± {rounded(error, error, digits=2)}"
    return "-" if math.isnan(number) else f"{number:#.4g}".removesuffix(".")


def confidence(level: float) -> str:
    """A level of CLs as physicists quote it: 0.05 is '95% CL'."""
    return f"{100 * (1 - level):.10g}% CL"


@dataclass(frozen=True)
class Toys:
    """The toys behind a result: their `count` under each hypothesis, and how many fits `failed`."""

    count: int
    seed: int
    failed: int = 0


def method(test_stat: str, toys: Toys | None) -> list[str]:
    """Sentences on how a result was found."""
    statistic = f"Test statistic {_STATISTICS[test_stat]}"
    if toys is None:
        return [f"{statistic}, asymptotic formulas."]
    failures = f"The fits of {toys.failed} toys failed, and they are left out."
    return [
        f"{statistic}, {toys.count} toys under each hypothesis, seed {toys.seed}.",
        failures if toys.failed else "Every toy was fitted.",
    ]


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Annotated(Result):
    """Figures with `notes` on how far to trust them."""

    _notes: Callable[[], Sequence[str]]
    error: float = 0.0
    toys: Toys | None = None
    asimov: bool = False

    @cached_property
    def notes(self) -> tuple[str, ...]:
        """Sentences on bounds, second minima and few events. They are fitted when first used."""
        return tuple(self._notes())

    def __getstate__(self) -> dict[str, Any]:
        """The notes, in place of the model that they are fitted from."""
        return {**vars(self), "_notes": partial(tuple, self.notes)}

    def _figures(self) -> dict[str, Any]:
        return {**super()._figures(), "notes": self.notes}


@dataclass(frozen=True, eq=False, repr=False)
class HypoTest(Annotated):
    """The test of one signal strength, `poi` = `value`.

    Attributes
    ----------
    cls, clsb, clb
        The observed CLs, and the two tail probabilities whose ratio it is.
    expected
        The CLs expected without signal, from −2σ to +2σ.
    statistic
        The observed value of `test_stat`.
    error, toys
        With toys, the statistical error of `cls`, and their count, seed and failed fits.
    """

    poi: str
    value: float
    test_stat: str
    statistic: float
    cls: float
    clsb: float
    clb: float
    expected: Array

    def to_rows(self) -> list[Sequence[Any]]:
        """Headings and one row, for CSV."""
        return [
            ["poi", "value", "CLs", "error", "CLs+b", "CLb", *EXPECTED],
            [self.poi, self.value, self.cls, self.error, self.clsb, self.clb, *self.expected],
        ]

    def __repr__(self) -> str:
        return f"<HypoTest of {self.poi} = {self.value:g}: CLs = {figure(self.cls, self.error)}>"

    def tables(self) -> list[Table]:
        rows = [("observed", figure(self.cls, self.error))]
        rows += zip(EXPECTED, map(figure, self.expected), strict=True)
        notes = [
            f"CLs+b = {figure(self.clsb)} and CLb = {figure(self.clb)}.",
            *method(self.test_stat, self.toys),
            *self.notes,
        ]
        return [Table(f"Test of {self.poi} = {self.value:g}", ("", "CLs"), rows, notes)]


@dataclass(frozen=True, eq=False, repr=False)
class ClsCurve(Result):
    """CLs at rising `values`: `observed`, its `errors` from toys, and rows of five `expected`."""

    values: Array
    observed: Array
    expected: Array
    errors: Array
    asimov: bool = False

    def to_rows(self) -> list[Sequence[Any]]:
        """Headings and a row for each value, for CSV."""
        columns = self.values, self.observed, self.errors, *self.expected.T
        return [["value", "CLs", "error", *EXPECTED], *zip(*columns, strict=True)]

    def __repr__(self) -> str:
        return f"<ClsCurve at {len(self.values)} values>"

    def tables(self) -> list[Table]:
        rows = [list(map(figure, row)) for row in zip(self.values, self.observed, *self.expected.T)]  # noqa: B905
        return [Table("CLs", ("value", "observed", *BAND_NAMES), rows)]


@dataclass(frozen=True, eq=False, repr=False)
class UpperLimit(Annotated):
    """The values of `poi` at which CLs falls to `level`; infinite if it never does.

    Attributes
    ----------
    observed
        The limit from the data: the end of the highest range that they allow.
    expected
        The limits expected without signal, from −2σ to +2σ.
    allowed, expected_allowed
        Every range in which CLs is above `level`, observed and for each band. A formula that
        turns can give several, and a coefficient can have negative ones.
    best_fit
        The value that fits the data best.
    error, toys
        With toys, the statistical error of `observed`, and their count, seed and failed fits.
    """

    poi: str
    level: float
    test_stat: str
    observed: float
    expected: Array
    allowed: tuple[Interval, ...]
    expected_allowed: tuple[tuple[Interval, ...], ...]
    best_fit: float
    _trace: Callable[[], ClsCurve]

    @cached_property
    def curve(self) -> ClsCurve:
        """CLs against the parameter, with its bands. Without toys it is fitted when first used."""
        return replace(self._trace(), asimov=self.asimov)

    def _figures(self) -> dict[str, Any]:
        return {**super()._figures(), "curve": self.curve}

    @property
    def _ranges(self) -> tuple[tuple[Interval, ...], ...]:
        return self.allowed, *self.expected_allowed

    @property
    def _is_simple(self) -> bool:
        return all(map(is_simple, self._ranges))

    def to_rows(self) -> list[Sequence[Any]]:
        """Headings and one row, for CSV."""
        headings = ["poi", "level", "observed", "error", *EXPECTED]
        row = [self.poi, self.level, self.observed, self.error, *self.expected]
        if self._is_simple:
            return [headings, row]
        return [[*headings, "allowed"], [*row, worded(self.allowed, repr)]]

    def __repr__(self) -> str:
        limit = f"< {figure(self.observed, self.error)}"
        limit = limit if self._is_simple else f"from {worded(self.allowed)}"
        return f"<UpperLimit: {self.poi} {limit} at {confidence(self.level)}>"

    def tables(self) -> list[Table]:
        rows = [("observed", figure(self.observed, self.error))]
        rows += zip(EXPECTED, map(figure, self.expected), strict=True)
        notes = [
            f"The best fit is {self.best_fit:.4g}.",
            *method(self.test_stat, self.toys),
            *self.notes,
        ]
        title = f"Upper limit on {self.poi} at {confidence(self.level)}"
        if self._is_simple:
            return [Table(title, ("", "limit"), rows, notes)]
        listed = [
            (*(("", "") if number else row), worded([stretch]))
            for row, ranges in zip(rows, self._ranges, strict=True)
            for number, stretch in enumerate(ranges)
        ]
        if any("*" in row[2] for row in listed):
            notes.insert(0, f"* '{self.poi}' has a bound there, or its formula goes no further.")
        if min(self.observed, *self.expected) == math.inf:  # As for a mass scale.
            title = f"Allowed values of {self.poi} at {confidence(self.level)}"
            return [Table(title, ("", "allowed"), [row[::2] for row in listed], notes, whole=True)]
        return [Table(title, ("", "limit", "allowed"), listed, notes, whole=True)]


def is_simple(ranges: Sequence[Interval]) -> bool:
    """Whether a limit says all, because just the values from zero up to it are allowed."""
    return len(ranges) == 1 and not (ranges[0].lower or ranges[0].upper_bound)


def worded(ranges: Sequence[Interval], write: Callable[[float], str] = figure) -> str:
    """Allowed ranges in words, with a star where a bound ends one."""
    return " and ".join(stretch.written(write) for stretch in ranges)


@dataclass(frozen=True, eq=False, repr=False)
class Significance(Annotated):
    """How strongly the data reject `poi` = 0.

    Attributes
    ----------
    observed, p_value
        The significance in σ, and the one-sided p-value.
    expected, expected_p_value
        Their medians if `poi` is in truth `value`.
    error, toys
        With toys, the statistical error of `p_value`, and their count, seed and failed fits.
    """

    poi: str
    value: float
    observed: float
    p_value: float
    expected: float
    expected_p_value: float

    def to_rows(self) -> list[Sequence[Any]]:
        """Headings and one row, for CSV."""
        names = ["poi", "observed", "p_value", "error", "value", "expected", "expected_p_value"]
        return [names, [getattr(self, name) for name in names]]

    def __repr__(self) -> str:
        return f"<Significance of {self.poi}: {self.observed:.3f}σ, {self.expected:.3f}σ expected>"

    def tables(self) -> list[Table]:
        rows = [
            ("observed", f"{self.observed:.3f}σ", figure(self.p_value, self.error)),
            (f"expected at {self.value:g}", f"{self.expected:.3f}σ", figure(self.expected_p_value)),
        ]
        notes = [*method("q0", self.toys), *self.notes]
        return [Table(f"Significance of {self.poi}", ("", "significance", "p-value"), rows, notes)]
