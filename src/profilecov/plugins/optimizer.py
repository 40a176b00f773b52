"""The optimizer that makes `pyhf.infer` run on the compiled likelihood."""

import logging
import warnings
from typing import Any
from weakref import WeakKeyDictionary, WeakSet

import numpy as np
import pyhf
from scipy.optimize import OptimizeResult

from profilecov.errors import FallbackWarning, FitError, InputError
from profilecov.fitting.settings import Settings
from profilecov.plugins.earlier_fits import EarlierFits, Problem
from profilecov.plugins.parameter_errors import parameter_errors
from profilecov.workspaces.built_model import compile_built
from profilecov.workspaces.pyhf_internals import as_array

log = logging.getLogger(__name__)

_FLAGS = ("return_uncertainties", "return_correlations", "return_fitted_val", "return_result_obj")
_SHARED_OPTIONS = {"do_grad", "do_stitch", "maxiter", "tolerance"}
_SCIPY_OPTIONS = {"verbose", "method", "solver_options"}
_MINUIT_OPTIONS = {"strategy"}
_MOST_MODELS = 8


class _Result(OptimizeResult):
    """A result whose `minuit`, for scripts that go on to MINOS, is made when it is first read."""

    def __missing__(self, key: str) -> Any:
        if key != "minuit":
            raise KeyError(key)
        from profilecov.inference.minuit import seeded_minuit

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
    """

    name = "profilecov"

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
