"""A covariance as an iminuit cost."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from scipy.linalg import blas

from profilecov.errors import InputError, import_extra
from profilecov.gaussian.arrays import Array
from profilecov.gaussian.covariance import Covariance
from profilecov.gaussian.joint import JointCovariance
from profilecov.plugins.cost_sums import Term


class Constraint(Term):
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
