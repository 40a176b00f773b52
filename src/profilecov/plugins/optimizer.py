"""The optimizer that makes `pyhf.infer` run on the compiled likelihood."""

import logging
import warnings
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary, WeakSet

import numpy as np
import pyhf
from scipy.optimize import OptimizeResult

from profilecov.arrays import Array
from profilecov.errors import FallbackWarning, FitError, InputError, checking_options
from profilecov.fitting.objective import Minimum
from profilecov.fitting.settings import Settings
from profilecov.histfactory.model import Model
from profilecov.likelihoods.compiled import CompiledLikelihood
from profilecov.plugins.parameter_errors import parameter_errors
from profilecov.workspaces.built_model import compile_built
from profilecov.workspaces.pyhf_internals import as_array

# One hypothesis test makes five fits, whose Hessians can be large.
_MOST_MINIMA = 6
# A limit's scan makes some hundred fits, and their points are small.
_MOST_POINTS = 256
log = logging.getLogger(__name__)

_FLAGS = ("return_uncertainties", "return_correlations", "return_fitted_val", "return_result_obj")
_SHARED_OPTIONS = {"do_grad", "do_stitch", "maxiter", "tolerance"}
_SCIPY_OPTIONS = {"verbose", "method", "solver_options"}
_MINUIT_OPTIONS = {"strategy"}
# A loop over patches makes a new model each time, whose fits are of no further use.
_MOST_MODELS = 8


class Problem(NamedTuple):
    """The data and the settings of a fit, as bytes, so that it can be a key."""

    data: bytes
    inits: bytes
    lower: bytes
    upper: bytes
    fixed: bytes

    @classmethod
    def of(cls, data: Array, settings: Settings) -> "Problem":
        """The key of a fit."""
        return cls(*(array.tobytes() for array in (data, *vars(settings).values())))

    @property
    def settings(self) -> Settings:
        """Its settings."""
        inits, lower, upper = (np.frombuffer(array).copy() for array in self[1:4])
        return Settings(inits, lower, upper, np.frombuffer(self.fixed, bool).copy())


class EarlierFits:
    """Remembers the last few minima with their Hessians, and many more without.

    A fit with the parameter of interest fixed starts from the free fit to the same data, which is
    made first if need be. So the way to a result depends only on what is asked, never on what
    happens to be remembered, and neither does the result.

    Parameters
    ----------
    poi, start
        The position of the parameter of interest, if there is one, and its suggested start.
    """

    def __init__(self, model: Model, poi: int | None, start: float) -> None:
        self.model, self.poi, self.start = model, poi, start
        self.evaluations = 0
        self.minimum = lru_cache(_MOST_MINIMA)(self._minimum)
        self.point = lru_cache(_MOST_POINTS)(self._point)

    def likelihood(self, problem: Problem) -> CompiledLikelihood:
        """The model with the data and the settings of a problem."""
        return CompiledLikelihood(self.model, np.frombuffer(problem.data), problem.settings)

    def _released(self, problem: Problem) -> Problem | None:
        """The free fit that a conditional one starts from."""
        settings, poi = problem.settings, self.poi
        if poi is None or not settings.fixed[poi] or settings.lower[poi] == settings.upper[poi]:
            return None
        settings.fixed[poi] = False
        settings.inits[poi] = np.clip(self.start, settings.lower[poi], settings.upper[poi])
        return Problem.of(np.frombuffer(problem.data), settings)

    def _minimum(self, problem: Problem) -> tuple[CompiledLikelihood, Minimum]:
        """A minimum with its Hessian."""
        likelihood = self.likelihood(problem)
        if self._released(problem) is None:
            minimum = likelihood.minimize()
        else:
            there = replace(likelihood.settings, inits=self.point(problem)[0].copy())
            minimum = likelihood.minimize(there, search=False)
        self.evaluations += minimum.evaluations
        return likelihood, minimum

    def _point(self, problem: Problem) -> tuple[Array, float]:
        """Where the minimum is, and its −ln L."""
        if (released := self._released(problem)) is None:
            minimum = self.minimum(problem)[1]
            return minimum.x, minimum.nll
        with suppress(FitError):
            likelihood, free = self.minimum(released)
            held = np.array([self.poi])
            value = problem.settings.inits[None, held]
            if value == free.x[held]:
                # pyhf divides by zero unless this test statistic is exactly zero.
                return free.x, free.nll
            found = likelihood.refit(free, held, value)
            self.evaluations += found.evaluations
            if np.isfinite(found.nll[0]):
                return found.x[0], float(found.nll[0])
        minimum = self.likelihood(problem).minimize()
        self.evaluations += minimum.evaluations
        return minimum.x, minimum.nll


class _Result(OptimizeResult):
    """A result whose `minuit`, for scripts that go on to MINOS, is made when it is first read."""

    def __missing__(self, key: str) -> Any:
        if key != "minuit":
            raise KeyError(key)
        from profilecov.likelihoods.minuit import seeded_minuit

        self[key] = seeded_minuit(*vars(self)["fitted"], as_pyhf=True)
        return self[key]


