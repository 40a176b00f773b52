"""cabinetry's fit, ranking and scan."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from functools import cache, partial
from importlib import import_module
from typing import Any

import numpy as np
from scipy.special import ndtri

from profilecov.arrays import Array, numbers
from profilecov.errors import FitError, InputError, listing, suggestion
from profilecov.fitting.minimum import Minima, Minimum
from profilecov.inference.expansion import chosen
from profilecov.inference.fittable import Fittable
from profilecov.inference.impacts import shifted_fits
from profilecov.inference.minuit import seeded_minuit
from profilecov.inference.profile import Profile
from profilecov.inference.profile.minima import KnownMinima
from profilecov.plugins.cabinetry.calls import (
    Bounds,
    Flags,
    Inits,
    failing_as_pyhf,
    fittable_of,
    index_of,
    log,
    poi_index,
)
from profilecov.plugins.cabinetry.goodness import saturated_p_value
from profilecov.plugins.cabinetry.results import cabinetry_fit
from profilecov.plugins.parameter_errors import parameter_errors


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
        ends, minimum = {name: profile.interval(name, sigma) for name in names}, profile.minimum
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
    minimum = fittable.minimize() if profile is None else profile.minimum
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
