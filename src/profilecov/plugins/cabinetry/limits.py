"""cabinetry's limit and significance."""

import logging
from collections.abc import Sequence
from numbers import Real
from typing import Any

import numpy as np

from profilecov.errors import InputError
from profilecov.inference import limits
from profilecov.inference.fittable import Fittable
from profilecov.inference.limits.formulas import BAND_NAMES
from profilecov.plugins.cabinetry.calls import (
    Bounds,
    Flags,
    Inits,
    failing_as_pyhf,
    fittable_of,
    log,
    poi_index,
)
from profilecov.plugins.cabinetry.results import cabinetry_fit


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
    found = limits.upper_limit(fittable, poi=poi, level=1 - confidence_level)
    log.info("upper limit on %s at %g%% CL: %.4f", poi, 100 * confidence_level, found.observed)
    for band, value in zip(BAND_NAMES, found.expected, strict=True):
        log.info("expected, %s: %.4f", band, value)
    _log_notes(found)
    curve = found.curve
    arrays = map(np.array, (found.expected, curve.observed, curve.expected, curve.values))
    return cabinetry.LimitResults(float(found.observed), *arrays, confidence_level)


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
    found = limits.significance(fittable, poi=poi)
    figures = found.p_value, found.observed, found.expected_p_value, found.expected
    log.info("observed p = %.4g, significance %.3f; expected p = %.4g, %.3f", *figures)
    _log_notes(found)
    return cabinetry.SignificanceResults(*figures)


def _log_notes(found: limits.UpperLimit | limits.Significance) -> None:
    if log.isEnabledFor(logging.INFO):  # The notes take further fits.
        for note in found.notes:
            log.info("%s", note)


def _signal_strength(model: Any, poi_name: str | None, fittable: Fittable) -> str:
    index = poi_index(model, poi_name, fittable)
    name = fittable.names[index]
    if fittable.settings.fixed[index]:
        raise InputError(f"'{name}' is fixed, so it cannot be tested. Free it with fix_pars.")
    return name
