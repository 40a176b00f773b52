"""A covariance or a surrogate as an iminuit cost."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from iminuit.util import describe
from scipy.linalg import blas

from profilecov.arrays import Array
from profilecov.errors import InputError, naming
from profilecov.formats.own.record import Record
from profilecov.gaussian.algebra.bounds import NO_SLOPE, pressing_rows
from profilecov.gaussian.covariance import Covariance
from profilecov.gaussian.joint import JointCovariance
from profilecov.gaussian.surrogate import Surrogate
from profilecov.inference.iminuit_private import InnerMinuit, Limits, in_order
from profilecov.inference.minuit import minuit_limits
from profilecov.plugins.costs import visualize
from profilecov.plugins.costs.multiplicative import ScaledCovariance
from profilecov.plugins.costs.sums import Term
from profilecov.provenance.verdict import warn_if_failed

# In σ: how far the measurement's own pull carries a minimum into the wall at its bound.
# In a steeper wall the curvature is so large that MINOS does not find its way out.
_WALL_DEPTH = 5e-4


class Constraint(Term):
    """The iminuit cost (x − x₀)ᵀ C⁻¹ (x − x₀), or a surrogate's χ².

    x₀ is the covariance's `.centre` and its bounds are the cost's limits, so the minimum is at its
    `.values`. On a bound that minimum is above zero, as in any χ² fit with an active limit. In a
    sum, the cost shares parameters by name.

    Parameters
    ----------
    covariance
        A `Covariance` or a `Surrogate`. Of a `JointCovariance` the profiled covariance is taken;
        pass its `.full` to have the nuisance parameters in the fit.
    rename
        Names to use in the fit, as {name in the covariance: name in the fit}.
    model
        A function that predicts x: in the covariance's order, by name, or as one number for all.
        The cost then has that function's parameters, and the limits in its annotations. A steep
        wall keeps the prediction within any bound that the measurement presses on. Beyond its
        other bounds the Gaussian is continued.
    multiplicative
        Names or patterns of the sources of uncertainty that scale with the prediction. They are
        taken at a fixed prediction t₀, and each minimisation is iterated until t₀ is its result.
    separate
        Names or patterns of nuisance parameters that are this measurement's own, although another
        term of a sum has one of the same name.

    Attributes
    ----------
    covariance
        The covariance or surrogate, under the names of the fit.
    model
        The function, or None.
    """

    def __init__(
        self,
        covariance: Covariance | JointCovariance | Surrogate,
        *,
        rename: Mapping[str, str] | None = None,
        model: Callable[..., Any] | None = None,
        multiplicative: str | Iterable[str] | None = None,
        separate: str | Iterable[str] = (),
    ) -> None:
        if isinstance(covariance, JointCovariance):
            covariance = covariance.profiled
        if isinstance(covariance, Record):
            raise InputError(
                "Constraint takes a part of the result of run: its .surrogate, which follows the "
                "likelihood, or its regularised .covariance."
            )
        if not isinstance(covariance, Covariance | Surrogate):
            raise InputError(
                "Constraint takes a Covariance(matrix, values, names) or a Surrogate, not an "
                f"object of type {type(covariance).__name__}."
            )
        given = covariance.rename(rename) if rename else covariance
        self.covariance, self.model = given, model
        self._scaled: ScaledCovariance | None = None
        self._shape: _Gaussian | Surrogate
        if isinstance(given, Surrogate):
            if multiplicative:
                raise InputError(
                    "A surrogate already follows the likelihood, in which uncertainties scale as "
                    "they should. Leave multiplicative out."
                )
            self._shape = given
        else:
            self._shape = _Gaussian(given)
            if multiplicative:
                self._scaled = ScaledCovariance(given, multiplicative)
        self._values = np.asarray(given.values)
        self._wall = None if model is None else _Wall(self._shape, self._values, given.bounds)
        limits = self._own_limits() if model is None else _limits_of(model)
        super().__init__(
            limits, given.names, given.origin, separate, ndata=len(given), has_grad=model is None
        )
        if isinstance(given, Covariance) and model is None and not multiplicative:
            self.prior = given._changed(origin=self.origin)
        warn_if_failed(given.origin.check)

    def _own_limits(self) -> Limits:
        given = self.covariance
        ends = minuit_limits(given.bounds, self._values, given.errors)
        return {
            name: (low, high) if np.isfinite([low, high]).any() else None
            for name, (low, high) in zip(given.names, ends.tolist(), strict=True)
        }

    def _vector(self, args: Sequence[Any]) -> Array:
        # As in iminuit's own costs, a model with one argument may take its parameters as an array.
        if self.model is not None and self.npar == len(args) == 1 and not hasattr(args[0], "keys"):
            return np.array(args[0], float).ravel()
        return super()._vector(args)

    def _arguments(self, x: Array) -> Iterable[Any]:
        return x if len(x) == self.npar else [x]

    def _prediction(self, x: Array) -> Array:
        if self.model is None:
            return x
        names, returned = self.covariance.names, self.model(*self._arguments(x))
        with naming("The model's prediction"):
            predicted = in_order(returned, names)
        if np.ndim(returned) == 0 and not hasattr(returned, "keys"):
            return np.full(len(names), predicted[0])
        if len(predicted) != len(names):
            remedy = "cut the measurement with select"
            if isinstance(self.covariance, Surrogate):
                remedy = "to leave some out, make free parameters of the model predict them"
            raise InputError(
                f"The model returns {len(predicted)} numbers for {len(names)} measured quantities. "
                f"Return one for each, or a dict by name; {remedy}."
            )
        return predicted

    def _shape_at(self, x: Array, prediction: Array) -> "_Gaussian | Surrogate":
        if self._scaled is not None:
            alone = None if self.model is None else partial(InnerMinuit, self, *self._arguments(x))
            scaled = self._scaled.for_call(prediction, alone)
            if scaled is not getattr(self._shape, "covariance", None):
                self._shape = _Gaussian(scaled)
        return self._shape

    def _chi2(self, x: Array) -> float:
        prediction = self._prediction(x)
        if not np.isfinite(prediction).all():
            return np.nan
        chi2 = self._shape_at(x, prediction).chi2(prediction)
        return chi2 if self._wall is None else chi2 + self._wall.height(prediction)

    def _gradient(self, x: Array) -> Array:
        if self.model is not None:
            raise InputError("With a model the cost has no gradient: Minuit differences it.")
        if not np.isfinite(x).all():
            return np.full(len(x), np.nan)
        return self._shape_at(x, x).gradient(x)

    def visualize(self, args: Sequence[float]) -> None:
        """Draw the data, the model and their pulls; without a model, each parameter's pull."""
        x = self._vector([args])
        prediction = self._prediction(x)
        errors, given = self._shape_at(x, prediction).errors, self.covariance
        if self.model is None:
            visualize.pulls(given.names, (x - self._values) / errors)
        else:
            visualize.data_and_model(given.names, self._values, errors, prediction)


