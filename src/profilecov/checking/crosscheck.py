"""Checks the analytic Hessian update against numeric profiling by iminuit's MIGRAD."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from profilecov.checking.migrad import Profiler
from profilecov.checking.profiles import profile_covariance, scan_profile
from profilecov.checking.verdict import CrossCheck, LowerMinimum
from profilecov.display import progress_bar
from profilecov.errors import InputError
from profilecov.fitting.surface import Surface
from profilecov.fitting.threads import numerics
from profilecov.gaussian.arrays import Array
from profilecov.gaussian.covariance import Covariance
from profilecov.inference.adapters import as_fittable
from profilecov.inference.blackbox.differences import rounding_noise
from profilecov.inference.blackbox.function import BlackBox
from profilecov.inference.compiled import CompiledLikelihood
from profilecov.inference.expansion import Expansion
from profilecov.inference.fittable import Fittable, Patterns
from profilecov.inference.minuit import plain_minuit

ENGINES = ("compiled", "pyhf")
# MIGRAD keeps a dense matrix over all parameters, and its cost grows with their cube.
MOST_PARAMETERS = 2500
_LOWER_BY = 1e-3
# For each B, four fits give the curvature and about six the ends of the interval.
_FITS_BESIDE_SCAN = 10


def crosscheck(
    source: Any,
    pois: Patterns = None,
    *,
    verify: bool = True,
    hesse: bool = False,
    engine: str = "compiled",
    tolerance: float = 0.1,
    span: float = 2.0,
    progress: bool | None = None,
    **options: Any,
) -> CrossCheck:
    """Profile the likelihood with MIGRAD, and judge whether the analytic Gaussian describes it.

    Parameters
    ----------
    source, pois, **options
        As for `from_pyhf`. The source may also be an `iminuit.Minuit`.
    verify
        Confirm the best fit and every profiled point with pyhf's own `logpdf`.
    hesse
        Also run HESSE, and say if its errors are off.
    engine
        "pyhf" runs MIGRAD on pyhf's likelihood rather than ours, slowly.
    tolerance
        How far the ends of an interval may lie from ±σ, relative to σ, to count as Gaussian.
    span
        How many σ the profiles are scanned to.
    progress
        Show a progress bar on a terminal; by default for the slow engines only.
    """
    if engine not in ENGINES:
        raise InputError(f"There is no engine '{engine}'. Choose 'compiled' or 'pyhf'.")
    if not (0 < tolerance < np.inf and 0 < span <= 20):
        raise InputError("The tolerance must be positive, and the span between 0 and 20.")
    fittable = as_fittable(source, **options)
    chosen = fittable.choose(pois)
    if (count := int((~fittable.settings.fixed).sum())) > MOST_PARAMETERS:
        raise InputError(
            f"MIGRAD cannot profile {count} parameters; the limit is {MOST_PARAMETERS}. "
            "from_pyhf, and profilecov run --no-check, give the covariance without the check."
        )
    solution = fittable.expand(chosen)

    judge = fittable
    if fittable.engine != "compiled":
        engine = fittable.engine
    elif engine == "pyhf":
        from profilecov.inference.blackbox.pyhf_logpdf import pyhf_black_box

        judge = pyhf_black_box(fittable.pyhf_model(), fittable.data)

    shown = engine != "compiled" if progress is None else progress
    fits = len(chosen) * (_FITS_BESIDE_SCAN + int(4 * span))
    with numerics(), progress_bar("Profiling with MIGRAD", fits, shown) as advance:
        joint = solution.joint()
        profiler, step = _profiler(judge.surface(), solution, advance)
        matrix = profile_covariance(profiler, solution, step)
        near_best = len(profiler.visited)
        profiles = {
            name: scan_profile(profiler, solution, index, span)
            for name, index in zip(joint.names, chosen, strict=True)
        }
        numeric = None if matrix is None else Covariance(matrix, joint.values, joint.names)
        lower = _lower_minimum(profiler, solution, near_best)
        check = CrossCheck(joint, numeric, profiles, tolerance, engine, lower_minimum=lower)
        if verify and (pyhf_nll := fittable.pyhf_nll()):
            points = [solution.roles.x, *(fit.x for fit in profiler.visited if fit.valid)]
            difference, agrees = _against_pyhf(fittable, pyhf_nll, points)
            check = replace(check, pyhf_difference=difference, pyhf_agrees=agrees)
        if hesse:
            check = replace(check, hesse_errors=_hesse_errors(judge, solution))
    return check


def _profiler(
    surface: Surface, solution: Expansion, on_fit: Callable[[], None]
) -> tuple[Profiler, float]:
    """A profiler, and a step in σ at which the profile's curvature stands clear of rounding."""
    x, moving = solution.roles.x, solution.roles.movable
    curvatures = np.abs(solution.hessian.diagonal())
    box = solution.settings.upper - solution.settings.lower
    scales = np.where(moving, np.minimum(curvatures.clip(1e-300) ** -0.5, box), 0.0)
    scales[scales > 1e100] = 1.0
    if surface.gradient is None:
        # Without a gradient Minuit measures its own curvatures, so these only set the axes.
        metric = solution.hessian.dense()
    else:
        # Measured afresh: with the Hessian under test as its guide, MIGRAD might stop early.
        metric, here = np.zeros((len(x), len(x))), surface.gradient(x)
        for index in np.flatnonzero(moving):
            moved = x.copy()
            moved[index] += 1e-5 * scales[index] * (-1 if x[index] < 0 else 1)
            metric[index] = (surface.gradient(moved) - here) / (moved[index] - x[index])
        metric = (metric + metric.T) / 2
    flat = np.flatnonzero(moving & (np.abs(np.diag(metric)) * scales**2 < 1e-9))
    metric[flat, flat] = scales[flat] ** -2.0
    edm = max(1e-9, 30 * rounding_noise(surface, x, scales))
    return Profiler(surface, metric, edm, on_fit), float(np.clip(np.sqrt(1e6 * edm), 0.04, 0.5))


