"""A minimum with its Hessian, whatever found it, and the joint covariance that follows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from scipy.linalg import lapack

from profilecov.arrays import Array, read_only
from profilecov.fitting.curvature import Inverse, Roles
from profilecov.fitting.hessian import Hessian
from profilecov.fitting.minimum import Minimum
from profilecov.fitting.settings import Settings
from profilecov.gaussian.algebra.bounds import NO_SLOPE, pressing_rows
from profilecov.gaussian.algebra.square_root import SquareRoot
from profilecov.gaussian.covariance import Covariance
from profilecov.gaussian.joint import JointCovariance
from profilecov.gaussian.summaries.fit import Fit
from profilecov.provenance.record import Provenance


@dataclass(frozen=True, eq=False)
class Expansion:
    """A fit that has a Gaussian summary.

    `pois` are the positions of B. `constrained` has ∂y/∂x for each derived quantity y with a prior.
    """

    fit: Fit
    minimum: Minimum
    pois: list[int]
    roles: Roles
    inverse: Inverse
    origin: Provenance
    constrained: Mapping[str, Array] = field(default_factory=dict)

    @property
    def settings(self) -> Settings:
        return self.minimum.settings

    @property
    def hessian(self) -> Hessian:
        return self.minimum.hessian

    def joint(self) -> JointCovariance:
        """Split the Hessian: C_B = H_BB⁻¹, Δ = −C_B H_Bθ, and K is the θ block of H⁻¹."""
        is_nuisance = self.roles.varying.copy()
        is_nuisance[self.pois] = False
        rows = self.hessian.rows(np.array(self.pois))
        whitening = lapack.dtrtri(np.linalg.cholesky(rows[:, self.pois]), lower=True)[0]
        stat = self._stat(whitening.T @ whitening, rows)
        shifts = -whitening.T @ (whitening @ rows[:, is_nuisance])
        joint = self.joint_of(stat, shifts, is_nuisance, ())
        if not self.constrained:
            return joint
        root = SquareRoot(self.inverse.local, self.inverse.shared)
        cross = root.covariance_with(root.mapped(np.array(list(self.constrained.values()))))
        return replace(
            joint, inherited=dict(zip(self.constrained, cross[:, self.pois], strict=True))
        )

    def _stat(self, matrix: Array, rows: Array) -> Covariance:
        """B with θ frozen, from C_B and the rows of B in the Hessian."""
        names = tuple(self.fit.names[index] for index in self.pois)
        values, bounds, centre = self.roles.x[self.pois], self._bounds(self.pois), None
        if self.roles.at_bound[self.pois].any():
            slope = rows @ (self.roles.x - self.inverse.centre)
            steep = np.abs(slope) * np.sqrt(self.inverse.variances[self.pois]) > NO_SLOPE
            slope *= steep & pressing_rows(values, slope, bounds)
            centre = values - matrix @ slope if slope.any() else None
        return Covariance._computed(matrix, values, names, centre=centre, bounds=bounds)

    def _bounds(self, rows: list[int] | Array) -> Array:
        return np.array([self.settings.lower[rows], self.settings.upper[rows]]).T

    def joint_of(
        self, stat: Covariance, shifts: Array, is_nuisance: Array, notes: Sequence[str]
    ) -> JointCovariance:
        """The joint covariance of some quantities with the marked parameters of this fit."""
        return JointCovariance(
            stat,
            shifts,
            chosen(self.fit.names, is_nuisance),
            self.roles.x[is_nuisance],
            SquareRoot(self.inverse.local, self.inverse.shared).rows(np.flatnonzero(is_nuisance)),
            replace(self.origin, is_statistical=self.origin.is_statistical is not False),
            self.fit,
            tuple(notes),
            nuisance_bounds=self._bounds(is_nuisance),
        )


def chosen(names: Sequence[str], mask: Array) -> tuple[str, ...]:
    """The names that a mask marks."""
    return tuple(names[index] for index in np.flatnonzero(mask).tolist())


def record_fit(names: tuple[str, ...], nll: float, settings: Settings, roles: Roles) -> Fit:
    """The public record of a minimum."""
    return Fit(
        2 * nll,
        names,
        read_only(roles.x.copy()),
        at_bound=chosen(names, roles.at_bound),
        held=chosen(names, roles.held),
        fixed=chosen(names, settings.fixed),
        unused=chosen(names, roles.unused),
    )
