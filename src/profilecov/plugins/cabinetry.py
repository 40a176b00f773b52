"""cabinetry's inference on our fits, and our results in the form that its plots take."""

import logging
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cache, partial
from importlib import import_module
from numbers import Real
from types import ModuleType, SimpleNamespace
from typing import Any, TypeAlias

import numpy as np
from pyhf.exceptions import FailedMinimization
from scipy.optimize import OptimizeResult
from scipy.special import chdtrc, ndtri

from profilecov.arrays import Array, numbers
from profilecov.covariances.covariance import JointCovariance
from profilecov.errors import (
    FitError,
    InputError,
    checking_options,
    import_extra,
    listing,
    suggestion,
)
from profilecov.fitting.objective import Minima, Minimum
from profilecov.fitting.settings import Settings
from profilecov.histfactory.nll import Nll
from profilecov.likelihoods.covariances import as_fittable
from profilecov.likelihoods.expansion import chosen
from profilecov.likelihoods.fittable import Fittable
from profilecov.likelihoods.minuit import seeded_minuit
from profilecov.limits import testing
from profilecov.limits.formulas import BAND_NAMES
from profilecov.limits.results import Significance, UpperLimit
from profilecov.names import positions
from profilecov.plugins.parameter_errors import parameter_errors
from profilecov.profiles.impacts import shifted_fits
from profilecov.profiles.minima import KnownMinima
from profilecov.profiles.profile import Profile
from profilecov.workspaces.built_model import constraints_of

Inits: TypeAlias = Sequence[float] | None
Flags: TypeAlias = Sequence[bool] | None
Bounds: TypeAlias = Sequence[tuple[float, float]] | None

# Below cabinetry's logger, so that cabinetry.set_logging() shows our results as it does its own.
log = logging.getLogger("cabinetry.profilecov")


class FailedFitError(FitError, FailedMinimization):
    """A `FitError` that a script written for cabinetry catches too."""

    def __init__(self, message: str) -> None:
        Exception.__init__(self, message)
        self.result = OptimizeResult(success=False, message=message)


@contextmanager
def failing_as_pyhf() -> Iterator[None]:
    """Make each `FitError` inside a `FailedMinimization` as well."""
    try:
        yield
    except FitError as error:
        raise FailedFitError(str(error)) from error


def fittable_of(
    model: Any, data: Any, init_pars: Inits, fix_pars: Flags, par_bounds: Bounds
) -> Fittable:
    """The model on these data. A setting that is None or empty is the model's own."""
    if not hasattr(model, "logpdf"):
        raise InputError(
            f"The model must be a pyhf.Model, not a {type(model).__name__}. "
            "cabinetry.model_utils.model_and_data makes one from a workspace."
        )
    if data is None:
        raise InputError("Give the data: the counts, followed by the auxiliary data.")
    fittable: Any = as_fittable(model, data=data)
    config, count, chosen = model.config, len(fittable.names), []
    for argument, given, suggested in (
        ("init_pars", init_pars, config.suggested_init),
        ("par_bounds", par_bounds, config.suggested_bounds),
        ("fix_pars", fix_pars, config.suggested_fixed),
    ):
        if given is not None and len(given) not in (0, count):
            raise InputError(
                f"{argument} has {len(given)} entries. Give one for each of the model's {count} "
                "parameters, in the order of model.config.par_names."
            )
        chosen.append(given if given is not None and len(given) else suggested())
    return replace(fittable, settings=Settings.checked(fittable.names, *chosen))


def index_of(name: str, fittable: Fittable) -> int:
    """The position of a parameter. As in cabinetry, a name is never a pattern."""
    if name not in fittable.names:
        raise InputError(f"The model has no parameter '{name}'. {suggestion(name, fittable.names)}")
    return fittable.names.index(name)


def poi_index(model: Any, poi_name: str | None, fittable: Fittable) -> int:
    """The position of the parameter of interest, by default the model's."""
    if poi_name is not None:
        return index_of(poi_name, fittable)
    if model.config.poi_index is None:
        raise InputError("The model names no parameter of interest. Choose one with poi_name.")
    return model.config.poi_index