def _lower_minimum(profiler: Profiler, solution: Expansion, first: int) -> LowerMinimum | None:
    """Follow the lowest scanned point, if it is below the best fit, to the minimum it leads to."""
    best, settings, names = solution.roles.x, solution.settings, solution.fit.names
    floor = profiler.surface.value(best)
    lowest = min(profiler.visited[first:], key=lambda fit: np.nan_to_num(fit.value, nan=np.inf))
    if not 2 * (floor - lowest.value) > _LOWER_BY:
        return None
    free = solution.roles.movable
    followed = profiler.minimize(lowest.x, free, settings.lower, settings.upper)
    lowest = followed if followed.value < lowest.value else lowest
    errors = np.sqrt(solution.inverse.variances)
    moved = np.argsort(-np.abs(lowest.x - best) / np.where(errors > 0, errors, np.inf))
    shown = dict.fromkeys([*solution.pois[:5], *moved[:2]])
    return LowerMinimum(2 * (floor - lowest.value), {names[i]: float(lowest.x[i]) for i in shown})


def _against_pyhf(
    likelihood: CompiledLikelihood, pyhf_nll: Callable[[Array], float], points: list[Array]
) -> tuple[float, bool]:
    """The largest difference in −2 ln L from pyhf's, and whether rounding explains all of them."""
    from profilecov.workspaces.built_model import pyhf_rounding

    exact = likelihood.objective.exact
    ours = np.array([exact.at(x).value + exact.constant[0] for x in points])
    theirs = np.array([pyhf_nll(x) for x in points])
    # Where events meet a yield of zero or less, neither has a number.
    defined = np.isfinite(ours) | np.isfinite(theirs)
    differences = np.abs(ours - theirs)[defined]
    allowed = [pyhf_rounding(likelihood.objective.counts, nll) for nll in ours[defined]]
    return 2 * float(differences.max()), bool(np.all(differences <= allowed))


def _hesse_errors(judge: Fittable, solution: Expansion) -> Array:
    """The errors that users get from Minuit's defaults: their own if they ran it, else ours."""
    names = [solution.fit.names[index] for index in solution.pois]
    minuit = judge.minuit if isinstance(judge, BlackBox) else None
    if minuit is None or minuit.covariance is None:
        free = solution.roles.movable
        labels = [name for name, is_free in zip(solution.fit.names, free, strict=True) if is_free]

        def nll(x: Array) -> float:
            if isinstance(judge, BlackBox):
                return judge.nll(x)
            return judge.objective.exact.at(x).nll_as_pyhf_rounds_it()

        minuit = plain_minuit(nll, None, solution.roles.x, solution.settings, free, labels)
        minuit.migrad().hesse()
    if minuit.covariance is None:
        return np.full(len(names), np.nan)
    return np.array([minuit.errors[name] for name in names])
