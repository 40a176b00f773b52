"""A minimum with its Hessian, whatever found it, and the joint covariance that follows."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
from scipy.linalg import lapack

from profilecov.errors import FitError, InputError, listing, suggestion
from profilecov.fitting.curvature import Inverse, Roles
from profilecov.fitting.hessian import Arrow
from profilecov.gaussian.arrays import Array, read_only
from profilecov.gaussian.covariance import Covariance
from profilecov.gaussian.fit import Fit
from profilecov.gaussian.joint import JointCovariance
from profilecov.gaussian.names import matching
from profilecov.gaussian.priors import Priors
from profilecov.gaussian.square_root import SquareRoot
from profilecov.histfactory.constraints import Constraints
from profilecov.workspaces.pyhf_json.parameters import Settings

Patterns: TypeAlias = str | Iterable[str] | None


@dataclass(frozen=True, eq=False)
class Expansion:
    """A fit that has a Gaussian summary. `pois` are the positions of B."""

    fit: Fit
    settings: Settings
    pois: list[int]
    roles: Roles
    hessian: Arrow
    inverse: Inverse
    priors: Priors | None

    def joint(self) -> JointCovariance:
        """Split the Hessian: C_B = H_BB⁻¹, Δ = −C_B H_Bθ, and K is the θ block of H⁻¹."""
        is_nuisance = self.roles.varying.copy()
        is_nuisance[self.pois] = False
        rows = self.hessian.rows(np.array(self.pois))
        whitening = lapack.dtrtri(np.linalg.cholesky(rows[:, self.pois]), lower=True)[0]
        names = tuple(self.fit.names[index] for index in self.pois)
        stat = Covariance._computed(whitening.T @ whitening, self.inverse.centre[self.pois], names)
        shifts = -whitening.T @ (whitening @ rows[:, is_nuisance])
        return self.joint_of(stat, shifts, is_nuisance, self.notes())

    def joint_of(
        self, stat: Covariance, shifts: Array, is_nuisance: Array, notes: Sequence[str]
    ) -> JointCovariance:
        """The joint covariance of some quantities with the marked parameters of this fit."""
        return JointCovariance(
            stat,
            shifts,
            chosen(self.fit.names, is_nuisance),
            self.inverse.centre[is_nuisance],
            SquareRoot(self.inverse.local, self.inverse.shared).rows(np.flatnonzero(is_nuisance)),
            self.priors,
            self.fit,
            tuple(notes),
        )

    def notes(self) -> list[str]:
        """Say so where the Gaussian's centre is not the best fit."""
        shift = np.abs(self.inverse.centre - self.roles.x)
        return [
            f"'{self.fit.names[index]}' is best fitted at {self.roles.x[index]:.4g}, on its bound. "
            f"The values are the Gaussian's centre, {self.inverse.centre[index]:.4g} for it, so "
            "that as a constraint it follows the likelihood on the allowed side."
            for index in self.pois
            if self.roles.at_bound[index]
            and shift[index] > 1e-3 * np.sqrt(self.inverse.variances[index])
        ]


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


def choose_pois(
    pois: Patterns, default: str | None, names: Sequence[str], settings: Settings
) -> list[int]:
    """The positions of B: the given names or patterns, else the model's own POI."""
    if settings.fixed.all():
        raise InputError("No parameter is free, so there is nothing to measure. Free at least one.")
    fixed = set(chosen(names, settings.fixed))
    if pois is None:
        if not default:
            raise InputError(
                "The model names no parameter of interest. Choose some with pois (--poi), from "
                f"{listing(chosen(names, ~settings.fixed))}."
            )
        if default not in names and f"{default}[0]" not in names:
            raise InputError(
                f"The measurement's POI '{default}' is on no sample, as in a background-only "
                "workspace. Apply a signal patch, or choose other parameters with pois (--poi). "
                + suggestion(default, chosen(names, ~settings.fixed))
            )
        pois = [default]
    found = matching(pois, names, skip=fixed)
    if not found:
        raise InputError("Name at least one parameter of interest.")
    if frozen := [names[index] for index in found if names[index] in fixed]:
        raise InputError(
            f"{listing(frozen)} is fixed, so it has no error. Free it, or measure something else."
        )
    return found


def require_used(pois: Sequence[int], roles: Roles, names: Sequence[str]) -> None:
    """Refuse to measure a parameter that the likelihood does not depend on."""
    if idle := [names[index] for index in pois if roles.unused[index]]:
        raise FitError(
            f"Nothing depends on {listing(idle)}: the likelihood is flat along it. Check that its "
            "samples have a yield, or measure another parameter."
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
    links = [np.zeros((0, 3))]
    for block in constraints.blocks:
        # What does not vary is a condition on the rest, which keeps its rows of the precision.
        inside = kept[block.parameters]
        members, precision = block.parameters[inside], block.precision[np.ix_(inside, inside)]
        curvatures[members] = np.diag(precision)
        offsets = (x - centres)[block.parameters] * ~inside
        if members.size:
            centres[members] -= np.linalg.solve(precision, block.precision[inside] @ offsets)
        rows, columns = np.nonzero(precision - np.diag(np.diag(precision)))
        ends = row_of[members[rows]], row_of[members[columns]]
        links.append(np.column_stack([*ends, precision[rows, columns]]))
    arrays = (centres[kept], widths[kept], curvatures[kept], per_bin[kept], np.vstack(links))
    return Priors(chosen(names, kept), *arrays)