def cabinetry_fit() -> ModuleType:
    """The module `cabinetry.fit`, which has the classes of results. It imports matplotlib."""
    return import_extra("cabinetry.fit", "cabinetry")


def to_cabinetry(joint: JointCovariance) -> Any:
    """A `cabinetry.fit.FitResults` over every parameter of the fit behind `joint`.

    Parameters that are in no covariance (fixed, held at a bound or unused) have zero errors and
    correlations, as cabinetry's fixed ones do.

    Examples
    --------
    >>> model = pyhf.simplemodels.uncorrelated_background([10], [50], [5])
    >>> joint = pc.from_pyhf(model, data=[62, *model.config.auxdata])
    >>> pc.to_cabinetry(joint).bestfit.round(2)
    array([1.2, 1. ])
    """
    fit = getattr(joint, "fit", None)
    if fit is None or not set(joint.names) <= set(fit.names):
        raise InputError(
            "to_cabinetry takes the result of from_pyhf, whose quantities are parameters."
        )
    rows = positions(joint.full.names, fit.names)
    errors, correlation = np.zeros(len(fit.names)), np.zeros((len(fit.names),) * 2)
    errors[rows], correlation[np.ix_(rows, rows)] = joint.full.errors, joint.full.correlation
    results = cabinetry_fit().FitResults
    return results(fit.values.copy(), errors, list(fit.names), correlation, fit.twice_nll)


@checking_options
@failing_as_pyhf()
def fit(
    model: Any,
    data: Any,
    *,
    minos: str | Sequence[str] | None = None,
    minos_cl: float | None = None,
    goodness_of_fit: bool = False,
    init_pars: Inits = None,
    fix_pars: Flags = None,
    par_bounds: Bounds = None,
    strategy: int | None = None,
    maxiter: int | None = None,
    tolerance: float | None = None,
    custom_fit: bool = False,
) -> Any:
    """Fit a model, and return a `cabinetry.fit.FitResults`.

    Parameters
    ----------
    model, data
        A `pyhf.Model`, and its counts followed by its auxiliary data.
    minos
        The parameters for which to find where the profile of −2 ln L has risen by one.
    minos_cl
        Another confidence level for those intervals. As in iminuit, 1 or more is a number of σ.
    goodness_of_fit
        Also find the p-value against the saturated model.
    init_pars, fix_pars, par_bounds
        A start, a flag and two bounds for each parameter; by default the model's.
    strategy, maxiter, tolerance, custom_fit
        These have no effect: every fit converges fully.
    """
    cabinetry = cabinetry_fit()
    fittable, asymmetric = fittable_of(model, data, init_pars, fix_pars, par_bounds), {}
    if names := _minos_names(minos, fittable):
        profile = Profile(fittable, names)
        sigma = _sigma_of(minos_cl)
        # The search along each parameter may find a lower minimum, so it comes first.
        ends, minimum = (
            {name: profile.interval(name, sigma) for name in names},
            profile._profiler.minimum,
        )
        for name, value in profile.best_fit.items():
            asymmetric[name] = (ends[name][0] - value, ends[name][1] - value)
            log.info("MINOS: %s = %.4f %+.4f %+.4f", name, value, *asymmetric[name])
    else:
        minimum = fittable.minimize()
    results = _fit_results(fittable, minimum)._replace(minos_uncertainty=asymmetric)
    if "minuit_obj" in results._fields:  # Only after cabinetry 0.6.
        results = results._replace(minuit_obj=_LazyMinuit(fittable, minimum, names, minos_cl))
    if log.isEnabledFor(logging.INFO):
        cabinetry.print_results(results)
    if goodness_of_fit:
        return results._replace(goodness_of_fit=saturated_p_value(model, data, minimum))
    return results


def _sigma_of(level: float | None) -> float:
    if level is not None and not level > 0:
        raise InputError(f"minos_cl must be above zero, not {level!r}.")
    return 1.0 if level is None else level if level >= 1 else float(ndtri((1 + level) / 2))


def _minuit(fittable: Fittable, minimum: Minimum, minos: list[str], level: float | None) -> Any:
    minuit = seeded_minuit(fittable, minimum, as_pyhf=True)
    return minuit.minos(*minos, cl=level) if minos and minuit.valid else minuit