class Optimizer:
    """Use as `pyhf.set_backend("numpy", pc.Optimizer())`.

    Fits always converge fully, so the options of pyhf's own optimizers are accepted and have no
    effect. Earlier minima are reused, and no result depends on the order of the calls.

    Parameters
    ----------
    fallback
        The optimizer for what is not provably pyhf's own likelihood: by default pyhf's SciPy
        optimizer, or its Minuit one if errors are asked for. Each such model gets one
        `FallbackWarning` that says why.

    Examples
    --------
    >>> model = pyhf.simplemodels.uncorrelated_background([10], [50], [5])
    >>> data = [62, *model.config.auxdata]
    >>> pyhf.set_backend("numpy", pc.Optimizer())
    >>> pyhf.infer.mle.fit(data, model).round(2)
    array([1.2, 1. ])
    """

    name = "profilecov"

    @checking_options
    def __init__(self, *, fallback: Any = None) -> None:
        self.fallback = fallback
        self._fits: WeakKeyDictionary[Any, EarlierFits] = WeakKeyDictionary()
        self._warned_models: WeakSet[Any] = WeakSet()
        self._warned_types: set[type] = set()

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (), {"fallback": self.fallback}

    def minimize(
        self,
        objective: Any,
        data: Any,
        pdf: Any,
        init_pars: Any,
        par_bounds: Any,
        fixed_vals: Any = None,
        **options: Any,
    ) -> Any:
        """Minimise `objective`, and return what the `return_*` flags ask for, in pyhf's order."""
        known = {*_FLAGS, *_SHARED_OPTIONS, *_SCIPY_OPTIONS, *_MINUIT_OPTIONS}
        if unknown := sorted(set(options) - known):
            raise pyhf.exceptions.Unsupported(f"Unsupported options were passed in: {unknown}.")
        call = (objective, data, pdf, init_pars, par_bounds, fixed_vals)
        if objective is not pyhf.infer.mle.twice_nll:
            return self._delegate(call, options, "The objective is not pyhf's twice_nll.")
        try:
            fits = self._fits_of(pdf)
            settings = _settings(fits.model.names, init_pars, par_bounds, fixed_vals or [])
            problem = Problem.of(fits.model.checked_data(as_array(data), np.zeros(0)), settings)
        except InputError as error:
            # Data of the wrong length are for pyhf to refuse, and no reason to warn.
            objective(init_pars, data, pdf)
            return self._delegate(call, options, str(error))
        try:
            return _returns(fits, problem, *(options.get(flag, False) for flag in _FLAGS))
        except FitError as error:
            if not fits.model.rates.smooth:
                return self._delegate(call, options, str(error))
            failure = OptimizeResult(x=settings.inits, success=False, message=str(error))
            raise pyhf.exceptions.FailedMinimization(failure) from error

    def _fits_of(self, pdf: Any) -> EarlierFits:
        model, poi, start = compile_built(pdf), pdf.config.poi_index, 0.0
        if poi is not None:
            members = pdf.config.param_set(pdf.config.poi_name)
            start = members.suggested_init[0]
        fits = self._fits.get(pdf)
        if fits is None or fits.model is not model or (fits.poi, fits.start) != (poi, start):
            if len(self._fits) >= _MOST_MODELS:
                self._fits.clear()
            fits = self._fits[pdf] = EarlierFits(model, poi, start)
        return fits

    def _warn_once(self, pdf: Any, reason: str) -> None:
        try:
            warned, key = self._warned_models, pdf
            WeakSet([pdf])
        except TypeError:
            warned, key = self._warned_types, type(pdf)  # type: ignore[assignment]
        if key not in warned:
            warned.add(key)
            message = f"profilecov.Optimizer hands this fit to a slower optimizer. {reason}"
            # The caller of pyhf.infer.mle.fit.
            warnings.warn(message, FallbackWarning, stacklevel=5)

    def _delegate(self, call: tuple[Any, ...], options: dict[str, Any], reason: str) -> Any:
        self._warn_once(call[2], reason)
        optimizer = self.fallback
        if optimizer is None:
            with_minuit = any(options.get(flag) for flag in _FLAGS[:2]) or "strategy" in options
            foreign = _SCIPY_OPTIONS if with_minuit else _MINUIT_OPTIONS
            options = {key: value for key, value in options.items() if key not in foreign}
            kinds = pyhf.optimize
            optimizer = kinds.minuit_optimizer() if with_minuit else kinds.scipy_optimizer()
        return optimizer.minimize(*call, **options)

    def __repr__(self) -> str:
        return "profilecov.Optimizer()"


def _settings(names: tuple[str, ...], inits: Any, bounds: Any, fixed_vals: Any) -> Settings:
    free = Settings.checked(names, as_array(inits), bounds, np.zeros(len(names)))
    return free.fixing([index for index, _ in fixed_vals], [float(v) for _, v in fixed_vals])


def _returns(
    fits: EarlierFits,
    problem: Problem,
    uncertainties: bool,
    correlations: bool,
    value: bool,
    result_object: bool,
) -> Any:
    tensor, spent = pyhf.tensorlib.astensor, fits.evaluations
    x, nll = fits.point(problem)
    result = _Result(x=tensor(x.copy()), fun=tensor(2 * nll), success=True, status=0)
    result.update(message="Optimization terminated successfully.", unc=None, corr=None)
    if uncertainties or correlations or result_object:
        fitted = result.__dict__["fitted"] = fits.minimum(problem)
        found = parameter_errors(*fitted)
        if found.problem and (uncertainties or correlations):
            log.warning("Some uncertainties are NaN. %s", found.problem)
        errors, result.unc = found.errors, tensor(found.errors)
        if correlations or result_object:
            result.corr = tensor(found.correlation())
        result.nfev = fits.evaluations - spent
        if uncertainties:
            result.x = tensor(np.column_stack([x, errors]))
    wanted = (
        (result.x, True),
        (result.corr, correlations),
        (result.fun, value),
        (result, result_object),
    )
    returns = tuple(item for item, is_wanted in wanted if is_wanted)
    return returns if len(returns) > 1 else returns[0]