class _Gaussian:
    """A covariance with a surrogate's methods, and none of the checks that would slow a fit."""

    def __init__(self, covariance: Covariance) -> None:
        self.covariance, self._centre = covariance, covariance.require_constraint()
        self._whitening = np.asfortranarray(covariance.whiten(np.eye(len(covariance))))
        self.errors = covariance.errors

    def _pulls(self, x: Array) -> Array:
        return blas.dtrmv(self._whitening, x - self._centre, lower=True)

    def chi2(self, x: Array) -> float:
        pulls = self._pulls(x)
        return float(pulls @ pulls)

    def gradient(self, x: Array) -> Array:
        return 2 * blas.dtrmv(self._whitening, self._pulls(x), lower=True, trans=1)


class _Wall:
    """A steep parabola beyond each bound that the best fit presses on.

    There χ² would go on falling, and Minuit cannot put limits on a prediction. The wall starts
    with no slope, so χ² stays smooth.
    """

    def __init__(self, shape: _Gaussian | Surrogate, values: Array, bounds: Array) -> None:
        slopes = shape.gradient(values) * shape.errors
        self._rows = pressing_rows(values, slopes, bounds) & (np.abs(slopes) > NO_SLOPE)
        slopes, self._bounds = slopes[self._rows], values[self._rows]
        steepness = np.maximum(np.abs(slopes), 1.0) / (2 * _WALL_DEPTH)
        self._scales = np.sign(slopes) * np.sqrt(steepness) / shape.errors[self._rows]

    def height(self, x: Array) -> float:
        if not self._bounds.size:
            return 0.0
        depths = np.maximum((self._bounds - x[self._rows]) * self._scales, 0.0)
        return float(depths @ depths)


def _limits_of(model: Callable[..., Any]) -> Limits:
    if not callable(model) or not (limits := describe(model, annotations=True)):
        raise InputError(
            "The model must be a function whose arguments name its parameters, such as "
            "lambda level, slope: level + slope * position."
        )
    return limits
