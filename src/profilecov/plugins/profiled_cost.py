"""The exact profile likelihood as an iminuit cost."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from profilecov.gaussian.arrays import Array
from profilecov.gaussian.names import renamed
from profilecov.inference.fittable import Patterns
from profilecov.inference.profile import as_profile
from profilecov.plugins.cost_sums import Term


class ProfiledCost(Term):
    """The iminuit cost −2 ln [L(B, θ̂(B)) / L(B̂, θ̂)]: the exact `Profile` of B.

    Each call refits θ. The gradient is exact, since θ̂ is a minimum and so its change drops out.
    B keep their bounds as limits, and `best_fit` holds start values by name. Where no θ can explain
    the data the cost is infinite. `source`, `pois` and `options` are as for `Profile`, and the
    source may be one.
    """

    def __init__(
        self,
        source: Any,
        pois: Patterns = None,
        *,
        rename: Mapping[str, str] | None = None,
        **options: Any,
    ) -> None:
        self._profile = profile = as_profile(source, pois, **options)
        self._latest = profile.values, 0.0, 2 * profile.minimum.gradient[profile.pois]
        names = renamed(profile.names, rename or {})
        self.best_fit = dict(zip(names, profile.values.tolist(), strict=True))
        super().__init__(dict(zip(names, map(tuple, profile.bounds.tolist()), strict=True)), 0)

    def _at(self, x: Array) -> tuple[float, Array]:
        if not np.isfinite(x).all():
            return np.inf, np.zeros(len(x))
        # Minuit asks for the gradient where it has just asked for the value.
        if not np.array_equal(x, (latest := self._latest)[0]):
            points = self._profile.evaluate(x[None], strict=True)
            rise = float(points.rises[0])
            slopes = points.slopes[0] if rise < np.inf else np.zeros(len(x))
            self._latest = latest = x.copy(), rise, slopes
        return latest[1], latest[2].copy()

    def _value(self, args: Sequence[Any]) -> float:
        return self._at(self._vector(args))[0]

    def _grad(self, args: Sequence[Any]) -> Array:
        return self._at(self._vector(args))[1]
