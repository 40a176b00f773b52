"""Growing a surrogate until it agrees with fresh points of the exact profile."""

from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from profilecov.arrays import Array
from profilecov.covariances.covariance import Covariance
from profilecov.errors import FitError, naming
from profilecov.likelihoods.building import with_model_options
from profilecov.profiles.minima import RIVAL_WITHIN
from profilecov.profiles.profile import profiler_of
from profilecov.profiles.profiler import MOST_MOVES, Profiler
from profilecov.surrogates.axes import own_profiles
from profilecov.surrogates.correction import corrected, steps, terms_of_degree
from profilecov.surrogates.frame import Frame, LowerMinimumError, Samples, measure
from profilecov.surrogates.result import PROMISED_ACCURACY, Surrogate
from profilecov.surrogates.straightening import Straightening
from profilecov.surrogates.triangular import Term

# In σ. Well inside what is promised, since few points decide it.
_GOOD_ENOUGH, _ADEQUATE = 0.5 * PROMISED_ACCURACY, 0.8 * PROMISED_ACCURACY
# With more parameters, fitting the terms takes longer than the exact points do.
_FEW = 12
# Fresh points in a stage, for one parameter. With 20 or more, 95% of them means something.
_POINTS_ALONE = 24
# The same for several, whose errors vary with the direction. Each is a fit.
_POINTS_FOR_EACH, _LEAST_POINTS, _MOST_POINTS = 20, 80, 200
# The score is that of a few points in the tail, so a smaller gain may be chance.
_CLEAR_GAIN = 0.85


@with_model_options
def surrogate(source: Any, pois: Any = None, **options: Any) -> Surrogate:
    """The profile likelihood of the parameters of interest, in a form that needs no workspace.

    Each parameter is straightened by the signed root of its own profile, which for one parameter is
    exact. For several, terms of rising degree are fitted to exact points and their gradients, until
    the result agrees with fresh points. The last of those give its `accuracy`.

    Parameters
    ----------
    source
        A workspace, a model or a `Minuit`, as for `crosscheck`, or a `Profile`.
    pois, **options
        As for `from_pyhf`.

    Examples
    --------
    >>> model = pyhf.simplemodels.uncorrelated_background([10], [50], [5])
    >>> data = [62, *model.config.auxdata]
    >>> surrogate = pc.surrogate(model, data=data)
    >>> np.round(surrogate.interval("mu"), 2)
    array([0.28, 2.15])
    """
    return surrogate_of(profiler_of(source, pois, **options))


def surrogate_of(profile: Profiler) -> Surrogate:
    """The surrogate around the lowest minimum that building it meets."""
    with naming(profile.fittable.label):
        for _ in range(MOST_MOVES):
            profile = profile.at_lowest()
            with suppress(LowerMinimumError):
                return _around_best_fit(profile)
        raise FitError(
            "The profile keeps falling below the best fit, so there is no minimum to build a "
            "surrogate around. Look at it with Profile.scan, and bound or fix what runs away."
        )


def _around_best_fit(profile: Profiler) -> Surrogate:
    rivals = profile.known.rivals.x[:, profile.pois]
    joint = profile.expansion.joint()
    straightening, fresh = _grown(profile, joint.profiled)
    errors, at_rivals = fresh.errors_of(straightening), np.zeros(0)
    if len(rivals):
        # No point drawn around the best fit need have come near another minimum.
        found = measure(profile, rivals)
        errors = np.append(errors, found.errors_of(straightening))
        # Around a low one lie more than 5% of all the points within reach.
        at_rivals = found.rows(found.rises < RIVAL_WITHIN).errors_of(straightening)
    return Surrogate(
        profile.names,
        profile.values.copy(),
        profile.bounds.copy(),
        straightening,
        accuracy=float(max([np.quantile(errors, 0.95, method="higher"), *at_rivals])),
        worst_error=float(errors.max()),
        checked=len(errors),
        origin=joint.profiled.origin,
        systematic_errors=joint.systematic_errors,
    )


