"""The constraint terms: which auxiliary datum measures which parameter, and how well."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike
from scipy.linalg import solve_triangular

from profilecov.errors import InputError
from profilecov.gaussian.arrays import Array


@dataclass(frozen=True, eq=False)
class Terms:
    """Independent terms. `scales` are a normal's σ, or a Poisson's τ (its rate is γτ)."""

    parameters: Array
    data: Array
    scales: Array


@dataclass(frozen=True, eq=False)
class Block:
    """One multivariate normal term, with covariance L Lᵀ."""

    parameters: Array
    data: Array
    cholesky: Array

    @cached_property
    def whitening(self) -> Array:
        """L⁻¹."""
        return solve_triangular(self.cholesky, np.eye(len(self.cholesky)), lower=True)

    @cached_property
    def precision(self) -> Array:
        """The inverse of the covariance."""
        return self.whitening.T @ self.whitening

    @property
    def log_normalisation(self) -> float:
        """ln √det(2πC)."""
        return float(np.log(np.sqrt(2 * np.pi) * np.diag(self.cholesky)).sum())


@dataclass(frozen=True, eq=False)
class Constraints:
    """All constraint terms. Each term's `data` are positions in the auxiliary data.

    `measured` gives the parameter behind each auxiliary datum.
    """

    normal: Terms
    poisson: Terms
    blocks: tuple[Block, ...]
    measured: Array

    @classmethod
    def independent(
        cls,
        names: Sequence[str],
        normal: Sequence[int],
        sigmas: ArrayLike,
        poisson: Sequence[int],
        factors: ArrayLike,
    ) -> "Constraints":
        """pyhf's own terms, whose auxiliary data follow the order of the parameters."""
        measured = np.array(sorted([*normal, *poisson]), dtype=int)

        def terms(parameters: Sequence[int], given: ArrayLike, what: str) -> Terms:
            scales = np.array(given, dtype=float).ravel()
            if (wrong := ~((scales > 0) & np.isfinite(scales))).any():
                raise InputError(
                    f"Parameter '{names[parameters[wrong.argmax()]]}' has {scales[wrong][0]:g} in "
                    f"'{what}'. Make it positive; to remove the uncertainty, fix the parameter."
                )
            indices = np.array(parameters, dtype=int)
            return Terms(indices, np.searchsorted(measured, indices), scales)

        return cls(
            terms(normal, sigmas, "sigmas"), terms(poisson, factors, "factors"), (), measured
        )

    def expected(self, x: Array) -> Array:
        """The mean of the auxiliary data."""
        mean = x[self.measured]
        mean[self.poisson.data] *= self.poisson.scales
        return mean

    def sample(self, x: Array, rng: np.random.Generator) -> Array:
        """One random draw of the auxiliary data."""
        data = self.expected(x)
        data[self.normal.data] = rng.normal(data[self.normal.data], self.normal.scales)
        data[self.poisson.data] = rng.poisson(data[self.poisson.data])
        for block in self.blocks:
            data[block.data] += block.cholesky @ rng.standard_normal(len(block.data))
        return data

    def widths(self, count: int) -> Array:
        """The prior width of each of `count` parameters, as pyhf quotes it; inf if it has none."""
        widths = np.full(count, np.inf)
        widths[self.normal.parameters] = self.normal.scales
        widths[self.poisson.parameters] = self.poisson.scales**-0.5
        for block in self.blocks:
            widths[block.parameters] = np.linalg.norm(block.cholesky, axis=1)
        return widths
