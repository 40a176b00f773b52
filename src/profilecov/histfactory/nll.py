"""The HistFactory negative log-likelihood on given data, with its derivatives.

    −ln L = Σ_bins (ν − n ln ν + ln n!) + the normal and Poisson constraint terms

See Cranmer et al., CERN-OPEN-2012-016. It is written once, for many fits: the last axis of every
array counts them.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
from scipy.special import gammaln, xlogy

from profilecov.arrays import Array
from profilecov.fitting.hessian import Hessian
from profilecov.fitting.objective import Objective, Point, Points
from profilecov.fitting.settings import of_fits
from profilecov.histfactory.coefficients import Coefficients
from profilecov.histfactory.derived import Ties
from profilecov.histfactory.model import Model
from profilecov.histfactory.rates import Yields

# The ν/n below which a Poisson term goes on as a parabola. That is 4σ off even for one event.
KNEE = 1e-4
# Minuit knows no limits on yields. A wall of this height keeps those of empty bins above −1e-5.
WALL = 1e5
# As a share of a rate's natural size, what rounding can take it below zero.
_NEGATIVE = -1e-12
# In a coefficient's units, how far inside the edge of a root its infinite slope is taken. For its
# sign that is too near to hide a minimum. The Hessian only guides, and should not be extreme.
_BESIDE_FOR_SIGN, _BESIDE_FOR_HESSIAN = 1e-10, 0.1
# The curvature along a coefficient costs an evaluation of the formulas, so many go without.
_MOST_RESCALED = 6

_Self = TypeVar("_Self", bound="Nll")
# A step may shrink a rate by this factor into the knee. One that does more has jumped the barrier.
_PLUNGE = 100
# The share of a step over which the yields' slope is differenced. It only corrects a trial step.
_TANGENT_STEP = 1e-6


@dataclass(frozen=True, eq=False)
class Nll(Objective):
    """−ln L less `constant`, its value for a model that matches every datum.

    Without the constant, differences keep their digits at any number of events.

    Attributes
    ----------
    auxdata, counts
        With a column for each fit, or one for all. The counts are those of the bins, then those
        of the Poisson constraints.
    knee
        Unless this is None, each Poisson term goes on as a parabola where its rate is tiny beside
        its count, so that it is finite everywhere.
    wall
        A term with no events gains wall × ν²/2 where its rate ν is negative.
    unguarded
        The terms with too few events to keep their own rate above zero.
    coefficients
        The scales of the parameters, which a fit of formulas needs.
    ties
        Further terms, if defined quantities are being measured.
    """

    model: Model
    auxdata: Array
    counts: Array
    knee: float | None = KNEE
    wall: float = 0.0
    unguarded: Array | None = None
    coefficients: Coefficients | None = None
    ties: Ties | None = None

    @classmethod
    def on(cls: type[_Self], model: Model, data: Array, **rest: Any) -> _Self:
        """The objective for checked data: one data set, or a row for each fit."""
        data = np.ascontiguousarray(np.atleast_2d(data).T)
        observed, auxdata = data[: model.bin_count], data[model.bin_count :]
        counts = np.concatenate([observed, auxdata[model.constraints.poisson.data]])
        return cls(model, auxdata, counts, **rest)

    def at(self, x: Array) -> "NllPoint":
        return NllPoint(self, x)

    def at_many(self, x: Array) -> "NllPoints":
        return NllPoints(self, x)

    def of_fits(self, fits: Array | int) -> "Nll":
        if self.counts.shape[1] == 1 and self.ties is None:
            return self
        fits = np.atleast_1d(fits)
        auxdata, counts = of_fits(self.auxdata, fits), of_fits(self.counts, fits)
        ties = self.ties and self.ties.of_fits(fits)
        return replace(self, auxdata=auxdata, counts=counts, ties=ties)

    def nudges(self, share: float) -> Array | None:
        """By quantity, how far aside a slope is taken where it is infinite."""
        if self.coefficients is None:
            return None
        return np.append(
            share * self.units, np.zeros(self.model.rates.layout.count - len(self.names))
        )

    def centred(self, x: Array) -> Array:
        return np.where(self.model.precisions[: len(x)] > 0, self.centres[: len(x)], x)

    @property
    def names(self) -> tuple[str, ...]:
        return self.model.names

    @property
    def widths(self) -> Array:
        return self.model.widths

    @property
    def kinked(self) -> Array:
        return self.model.kinked

    @property
    def has_other_kinks(self) -> bool:
        return self.model.has_other_kinks

    @cached_property
    def units(self) -> Array:
        return np.ones(len(self.names)) if self.coefficients is None else self.coefficients.units

    @property
    def size(self) -> int:
        rates = self.model.rates
        return len(rates.factors.quantity) + 2 * len(rates.nominal) + 8 * rates.layout.count

    @property
    def remedy(self) -> str:
        if self.model.rates.smooth:
            return super().remedy
        return (
            "Clipping and histosys code2 put kinks and jumps into the likelihood, where no "
            "Hessian exists: build the model without them."
        )

    @cached_property
    def exact(self) -> "Nll":
        """The likelihood as it is, even where it is not finite."""
        return replace(self, knee=None, coefficients=None)

    @cached_property
    def constant(self) -> Array:
        """What the values lack to be −ln L, by fit."""
        counts, constraints = self.counts, self.model.constraints
        poisson = (counts - xlogy(counts, counts) + gammaln(counts + 1)).sum(axis=0)
        normal = np.log(np.sqrt(2 * np.pi) * constraints.normal.scales).sum()
        return poisson + normal + sum(term.log_normalisation for term in constraints.multivariate)

    @cached_property
    def empty(self) -> Array:
        """1 for the Poisson terms with no events, else 0."""
        return (self.counts == 0).astype(float)

    @cached_property
    def filled(self) -> Array:
        return 1 - self.empty

    @cached_property
    def inverse_counts(self) -> Array:
        """1/n, or 0 where there are no events."""
        return self.filled / (self.counts + self.empty)

    @cached_property
    def knees(self) -> Array | float:
        """The ν/n below which each term is a parabola; less where the rate is small by nature."""
        if self.knee is None:
            return -np.inf
        return self.knee * np.minimum(1.0, self.model.rate_sizes / np.maximum(self.counts, 1.0))

    @cached_property
    def floors(self) -> Array:
        """The rates below which more than rounding has made them negative."""
        return _NEGATIVE * np.minimum(self.model.rate_sizes, 1.0)

    @cached_property
    def centres(self) -> Array:
        """By quantity, the datum of its independent normal constraint, else zero."""
        normal = self.model.constraints.normal
        centres = np.zeros((len(self.model.precisions), self.auxdata.shape[1]))
        centres[normal.parameters] = self.auxdata[normal.data]
        return centres

    def describe(self, term: int) -> str:
        """The bin or constraint behind a Poisson term."""
        bins = self.model.bin_count
        position = term if term < bins else bins + self.model.constraints.poisson.data[term - bins]
        return self.model.describe(int(position))


class NllPoints(Points):
    """The objective at x. Each Poisson term is n (r − 1 − ln r) with r = ν/n, or ν if n is 0."""

    def __init__(self, objective: Nll, x: Array) -> None:
        model, self.objective = objective.model, objective
        self.quantities = quantities = model.derived.extend(x)
        self.yields, poisson = Yields(model.rates, quantities), model.constraints.poisson
        rates = self.yields.total
        if len(poisson.scales):
            own = quantities.take(poisson.parameters, 0) * poisson.scales[:, None]
            rates = np.concatenate([rates, own])

        exact = rates * objective.inverse_counts + objective.empty
        self._ratio = ratio = np.maximum(exact, objective.knees)
        terms = ratio - 1 - np.log(ratio)
        self.rates, self.slopes = rates, 1 - objective.filled / ratio
        self.below_knee = exact < ratio
        self.any_below_knee = np.count_nonzero(self.below_knee) > 0
        if self.any_below_knee:
            depth = exact - ratio
            terms += depth * (self.slopes + depth / (2 * ratio**2))
            self.slopes += depth / ratio**2
        terms *= objective.counts
        terms += objective.empty * rates
        if objective.wall:
            sunk = np.minimum(rates, 0.0) * objective.empty
            terms += objective.wall / 2 * sunk**2
            self.slopes += objective.wall * sunk

        offsets = quantities - objective.centres
        self._pulling = offsets * model.precisions
        squares = np.add.reduce(offsets * self._pulling)
        for term in model.constraints.multivariate:
            pulls = term.whitening @ (quantities[term.parameters] - objective.auxdata[term.data])
            self._pulling[term.parameters] += term.whitening.T @ pulls
            squares += np.add.reduce(pulls * pulls)
        self._normal = squares / 2
        self.values = np.add.reduce(terms) + self._normal
        if (ties := objective.ties) is not None:
            stretches = ties.gaps(quantities) + ties.shifts
            self._tensions = ties.stiffness * stretches
            self.values += np.add.reduce(self._tensions * stretches) / 2

    def _own_slopes(self, weights: Array) -> Array:
        """Σ_bins w ∂ν plus the slopes of the constraints, as if every quantity were free."""
        model = self.objective.model
        gradient, poisson = self.yields.gradient(weights), model.constraints.poisson
        gradient += self._pulling
        if len(poisson.scales):
            gradient[poisson.parameters] += self.slopes[model.bin_count :] * poisson.scales[:, None]
        return gradient

    @cached_property
    def _all_slopes(self) -> Array:
        """The slopes along every quantity, for which w = 1 − n/ν."""
        objective, model = self.objective, self.objective.model
        gradient = self._own_slopes(self.slopes[: model.bin_count])
        if (ties := objective.ties) is not None:
            gradient[ties.quantities] += self._tensions
            gradient[ties.parameters] -= self._tensions
        if objective.coefficients is None:
            return model.derived.pull_back(self.quantities, gradient)
        found = model.derived.pull_back(self.quantities, gradient.copy())
        if not (singular := ~np.isfinite(found) & np.isfinite(self.values)).any():
            return found
        # At the edge of a root only the sign of the slope counts, and a moderate one guides a step.
        found = model.derived.pull_back(
            self.quantities, gradient, objective.nudges(_BESIDE_FOR_SIGN)
        )
        steepest = 1 / np.resize(objective.units, (len(found), 1))
        return np.where(singular, found.clip(-steepest, steepest), found)

    @property
    def gradients(self) -> Array:
        return self._all_slopes[: len(self.objective.model.names)]

    @cached_property
    def _curvatures(self) -> Array:
        """The second derivative of each Poisson term by its rate."""
        objective = self.objective
        curvatures = objective.inverse_counts / self._ratio**2
        return (
            curvatures + objective.wall * objective.empty * (self.rates < 0)
            if objective.wall
            else curvatures
        )

    @cached_property
    def _prior_curvatures(self) -> Array:
        """The second derivative of each quantity's independent constraint, if it has one."""
        model, poisson = self.objective.model, self.objective.model.constraints.poisson
        curvatures = model.precisions.repeat(len(self.values), axis=1)
        curvatures[poisson.parameters] = (
            self._curvatures[model.bin_count :] * poisson.scales[:, None] ** 2
        )
        return curvatures

    def outside(self) -> Array:
        is_false = self.below_knee | (self.rates < self.objective.floors)
        return np.logical_or.reduce(is_false) | ~np.isfinite(
            self.values + np.add.reduce(self.gradients)
        )

    def own_curvatures(self) -> Array | None:
        objective, model = self.objective, self.objective.model
        scales, link = objective.coefficients, model.formulas
        if not (scales and link and 0 < len(scales.searched) <= _MOST_RESCALED):
            has_poisson = len(model.constraints.poisson.scales)
            return self._prior_curvatures[: len(model.names)] if has_poisson else None
        weights = scales.sensitivities[:, None].repeat(len(self.values), 1) ** 2
        if objective.ties is not None:
            weights[objective.ties.quantities] += objective.ties.stiffness
        curvatures = self._prior_curvatures[: len(model.names)].copy()
        curvatures[scales.searched] += scales.curvatures(link, self.quantities, weights)
        return curvatures


