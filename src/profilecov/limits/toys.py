"""CLs from pseudo-experiments, and the ranges that it allows.

The toys are a parametric bootstrap: they are thrown at the conditional fits of the observed data,
auxiliary data included, as in the LHC's procedure for the Higgs search (ATL-PHYS-PUB-2011-011).
Each tail probability is the share of toys with q ≥ q_observed.
"""

import math
from collections.abc import Callable
from concurrent.futures import Executor
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from profilecov.arrays import Array
from profilecov.errors import FitError, naming
from profilecov.fitting.nearest import as_if_minimum
from profilecov.fitting.objective import Minimum
from profilecov.intervals import Interval
from profilecov.likelihoods.compiled import CompiledLikelihood
from profilecov.likelihoods.many.jobs import Interrupted, Lost, run_chunks
from profilecov.likelihoods.many.toys import afresh, distinct, throw, toy_chunks
from profilecov.limits.asymptotic import Allowed
from profilecov.limits.formulas import QUANTILES
from profilecov.limits.results import ClsCurve, Toys
from profilecov.limits.signal import SignalFits

Outcome = TypeVar("Outcome")

# Statistics closer than this differ only by the fits' rounding, and are tied.
_TIE = 1e-7
BEYOND_TOYS = (
    "No background toy has as large a deficit as the data. CLs is that of the largest deficit "
    "among them, and the true one is likely lower. Throw more toys."
)
# Between two steps ln CLs is a straight line to within the error of some thousand toys.
_GRID_RATIO = 1.2
# Toys do not move an end by a factor of a thousand, unless they find none.
_MOST_STEPS = 40
# With fewer toys than this in the tail that decides it, a limit is off by tens of percent.
_FEW_TOYS = 5


@dataclass(frozen=True)
class ToyPlan:
    """How many toys to throw under each hypothesis, with which seed, and where to fit them."""

    count: int
    seed: int
    executor: Executor | None = None
    progress: bool = False


@dataclass(frozen=True, eq=False)
class Distributions:
    """The observed statistic, and the sorted ones of toys with signal and without."""

    observed: float
    signal: Array
    background: Array
    toys: Toys

    @staticmethod
    def tail(statistics: Array, q: Any) -> Any:
        """The share of the toys whose statistic is at least q."""
        below = np.searchsorted(statistics, q * (1 - _TIE) - _TIE)
        return (len(statistics) - below) / len(statistics)

    @staticmethod
    def tail_error(statistics: Array, share: float) -> float:
        """The binomial error of a share. An empty tail is as uncertain as one of a single toy."""
        count = len(statistics)
        return math.sqrt(max(share * (1 - share), (share < 1) / count) / count)

    @property
    def is_beyond_toys(self) -> bool:
        """Whether no background toy is as extreme as the data."""
        return not self.tail(self.background, self.observed)

    def tails(self) -> tuple[float, float]:
        """CLs+b and CLb. Beyond the toys they are those of the last, whose ratio is no lower."""
        q = self.background[-1] if self.is_beyond_toys else self.observed
        signal, background = (self.tail(each, q) for each in (self.signal, self.background))
        return float(signal), float(background)

    def cls(self) -> tuple[float, float]:
        """CLs and its statistical error."""
        clsb, clb = self.tails()
        errors = self.tail_error(self.signal, clsb), self.tail_error(self.background, clb)
        return min(clsb / clb, 1.0 if self.is_beyond_toys else math.inf), math.hypot(
            errors[0], errors[1] * clsb / clb
        ) / clb

    def expected_cls(self) -> Array:
        """The five quantiles of CLs among the background's toys."""
        q = self.background
        return np.quantile(self.tail(self.signal, q) / self.tail(q, q), QUANTILES)


