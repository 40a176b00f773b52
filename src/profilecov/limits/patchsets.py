"""CLs and limits for every patch of a patchset."""

from collections.abc import Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy.special import ndtri

from profilecov.arrays import Array
from profilecov.display import Table
from profilecov.errors import InputError
from profilecov.intervals import Interval
from profilecov.likelihoods.building import with_model_options
from profilecov.likelihoods.compiled import CompiledLikelihood
from profilecov.likelihoods.many.fits import problem_tables
from profilecov.likelihoods.many.patches import Adjust, PatchedLikelihoods, run_patches
from profilecov.limits import testing
from profilecov.limits.results import EXPECTED, Toys, confidence, figure, is_simple, method, worded
from profilecov.limits.signal import Signal
from profilecov.limits.toys import BEYOND_TOYS, ToyPlan
from profilecov.results import Result

# Beyond this, how strongly a patch is excluded or allowed should not pull on a contour.
_MOST_SIGMAS = 8.0


@dataclass(frozen=True, eq=False, repr=False)
class LimitTable(Result):
    """For each patch, CLs at `poi` = `value` and the upper limits. What failed is NaN.

    Attributes
    ----------
    labels, coordinates, axes
        Each patch's name and its values in the patchset, and what those values are called.
    cls, expected_cls
        The observed CLs, and a row of the five expected, from −2σ to +2σ.
    observed, expected
        The same for the limits.
    cls_errors, errors, toys
        With toys, the statistical errors of `cls` and `observed`, and the record of the toys.
    problems
        What went wrong, by the name of the patch.
    allowed, expected_allowed
        For each patch, every allowed range, as `UpperLimit` has them.
    """

    poi: str
    value: float
    level: float
    test_stat: str
    labels: tuple[str, ...]
    axes: tuple[str, ...]
    coordinates: tuple[tuple[Any, ...], ...]
    cls: Array
    expected_cls: Array
    cls_errors: Array
    observed: Array
    expected: Array
    errors: Array
    toys: Toys | None
    problems: Mapping[str, str]
    allowed: tuple[tuple[Interval, ...], ...] = ()
    expected_allowed: tuple[tuple[tuple[Interval, ...], ...], ...] = ()
    asimov: bool = False

    @property
    def _is_simple(self) -> bool:
        return all(is_simple(ranges) for ranges in self.allowed if ranges)

    @property
    def excluded(self) -> Array:
        """Whether each patch is excluded at `value`."""
        return self.cls < self.level

    @property
    def sigmas(self) -> Array:
        """Φ⁻¹(1 − CLs), observed and then expected, which interpolates far better than CLs."""
        cls = np.column_stack([self.cls, self.expected_cls])
        return np.clip(-ndtri(np.minimum(cls, 1.0)), -_MOST_SIGMAS, _MOST_SIGMAS)

    @property
    def threshold(self) -> float:
        """The value of `sigmas` on the exclusion contour."""
        return float(-ndtri(self.level))

    def to_rows(self) -> list[Sequence[Any]]:
        """Headings and a row for each patch, for CSV."""
        headings = [
            f"{kind} {which}" for kind in ("CLs", "limit") for which in ("observed", *EXPECTED)
        ]
        columns = [self.cls, self.expected_cls, self.observed, self.expected]
        if self.toys:
            headings += ["CLs error", "limit error"]
            columns += [self.cls_errors, self.errors]
        cells = np.column_stack(columns).tolist()
        if not self._is_simple:
            headings += ["allowed"]
            cells = [
                [*row, worded(own, repr)] for row, own in zip(cells, self.allowed, strict=True)
            ]
        rows = zip(self.labels, self.coordinates, cells, strict=True)
        return [
            ["patch", *self.axes, *headings, "problem"],
            *([label, *at, *figures, self.problems.get(label)] for label, at, figures in rows),
        ]

    def __repr__(self) -> str:
        return f"<LimitTable of {len(self.labels)} patches, {self.excluded.sum()} excluded>"

    def _limit_cells(self, row: int) -> tuple[str, str]:
        if self._is_simple:
            return figure(self.observed[row], self.errors[row]), figure(self.expected[row, 2])
        return worded(self.allowed[row]), worded(self.expected_allowed[row][2])

    def tables(self) -> list[Table]:
        rows = [
            (
                label + "*" * bool(self.cls[row] < self.level),
                *(f"{at:g}" if isinstance(at, float) else str(at) for at in self.coordinates[row]),
                f"{self.cls[row]:.3g}".replace("nan", "-"),
                *self._limit_cells(row),
            )
            for row, label in enumerate(self.labels)
        ]
        notes = [
            f"* {self.excluded.sum()} of {len(rows)} patches are excluded at {self.poi} = "
            f"{self.value:g}, where CLs is given.",
            *method(self.test_stat, self.toys),
        ]
        kind = "Upper limits on" if self._is_simple else "Allowed values of"
        title = f"{kind} {self.poi} at {confidence(self.level)}"
        headings = ("patch", *self.axes, "CLs", "observed", "expected")
        return [Table(title, headings, rows, notes, whole=True), *problem_tables(self.problems)]


