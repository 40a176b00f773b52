"""The fits behind the profile likelihood ratio q(μ) = −2 ln [L(μ, θ̂(μ)) / L(μ̂, θ̂)].

The test statistics q̃, q and q₀ differ in the range of μ̂, and in the side on which they are zero.
They are those of Cowan, Cranmer, Gross and Vitells, arXiv:1007.1727, section 2.
"""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from profilecov.arrays import Array
from profilecov.errors import FitError, InputError, listing, naming
from profilecov.fitting.objective import Minima, Minimum
from profilecov.histfactory.description import Asimov
from profilecov.likelihoods.defined import measuring
from profilecov.likelihoods.fittable import Fittable, asimov_point
from profilecov.profiles.minima import KnownMinima, ProfilePoints

_FAR = 50.0  # The rise of −ln L at 10σ.
# In reaches. Even 1/√L has then come within a thousandth of a σ of its end.
_AS_GOOD_AS_INFINITE = 1e8
# A share of a yield or of a formula, and a number of events, that no test can tell from none.
_NO_SHARE, _NO_EVENTS = 1e-6, 1e-9
# Beside zero in any unit that a coefficient may have.
_BESIDE_ZERO = 1e-30
_OUT_OF_REACH = (
    "A formula has no value there, or cannot reach it within its parameters' bounds. A test needs "
    "every value from zero, which stands for no signal. Choose another parameter with poi (--poi), "
    "widen the bounds, or take an interval from Profile."
)


