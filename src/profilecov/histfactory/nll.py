"""The negative log-likelihood of a compiled model on given data, with its derivatives."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.special import gammaln, xlogy

from profilecov.fitting.hessian import Arrow
from profilecov.gaussian.arrays import Array
from profilecov.histfactory.interpolation import GRID
from profilecov.histfactory.model import Model
from profilecov.histfactory.rates import Yields


@dataclass(frozen=True, eq=False)
class Objective:
    """−ln L less `constant`, its value for a model that matches every datum.

    Without the constant, differences keep their digits at any number of events. `counts` are
    those of the bins, then those of the Poisson constraints. With a `knee`, each Poisson term
    goes on as a parabola where its rate is tiny beside its count, so that it is finite everywhere.
    With a `wall`, a term with no events gains wall × ν²/2 where its rate ν is negative.
    `unguarded` marks the terms with too few events to keep their own rate above zero.
    """

    model: Model
    auxdata: Array
    counts: Array
    knee: float | None = None
    wall: float = 0.0
    unguarded: Array | np.bool_ = np.False_

    @classmethod
    def on(cls, model: Model, data: Array) -> "Objective":
        """The exact objective for checked data."""
        observed, auxdata = data[: model.bin_count], data[model.bin_count :]
        counts = np.concatenate([observed, auxdata[model.constraints.poisson.data]])
        return cls(model, auxdata, counts)

    def softened(self, knee: float) -> "Objective":
        """This objective with a knee."""
        return replace(self, knee=knee)

    @cached_property
    def constant(self) -> float:
        """What `Point.value` lacks to be −ln L."""
        counts, constraints = self.counts, self.model.constraints
        poisson = (counts - xlogy(counts, counts) + gammaln(counts + 1)).sum()
        normal = np.log(np.sqrt(2 * np.pi) * constraints.normal.scales).sum()
        return float(poisson + normal + sum(b.log_normalisation for b in constraints.blocks))

    @cached_property
    def empty(self) -> Array:
        """1 for the Poisson terms with no events, else 0."""
        return (self.counts == 0).astype(float)

    @cached_property
    def inverse_counts(self) -> Array:
        """1/n, or 0 where there are no events."""
        return (1 - self.empty) / (self.counts + self.empty)

    @cached_property
    def knees(self) -> Array | float:
        """The ν/n below which each term is a parabola; less where the rate is small by nature."""
        if self.knee is None:
            return -np.inf
        return self.knee * np.minimum(1.0, self.model.rate_sizes / np.maximum(self.counts, 1.0))

    @cached_property
    def centres(self) -> Array:
        """The data of the independent normal constraints."""
        return self.auxdata[self.model.constraints.normal.data]

    def describe(self, term: int) -> str:
        """The bin or constraint behind a Poisson term."""
        bins = self.model.bin_count
        position = term if term < bins else bins + self.model.constraints.poisson.data[term - bins]
        return self.model.describe(int(position))


class Point:
    """The objective at one point. Each Poisson term is n (r − 1 − ln r) with r = ν/n, or ν."""

    def __init__(self, objective: Objective, x: Array) -> None:
        self.objective, self.x = objective, x
        constraints = objective.model.constraints
        self._yields = Yields(objective.model.rates, x)
        poisson, normal = constraints.poisson, constraints.normal
        self.rates = np.concatenate([self._yields.total, x[poisson.parameters] * poisson.scales])

        exact = self.rates * objective.inverse_counts + objective.empty
        ratio = np.maximum(exact, objective.knees)
        terms = ratio - 1 - np.log(ratio)
        self._slopes = 1 - (1 - objective.empty) / ratio
        self._curvatures = objective.inverse_counts / ratio**2
        self.below_knee = exact < ratio
        if self.below_knee.any():
            depth = exact - ratio
            terms += depth * (self._slopes + depth / (2 * ratio**2))
            self._slopes += depth / ratio**2

        self._pulls = (x[normal.parameters] - objective.centres) / normal.scales
        self._block_pulls = [
            block.whitening @ (x[block.parameters] - objective.auxdata[block.data])
            for block in constraints.blocks
        ]
        squares = self._pulls @ self._pulls + sum(pulls @ pulls for pulls in self._block_pulls)
        if objective.wall:
            sunk = np.minimum(self.rates, 0.0) * objective.empty
            squares += objective.wall * (sunk @ sunk)
            self._slopes += objective.wall * sunk
            self._curvatures += objective.wall * (sunk < 0)
        self._poisson = objective.counts @ terms + objective.empty @ self.rates
        self.value = float(self._poisson + squares / 2)

    def nll_as_pyhf_rounds_it(self) -> float:
        """−ln L up to a constant, from ν − n ln ν + ln n!, whose rounding misleads HESSE."""
        counts = self.objective.counts
        poisson = -(xlogy(counts, self.rates) - self.rates - gammaln(counts + 1)).sum()
        return float(poisson + (self.value - self._poisson))

    @cached_property
    def gradient(self) -> Array:
        """Σ_bins (1 − n/ν) ∂ν, plus the slopes of the constraints."""
        model = self.objective.model
        normal, poisson = model.constraints.normal, model.constraints.poisson
        gradient = self._yields.gradient(self._slopes[: model.bin_count])
        gradient[normal.parameters] += self._pulls / normal.scales
        gradient[poisson.parameters] += self._slopes[model.bin_count :] * poisson.scales
        for block, pulls in zip(model.constraints.blocks, self._block_pulls, strict=True):
            gradient[block.parameters] += pulls @ block.whitening
        return gradient

    def gradient_change(self, rate_changes: Array) -> Array:
        """Jᵀ diag(n/ν²) Δν: how the gradient would change if the bins' rates alone moved."""
        bins = self.objective.model.bin_count
        return self._yields.gradient(self._curvatures[:bins] * rate_changes[:bins])

    def tangent_changes(self) -> Array:
        """By parameter, the change of the bins' terms when it alone moves to each α of `GRID`.

        The terms are convex in the yields and are taken along their tangents, so this is a lower
        bound. It is zero for a parameter that is no α.
        """
        model = self.objective.model
        changes = np.zeros((len(self.x), len(GRID)))
        slopes = self._slopes[: model.bin_count]
        changes[model.rates.layout.shared] = self._yields.changes_on_grid(slopes)
        return changes

    def _prior_curvatures(self) -> Array:
        """The second derivative of each parameter's independent constraint, if it has one."""
        model = self.objective.model
        normal, poisson = model.constraints.normal, model.constraints.poisson
        curvatures = np.zeros(len(self.x))
        curvatures[normal.parameters] = normal.scales**-2.0
        curvatures[poisson.parameters] = self._curvatures[model.bin_count :] * poisson.scales**2
        return curvatures

    def hessian(self, *, exact: bool = True) -> Arrow:
        """Jᵀ diag(n/ν²) J + Σ_bins (1 − n/ν) ∂²ν + the curvature of the constraints.

        The inexact (Gauss-Newton) one lacks the middle term, and has no negative direction.
        """
        model = self.objective.model
        slopes, curvatures = self._slopes[: model.bin_count], self._curvatures[: model.bin_count]
        hessian = self._yields.hessian(slopes if exact else None, curvatures)
        hessian.add_to_diagonal(self._prior_curvatures())
        for block in model.constraints.blocks:
            shared = hessian.layout.shared
            order = np.argsort(shared)
            columns = order[np.searchsorted(shared, block.parameters, sorter=order)]
            hessian.corner[np.ix_(columns, columns)] += block.precision
        return hessian
