"""The exact profile likelihood as an iminuit cost."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from profilecov.arrays import Array
from profilecov.errors import FitError
from profilecov.inference.fittable import Patterns
from profilecov.inference.minuit import minuit_limits
from profilecov.inference.profile import Profile, as_profile
from profilecov.names import renamed
from profilecov.plugins.costs.sums import Term
from profilecov.provenance.record import Provenance


class ProfiledCost(Term):
    """The exact `Profile` of the parameters of interest, as an iminuit cost.

    It is the rise of −2 ln L from the best fit, and each call refits the nuisance parameters. The
    gradient is exact, since they are at a minimum and so their change drops out. The bounds are the
    cost's limits, and `best_fit` holds start values by name. Where no nuisance parameters can
    explain the data the cost is infinite.

    `source`, `pois` and `options` are as for `Profile`, and the
    source may be one. `separate` lists nuisance parameters that are not those of the same name in
    other terms of a sum.
    """

    def __init__(
        self,
        source: Any,
        pois: Patterns = None,
        *,
        rename: Mapping[str, str] | None = None,
        separate: str | Iterable[str] = (),
        **options: Any,
    ) -> None:
        self._profile = profile = as_profile(source, pois, **options)
        self._latest = profile.values, 0.0, 2 * profile.minimum.gradient[profile.pois]
        self._valley = _valley(profile)
        self._unconverged = 1e-4 * np.sqrt(np.abs(profile.minimum.hessian.diagonal()))
        names = renamed(profile.names, rename or {})
        self.best_fit = dict(zip(names, profile.values.tolist(), strict=True))
        limits = map(tuple, minuit_limits(profile.bounds, profile.values, profile.scales).tolist())
        origin = _origin(profile).renamed(rename or {})
        super().__init__(dict(zip(names, limits, strict=True)), names, origin, separate)

    def _at(self, x: Array) -> tuple[float, Array]:
        if not np.isfinite(x).all():
            return np.inf, np.zeros(len(x))
        # Minuit asks for the gradient where it has just asked for the value.
        if not np.array_equal(x, (latest := self._latest)[0]):
            points = self._profile.evaluate(x[None], strict=True)
            rise = float(points.rises[0])
            slopes = self._slopes(points.gradient[0]) if rise < np.inf else np.zeros(len(x))
            self._latest = latest = x.copy(), rise, slopes
        return latest[1], latest[2].copy()

    def _slopes(self, gradient: Array) -> Array:
        """Taken along the valley, so that what the fit has left of θ's gradient drops out."""
        profile = self._profile
        left = np.where(np.abs(gradient) < self._unconverged, gradient, 0.0)
        left[profile.pois] = 0.0
        return 2 * (gradient[profile.pois] + left @ self._valley)

    def _chi2(self, x: Array) -> float:
        return self._at(x)[0]

    def _gradient(self, x: Array) -> Array:
        return self._at(x)[1]


def _valley(profile: Profile) -> Array:
    """How θ follows each B at the best fit, −H_θθ⁻¹ H_θB, as columns; zeros if that is unknown."""
    best, pois = profile.minimum, profile.pois
    free = ~best.settings.fixed & (best.settings.lower < best.x) & (best.x < best.settings.upper)
    free[pois] = False
    if (factorization := best.hessian.factorize(free)) is None:
        return np.zeros((len(free), len(pois)))
    return -np.column_stack([factorization.solve(row) for row in best.hessian.rows(np.array(pois))])


def _origin(profile: Profile) -> Provenance:
    try:
        return profile.expansion.joint().profiled.origin
    except FitError:
        # A fit without a covariance still has a profile, and parameters that must not recur.
        fittable, shared = profile.fittable, profile.minimum.hessian.layout.shared
        free = {fittable.names[index] for index in shared if not fittable.settings.fixed[index]}
        whole = replace(fittable.origin, nuisances=frozenset(free.difference(profile.names)))
        return whole.restricted(profile.names)