class Signal:
    """A likelihood with the parameter μ that is tested.

    Attributes
    ----------
    null
        The size of μ that stands for no signal: zero or, for a mass scale, one as good as infinite.
    sides
        The signs that μ can take. A coefficient of a formula may have both.
    """

    def __init__(self, likelihood: Fittable, poi: str | None) -> None:
        given, likelihood = likelihood, measuring(likelihood, poi)
        indices = likelihood.choose(poi)
        if len(indices) > 1:
            raise InputError(
                "A test has one parameter of interest. Choose one of "
                f"{listing(likelihood.names[index] for index in indices)} with poi (--poi)."
            )
        self.likelihood: Any = likelihood
        self.index, self.name = indices[0], likelihood.names[indices[0]]
        link, scales, settings = likelihood.formulas, likelihood.coefficients, likelihood.settings
        self.is_coefficient = bool(
            link
            and scales
            and self.index in link.inputs
            and scales.sensitivities[link.outputs].any()
        )
        self.sides: tuple[int, ...] = (1,)
        if self.is_coefficient and settings.lower[self.index] < 0:
            self.sides = (-1, 1) if settings.upper[self.index] > 0 else (-1,)
        self.null = self._far_null() if self.is_coefficient else 0.0
        if (asimov := likelihood.asimov) and asimov.values and not self._is_set(given, asimov):
            self.likelihood = self._without_signal(asimov)

    def _far_null(self) -> float:
        """For a parameter like a mass scale, a size that is as good as infinite and no signal.

        Its formulas level off, and either have no value at zero or vanish only far out. For any
        other parameter this is zero.
        """
        likelihood, start = self.likelihood, self.likelihood.settings.inits
        is_defined = likelihood.is_defined(self.at_strength(start, 0.0))
        if is_defined and not all(map(self.vanishes_at, self.sides)):
            return 0.0
        reach = likelihood.coefficients.reaches[self.index]
        for far in reach * _AS_GOOD_AS_INFINITE ** np.arange(1, 5):  # A low power needs more.
            points = (self.at_strength(start, self.sides[-1] * times * far) for times in (1, 10))
            here, there = map(likelihood.yields, points)
            if np.isfinite(here).all() and np.allclose(here, there, _NO_SHARE, _NO_EVENTS):
                return float(far)
        return 0.0

    def vanishes_at(self, side: int) -> bool:
        """Whether the formulas that a coefficient moves vanish far out on one side, not at zero."""
        link, scales = self.likelihood.formulas, self.likelihood.coefficients
        x = np.repeat(self.likelihood.settings.inits[:, None], 2, 1)
        x[self.index] = 0.0, side * _AS_GOOD_AS_INFINITE * scales.reaches[self.index]
        near, far = np.abs(link.functions.values(x[link.inputs])).T
        moved = (near != far) & (scales.sensitivities[link.outputs] > 0)
        return bool(moved.any() and np.all(far[moved] < _NO_SHARE * near[moved]))

    def _is_set(self, given: Any, asimov: Asimov) -> bool:
        """Whether a user has said how much signal the Asimov data have."""
        if self.name not in given.names:
            return any(given.names[i] in asimov.chosen for i in given.formulas.inputs)
        if self.name not in asimov.started or self.name in asimov.chosen:
            return self.name in asimov.chosen
        # A start that a pole or a root at zero demands says nothing of the signal.
        x = given.settings.inits
        beside = (self.at_strength(x, at) for at in (0.0, -_BESIDE_ZERO, _BESIDE_ZERO))
        return not self.is_coefficient or all(map(given.is_defined, beside))

    def _without_signal(self, asimov: Asimov) -> Any:
        likelihood, index = self.likelihood, self.index
        x = asimov_point(likelihood, asimov)
        x[index] = self.sides[-1] * self.null
        if self.name not in (asimov.values or {}) and likelihood.untied is not likelihood:
            # Only the parameters of the formula move, to where it gives zero.
            held = np.setdiff1d(np.arange(len(x)), likelihood.formulas.inputs)
            self.require_within(self.null, likelihood.settings)
            x = likelihood.minimize(likelihood.settings.fixing(held, x[held], start=x)).x
        values = dict(zip(likelihood.names, x.tolist(), strict=True))
        return likelihood.with_asimov(asimov._replace(values=values))

    def at_strength(self, x: Array, value: float) -> Array:
        """The parameters x with μ at a value."""
        return np.where(np.arange(len(x)) == self.index, value, x)

    def require_within(self, value: float, settings: Any) -> None:
        """Refuse a value of μ that its formula does not reach."""
        if not settings.lower[self.index] <= value <= settings.upper[self.index]:
            raise self.failure(value, _OUT_OF_REACH)

    def failure(self, value: float, problem: str) -> FitError:
        """The error for a fit at one value of μ."""
        label = self.likelihood.label
        return FitError(
            f"{label}: " * bool(label) + f"With '{self.name}' at {value:.4g}: {problem}"
        )

    def side_of(self, value: float) -> int:
        """The side on which a value is tested."""
        if value < 0 and -1 not in self.sides:
            raise InputError(
                f"The signal strength must be a number, zero or above, not {value!r}. Only a "
                "coefficient of a formula can be tested below zero, if its bounds allow that."
            )
        return -1 if value < 0 else 1