class NllPoint(NllPoints, Point):
    """The objective of a single fit at one point."""

    def __init__(self, objective: Nll, x: Array) -> None:
        super().__init__(objective, x[:, None])
        self.x, self.value = x, float(self.values[0])

    @cached_property
    def gradient(self) -> Array:
        return self.gradients[:, 0]

    def hessian(self, *, exact: bool = True) -> Hessian:
        """Jᵀ diag(n/ν²) J + Σ_bins (1 − n/ν) ∂²ν + the curvature of the constraints.

        The inexact (Gauss-Newton) one lacks the middle term, and has no negative direction.
        """
        model = self.objective.model
        slopes, curvatures = self.slopes[: model.bin_count], self._curvatures[: model.bin_count]
        hessian = self._own_hessian(slopes if exact else None, curvatures)
        if (ties := self.objective.ties) is not None:
            pairs = hessian.layout.columns[np.column_stack([ties.quantities, ties.parameters])]
            springs = ties.stiffness[:, :, None] * [[1, -1], [-1, 1]]
            hessian.corner[pairs[:, :, None], pairs[:, None]] += springs
        gradient = self._all_slopes if exact else None
        nudges = self.objective.nudges(_BESIDE_FOR_HESSIAN)
        return model.derived.reduce(self.quantities, hessian, gradient, nudges)

    def _own_hessian(self, slopes: Array | None, curvatures: Array) -> Hessian:
        """The Hessian as if every quantity were free."""
        hessian = self.yields.hessian(slopes, curvatures)
        hessian.add_to_diagonal(self._prior_curvatures[:, 0])
        for term in self.objective.model.constraints.multivariate:
            columns = hessian.layout.columns[term.parameters]
            hessian.corner[np.ix_(columns, columns)] += term.precision
        return hessian

    def least_squares(self, others: NllPoints) -> tuple[Hessian, Array]:
        """The Hessian here and the gradients at `others` of Σ (ν − n)²/2v, with the constraints.

        The variances v are those here. Unlike the likelihood's own expansion, this one is lowest
        at the data however far from them a point lies. What a searched coefficient does through
        the formulas is left out.
        """
        model, scales = self.objective.model, self.objective.coefficients
        assert scales is not None
        bins = slice(model.bin_count)
        weights = 2 / np.maximum(self.rates[bins] + self.objective.counts[bins], 1.0)
        hessian = self._own_hessian(None, weights)
        gradients = others._own_slopes(weights * (others.rates - others.objective.counts)[bins])
        for link in reversed(model.derived.links):
            jacobian = link.jacobian(self.quantities)
            if link is model.formulas:
                jacobian[:, np.isin(link.inputs, scales.searched)] = 0.0
            link.fold(hessian, jacobian)
            gradients[link.inputs] += jacobian.T @ gradients[link.outputs]
        return hessian, gradients

    def moved(self, x: Array) -> "NllPoint":
        """The point at x; infinitely high if a rate plunges below its knee on the way.

        The parabola below the knee is there to lead a bad start to positive rates. As a way out it
        would be too cheap: a factor near zero makes any negative yield tiny.
        """
        trial, unguarded = NllPoint(self.objective, x), self.objective.unguarded
        if trial.any_below_knee:
            plunged = trial.below_knee & ~self.below_knee & (trial.rates < self.rates / _PLUNGE)
            if np.any(plunged if unguarded is None else plunged & ~unguarded):
                trial.value = np.inf
        return trial

    def sinking(self) -> Array:
        """The unguarded terms whose rate is negative."""
        assert self.objective.unguarded is not None
        return (self.rates < self.objective.floors) & self.objective.unguarded

    def escaped(self) -> bool:
        return self.objective.unguarded is not None and bool(self.sinking().any())

    def bending(self, step: Array) -> Callable[[Point, float], Array]:
        """Jᵀ diag(n/ν²) Δν, for the Δν by which the yields leave their tangents along the step."""
        model = self.objective.model
        slopes = (
            NllPoint(self.objective, self.x + _TANGENT_STEP * step).yields.total - self.yields.total
        ) / _TANGENT_STEP

        def bend(trial: Point, length: float) -> Array:
            assert isinstance(trial, NllPoint)
            departures = trial.yields.total - self.yields.total - length * slopes
            gradient = self.yields.gradient(self._curvatures[: model.bin_count] * departures)
            nudges = self.objective.nudges(_BESIDE_FOR_HESSIAN)
            return model.derived.pull_back(self.quantities, gradient, nudges)[: len(self.x), 0]

        return bend

    def nll_as_pyhf_rounds_it(self) -> float:
        """−ln L up to a constant, from ν − n ln ν + ln n!, whose rounding misleads HESSE."""
        counts = self.objective.counts
        poisson = -(xlogy(counts, self.rates) - self.rates - gammaln(counts + 1)).sum()
        return float(poisson + self._normal[0])
