"""The quadratic approximation at a minimum, and the joint covariance that follows from it.

    C_B = (H_BB)⁻¹,   Δ = −C_B H_Bθ,   K = (H⁻¹)_θθ

docs/method.md derives these from the Hessian H of −ln L, whatever found it.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from scipy.linalg import lapack

from profilecov.arrays import Array, read_only
from profilecov.covariances.bounds import NO_SLOPE, pressing_rows
from profilecov.covariances.covariance import Covariance, JointCovariance
from profilecov.covariances.fit import Fit
from profilecov.covariances.square_root import SquareRoot
from profilecov.fitting.curvature import InverseHessian, Roles
from profilecov.fitting.hessian import Hessian
from profilecov.fitting.objective import Minimum
from profilecov.fitting.settings import Settings
from profilecov.histfactory.constraints import Constraints
from profilecov.provenance.priors import Priors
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
    inverse: InverseHessian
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


def describe_priors(
    constraints: Constraints,
    auxdata: Array,
    x: Array,
    names: Sequence[str],
    varying: Array,
    per_bin: Array,
) -> Priors:
    """The constraint terms of the varying parameters, expanded at x."""
    count, poisson = len(names), constraints.poisson
    widths, centres = constraints.widths(count), np.zeros(count)
    centres[constraints.measured] = auxdata
    centres[poisson.parameters] /= poisson.scales
    curvatures = widths**-2.0
    counts = auxdata[poisson.data]
    curvatures[poisson.parameters] = counts / np.where(x, x, 1.0)[poisson.parameters] ** 2

    kept = varying & np.isfinite(widths)
    row_of = np.cumsum(kept) - 1
    links, groups = [np.zeros((0, 3))], {}
    for term in constraints.multivariate:
        # What does not vary is a condition on the rest, which keeps its rows of the precision.
        inside = kept[term.parameters]
        members, precision = term.parameters[inside], term.precision[np.ix_(inside, inside)]
        groups.update({names[member]: term.label for member in members if term.label})
        curvatures[members] = np.diag(precision)
        offsets = (x - centres)[term.parameters] * ~inside
        if members.size:
            centres[members] -= np.linalg.solve(precision, term.precision[inside] @ offsets)
        rows, columns = np.nonzero(precision - np.diag(np.diag(precision)))
        ends = row_of[members[rows]], row_of[members[columns]]
        links.append(np.column_stack([*ends, precision[rows, columns]]))
    arrays = (centres[kept], widths[kept], curvatures[kept], per_bin[kept], np.vstack(links))
    return Priors(chosen(names, kept), *arrays, groups=groups)
