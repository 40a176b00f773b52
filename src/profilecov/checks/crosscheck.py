"""Holds the analytic covariance against the exact profile, and both against MIGRAD and pyhf."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import numpy as np

from profilecov.arrays import Array
from profilecov.checks.judge import Judge
from profilecov.checks.parabola import Parabola
from profilecov.checks.probing import Probing
from profilecov.checks.scans import collect_scans
from profilecov.checks.verdict import CrossCheck
from profilecov.covariances.covariance import Covariance, JointCovariance
from profilecov.display import progress_bar
from profilecov.errors import InputError, naming
from profilecov.fitting.threads import numerics
from profilecov.intervals import SIGMA_68, SIGMA_95
from profilecov.likelihoods.building import with_model_options
from profilecov.likelihoods.covariances import as_fittable
from profilecov.likelihoods.expansion import Expansion
from profilecov.likelihoods.fittable import Fittable
from profilecov.likelihoods.minuit import plain_minuit
from profilecov.names import Patterns
from profilecov.profiles.ends import End
from profilecov.profiles.profiler import Profiler

ENGINES = ("compiled", "pyhf")
# For each B, two fits give the curvature, and one confirms each end of its two intervals.
_FITS_FOR_EACH = 6
# A likelihood that differs from pyhf's does so at any point where its parameters have moved.
_MOST_POINTS = 8
# In σ. An interval's end then moves by a tenth of the error, below the digit that papers quote.
DEFAULT_TOLERANCE = 0.1
# In σ. The likelihood has fallen by a factor of 1e87 there, and a wider scan would only take time.
_WIDEST_SPAN = 20


@dataclass(frozen=True)
class CheckOptions:
    """The options of `crosscheck`, refused before any work if they make no sense."""

    verify: bool = True
    hesse: bool = False
    engine: str = "compiled"
    tolerance: float = DEFAULT_TOLERANCE
    span: float = 2.0
    progress: bool | None = None

    def __post_init__(self) -> None:
        if self.engine not in ENGINES:
            raise InputError(f"There is no engine '{self.engine}'. Choose 'compiled' or 'pyhf'.")
        limits = ((self.tolerance, sys.float_info.max), (self.span, _WIDEST_SPAN))
        if not all(isinstance(given, Real) and 0 < given <= most for given, most in limits):
            raise InputError("The tolerance must be positive, and the span between 0 and 20.")


@with_model_options
def crosscheck(
    source: Any,
    pois: Patterns | None = None,
    *,
    verify: bool = True,
    hesse: bool = False,
    engine: str = "compiled",
    tolerance: float = DEFAULT_TOLERANCE,
    span: float = 2.0,
    progress: bool | None = None,
    **options: Any,
) -> CrossCheck:
    """Judge whether the analytic covariance is right, and whether it can replace the likelihood.

    MIGRAD measures the curvature of the profile likelihood, and refits each end of its intervals.
    The exact profile is then compared with the Gaussian out to 2σ, in every direction.

    Parameters
    ----------
    source, pois, **options
        As for `from_pyhf`. The source may also be an `iminuit.Minuit`.
    verify
        Confirm the likelihood with pyhf's own `logpdf`, at the best fit and at ends of intervals.
    hesse
        Also run HESSE, and say if its errors are off.
    engine
        "pyhf" runs MIGRAD on pyhf's likelihood rather than ours, slowly.
    tolerance
        How far, in σ, the root of the profile's rise may lie from the Gaussian's.
    span
        Out to how many σ the result keeps a scan of each profile.
    progress
        Show a progress bar on a terminal; by default for the slow engines only.

    Examples
    --------
    >>> check = pc.crosscheck("examples/workspace.json", "mu_bin1")
    >>> check.curvature_difference < 0.001
    True
    >>> np.round(check.intervals["mu_bin1"], 2)
    array([0.95, 1.06])
    """
    checking = CheckOptions(verify, hesse, engine, tolerance, span, progress)
    return check_profile(Profiler.of_fit(as_fittable(source, **options), pois), checking)


def check_profile(profile: Profiler, options: CheckOptions) -> CrossCheck:
    """The cross-check of a profile's own Gaussian."""
    fittable, expansion = profile.fittable, profile.expansion
    judged = fittable.local(profile.minimum.x)[0]
    judged = judged.without_our_code() if options.engine == "pyhf" else judged
    shown = judged.is_slow if options.progress is None else options.progress
    fits = _FITS_FOR_EACH * len(profile)
    with numerics(), progress_bar("Cross-checking", fits, shown) as advance:
        joint = expansion.joint()
        parabola = Parabola(joint.profiled)
        probing = Probing(profile, parabola)
        ends = [
            [end for level in both for end in level if np.isfinite(end.value)]
            for both in zip(*profile.ends([SIGMA_68, SIGMA_95]), strict=True)
        ]
        with naming(fittable.label):
            judge = Judge(judged.surface(), expansion, advance)
        numeric = _numeric(judge, joint)
        confirmed = [_confirmed(judge, fittable, column, own) for column, own in enumerate(ends)]
        check = CrossCheck(
            joint,
            numeric,
            collect_scans(profile, parabola, options.span, confirmed),
            options.tolerance,
            judged.engine,
            probing.worst,
            probing.reach,
            profile.rivals,
            probing.failed,
            judge.solved_inside,
        )
        if options.verify:
            others = [end.sample.x[0] for own in ends for end in own]
            rows = np.linspace(0, len(others) - 1, min(len(others), _MOST_POINTS)).astype(int)
            points = [profile.minimum.x, *(others[row] for row in rows)]
            count, difference, agrees = fittable.agreement(points)
            check = replace(
                check, pyhf_points=count, pyhf_difference=difference, pyhf_agrees=agrees
            )
        if options.hesse:
            check = replace(check, hesse_errors=_hesse_errors(judged, expansion))
    return replace(check, joint=joint._with_check(check.summary))


def _numeric(judge: Judge, joint: JointCovariance) -> Covariance | None:
    analytic = joint.profiled
    if (matrix := judge.covariance(analytic.matrix)) is None:
        return None
    return Covariance(matrix, analytic.values, analytic.names, bounds=analytic.bounds)


def _confirmed(judge: Judge, fittable: Fittable, column: int, ends: Sequence[End]) -> Array:
    """A row for each end: its value, the rise there by MIGRAD, and that by the profile."""
    rows = []
    for end in ends:
        # A defined quantity may have that value on another solution of its formula.
        local, start = fittable.local(end.sample.x[0])
        if local is not fittable:
            judge.follow(local.surface())
        rows.append((end.value, judge.rise(column, end.value, start), end.rise))
    return np.array(rows).reshape(-1, 3)


def _hesse_errors(judge: Fittable, expansion: Expansion) -> Array:
    """The errors that users get from Minuit's defaults: their own if they ran it, else ours."""
    names = [expansion.fit.names[index] for index in expansion.pois]
    minuit = judge.minuit
    if minuit is None or minuit.covariance is None:
        free = expansion.roles.movable
        labels = [name for name, is_free in zip(expansion.fit.names, free, strict=True) if is_free]
        minuit = plain_minuit(
            judge.rounded_nll, None, expansion.roles.x, expansion.settings, free, labels
        )
        minuit.migrad().hesse()
    if minuit.covariance is None:
        return np.full(len(names), np.nan)
    return np.array([minuit.errors[name] for name in names])
