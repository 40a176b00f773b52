"""The fits on which every test of a signal strength rests."""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from profilecov.errors import FitError, InputError, listing, naming
from profilecov.fitting.minimum import Minima
from profilecov.fitting.preconditioner import Preconditioner
from profilecov.fitting.threads import numerics
from profilecov.gaussian.arrays import Array
from profilecov.inference.fittable import Fittable
from profilecov.inference.limits.models import tested_model

_LOWER = 1e-6
_FAR = 50.0  # The rise of −ln L at 10σ.
_FEW_EVENTS = 5.0
_OUT_OF_REACH = (
    "A formula has no value there, or cannot reach it within its parameters' bounds. A test needs "
    "every value from zero, which stands for no signal. Choose another parameter with poi (--poi), "
    "widen the bounds, or take an interval from Profile."
)


class SignalFits:
    """A likelihood with its signal strength μ, the best fit, and fits at given values of μ.

    The statistic decides μ's range. For q̃ and q₀ it starts at zero. For q̃ and q it has no upper
    end, which could only cut a limit short. For q it has no lower end either, if only yields limit
    it: the fit keeps those positive.
    """

    def __init__(self, likelihood: Fittable, poi: str | None, test_stat: str) -> None:
        likelihood = likelihood.measuring(poi)
        self.model = tested_model(likelihood)
        indices = likelihood.choose(poi)
        if len(indices) > 1:
            raise InputError(
                "A test has one parameter of interest. Choose one of "
                f"{listing(likelihood.names[index] for index in indices)} with poi (--poi)."
            )
        self.likelihood, self.test_stat, self.index = likelihood, test_stat, indices[0]
        self.name = likelihood.names[self.index]
        given = likelihood.settings
        lower, upper = given.lower.copy(), given.upper.copy()
        lower[self.index] = min(lower[self.index], 0.0) if test_stat == "q" else 0.0
        if test_stat == "q" and self.model.is_plain:
            lower[self.index] = -math.inf
        if test_stat != "q0" or upper[self.index] <= 0:
            upper[self.index] = math.inf
        inits = given.inits.copy()
        inits[self.index] = max(inits[self.index], lower[self.index])
        self.settings = replace(given, inits=inits, lower=lower, upper=upper)
        self.best = likelihood.minimize(self.settings)

    @property
    def best_fit(self) -> float:
        """μ̂."""
        return float(self.best.x[self.index])

    def rough_error(self) -> float:
        """μ's profiled error, as a first guess. Where the likelihood is flat it is merely large."""
        free, widths = ~self.settings.fixed, self.model.widths
        with numerics():
            column = Preconditioner.of(self.best, free, widths).columns(np.array([self.index]))
        variance = float(column[self.index, 0])
        return math.sqrt(variance) if 0 < variance < math.inf else 1.0

    def at(
        self,
        values: Sequence[float],
        other_data: Array | None = None,
        other_values: Sequence[float] = (),
        starts: Array | None = None,
        *,
        rough: bool = False,
    ) -> Minima:
        """Fit the observed data at `values` of μ, and in the same call other data at theirs.

        A `rough` fit may fail, or end in a local minimum.
        """
        held = [*values, *other_values]
        how: dict[str, Any] = {"starts": starts, "settings": self.settings, "search": not rough}
        found = self.model.refit(self.best, self.index, (values, other_values), other_data, **how)
        if not rough and (failed := np.flatnonzero(np.isnan(found.nll))).size:
            with naming(self.likelihood.label):
                row = int(failed[0])
                problem = found.problems[row]
                if not self.model.is_defined(self._with(self.best.x, held[row])):
                    problem = _OUT_OF_REACH
                raise FitError(f"With '{self.name}' at {held[row]:.4g}: {problem}")
        if (lower := found.nll[: len(values)] < self.best.nll - _LOWER).any():
            start = found.x[np.flatnonzero(lower)[found.nll[: len(values)][lower].argmin()]]
            self.best = self.likelihood.minimize(replace(self.settings, inits=start))
        return found

    def hypotheses(self, *values: float) -> tuple[Array, Array]:
        """The parameters and −ln L that fit the observed data best at each of these μ."""
        x, nll = np.tile(self.best.x, (len(values), 1)), np.full(len(values), self.best.nll)
        if rows := [row for row, value in enumerate(values) if value != self.best_fit]:
            found = self.at([values[row] for row in rows])
            x[rows], nll[rows] = found.x, found.nll
        # So far from the best fit minima abound, and the model's own start may lead to a lower one.
        for row in np.flatnonzero(np.isfinite(nll) & (nll > self.best.nll + _FAR)).tolist():
            with suppress(FitError):
                cold = self.likelihood.minimize(self.settings.fixing([self.index], [values[row]]))
                if cold.nll < nll[row]:
                    x[row], nll[row] = cold.x, cold.nll
        return x, nll

    def require_possible(self, value: float, nll: float) -> None:
        """Refuse to generate data under a hypothesis that the observed data rule out entirely."""
        if math.isinf(nll):
            with naming(self.likelihood.label):
                raise FitError(
                    f"With '{self.name}' at {value:g}, a bin with events has no expected yield, so "
                    "nothing can be expected of that hypothesis. Give the bin a background."
                )

    def statistic(self, value: float, nll: float) -> float:
        """The observed test statistic, from the fit at μ = `value`."""
        if self.test_stat != "q0" and value <= self.best_fit:
            return 0.0
        return max(2 * float(nll - self.best.nll), 0.0)

    def notes(self, largest: float = -math.inf) -> list[str]:
        """How μ's bounds bear on a result that reaches up to `largest`."""
        given, index, name = self.likelihood.settings, self.index, self.name
        notes = []
        if self.test_stat == "qtilde" and given.lower[index] < 0 == self.best_fit:
            notes.append(
                f"The data prefer a negative '{name}', which q̃ counts as zero. The test statistic "
                "q lets it fall below zero."
            )
        if self.test_stat == "q" and self.best_fit == self.settings.lower[index]:
            notes.append(
                f"'{name}' is best fitted on its lower bound, which q assumes it never reaches. "
                "Widen the bound, or use the test statistic qtilde."
            )
        elif self.test_stat == "q" and self.best_fit < 0 and self.best.edges:
            notes.append(
                f"'{name}' falls until a yield is zero, which q assumes it never does. Use the "
                "test statistic qtilde."
            )
        elif self.test_stat == "q" and self.best_fit < given.lower[index]:
            notes.append(f"The lower bound of '{name}', {given.lower[index]:g}, was lifted.")
        if self.best_fit == self.settings.upper[index]:
            notes.append(f"'{name}' is best fitted on its upper bound, which lowers the result.")
        elif largest > given.upper[index]:
            notes.append(f"The upper bound of '{name}', {given.upper[index]:g}, was lifted.")
        return notes

    def _with(self, x: Array, value: float) -> Array:
        return np.where(np.arange(len(x)) == self.index, value, x)

    def few_events(self, x: Array, value: float) -> list[str]:
        """A note if the bins that are sensitive to a signal of `value` have little background."""
        background, total = (self.model.yields(self._with(x, mu)) for mu in (0.0, value))
        weights = (total - background) ** 2 / (np.abs(total) + np.abs(background) + 1e-300)
        if not weights @ background < _FEW_EVENTS * weights.sum():
            return []
        typical = weights @ background / weights.sum()
        return [
            f"The sensitive bins expect only about {typical:.2g} background events, so the "
            "asymptotic formulas are rough. Check the result with toys."
        ]
