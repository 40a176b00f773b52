"""The distributions of a test statistic from toys."""

import math
from collections.abc import Callable
from concurrent.futures import Executor
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from profilecov.arrays import Array
from profilecov.errors import FitError, naming
from profilecov.fitting.minimum import Minimum
from profilecov.fitting.nearest import as_if_minimum
from profilecov.inference.likelihoods.compiled import CompiledLikelihood
from profilecov.inference.limits.formulas import QUANTILES
from profilecov.inference.limits.results import Toys
from profilecov.inference.limits.signal import SignalFits
from profilecov.inference.many.jobs import Lost, run_chunks
from profilecov.inference.many.toys import afresh, distinct, throw, toy_chunks

Result = TypeVar("Result")

# Statistics closer than this differ only by the fits' rounding, and are tied.
_TIE = 1e-7
BEYOND_TOYS = (
    "No background toy has as large a deficit as the data. CLs is that of the largest deficit "
    "among them, and the true one is likely lower. Throw more toys."
)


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
class _ToyFitter:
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
    fits: SignalFits, value: float, plan: ToyPlan, conclude: Callable[[Distributions], Result]
) -> Result:
    """Throw toys at the best fits with μ = `value` and μ = 0, and `conclude` from them."""
    truths, nlls = fits.hypotheses(value, fits.null)
    for strength, nll in zip((value, fits.null), nlls, strict=True):
        fits.require_possible(strength, nll)
    discovery = fits.test_stat == "q0"
    observed = fits.statistic(fits.null, nlls[1]) if discovery else fits.statistic(value, nlls[0])
    assert isinstance(fits.likelihood, CompiledLikelihood)
    likelihood = fits.likelihood.detached()
    near = fits.best
    if likelihood.may_turn:  # The best fit may lie where a formula is flat, which guides no fit.
        near = as_if_minimum(likelihood.objective, likelihood.settings, truths[0])
    task = _ToyFitter(likelihood, near, fits.index, truths, discovery, fits.direction, plan.seed)

    def assemble(done: list[tuple[range, Any]]) -> Result:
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
