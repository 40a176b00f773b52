"""The optimizer that makes `pyhf.infer` run on the compiled likelihood."""

import logging
from typing import Any

import numpy as np
import pyhf
from scipy.optimize import OptimizeResult

from profilecov.errors import FitError, InputError
from profilecov.fitting.curvature import invert_at, roles_at
from profilecov.fitting.minimum import Minimum
from profilecov.fitting.settings import Settings
from profilecov.fitting.threads import numerics
from profilecov.gaussian.arrays import Array
from profilecov.inference.compiled import CompiledLikelihood
from profilecov.workspaces.built_model import as_array, compile_built

log = logging.getLogger(__name__)

_FLAGS = ("return_uncertainties", "return_correlations", "return_fitted_val", "return_result_obj")
_SHARED_OPTIONS = {"do_grad", "do_stitch", "maxiter", "tolerance"}
_SCIPY_OPTIONS = {"verbose", "method", "solver_options"}
_MINUIT_OPTIONS = {"strategy"}


class _Result(OptimizeResult):
    @property
    def minuit(self) -> Any:
        """A `Minuit` at the minimum, over the free parameters, for scripts that go on to MINOS."""
        from profilecov.inference.minuit import seeded_minuit

        if "minuit" not in self:
            self["minuit"] = seeded_minuit(*vars(self)["fitted"])
        return self["minuit"]


class Optimizer:
    """Use as `pyhf.set_backend("numpy", pc.Optimizer())`.

    Fits always converge fully, so the options of pyhf's own optimizers are accepted and have no
    effect. What cannot be compiled goes to `fallback`: by default pyhf's SciPy optimizer, or its
    Minuit one if errors are asked for.
    """

    name = "profilecov"

    def __init__(self, *, fallback: Any = None) -> None:
        self.fallback = fallback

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
        problem = (objective, data, pdf, init_pars, par_bounds, fixed_vals)
        if objective is not pyhf.infer.mle.twice_nll:
            return self._delegate(problem, options, "the objective is not pyhf's twice_nll")
        try:
            model = compile_built(pdf)
            settings = _settings(model.names, init_pars, par_bounds, fixed_vals or [])
            compiled = CompiledLikelihood(
                model, model.checked_data(as_array(data), np.zeros(0)), settings
            )
        except InputError as error:
            return self._delegate(problem, options, str(error))
        try:
            minimum = compiled.minimize()
        except FitError as error:
            if not model.rates.smooth:
                return self._delegate(problem, options, str(error))
            failure = OptimizeResult(x=settings.inits, success=False, message=str(error))
            raise pyhf.exceptions.FailedMinimization(failure) from error
        return _returns(compiled, minimum, *(options.get(flag, False) for flag in _FLAGS))

    def _delegate(self, problem: tuple[Any, ...], options: dict[str, Any], reason: str) -> Any:
        log.info("Using pyhf's own optimizer: %s", reason)
        optimizer = self.fallback
        if optimizer is None:
            with_minuit = any(options.get(flag) for flag in _FLAGS[:2]) or "strategy" in options
            foreign = _SCIPY_OPTIONS if with_minuit else _MINUIT_OPTIONS
            options = {key: value for key, value in options.items() if key not in foreign}
            kinds = pyhf.optimize
            optimizer = kinds.minuit_optimizer() if with_minuit else kinds.scipy_optimizer()
        return optimizer.minimize(*problem, **options)

    def __repr__(self) -> str:
        return "profilecov.Optimizer()"


def _settings(names: tuple[str, ...], inits: Any, bounds: Any, fixed_vals: Any) -> Settings:
    free = Settings.checked(names, as_array(inits), bounds, np.zeros(len(names)))
    return free.fixing([index for index, _ in fixed_vals], [float(v) for _, v in fixed_vals])


def _returns(
    compiled: CompiledLikelihood,
    minimum: Minimum,
    uncertainties: bool,
    correlations: bool,
    value: bool,
    result_object: bool,
) -> Any:
    tensor = pyhf.tensorlib.astensor
    result = _Result(x=tensor(minimum.x), fun=tensor(2 * minimum.nll), success=True, status=0)
    result.update(message="Optimization terminated successfully.", unc=None, corr=None)
    result.__dict__["fitted"] = compiled, minimum
    if uncertainties or correlations or result_object:
        errors, correlation = _errors(
            compiled, minimum, correlations or result_object, uncertainties or correlations
        )
        result.update(unc=tensor(errors), corr=None if correlation is None else tensor(correlation))
        if uncertainties:
            result.x = tensor(np.column_stack([minimum.x, errors]))
    wanted = (
        (result.x, True),
        (result.corr, correlations),
        (result.fun, value),
        (result, result_object),
    )
    returns = tuple(item for item, is_wanted in wanted if is_wanted)
    return returns if len(returns) > 1 else returns[0]


def _errors(
    compiled: CompiledLikelihood, minimum: Minimum, correlations: bool, warn: bool
) -> tuple[Array, Array | None]:
    """Errors and correlations: zero for fixed parameters, NaN where no covariance exists.

    A parameter pressed against a bound is held there for the errors of the others. Its own error
    is that of the Gaussian which its profile follows.
    """
    roles, free = roles_at(minimum, ()), ~minimum.settings.fixed
    errors, inverse = np.where(free, np.nan, 0.0), None
    try:
        with numerics():
            inverse = invert_at(compiled.objective, minimum, roles)
            errors[roles.varying] = np.sqrt(inverse.variances[roles.varying])
            errors[roles.unused] = np.inf
            for index in np.flatnonzero(roles.held).tolist():
                released = invert_at(compiled.objective, minimum, roles_at(minimum, [index]))
                errors[index] = np.sqrt(released.variances[index])
    except FitError as error:
        if warn:
            log.warning("Some uncertainties are NaN. %s", error)
    if not correlations:
        return errors, None
    if inverse is None:
        return errors, np.where(np.outer(free, free), np.nan, 0.0)
    scales = np.where(roles.varying, errors, 1.0)
    correlation = inverse.matrix() / np.outer(scales, scales)
    np.fill_diagonal(correlation, free)
    return errors, correlation
