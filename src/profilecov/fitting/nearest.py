"""The minimum that a start leads to, or that each of many does, across any kinks.

A kink along one parameter is an active constraint: the fit stays on one side of it, and crosses if
the slope on the far side leads down. That is the active-set method.
"""

from dataclasses import replace

import numpy as np

from profilecov.arrays import Array
from profilecov.errors import FitError, ZeroLikelihoodError
from profilecov.fitting.batch import CONVERGED, descend_together
from profilecov.fitting.hessian import Factorization
from profilecov.fitting.newton import Newton
from profilecov.fitting.objective import LOWER, TINY, Minima, Minimum, Objective, Point
from profilecov.fitting.preconditioner import NUDGE, Preconditioner
from profilecov.fitting.settings import Settings
from profilecov.fitting.threads import numerics

# Each crossing leads further down, and crosses all kinks that pay. More than these go in circles.
_MOST_CROSSINGS = 100
# A restart rescales the parameters. A fit that still gains after these has no minimum to find.
_MOST_RESTARTS = 10
# The slope beyond a kink, per unit of the parameter, that is more than a converged fit leaves.
_LEADS_DOWN = 1e-7
# On a kink each step gains little, so SLSQP must go on far below what counts as lower.
_KINK_TOLERANCE, _KINK_STEPS = 1e-7 * LOWER, 300
# A restart that gains this little could not change which minimum is the lowest.
_NO_GAIN = 1e-3 * LOWER


def nearest_minimum(
    objective: Objective, settings: Settings, guide: Factorization | None = None
) -> Minimum:
    """Descend with the careful fitter. `guide` is the factorisation from a similar fit."""
    pinned = settings.pinned()
    try:
        minimum = _across_kinks(objective, pinned, guide)
    except FitError as error:
        if isinstance(error, ZeroLikelihoodError) or not objective.has_other_kinks:
            raise
        if (on_kink := _along_kinks(objective, pinned)) is None:
            raise
        minimum = on_kink
    x = np.where(np.abs(minimum.x) <= TINY, 0.0, minimum.x)
    return replace(minimum, settings=settings, x=x)


def nearest_minima(
    objective: Objective,
    settings: Settings,
    guess: Preconditioner,
    known: Minima | None = None,
    tolerance: float = CONVERGED,
) -> Minima:
    """The minimum that each start leads to. The careful fitter takes over the hard ones.

    A descent that is plainly on its way to its row of the `known` minima is ended, and gives that.
    """
    # Symmetry can put a start on a saddle, which no gradient would leave. A nudge ends that.
    pinned = settings.pinned()
    x = pinned.clip(pinned.inits)
    sizes = np.maximum(np.abs(x), objective.sizes(0 * objective.units)[:, None])
    nudge = np.minimum(guess.nudge, NUDGE * sizes) * ((pinned.lower < x) & (x < pinned.upper))
    x, values, gradients, converged, evaluations = descend_together(
        objective, replace(pinned, inits=x + nudge), guess, known, tolerance
    )
    x, nll, gradient, problems = x.T.copy(), values + objective.constant, gradients.T.copy(), {}
    if known is not None:
        back = converged & (nll > known.nll) & guess.are_close(x.T, known.x.T)
        x[back], nll[back], gradient[back] = known.x[back], known.nll[back], known.gradient[back]
    for fit in np.flatnonzero(~converged).tolist():
        own = settings.of_fits(fit)
        for start in (x[fit], own.inits):
            try:
                minimum = nearest_minimum(objective.of_fits(fit), replace(own, inits=start.copy()))
            except FitError as error:
                nll[fit] = np.inf if isinstance(error, ZeroLikelihoodError) else np.nan
                problems[fit] = str(error)
                if np.array_equal(start, own.inits):
                    break
            else:
                x[fit], nll[fit], gradient[fit] = minimum.x, minimum.nll, minimum.gradient
                evaluations += minimum.evaluations
                problems.pop(fit, None)
                break
    return Minima(x, nll, gradient, problems, evaluations)


def as_if_minimum(objective: Objective, settings: Settings, x: Array) -> Minimum:
    """Any point with its Gauss-Newton Hessian, to guide fits where no minimum is of use."""
    with numerics():
        point = objective.at(x)
        nll, hessian = point.value + float(np.sum(objective.constant)), point.hessian(exact=False)
        return Minimum(settings, x, nll, point.gradient, hessian, objective.sizes(x), point=point)