class _LazyMinuit:
    """A `Minuit` at the minimum, made when it is first used: that takes longer than the fit."""

    def __init__(self, *arguments: Any) -> None:
        vars(self)["_make"] = cache(partial(_minuit, *arguments))

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self._make())

    def __getattr__(self, name: str) -> Any:
        return getattr(self._make(), name)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self._make(), name, value)

    def __repr__(self) -> str:
        return repr(self._make())

    def __reduce_ex__(self, protocol: Any) -> Any:
        return type(self), self._make.__wrapped__.args


def _minos_names(minos: str | Sequence[str] | None, fittable: Fittable) -> list[str]:
    """The free parameters among those asked for, in the model's order."""
    wanted = [] if minos is None else [minos] if isinstance(minos, str) else list(minos)
    free = chosen(fittable.names, ~fittable.settings.fixed)
    for name in wanted:
        if name not in fittable.names:
            log.warning("MINOS skips '%s', which the model lacks. %s", name, suggestion(name, free))
        elif name not in free:
            log.warning("MINOS skips '%s', which is fixed.", name)
    return [name for name in free if name in wanted]


def _fit_results(fittable: Fittable, minimum: Minimum) -> Any:
    found, names = parameter_errors(fittable, minimum), fittable.names
    errors, correlation = found.errors, found.correlation()
    if found.problem:
        log.warning(
            "%s: the error is NaN. %s", listing(chosen(names, np.isnan(errors))), found.problem
        )
    if (unused := np.isinf(errors)).any():
        # An infinite error would make every band of cabinetry's NaN.
        log.warning("Nothing depends on %s: it counts as fixed.", listing(chosen(names, unused)))
        errors[unused] = correlation[unused, unused] = 0.0
    figures = minimum.x.copy(), errors, list(names), correlation, 2 * float(minimum.nll)
    return cabinetry_fit().FitResults(*figures, minos_uncertainty={})


@checking_options
@failing_as_pyhf()
def ranking(
    model: Any,
    data: Any,
    *,
    fit_results: Any = None,
    poi_name: str | None = None,
    init_pars: Inits = None,
    fix_pars: Flags = None,
    par_bounds: Bounds = None,
    strategy: int | None = None,
    maxiter: int | None = None,
    tolerance: float | None = None,
    custom_fit: bool = False,
) -> Any:
    """The impacts of all other parameters on one, as a `cabinetry.fit.RankingResults`.

    Each is shifted up and down by its pre-fit and its post-fit error and held there, and the rest
    is refitted. An error of zero has no impact. A shift that would pass a bound stops there.

    Parameters
    ----------
    fit_results
        The fit whose values and errors the shifts and the impacts refer to; by default a new one.
    poi_name
        The parameter of interest; by default the model's.
    model, data, init_pars, fix_pars, par_bounds, strategy, maxiter, tolerance, custom_fit
        As for `fit`.
    """
    cabinetry = cabinetry_fit()
    fittable = fittable_of(model, data, init_pars, fix_pars, par_bounds)
    poi, names, settings = poi_index(model, poi_name, fittable), fittable.names, fittable.settings
    if fit_results is None:
        minimum = fittable.minimize()
        fit_results = _fit_results(fittable, minimum)
    elif tuple(fit_results.labels) != names:
        raise InputError("fit_results has other parameters than the model. Give this model's fit.")
    else:
        start = np.where(settings.fixed, settings.inits, settings.clip(fit_results.bestfit))
        minimum = fittable.minimize(replace(settings, inits=start), search=False)
    best, errors = np.array(fit_results.bestfit), np.array(fit_results.uncertainty)
    others = np.arange(len(names)) != poi
    if (unknown := np.isnan(errors) & others).any():
        cause = parameter_errors(fittable, minimum).problem or "Leave fit_results out."
        raise FitError(
            f"The fit gives {listing(chosen(names, unknown))} no error to shift by. {cause}"
        )

    widths = import_module("cabinetry.model_utils").prefit_uncertainties(model)
    shifts = np.array([widths, -widths, errors, -errors]) * others
    targets = settings.clip(best + shifts)
    if (stopped := ((targets != best + shifts) & (shifts != 0)).any(axis=0)).any():
        log.warning("A shift stops at a bound for %s.", listing(chosen(names, stopped)))
    kinds, indices = np.nonzero((shifts != 0) & (targets != best))
    found = _refits(fittable, minimum, indices, targets[kinds, indices], errors[indices])
    if (impossible := np.isinf(found.nll)).any():
        raise FitError(
            f"No parameters explain the data once '{names[indices[impossible.argmax()]]}' is "
            "shifted. Bound it to where all yields are positive, with par_bounds."
        )
    impacts = np.zeros(shifts.shape)
    impacts[kinds, indices] = found.x[:, poi] - best[poi]
    labels = list(chosen(names, others))
    return cabinetry.RankingResults(best[others], errors[others], labels, *impacts[:, others])


