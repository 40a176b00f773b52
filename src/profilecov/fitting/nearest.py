"""The minimum that a start leads to, within the objective's domain and across its kinks."""

from dataclasses import replace

import numpy as np

from profilecov.errors import FitError
from profilecov.fitting.hessian import Factorization
from profilecov.fitting.minimum import Minimum
from profilecov.fitting.newton import Newton
from profilecov.fitting.objective import TINY, Objective
from profilecov.fitting.settings import Settings

_MOST_CROSSINGS = 100


def nearest_minimum(
    objective: Objective, settings: Settings, guide: Factorization | None = None
) -> Minimum:
    """Descend with the careful fitter. `guide` is the factorisation from a similar fit."""
    pinned = settings.pinned()
    minimum = _across_kinks(objective, pinned, guide)
    x = np.where(np.abs(minimum.x) <= TINY, 0.0, minimum.x)
    return replace(minimum, settings=settings, x=x)


def _across_kinks(objective: Objective, settings: Settings, guide: Factorization | None) -> Minimum:
    """Treat each kink as a bound, and cross it whenever the far side leads further down."""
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
        crossing = on_kink & (side * far_slope > 1e-7)
        if not crossing.any():
            return replace(minimum, evaluations=evaluations)
        side[crossing] *= -1
    raise FitError(
        f"The fit did not converge: '{objective.names[crossing.argmax()]}' keeps crossing "
        "the kink at zero. Use pyhf's default interpolation."
    )