class SignalFits:
    """The best fit on one `side` of zero, and fits at given values of μ there.

    The statistic decides μ's range. For q̃ and q₀ it starts at no signal. For q it goes on past
    that, without end if only yields limit it: the fit keeps those positive. The model's outer bound
    could only cut a result short, and is lifted. Where a formula turns, though, it may be there to
    keep one solution. It then stays, unless `reach` or the best fit comes up to it.

    Attributes
    ----------
    null, direction
        The value of μ without signal, and the sign of a step from there towards more signal.
    """

    def __init__(self, signal: Signal, test_stat: str, side: int = 1, reach: float = 0.0) -> None:
        self.signal, self.test_stat, self.side = signal, test_stat, side
        self.index, self.name, self.null = signal.index, signal.name, side * signal.null
        self.direction = -side if signal.null else side
        given = signal.likelihood.settings
        inner, outer = side * np.array([given.lower[self.index], given.upper[self.index]])[::side]
        if signal.null:
            inner, outer = max(inner, 0.0), math.inf
        elif test_stat == "q":
            inner = -math.inf if signal.likelihood.holds_beyond_bounds else min(inner, 0.0)
        else:
            inner = 0.0
        is_kept = side < 0 or (signal.likelihood.may_turn and outer > 0)
        self._fit_within(inner, outer if is_kept and reach < outer else math.inf)
        if side > 0 and self.best_fit >= outer == self.settings.upper[self.index]:
            self._fit_within(inner, math.inf)

    def _fit_within(self, inner: float, outer: float) -> None:
        likelihood, index = self.signal.likelihood, self.index
        inits, lower, upper, fixed = (array.copy() for array in vars(likelihood.settings).values())
        lower[index], upper[index] = sorted([self.side * inner + 0.0, self.side * outer])
        settings = replace(likelihood.settings, inits=inits, lower=lower, upper=upper, fixed=fixed)
        self.settings = settings = likelihood.confined(settings, index)
        self.signal.require_within(self.null, settings)
        if self.signal.null:
            inits[index] = self.side * abs(inits[index])
        inits[index] = settings.clip(inits)[index]
        self.likelihood: Any = likelihood.with_settings(settings)
        self.known = KnownMinima(self.likelihood, self.likelihood.minimize())

    @property
    def best(self) -> Minimum:
        """The best fit."""
        return self.known.best

    @property
    def best_fit(self) -> float:
        """μ̂."""
        return float(self.best.x[self.index])

    def at(
        self,
        values: Sequence[float] | Array,
        other_data: Array | None = None,
        other_values: Sequence[float] | Array = (),
        starts: Array | None = None,
        *,
        rough: bool = False,
    ) -> tuple[ProfilePoints, Minima]:
        """Fit the observed data at `values` of μ, and in the same call other data at theirs.

        A `rough` fit may fail, stop short or end in a local minimum. If a fit ends below the
        best one, that moves, and the rises are from the new one.
        """
        held, count, index = [*values, *other_values], len(values), np.array([self.index])
        data = None
        if len(other_values):
            data = np.repeat([self.likelihood.data, other_data], [count, len(other_values)], 0)
        found = self.likelihood.refit(
            self.best, index, np.c_[held], starts=starts, search=not rough, data=data, rough=rough
        )
        own, others = found.rows(np.arange(count)), found.rows(np.arange(count, len(held)))
        if rough:
            return ProfilePoints.of(own, index, self.best.nll), others
        own, before = self.known.continued(own, index, np.reshape(values, (-1, 1))), self.best
        points = ProfilePoints.of(own, index, before.nll)
        for row in np.flatnonzero(np.isnan(np.append(points.rises, others.nll)))[:1].tolist():
            is_defined = self.likelihood.is_defined(self.signal.at_strength(self.best.x, held[row]))
            raise self.signal.failure(
                held[row], found.problems[row] if is_defined else _OUT_OF_REACH
            )
        self.known.learn_from(points)
        self.known = self.known.at_lowest()
        return replace(points, rises=points.rises + 2 * (before.nll - self.best.nll)), others

    def hypotheses(self, *values: float) -> tuple[Array, Array]:
        """The parameters and −ln L that fit the observed data best at each of these μ."""
        x, nll = np.tile(self.best.x, (len(values), 1)), np.full(len(values), self.best.nll)
        if rows := [row for row, value in enumerate(values) if value != self.best_fit]:
            found, _ = self.at([values[row] for row in rows])
            x[rows], nll[rows] = found.x, self.best.nll + found.rises / 2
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

    def counts(self, values: Array | float) -> Array:
        """Whether these μ have more signal than the best fit. For the others q̃ and q are zero."""
        return self.direction * (np.asarray(values) - self.best_fit) > 0

    def statistic(self, value: float, nll: float) -> float:
        """The observed test statistic, from the fit at μ = `value`."""
        is_zero = self.test_stat != "q0" and not self.counts(value)
        return 0.0 if is_zero else max(2 * float(nll - self.best.nll), 0.0)