class _Row(NamedTuple):
    """`cls` and `limits` each hold the observed value, the five expected, and the error."""

    poi: str | None = None
    cls: Sequence[float] = (np.nan,) * 7
    limits: Sequence[float] = (np.nan,) * 7
    allowed: tuple[tuple[Interval, ...], ...] = ((),) * 6
    failed: int = 0
    problem: str | None = None


@with_model_options
def upper_limits(
    source: Any,
    patchset: Any,
    *,
    poi: str | None = None,
    value: float = 1.0,
    level: float = 0.05,
    test_stat: str = "qtilde",
    toys: int | None = None,
    seed: int | None = None,
    adjust: Adjust | None = None,
    executor: Executor | None = None,
    progress: bool = False,
    **options: Any,
) -> LimitTable:
    """`hypotest` and `upper_limit` for every patch. A patch that fails is reported in its row.

    Parameters
    ----------
    source, patchset, adjust, executor, progress, **options
        As for `fit_many`.
    poi, value, level, test_stat, toys, seed
        As for `hypotest` and `upper_limit`.

    Examples
    --------
    >>> table = pc.upper_limits("examples/background.json", "examples/patchset.json")
    >>> table
    <LimitTable of 20 patches, 9 excluded>
    """
    value, plan = testing.checked_value(value), testing.toy_plan(toys, seed, executor, False)
    level, test_stat = testing.checked_level(level, plan), testing.checked_statistic(test_stat)
    if value < 0:
        raise InputError(f"A table of patches is tested at zero or above, not at {value:g}.")
    patched = PatchedLikelihoods(source, patchset, **options)

    def assemble(outcomes: dict[str, Any]) -> LimitTable:
        rows = {
            name: _Row(problem=row) if isinstance(row, str) else row
            for name, row in outcomes.items()
        }
        cls = np.array([row.cls for row in rows.values()])
        limits = np.array([row.limits for row in rows.values()])
        failed = sum(row.failed for row in rows.values())
        return LimitTable(
            next((row.poi for row in rows.values() if row.poi), poi or "the signal strength"),
            value,
            level,
            test_stat,
            tuple(rows),
            tuple(patched.labels),
            tuple(tuple(patched.values[name]) for name in rows),
            cls[:, 0],
            cls[:, 1:6],
            cls[:, 6],
            limits[:, 0],
            limits[:, 1:6],
            limits[:, 6],
            Toys(plan.count, plan.seed, failed) if plan else None,
            {name: row.problem for name, row in rows.items() if row.problem},
            tuple(row.allowed[0] for row in rows.values()),
            tuple(row.allowed[1:] for row in rows.values()),
            patched.asimov,
        )

    # With toys a patch takes long, so the executor shares out its toys and not the patches.
    compute = partial(_row, poi, value, level, test_stat, plan)
    return run_patches(patched, compute, assemble, adjust, None if plan else executor, progress)


def _row(
    poi: str | None,
    value: float,
    level: float,
    test_stat: str,
    plan: ToyPlan | None,
    likelihood: CompiledLikelihood,
) -> _Row:
    signal = Signal(likelihood, poi)
    limit, asymptotics, by_toys = testing.limit_of(signal, test_stat, level, plan, also=[value])
    limits, allowed = (
        (limit.observed, *limit.expected, limit.error),
        (limit.allowed, *limit.expected_allowed),
    )
    if asymptotics.fits.side < 0 < value:
        raise InputError(
            f"The bounds of '{limit.poi}' allow no positive value. Give value (--value) 0."
        )
    if not plan:
        (cls,), (expected,) = asymptotics.cls(np.array([value]))
        return _Row(limit.poi, (cls, *expected, 0.0), limits, allowed)
    test = testing.toy_test(asymptotics.fits, value, plan)
    failed = sum(each.toys.failed for each in (test, limit) if each.toys)
    problem = BEYOND_TOYS if by_toys and by_toys.is_beyond_toys else None
    return _Row(limit.poi, (test.cls, *test.expected, test.error), limits, allowed, failed, problem)
