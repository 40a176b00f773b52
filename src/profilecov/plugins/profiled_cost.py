"""The exact profile likelihood as an iminuit cost."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from profilecov.errors import FitError, ZeroLikelihoodError
from profilecov.fitting.minimum import Minimum
from profilecov.gaussian.arrays import Array
from profilecov.gaussian.names import renamed
from profilecov.inference.adapters import as_compiled
from profilecov.inference.fittable import Patterns
from profilecov.plugins.cost_sums import Term


class ProfiledCost(Term):
    """The iminuit cost −2 ln [L(B, θ̂(B)) / L(B̂, θ̂)]: the exact profile likelihood of B.

    Each call refits θ. The gradient is exact, since θ̂ is a minimum and so its change drops out.
    B keep their bounds as limits, and `best_fit` holds start values by name. Where no θ can explain
    the data the cost is infinite. `source`, `pois` and `options` are as for `from_pyhf`.
    """

    def __init__(
        self,
        source: Any,
        pois: Patterns = None,
        *,
        rename: Mapping[str, str] | None = None,
        **options: Any,
    ) -> None:
        likelihood = as_compiled(source, **options)
        self._likelihood = likelihood
        self._pois = likelihood.choose(pois)
        self._best = self._latest = likelihood.minimize(likelihood.settings)
        self._weights = np.abs(self._best.hessian.diagonal()[self._pois])
        names = [likelihood.names[index] for index in self._pois]
        names = list(renamed(names, rename or {}))
        self.best_fit = dict(zip(names, self._best.x[self._pois].tolist(), strict=True))
        limits = zip(
            likelihood.settings.lower[self._pois].tolist(),
            likelihood.settings.upper[self._pois].tolist(),
            strict=True,
        )
        super().__init__(dict(zip(names, limits, strict=True)), 0)

    def _profile(self, args: Sequence[Any]) -> Minimum | None:
        wanted = self._vector(args)
        if not np.isfinite(wanted).all():
            return None

        def distance(known: Minimum) -> float:
            return float(self._weights @ (known.x[self._pois] - wanted) ** 2)

        # Starting from the nearer one keeps a far excursion from leading into another minimum.
        nearest = min(self._best, self._latest, key=distance)
        if np.array_equal(nearest.x[self._pois], wanted):
            return nearest
        for start in (nearest.x, None):
            try:
                settings = self._best.settings.fixing(self._pois, wanted, start)
                self._latest = self._likelihood.minimize(settings, search=False)
                break
            except ZeroLikelihoodError:
                return None
            except FitError:
                if start is None:
                    raise
        return self._latest

    def _value(self, args: Sequence[Any]) -> float:
        minimum = self._profile(args)
        return np.inf if minimum is None else 2 * (minimum.nll - self._best.nll)

    def _grad(self, args: Sequence[Any]) -> Array:
        minimum = self._profile(args)
        return np.zeros(self.npar) if minimum is None else 2 * minimum.gradient[self._pois]
