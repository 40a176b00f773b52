"""The constraint terms: which auxiliary datum measures which parameter, and how well."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike
from scipy.linalg import solve_triangular

from profilecov.arrays import Array
from profilecov.errors import InputError
from profilecov.histfactory.description import Description, Normal, Poisson


@dataclass(frozen=True, eq=False)
class Terms:
    """Independent terms. `scales` are a normal's σ, or a Poisson's τ (its rate is γτ)."""

    parameters: Array
    data: Array
    scales: Array


@dataclass(frozen=True, eq=False)
class Multivariate:
    """One multivariate normal term, with covariance L Lᵀ."""

    parameters: Array
    data: Array
    cholesky: Array
    label: str = ""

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

    `measured` gives the quantity behind each auxiliary datum. The `parameters` of a term may be
    derived quantities too, which are counted on after the parameters.
    """

    normal: Terms
    poisson: Terms
    multivariate: tuple[Multivariate, ...]
    measured: Array

    @classmethod
    def independent(
        cls,
        names: Sequence[str],
        normal: Sequence[int],
        sigmas: ArrayLike,
        poisson: Sequence[int],
        factors: ArrayLike,
        order: Sequence[int] | None = None,
    ) -> "Constraints":
        """Independent terms. By default the auxiliary data follow the order of the parameters."""
        measured = np.array(sorted([*normal, *poisson]) if order is None else order, dtype=int)
        position = np.zeros(len(names), dtype=int)
        position[measured] = np.arange(len(measured))

        def terms(parameters: Sequence[int], given: ArrayLike, what: str) -> Terms:
            scales = np.array(given, dtype=float).ravel()
            if (wrong := ~((scales > 0) & np.isfinite(scales))).any():
                raise InputError(
                    f"Parameter '{names[parameters[wrong.argmax()]]}' has {scales[wrong][0]:g} in "
                    f"'{what}'. Make it positive; to remove the uncertainty, fix the parameter."
                )
            indices = np.array(parameters, dtype=int)
            return Terms(indices, position[indices], scales)

        return cls(
            terms(normal, sigmas, "sigmas"), terms(poisson, factors, "factors"), (), measured
        )

    def expected(self, x: Array) -> Array:
        """The mean of the auxiliary data."""
        mean = x[self.measured]
        mean[self.poisson.data] *= self.poisson.scales
        return mean

    def sample(self, x: Array, rng: np.random.Generator, count: int) -> Array:
        """`count` random draws of the auxiliary data, as rows."""
        data, normal = np.tile(self.expected(x), (count, 1)), self.normal
        data[:, normal.data] += normal.scales * rng.standard_normal((count, len(normal.data)))
        data[:, self.poisson.data] = rng.poisson(data[:, self.poisson.data])
        for term in self.multivariate:
            data[:, term.data] += rng.standard_normal((count, len(term.data))) @ term.cholesky.T
        return data

    def widths(self, count: int) -> Array:
        """The prior width of each of `count` parameters, as pyhf quotes it; inf if it has none."""
        widths = np.full(count, np.inf)
        widths[self.normal.parameters] = self.normal.scales
        widths[self.poisson.parameters] = self.poisson.scales**-0.5
        for term in self.multivariate:
            widths[term.parameters] = np.linalg.norm(term.cholesky, axis=1)
        return widths


def compile_constraints(
    description: Description, index: Mapping[str, int]
) -> tuple[Constraints, Array]:
    """The constraint terms of a description, and their auxiliary data."""
    order = given = description.constraints
    normal = {index[name]: c.width for name, c in given.items() if isinstance(c, Normal)}
    poisson = {index[name]: c.scale for name, c in given.items() if isinstance(c, Poisson)}
    independent = Constraints.independent(
        list(index),
        list(normal),
        list(normal.values()),
        list(poisson),
        list(poisson.values()),
        [index[name] for name in order],
    )
    position = {name: number for number, name in enumerate(order)}
    multivariate = tuple(
        Multivariate(
            np.array([index[name] for name in term.quantities]),
            np.array([position[name] for name in term.quantities]),
            np.asarray(term.cholesky, dtype=float),
            term.label,
        )
        for term in description.multivariate
    )
    auxdata = np.array([given[name].datum for name in order], dtype=float)
    return replace(independent, multivariate=multivariate), auxdata
