"""A covariance, a surrogate or the exact profile as an iminuit cost, and the rule for sums."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from iminuit.util import describe
from scipy.linalg import blas

from profilecov.analysis import Analysis
from profilecov.arrays import Array
from profilecov.covariances.bounds import NO_SLOPE, pressing_rows
from profilecov.covariances.covariance import Covariance, JointCovariance
from profilecov.errors import FitError, InputError, checking_options, naming
from profilecov.likelihoods.building import with_model_options
from profilecov.likelihoods.iminuit_private import InnerMinuit, Limits, Summand, in_order
from profilecov.likelihoods.minuit import minuit_limits
from profilecov.names import Patterns, renamed
from profilecov.plugins import visualize
from profilecov.plugins.multiplicative import ScaledCovariance
from profilecov.profiles.profile import profiler_of
from profilecov.profiles.profiler import Profiler
from profilecov.provenance.merging import Part, declared, merged
from profilecov.provenance.record import Provenance
from profilecov.provenance.verdict import warn_if_failed
from profilecov.surrogates.result import Surrogate

_REMEDY = (
    "Use combine(), or fit the workspaces together by giving them as a list. A nuisance parameter "
    "that shares only its name can be listed in separate=."
)
# In σ: how far the measurement's own pull carries a minimum into the wall at its bound.
# In a steeper wall the curvature is so large that MINOS does not find its way out.
_WALL_DEPTH = 5e-4
# In 1/σ, the most slope that a converged fit leaves. A larger one presses on a bound.
_UNCONVERGED = 1e-4


class RecordedCost(Summand):
    """A cost that knows which data and which nuisance parameters it contains.

    A sum of costs is the likelihood of a combination only if its terms are independent. So a sum
    is refused if two terms hold the same data, or the same nuisance parameter, unless one of them
    lists it as `separate`.
    """

    def __init__(
        self,
        limits: Limits,
        quantities: Collection[str],
        origin: Provenance,
        separate: str | Iterable[str] = (),
        **traits: Any,
    ) -> None:
        super().__init__(limits, **traits)
        if separate and origin.has_unnamed:
            origin = replace(origin, has_unnamed=False)
        elif separate:
            _, own = declared(sorted(origin.hidden | origin.constrained), (), separate)
            # Those among the quantities keep their place in the fit, and lose their claim.
            origin = origin.folded(own - origin.per_bin).disowned(own)
        self._quantities, self.origin = quantities, origin

    @staticmethod
    def _check_sum(terms: Sequence[Any]) -> None:
        parts = [
            Part(f"term {number}", {*describe(term), *term._quantities}, term.origin)
            if isinstance(term, RecordedCost)
            else Part(f"term {number}", describe(term), Provenance())
            for number, term in enumerate(terms, 1)
        ]
        merged(parts, _REMEDY, shares_priors=False)


class Constraint(RecordedCost):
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

    Examples
    --------
    >>> measured = pc.Covariance([[9, 0], [0, 16]], [10, 15], ["first", "second"])
    >>> minuit = Minuit(pc.Constraint(measured, model=lambda mean: mean), mean=0).migrad()
    >>> round(minuit.values["mean"], 2), round(minuit.errors["mean"], 2)
    (11.8, 2.4)
    """

    @checking_options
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
        if isinstance(covariance, Analysis):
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
        self.covariance, self._centre = covariance, covariance._require_constraint()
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


class ProfiledCost(RecordedCost):
    """The exact `Profile` of the parameters of interest, as an iminuit cost.

    It is the rise of −2 ln L from the best fit, and each call refits the nuisance parameters. The
    gradient is exact, since they are at a minimum and so their change drops out. The bounds are the
    cost's limits, and `best_fit` holds start values by name. Where no nuisance parameters can
    explain the data the cost is infinite.

    `source`, `pois` and `options` are as for `Profile`, and the source may be one. `separate` lists
    nuisance parameters that are not those of the same name in other terms of a sum.

    Examples
    --------
    >>> model = pyhf.simplemodels.uncorrelated_background([10], [50], [5])
    >>> data = [62, *model.config.auxdata]
    >>> cost = pc.ProfiledCost(model, data=data)
    >>> minuit = Minuit(cost, **cost.best_fit).migrad()
    >>> round(minuit.values["mu"], 2)
    1.2
    """

    @with_model_options
    def __init__(
        self,
        source: Any,
        pois: Patterns | None = None,
        *,
        rename: Mapping[str, str] | None = None,
        separate: str | Iterable[str] = (),
        **options: Any,
    ) -> None:
        self._profile = profile = profiler_of(source, pois, **options)
        self._latest = profile.values, 0.0, 2 * profile.minimum.gradient[profile.pois]
        self._valley = _valley(profile)
        self._unconverged = _UNCONVERGED * np.sqrt(np.abs(profile.minimum.hessian.diagonal()))
        names = renamed(profile.names, rename or {})
        self.best_fit = dict(zip(names, profile.values.tolist(), strict=True))
        limits = map(tuple, minuit_limits(profile.bounds, profile.values, profile.scales).tolist())
        origin = _origin(profile).renamed(rename or {})
        super().__init__(dict(zip(names, limits, strict=True)), names, origin, separate)

    def _at(self, x: Array) -> tuple[float, Array]:
        if not np.isfinite(x).all():
            return np.inf, np.zeros(len(x))
        # Minuit asks for the gradient where it has just asked for the value.
        if not np.array_equal(x, (latest := self._latest)[0]):
            points = self._profile.evaluate(x[None], strict=True)
            rise = float(points.rises[0])
            slopes = self._slopes(points.gradient[0]) if rise < np.inf else np.zeros(len(x))
            self._latest = latest = x.copy(), rise, slopes
        return latest[1], latest[2].copy()

    def _slopes(self, gradient: Array) -> Array:
        """Taken along the valley, so that what the fit has left of θ's gradient drops out."""
        profile = self._profile
        left = np.where(np.abs(gradient) < self._unconverged, gradient, 0.0)
        left[profile.pois] = 0.0
        return 2 * (gradient[profile.pois] + left @ self._valley)

    def _chi2(self, x: Array) -> float:
        return self._at(x)[0]

    def _gradient(self, x: Array) -> Array:
        return self._at(x)[1]


def _valley(profile: Profiler) -> Array:
    """How θ follows each B at the best fit, −H_θθ⁻¹ H_θB, as columns; zeros if that is unknown."""
    best, pois = profile.minimum, profile.pois
    free = ~best.settings.fixed & (best.settings.lower < best.x) & (best.x < best.settings.upper)
    free[pois] = False
    if (factorization := best.hessian.factorize(free)) is None:
        return np.zeros((len(free), len(pois)))
    return -np.column_stack([factorization.solve(row) for row in best.hessian.rows(np.array(pois))])


def _origin(profile: Profiler) -> Provenance:
    try:
        return profile.expansion.joint().profiled.origin
    except FitError:
        # A fit without a covariance still has a profile, and parameters that must not recur.
        fittable, shared = profile.fittable, profile.minimum.hessian.layout.shared
        free = {fittable.names[index] for index in shared if not fittable.settings.fixed[index]}
        whole = replace(fittable.origin, nuisances=frozenset(free.difference(profile.names)))
        return whole.restricted(profile.names)
