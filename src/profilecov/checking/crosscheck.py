"""Holds the analytic covariance against the exact profile, and both against MIGRAD and pyhf."""

from collections.abc import Sequence
from dataclasses import astuple, dataclass, replace
from functools import partial
from numbers import Real
from typing import Any

import numpy as np

from profilecov.arrays import Array
from profilecov.checking.against_pyhf import compare
from profilecov.checking.judge import Judge
from profilecov.checking.parabola import Parabola
from profilecov.checking.probing import Probing
from profilecov.checking.scans import collect_scans
from profilecov.checking.verdict import CrossCheck
from profilecov.display import progress_bar
from profilecov.errors import InputError, naming
from profilecov.fitting.rivals import batches
from profilecov.fitting.threads import numerics
from profilecov.gaussian.covariance import Covariance
from profilecov.gaussian.joint import JointCovariance
from profilecov.histfactory.nll import WALL
from profilecov.inference.adapters import as_fittable
from profilecov.inference.blackbox.function import BlackBox
from profilecov.inference.expansion import Expansion
from profilecov.inference.fittable import Fittable, Patterns
from profilecov.inference.likelihoods.compiled import CompiledLikelihood
from profilecov.inference.minuit import plain_minuit
from profilecov.inference.profile import Profile
from profilecov.inference.profile.ends import End
from profilecov.intervals import SIGMA_68, SIGMA_95

ENGINES = ("compiled", "pyhf")
# For each B, two fits give the curvature, and one confirms each end of its two intervals.
_FITS_FOR_EACH = 6


@dataclass(frozen=True)
class CheckOptions:
    """The options of `crosscheck`, refused before any work if they make no sense."""

    verify: bool = True
    hesse: bool = False
    engine: str = "compiled"
    tolerance: float = 0.1
    span: float = 2.0
    progress: bool | None = None

    def __post_init__(self) -> None:
        if self.engine not in ENGINES:
            raise InputError(f"There is no engine '{self.engine}'. Choose 'compiled' or 'pyhf'.")
        limits = ((self.tolerance, 1e300), (self.span, 20))
        if not all(isinstance(given, Real) and 0 < given <= most for given, most in limits):
            raise InputError("The tolerance must be positive, and the span between 0 and 20.")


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
    """
    checking = CheckOptions(verify, hesse, engine, tolerance, span, progress)
    return check_profile(Profile.of_fit(as_fittable(source, **options), pois), checking)


def check_profile(profile: Profile, options: CheckOptions) -> CrossCheck:
    """The cross-check of a profile's own Gaussian."""
    fittable, expansion = profile.fittable, profile.expansion
    judged = _judged(fittable.local(profile.minimum.x)[0], options.engine)
    shown = judged.engine != "compiled" if options.progress is None else options.progress
    fits = _FITS_FOR_EACH * len(profile)
    with numerics(), progress_bar("Cross-checking", fits, shown) as advance:
        joint = expansion.joint()
        parabola = Parabola(joint.profiled)
        probing = Probing(profile, parabola)
        ends = [
            [end for level in both for end in level if np.isfinite(end.value)]
            for both in zip(*profile.ends([SIGMA_68, SIGMA_95]), strict=True)
        ]
        in_batches = partial(_gradients, judged) if isinstance(judged, CompiledLikelihood) else None
        with naming(fittable.label):
            judge = Judge(judged.surface(), expansion, advance, in_batches)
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
        if options.verify and isinstance(fittable, CompiledLikelihood):
            points = [end.sample.x[0] for own in ends for end in own]
            count, difference, agrees = astuple(compare(fittable, profile.minimum.x, points))
            check = replace(
                check, pyhf_points=count, pyhf_difference=difference, pyhf_agrees=agrees
            )
        if options.hesse:
            check = replace(check, hesse_errors=_hesse_errors(judged, expansion))
    return replace(check, joint=joint.with_check(check.summary))


def _judged(fittable: Fittable, engine: str) -> Fittable:
    """The likelihood that MIGRAD runs on."""
    if engine == "compiled" or not isinstance(fittable, CompiledLikelihood):
        return fittable
    if fittable.pyhf_model is None:
        raise InputError("pyhf cannot compute this likelihood. Use the engine 'compiled'.")
    from profilecov.inference.blackbox.pyhf_logpdf import pyhf_black_box

    return replace(pyhf_black_box(fittable.pyhf_model(), fittable.data), settings=fittable.settings)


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


def _gradients(likelihood: CompiledLikelihood, points: Array) -> Array:
    """The gradient of the likelihood's surface at each row, a batch at a time."""
    objective = replace(likelihood.objective, wall=WALL)
    parts = batches(objective, len(points))
    return np.vstack([objective.at_many(points[rows].T.copy()).gradients.T for rows in parts])


def _hesse_errors(judge: Fittable, expansion: Expansion) -> Array:
    """The errors that users get from Minuit's defaults: their own if they ran it, else ours."""
    names = [expansion.fit.names[index] for index in expansion.pois]
    minuit = judge.minuit if isinstance(judge, BlackBox) else None
    if minuit is None or minuit.covariance is None:
        free = expansion.roles.movable
        labels = [name for name, is_free in zip(expansion.fit.names, free, strict=True) if is_free]

        def nll(x: Array) -> float:
            if isinstance(judge, BlackBox):
                return judge.nll(x)
            assert isinstance(judge, CompiledLikelihood)
            return judge.objective.exact.at(x).nll_as_pyhf_rounds_it()

        minuit = plain_minuit(nll, None, expansion.roles.x, expansion.settings, free, labels)
        minuit.migrad().hesse()
    if minuit.covariance is None:
        return np.full(len(names), np.nan)
    return np.array([minuit.errors[name] for name in names])