@dataclass(frozen=True, eq=False)
class _ToyStatistics:
    """Computes the statistics of toys. `truths` has a row with signal, and one without."""

    likelihood: CompiledLikelihood
    near: Minimum
    index: int
    truths: Array
    discovery: bool
    direction: int
    seed: int

    def __call__(self, numbers: range) -> Array:
        """A row of statistics for each hypothesis; NaN where a fit failed."""
        thrown = [throw(self.likelihood, self.truths[h], numbers, self.seed, h) for h in (0, 1)]
        (first, in_first), (second, in_second) = map(distinct, thrown)
        truths = np.repeat(self.truths, [len(first), len(second)], axis=0)
        q = self._statistics(np.concatenate([first, second]), truths)
        return np.array([q[in_first], q[len(first) + in_second]])

    def _statistics(self, data: Array, truths: Array) -> Array:
        tested, side = (self.truths[1], -1) if self.discovery else (self.truths[0], 1)
        value, near, side = tested[self.index], afresh(self.near), side * self.direction

        def refit(held: list[int], starts: Array, data: Array) -> Any:
            values = np.full((len(data), len(held)), value)
            return self.likelihood.refit(near, np.array(held), values, starts=starts, data=data)

        held = refit([self.index], np.tile(tested, (len(data), 1)), data)
        q, possible = np.where(np.isnan(held.nll), np.nan, 0.0), np.isfinite(held.nll)
        # The slope tells on which side μ̂ lies. On one side the statistic is zero by definition.
        # But the slope says nothing of another minimum, which formulas and systematics can make.
        counts = side * held.gradient[:, self.index] > 0
        unsure = possible & ~counts
        counts[unsure] = self.likelihood.are_suspect(near, held.x[unsure], data[unsure])
        rows = np.isinf(held.nll) | (possible & counts)
        if rows.any():
            starts = np.where(possible[:, None], held.x + truths - tested, truths)
            free = refit([], starts[rows], data[rows])
            with np.errstate(invalid="ignore"):
                rises = np.maximum(2 * (held.nll[rows] - free.nll), 0.0)
            rises[side * (free.x[:, self.index] - value) > 0] = 0.0
            q[rows] = np.where(np.isfinite(free.nll), rises, np.nan)
        return q


def distributions(
    fits: SignalFits, value: float, plan: ToyPlan, conclude: Callable[[Distributions], Outcome]
) -> Outcome:
    """Throw toys at the best fits with μ = `value` and μ = 0, and `conclude` from them."""
    truths, nlls = fits.hypotheses(value, fits.null)
    for strength, nll in zip((value, fits.null), nlls, strict=True):
        fits.require_possible(strength, nll)
    discovery = fits.test_stat == "q0"
    observed = fits.statistic(fits.null, nlls[1]) if discovery else fits.statistic(value, nlls[0])
    likelihood = fits.likelihood.detached()
    near = fits.best
    if likelihood.may_turn:  # The best fit may lie where a formula is flat, which guides no fit.
        near = as_if_minimum(likelihood.objective, likelihood.settings, truths[0])
    task = _ToyStatistics(
        likelihood, near, fits.index, truths, discovery, fits.direction, plan.seed
    )

    def assemble(done: list[tuple[range, Any]]) -> Outcome:
        lost = [q.problem for _, q in done if isinstance(q, Lost)]
        q = np.hstack(
            [np.full((2, len(chunk)), np.nan) if isinstance(q, Lost) else q for chunk, q in done]
        )
        signal, background = (np.sort(row[~np.isnan(row)]) for row in q)
        if not (len(signal) and len(background)):
            with naming(fits.likelihood.label):
                raise FitError(" ".join(["No toy could be fitted.", *lost[:1]]))
        toys = Toys(q.shape[1], plan.seed, int(np.isnan(q).sum()))
        return conclude(Distributions(observed, signal, background, toys))

    chunks = toy_chunks(likelihood, plan.count)
    return run_chunks(task, chunks, assemble, plan.executor, plan.progress)