def _refits(
    fittable: Fittable, near: Minimum, indices: Array, values: Array, errors: Array
) -> Minima:
    """A fit for each of `indices`, held at its value. It may be a parameter that is fixed."""
    found = shifted_fits(KnownMinima(fittable, near), indices, values, errors)
    for row in np.flatnonzero(np.isnan(found.nll)).tolist():
        name = fittable.names[indices[row]]
        raise FitError(f"With '{name}' at {values[row]:.4g}: {found.problems[row]}")
    return found


@checking_options
@failing_as_pyhf()
def scan(
    model: Any,
    data: Any,
    par_name: str,
    *,
    par_range: tuple[float, float] | None = None,
    n_steps: int = 11,
    init_pars: Inits = None,
    fix_pars: Flags = None,
    par_bounds: Bounds = None,
    strategy: int | None = None,
    maxiter: int | None = None,
    tolerance: float | None = None,
    custom_fit: bool = False,
) -> Any:
    """The rise of −2 ln L along one parameter, as a `cabinetry.fit.ScanResults`.

    Parameters
    ----------
    par_name, n_steps
        The parameter, and at how many evenly spaced values the others are refitted.
    par_range
        The first and the last value. By default they are two errors from the best fit, or at a
        bound if that is nearer.
    model, data, init_pars, fix_pars, par_bounds, strategy, maxiter, tolerance, custom_fit
        As for `fit`.
    """
    cabinetry = cabinetry_fit()
    fittable = fittable_of(model, data, init_pars, fix_pars, par_bounds)
    index, settings = index_of(par_name, fittable), fittable.settings.pinned()
    if not isinstance(n_steps, int | np.integer) or n_steps < 1:
        raise InputError(f"n_steps must be a whole number above zero, not {n_steps!r}.")
    if par_range is not None and numbers(par_range, "par_range").shape != (2,):
        raise InputError(f"par_range must be a first and a last value, not {par_range!r}.")
    profile = None if settings.fixed[index] else Profile(fittable, [par_name])
    minimum = fittable.minimize() if profile is None else profile._profiler.minimum
    value, error = minimum.x[index], _fit_results(fittable, minimum).uncertainty[index]
    if par_range is None:
        if np.isnan(error):
            raise FitError(f"The fit gives '{par_name}' no error to scan over. Give par_range.")
        lower, upper = settings.lower[index], settings.upper[index]
        par_range = max(value - 2 * error, lower), min(value + 2 * error, upper)
    values = np.linspace(*par_range, n_steps)
    if profile is None:
        found = _refits(
            fittable, minimum, np.full(n_steps, index), values, np.full(n_steps, np.nan)
        )
        rises = 2 * (found.nll - minimum.nll)
    else:
        rises = profile.scan(par_name, values)
    return cabinetry.ScanResults(par_name, value, error, values, rises)