def _across_kinks(objective: Objective, settings: Settings, guide: Factorization | None) -> Minimum:
    """Treat each kink as a bound, and cross it whenever the far side leads further down."""
    if objective.kinked.any():  # On a kink, the slope is that of its upper side.
        ends_on_kink = objective.kinked & (settings.lower < 0) & (settings.upper == 0)
        settings = replace(settings, upper=np.where(ends_on_kink, -TINY, settings.upper))
    x = settings.clip(settings.inits)
    kinked = objective.kinked & (settings.lower < 0) & (settings.upper > 0)
    if not kinked.any():
        return objective.confine(Newton(settings, guide).descend, x)

    side, evaluations = np.where(x < 0, -1.0, 1.0), 0
    if (starts_on_kink := kinked & (x == 0)).any():
        right, left = (objective.at(np.where(starts_on_kink, t, x)).gradient for t in (TINY, -TINY))
        side[starts_on_kink & (left > -right)] = -1.0
    for _ in range(_MOST_CROSSINGS):
        one_side = replace(
            settings,
            lower=np.where(kinked & (side > 0), TINY, settings.lower),
            upper=np.where(kinked & (side < 0), -TINY, settings.upper),
        )
        minimum = objective.confine(Newton(one_side).descend, one_side.clip(x))
        assert minimum.point is not None
        x, evaluations = minimum.x, evaluations + minimum.evaluations
        on_kink = kinked & (np.abs(x) <= TINY)
        far_slope = minimum.point.moved(np.where(on_kink, -x, x)).gradient
        crossing = on_kink & (side * far_slope * objective.units > _LEADS_DOWN)
        if not crossing.any():
            return replace(minimum, evaluations=evaluations)
        side[crossing] *= -1
    raise FitError(
        f"The fit did not converge: '{objective.names[crossing.argmax()]}' keeps crossing "
        "the kink at zero. Use pyhf's default interpolation."
    )


def _along_kinks(objective: Objective, settings: Settings) -> Minimum | None:
    """A minimum on a kink that lies at an angle to the parameters; None if none is found."""
    point, has_settled, evaluations = slide_along_kinks(objective, settings)
    if not has_settled:
        return None
    try:  # The kink may only have lain on the way.
        return _across_kinks(objective, replace(settings, inits=point.x), None)
    except FitError:
        if point.outside().any():
            return None
    return replace(
        as_if_minimum(objective, settings, point.x), on_kink=True, evaluations=evaluations
    )


def slide_along_kinks(objective: Objective, settings: Settings) -> tuple[Point, bool, int]:
    """The lowest point reached, whether the descent has settled there, and the evaluations.

    Newton's method cannot follow a kink, but a quasi-Newton method learns it as a steep curvature
    (Lewis and Overton, Math. Program. 141, 135). SciPy's SLSQP is one that keeps bounds. Our
    batched BFGS will not do: it gives up on a step that must be cut short, as all must here.
    """
    from scipy.optimize import Bounds, minimize

    point, free, evaluations = objective.at(settings.clip(settings.inits)), ~settings.fixed, 0
    for _ in range(_MOST_RESTARTS):
        if not np.isfinite(point.value):
            break
        start, sizes = point, objective.sizes(point.x)
        scales = (np.abs(point.hessian(exact=False).diagonal()) + sizes**-2.0)[free] ** -0.5

        def moved(steps: Array, x: Array = start.x, scales: Array = scales) -> Array:
            return settings.clip(x + np.bincount(np.flatnonzero(free), steps * scales, len(x)))

        def cost(steps: Array, scales: Array = scales) -> tuple[float, Array]:
            there = objective.at(moved(steps))
            return np.nan_to_num(there.value, nan=np.inf), there.gradient[free] * scales

        rooms = Bounds(
            *((end - start.x)[free] / scales for end in (settings.lower, settings.upper))
        )
        options = {"ftol": _KINK_TOLERANCE, "maxiter": _KINK_STEPS}
        found = minimize(cost, 0 * scales, jac=True, method="SLSQP", bounds=rooms, options=options)
        point = min(start, objective.at(moved(found.x)), key=lambda each: each.value)
        evaluations += found.nfev
        if start.value - point.value < _NO_GAIN:
            return point, True, evaluations
    return point, False, evaluations