class ToyLimits:
    """Toys on a geometric grid in the distance from the middle of a range, or from no signal.

    They are thrown only at the steps that lead from each asymptotic end to the true one.

    Attributes
    ----------
    error
        The statistical error of the last end of the observed ranges.
    is_beyond_toys
        Whether an observed end rests on a point at which no background toy is like the data.
    """

    def __init__(self, level: float, plan: ToyPlan) -> None:
        self._level, self._plan = level, plan
        self.error, self.is_beyond_toys = 0.0, False
        self._points: dict[float, tuple[Array, float, int, bool]] = {}
        self._anchors: dict[tuple[float, bool], float] = {}

    def allowed(self, fits: SignalFits, guesses: Allowed) -> Allowed:
        """The ranges on one side, given the asymptotic ones."""
        try:
            return [
                tuple(filter(None, (self._range(fits, band, guess) for guess in ranges)))
                for band, ranges in enumerate(guesses)
            ]
        except Interrupted:
            raise Interrupted from None  # The toys of one grid point are no part of a limit.

    @property
    def curve(self) -> ClsCurve:
        """CLs at every value that has toys."""
        values = sorted(self._points)
        table = np.reshape([self._points[value][0] for value in values], (-1, 6))
        errors = np.array([self._points[value][1] for value in values])
        return ClsCurve(np.array(values), table[:, 0], table[:, 1:], errors)

    @property
    def toys(self) -> Toys:
        """The record of all the toys."""
        failed = sum(failed for _, _, failed, _ in self._points.values())
        return Toys(self._plan.count, self._plan.seed, failed)

    def notes(self) -> list[str]:
        """What this many toys cannot resolve."""
        notes = [BEYOND_TOYS] * self.is_beyond_toys
        if self._plan.count < (needed := math.ceil(_FEW_TOYS / (self._level * QUANTILES[0]))):
            notes.append(f"The lowest expected limit is rough with fewer than {needed} toys.")
        return notes

    def _range(self, fits: SignalFits, band: int, guess: Interval) -> Interval | None:
        """The range by toys; None if they exclude all of it."""
        ends = [guess.lower, guess.upper]
        starts_at_zero = 0 in ends and not fits.null
        for side, is_cut in enumerate([guess.lower_bound, guess.upper_bound]):
            end, other = (guess.upper, guess.lower) if side else (guess.lower, guess.upper)
            if is_cut or not 0 < abs(end) < math.inf:
                continue
            middle = (
                (end + other) / 2 if math.isfinite(other) else end + math.copysign(end / 2, other)
            )
            found = self._end(fits, band, 0.0 if starts_at_zero else middle, end)
            if found is None and not starts_at_zero:
                return None
            ends[side] = found or 0.0
        return guess._replace(lower=ends[0], upper=ends[1])

    def _end(self, fits: SignalFits, band: int, middle: float, guess: float) -> float | None:
        """Where CLs falls to the level on the way out from `middle`; None if it starts below."""
        anchor = self._anchors.setdefault((middle, guess > middle), guess - middle)
        bounds = fits.settings.lower[fits.index], fits.settings.upper[fits.index]

        def at(step: int) -> float:
            value = float(np.clip(middle + anchor * _GRID_RATIO**step, *bounds))
            if value not in self._points:
                self._points[value] = distributions(fits, value, self._plan, _summary)
            return value

        step = round(math.log((guess - middle) / anchor, _GRID_RATIO))
        direction = 1 if self._points[at(step)][0][band] > self._level else -1
        for _ in range(_MOST_STEPS):
            inner, outer = map(at, sorted([step, step := step + direction]))
            (allowed, inner_error, _, _), (excluded, outer_error, _, is_beyond) = (
                self._points[inner],
                self._points[outer],
            )
            if inner == outer and direction > 0:
                return outer
            if allowed[band] > self._level >= excluded[band]:
                share, slope = _crossing(allowed[band], excluded[band], self._level)
                if band == 0:
                    error = (1 - share) * inner_error + share * outer_error
                    self.error = float(error / slope * abs(outer - inner))
                    self.is_beyond_toys |= is_beyond
                return float(inner + share * (outer - inner))
        return math.copysign(math.inf, anchor) if direction > 0 else None


def _summary(found: Distributions) -> tuple[Array, float, int, bool]:
    cls, error = found.cls()
    return np.array([cls, *found.expected_cls()]), error, found.toys.failed, found.is_beyond_toys


def _crossing(allowed: float, excluded: float, level: float) -> tuple[float, float]:
    """At what share of a step CLs falls to `level`, and by how much it falls per step there."""
    if not excluded:
        return 1 - level / allowed, allowed
    fall = math.log(allowed / excluded)
    return math.log(allowed / level) / fall, level * fall
