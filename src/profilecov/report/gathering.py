"""Asks for the results that plots need, so that the code in `plots` only draws."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from profilecov.analysis import Analysis
from profilecov.arrays import Array, numbers, vector
from profilecov.checks.parabola import Parabola
from profilecov.checks.verdict import CrossCheck
from profilecov.covariances.covariance import Covariance, JointCovariance
from profilecov.errors import InputError, listing, naming
from profilecov.likelihoods.covariances import as_fittable
from profilecov.likelihoods.fittable import Fittable
from profilecov.names import matching, positions
from profilecov.profiles.impacts import Impacts, impacts
from profilecov.profiles.profile import Profile
from profilecov.profiles.profiler import Profiler
from profilecov.provenance.verdict import CheckSummary
from profilecov.report.measurements import Estimates
from profilecov.report.profiles import Curves, Regions
from profilecov.surrogates.result import Surrogate

# How far, in errors, a source's own fit may lie from the result that it is said to have given.
_SAME_FIT = 0.05


def joint_in(result: Any, plot: str) -> JointCovariance:
    """The joint covariance of a run or a cross-check, or one as it is."""
    joint = result.joint if isinstance(result, Analysis | CrossCheck) else result
    if not isinstance(joint, JointCovariance):
        raise InputError(
            f"{plot} is drawn from the result of run() or a JointCovariance, not from "
            f"{type(result).__name__}."
        )
    return joint


def regions(result: Any, pair: Sequence[str] | None, source: Any, delta_chi2: Any) -> Regions:
    """The ellipses of a pair of quantities, and with a model the exact outlines."""
    rises = np.unique(numbers(delta_chi2, "delta_chi2")).tolist()
    if not rises or rises[0] <= 0:
        raise InputError(f"delta_chi2 must be a positive number or several, not {delta_chi2!r}.")
    if isinstance(result, Profile):
        names = _checked_pair(result.names, result.names[:2] if pair is None else pair)
        rows = positions(names, result.names)
        outlines = result.contour(*names, np.sqrt(rises))
        return Regions(names, result.values[rows], result.bounds[rows], rises, {}, outlines)
    joint = joint_in(result, "A contour")
    names = _checked_pair(joint.names, _most_correlated(joint.profiled) if pair is None else pair)
    regularized = result.covariance if isinstance(result, Analysis) else joint.regularize()
    unchanged = np.array_equal(regularized.matrix, joint.profiled.matrix)
    gaussians = {
        "statistical": joint.stat.select(names),
        "profiled": joint.profiled.select(names),
        "regularised" + " (unchanged)" * unchanged: regularized.select(names),
    }
    fitted = gaussians["profiled"]
    found = Regions(names, fitted.values, fitted.bounds, rises, gaussians)
    if source is None:
        return found
    # Like the run's own, this profile rises from the fit even where a lower minimum exists.
    profiler = Profiler.of_fit(_fittable(source), names)
    _require_same_fit(fitted, profiler.values, profiler.expansion.joint().profiled.errors)
    outlines = Profile._of(profiler).contour(*names, np.sqrt(rises))
    return replace(found, bounds=profiler.bounds, outlines=outlines)


def _fittable(source: Any) -> Fittable:
    return source._profiler.fittable if isinstance(source, Profile) else as_fittable(source)


def _most_correlated(covariance: Covariance) -> list[str]:
    strengths = np.abs(covariance.correlation)
    strengths[np.tril_indices_from(strengths)] = -1
    return [covariance.names[row] for row in divmod(int(strengths.argmax()), len(covariance))]


def _checked_pair(names: Sequence[str], pair: Any) -> tuple[str, str]:
    if len(names) < 2:
        raise InputError(
            f"A contour needs two measured quantities, but there is only {listing(names)}. Name a "
            "second one in pois."
        )
    if not isinstance(pair, tuple | list) or len(pair) != 2 or pair[0] == pair[1]:
        raise InputError(f"pair must be two different names, as {names[:2]}: {pair!r}.")
    positions(pair, names, "the measured quantities")
    return pair[0], pair[1]


def _require_same_fit(result: Covariance, values: Array, errors: Array) -> None:
    gaps = np.abs([values - result._require_values("a comparison"), errors - result.errors])
    if np.any(gaps > _SAME_FIT * result.errors):
        raise InputError(
            "The source has another best fit or other errors than the result. Pass a Likelihood "
            "that is built with the same data, measurement, patches and options."
        )


def refitted(joint: JointCovariance, source: Any) -> Impacts:
    """The impacts by refits of the model that `joint` came from."""
    found = impacts(_fittable(source), joint.names)
    _require_same_fit(joint.profiled, found.values, found.errors)
    return found


def curves(result: Any, name: str | None, surrogate: Surrogate | None = None) -> Curves:
    """The profile of one quantity, with whatever approximations of it `result` holds."""
    if isinstance(result, Analysis):
        result, surrogate = result.check, result.surrogate if surrogate is None else surrogate
    if not isinstance(result, CrossCheck | Profile):
        raise InputError(
            "There is no cross-check to draw. Pass a Profile, the result of crosscheck(), or that "
            "of a run() that made one."
        )
    if not isinstance(surrogate, Surrogate | None):
        raise InputError(f"surrogate must be a Surrogate, not {type(surrogate).__name__}.")
    names = result.names if isinstance(result, Profile) else result.joint.names
    name = names[0 if name is None else positions([name], names, "the measured quantities")[0]]
    depth = 0.0
    if isinstance(result, Profile):
        found = Curves(name, *result.curve(name), result.intervals()[name])
    else:
        scan = result.profiles[name]
        pieces = scan.pieces68, scan.pieces95
        found = Curves(
            name, scan.curve, scan.curve_rises, pieces, scan.curve_parabola, None, scan.confirmed
        )
        # A surrogate rises from the lowest minimum, and the check from the fit that it judged.
        depth = result.lower_minimum.depth if result.lower_minimum else 0.0
    if surrogate is None:
        return found
    return replace(found, surrogate=surrogate.scan(name, found.values) - depth)


def measured(result: Any) -> Estimates:
    """The measured quantities with their statistical and total intervals."""
    if isinstance(result, Covariance):
        total, joint = result, result.joint
    else:
        joint = joint_in(result, "A measurement")
        total = joint.profiled
    found = _estimates(total, total.check)
    if joint is None or joint.names != total.names or not joint.sources_known:
        return found
    return replace(found, stat=_estimates(joint.stat).total) if joint.nuisance_names else found


def factors(result: Any, patterns: Any) -> Estimates:
    """The chosen parameters of a fit; by default those without a constraint term."""
    joint = joint_in(result, "A plot of normalisation factors")
    every = (*joint.names, *joint.nuisance_names)
    if patterns is not None:
        rows = matching(patterns, every, "fitted parameter")
    elif joint.priors is not None:
        constrained = set(joint.priors.names)
        rows = [row for row, name in enumerate(every) if name not in constrained]
    else:
        raise InputError("This fit's constraint terms are not known. Give the factors' names.")
    if not rows:
        raise InputError("No parameter is unconstrained. Give the names of those to draw.")
    own = _estimates(joint.profiled, joint.check)
    values, errors = joint.nuisance_values, joint.nuisance_errors
    ends, bounds = values[:, None] + errors[:, None] * [-1, 1], joint.nuisance_bounds
    inside = ends if bounds is None else ends.clip(*bounds.T[:, :, None])
    return Estimates(
        [every[row] for row in rows],
        np.concatenate([own.values, values])[rows],
        np.vstack([own.total, inside])[rows],
        np.vstack([own.at_bound, inside != ends])[rows],
    )


def _estimates(covariance: Covariance, check: CheckSummary | None = None) -> Estimates:
    """The profile's intervals where a check found them all, else the Gaussian's within bounds."""
    names, values = covariance.names, covariance._require_values("a plot of the values")
    if check is not None and set(names) <= check.intervals68.keys():
        found = np.array([check.intervals68[name] for name in names], dtype=float)
        if np.isfinite(found).all():
            return Estimates(names, values, found[:, :2], found[:, 2:] > 0)
    ends, bounds = values[:, None] + covariance.errors[:, None] * [-1, 1], covariance.bounds
    inside = ends.clip(*bounds.T[:, :, None])
    if np.any(inside != ends) and np.linalg.matrix_rank(covariance.correlation) == len(names):
        inside = Parabola(covariance).intervals(1.0)
    return Estimates(names, values, inside, inside == bounds)


def predicted(given: Any, names: Sequence[str]) -> dict[str, tuple[Array, Array | None]]:
    """The values and any errors of one prediction, or of several by their labels."""
    if given is None:
        return {}
    is_several = isinstance(given, Mapping) and not any(map(np.isscalar, given.values()))
    found: dict[str, tuple[Array, Array | None]] = {}
    for label, one in (given if is_several else {"prediction": given}).items():
        with naming(f"Prediction '{label}'" if is_several else None):
            one = one.profiled if isinstance(one, JointCovariance) else one
            if isinstance(one, Covariance):
                rows = positions(names, one.names, "the prediction")
                found[str(label)] = one._require_values("a prediction")[rows], one.errors[rows]
            else:
                found[str(label)] = vector(one, names, "The prediction"), None
    return found
