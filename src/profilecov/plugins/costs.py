"""iminuit costs: a covariance as a constraint, and the exact profile likelihood."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from iminuit.cost import Cost, CostSum
from iminuit.util import describe
from scipy.linalg import blas

from profilecov.errors import FitError, InputError, ZeroLikelihoodError, import_extra
from profilecov.gaussian.arrays import Array
from profilecov.gaussian.covariance import Covariance
from profilecov.gaussian.joint import JointCovariance
from profilecov.gaussian.names import renamed
from profilecov.histfactory.minimum import Minimum, nearest_minimum
from profilecov.profiling.adapters import as_likelihood
from profilecov.profiling.solution import Patterns


class _Function(Cost):
    """A plain function as a term of a sum. Its `errordef` and `grad` attributes count."""

    def __init__(self, function: Callable[..., float]) -> None:
        self._function = function
        super().__init__(describe(function, annotations=True), 0)

    def _errordef(self) -> float:
        return getattr(self._function, "errordef", 1.0)

    def _ndata(self) -> float:
        return getattr(self._function, "ndata", np.nan)

    def _value(self, args: Sequence[float]) -> float:
        return self._function(*args)

    def _has_grad(self) -> bool:
        return hasattr(self._function, "grad")

    def _grad(self, args: Sequence[float]) -> Array:
        return np.asarray(self._function.grad(*args))  # type: ignore[attr-defined]


class _Term(Cost):
    """A cost on the −2 ln L scale with a gradient, called with numbers or with one array."""

    def __add__(self, other: Any) -> CostSum:
        return CostSum(self, _as_cost(other))

    def __radd__(self, other: Any) -> CostSum:
        return CostSum(_as_cost(other), self)

    def _ndata(self) -> int:
        return self.npar

    def _has_grad(self) -> bool:
        return True

    def _vector(self, args: Sequence[Any]) -> Array:
        single = len(args) == 1
        x = np.array(args[0], float).ravel() if single else np.fromiter(args, float, len(args))
        if len(x) != self.npar:
            raise InputError(f"This cost takes {self.npar} values, but got {len(x)}.")
        return x


def _as_cost(term: Any) -> Any:
    return _Function(term) if callable(term) and not isinstance(term, Cost) else term


class Constraint(_Term):
    """The iminuit cost (x − x₀)ᵀ C⁻¹ (x − x₀). In a sum, it shares parameters by name.

    Parameters
    ----------
    covariance
        A `Covariance`. Of a `JointCovariance` the profiled one is taken; pass its `.full` to have
        the nuisance parameters in the fit.
    rename
        Names to use in the fit, as {name in the covariance: name in the fit}.
    """

    def __init__(
        self, covariance: Covariance | JointCovariance, *, rename: Mapping[str, str] | None = None
    ) -> None:
        if isinstance(covariance, JointCovariance):
            covariance = covariance.profiled
        if not isinstance(covariance, Covariance):
            raise InputError("Constraint takes a Covariance(matrix, values, names).")
        self.covariance = covariance.rename(rename) if rename else covariance
        self._centre = self.covariance.values
        self._whitening = np.asfortranarray(self.covariance.whiten(np.eye(len(covariance))))
        super().__init__(dict.fromkeys(self.covariance.names), 0)

    def _pulls(self, args: Sequence[Any]) -> Array:
        return blas.dtrmv(self._whitening, self._vector(args) - self._centre, lower=True)

    def _value(self, args: Sequence[Any]) -> float:
        pulls = self._pulls(args)
        return float(pulls @ pulls)

    def _grad(self, args: Sequence[Any]) -> Array:
        return 2 * blas.dtrmv(self._whitening, self._pulls(args), lower=True, trans=1)

    def visualize(self, args: Sequence[float]) -> None:
        """Draw each parameter's distance from the centre, in units of its error."""
        ax = import_extra("matplotlib.pyplot", "plot").gca()
        pulls = (self._vector([args]) - self._centre) / self.covariance.errors
        shown = np.sort(np.argsort(-np.abs(pulls))[:30])
        ax.axvspan(-1, 1, color="0.9")
        ax.plot(pulls[shown], np.arange(len(shown)), "o")
        names = [self.covariance.names[index] for index in shown]
        ax.set_yticks(np.arange(len(shown)), names, parse_math=False)
        ax.set(xlabel="(value - centre) / error", ylim=(len(shown) - 0.5, -0.5))


class ProfiledCost(_Term):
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
        likelihood = as_likelihood(source, **options)
        self._pois = likelihood.choose(pois)
        self._best = self._latest = likelihood.minimize(likelihood.settings)
        self._weights = np.abs(self._best.hessian.diagonal()[self._pois])
        names = [likelihood.names[index] for index in self._pois]
        names = list(renamed(names, rename or {}))
        self.best_fit = dict(zip(names, self._best.x[self._pois].tolist(), strict=True))
        limits = map(tuple, likelihood.bounds[self._pois].tolist())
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
        guide = None if nearest is self._best else nearest.factorization
        for start, hint in ((nearest.x, guide), (None, None)):
            try:
                settings = self._best.settings.fixing(self._pois, wanted, start)
                self._latest = nearest_minimum(self._best.objective, settings, hint)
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
        return np.zeros(self.npar) if minimum is None else 2 * minimum.point.gradient[self._pois]