def saturated_p_value(model: Any, data: Any, minimum: Minimum) -> float:
    """The χ² probability of −2 ln L above that of a model which matches every datum.

    The degrees of freedom are the bins and the constraints, less the free parameters. The
    constraint of a fixed parameter does not count.
    """
    terms, bins, fixed = constraints_of(model), model.config.nmaindata, minimum.settings.fixed
    data = np.concatenate([data, model.config.auxdata]) if len(data) == bins else data
    # The saturated value needs no yields, so a model that cannot be compiled has one too.
    outline: Any = SimpleNamespace(bin_count=bins, constraints=terms)
    saturated = Nll.on(outline, np.array(data, dtype=float)).constant[0]

    constrained = np.isfinite(terms.widths(max(len(fixed), terms.measured.max(initial=0) + 1)))
    constrained[: len(fixed)] &= ~fixed
    freedom = bins + constrained.sum() - (~fixed).sum()
    if freedom <= 0:
        log.warning("A fit with %d degrees of freedom has no goodness of fit.", freedom)
        return math.nan
    chi2 = max(2 * (minimum.nll - saturated), 0.0)
    p_value = float(chdtrc(freedom, chi2))
    log.info("goodness of fit: p = %.4g (%.4g for %d degrees of freedom)", p_value, chi2, freedom)
    return p_value


@checking_options
@failing_as_pyhf()
def limit(
    model: Any,
    data: Any,
    *,
    bracket: Sequence[float] | None = None,
    poi_tolerance: float = 0.01,
    maxsteps: int = 100,
    confidence_level: float = 0.95,
    poi_name: str | None = None,
    init_pars: Inits = None,
    fix_pars: Flags = None,
    par_bounds: Bounds = None,
    strategy: int | None = None,
    maxiter: int | None = None,
    tolerance: float | None = None,
) -> Any:
    """The asymptotic CLs limits from q̃, as a `cabinetry.fit.LimitResults`.

    Parameters
    ----------
    confidence_level
        One minus the CLs at the limit.
    poi_name
        The signal strength; by default the model's parameter of interest.
    bracket, poi_tolerance, maxsteps, strategy, maxiter, tolerance
        These change nothing: the search needs no range, and every fit converges fully.
    model, data, init_pars, fix_pars, par_bounds
        As for `fit`.
    """
    cabinetry = cabinetry_fit()
    fittable = fittable_of(model, data, init_pars, fix_pars, par_bounds)
    poi = _signal_strength(model, poi_name, fittable)
    if not isinstance(confidence_level, Real) or not 0 < confidence_level < 1:
        raise InputError(
            f"confidence_level must lie between 0 and 1, as 0.95 does, not at {confidence_level!r}."
        )
    found = testing.upper_limit(fittable, poi=poi, level=1 - confidence_level)
    log.info("upper limit on %s at %g%% CL: %.4f", poi, 100 * confidence_level, found.observed)
    for band, value in zip(BAND_NAMES, found.expected, strict=True):
        log.info("expected, %s: %.4f", band, value)
    _log_notes(found)
    curve = found.curve
    arrays = map(np.array, (found.expected, curve.observed, curve.expected, curve.values))
    return cabinetry.LimitResults(float(found.observed), *arrays, confidence_level)


@checking_options
@failing_as_pyhf()
def significance(
    model: Any,
    data: Any,
    *,
    poi_name: str | None = None,
    init_pars: Inits = None,
    fix_pars: Flags = None,
    par_bounds: Bounds = None,
    strategy: int | None = None,
    maxiter: int | None = None,
    tolerance: float | None = None,
) -> Any:
    """The asymptotic significance from q₀, as a `cabinetry.fit.SignificanceResults`.

    The expected one is for a signal strength of one. The arguments are those of `limit`.
    """
    cabinetry = cabinetry_fit()
    fittable = fittable_of(model, data, init_pars, fix_pars, par_bounds)
    poi = _signal_strength(model, poi_name, fittable)
    found = testing.significance(fittable, poi=poi)
    figures = found.p_value, found.observed, found.expected_p_value, found.expected
    log.info("observed p = %.4g, significance %.3f; expected p = %.4g, %.3f", *figures)
    _log_notes(found)
    return cabinetry.SignificanceResults(*figures)


def _log_notes(found: UpperLimit | Significance) -> None:
    if log.isEnabledFor(logging.INFO):  # The notes take further fits.
        for note in found.notes:
            log.info("%s", note)


def _signal_strength(model: Any, poi_name: str | None, fittable: Fittable) -> str:
    index = poi_index(model, poi_name, fittable)
    name = fittable.names[index]
    if fittable.settings.fixed[index]:
        raise InputError(f"'{name}' is fixed, so it cannot be tested. Free it with fix_pars.")
    return name