def _grown(profile: Profiler, gaussian: Covariance) -> tuple[Straightening, Samples]:
    """The best map, and exact points that it was not fitted to."""
    rng, size = np.random.default_rng(0), len(profile)
    count = (
        _POINTS_ALONE
        if size == 1
        else min(max(_POINTS_FOR_EACH * size, _LEAST_POINTS), _MOST_POINTS)
    )
    splines, known = own_profiles(profile, gaussian)
    frame = Frame(profile.values, profile.bounds, gaussian, splines)
    # The splines can do harm, as where a narrow valley magnifies a kink in one profile.
    maps = [frame.uncorrected(splines), frame.uncorrected(frame.straight_splines())][:size]
    maps.sort(key=partial(_score, known))
    if size <= _FEW:
        # Intervals are read off these profiles, so their points count three times.
        known += known + known
    else:
        # With many B, fitting terms is what takes the time.
        maps, known = maps[:1], known.rows(rng.permutation(len(known.rises))[:count])
    best, last_stage = maps[0], _stage_count(size)
    for stage in range(last_stage + 1):
        fresh = _fresh(profile, frame.draw(maps[0], count * max(stage, 1), rng))
        maps.sort(key=partial(_score, fresh))
        best = min(best, maps[0], key=partial(_score, fresh))
        if (
            _score(fresh, best) <= (_GOOD_ENOUGH if size <= _FEW else _ADEQUATE)
            or stage == last_stage
        ):
            break
        known += fresh
        maps = _improved(maps, stage, frame, known, rng)
        # Short of the promise a small gain is worth more fits. Within it, only a clear one is.
        worthwhile = _CLEAR_GAIN if _score(fresh, best) < _ADEQUATE else 1.0
        if stage >= 2 and _score(known, maps[0]) > worthwhile * _score(known, best):
            break
    if size == 1 and _score(fresh, best) > _GOOD_ENOUGH:
        # Only a profile that falls again is missed, and few points would understate that.
        fresh += _fresh(profile, frame.draw(best, 4 * count, rng))
    return best, fresh


def _fresh(profile: Profiler, points: Array) -> Samples:
    fresh = measure(profile, points)
    if np.isnan(fresh.rises).mean() > 0.5:
        raise FitError(
            "Most fits within 3σ of the best fit failed, so no surrogate can be checked. Give the "
            "parameters bounds within which the likelihood is defined."
        )
    return fresh


def _score(samples: Samples, straightening: Straightening) -> float:
    """One figure for both promises: that for 95% of points, and that for all."""
    errors = samples.errors_of(straightening)
    return max(np.quantile(errors, 0.95), errors.max() / 4) if len(errors) else np.inf


def _stage_count(size: int) -> int:
    """How many times terms may be added. Their cost grows with the number of B."""
    return 0 if size == 1 else 5 if size <= 3 else 4 if size <= 6 else 2 if size <= _FEW else 1


def _new_terms(stage: int, start: Straightening, frame: Frame, known: Samples) -> list[Term]:
    couplings = frame.couplings
    terms = terms_of_degree(stage + 4, couplings)
    if stage == 0:
        terms += terms_of_degree(3, couplings)
    elif stage == 1:
        # Near a kink the curvature at the best fit is not typical of its surroundings, and has to
        # give way. The slope at a bound does not.
        pressing = np.count_nonzero(start.offset)
        loose = terms_of_degree(2, couplings) + steps(start, known, couplings)
        terms += [term for term in loose if term.output >= pressing]
    return terms


def _improved(
    maps: list[Straightening], stage: int, frame: Frame, known: Samples, rng: np.random.Generator
) -> list[Straightening]:
    """The maps with more terms, best first, without those that have no chance."""
    scores: dict[Straightening, float] = {}
    for start in maps:
        fitted = corrected(start, _new_terms(stage, start, frame, known), known, rng)
        scores[fitted] = _score(known, fitted)
        if scores[fitted] <= _GOOD_ENOUGH:
            break
    ranked = sorted(scores, key=scores.__getitem__)
    return [fitted for fitted in ranked if scores[fitted] <= 2 * scores[ranked[0]]]
