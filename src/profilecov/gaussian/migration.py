"""Results of format version 1, whose values were the Gaussian's centre and which had no bounds."""

from dataclasses import replace

import numpy as np

from profilecov.gaussian.algebra.bounds import slope_of, unbounded
from profilecov.gaussian.covariance import Covariance
from profilecov.gaussian.joint import JointCovariance
from profilecov.provenance.record import identified


def joint_from_version_1(joint: JointCovariance) -> JointCovariance:
    """Move the values to the best fit. Of the bounds, only those that B press on can be told."""
    if joint.compatibility is not None:
        parts = {name: name.rpartition("@") for name in (*joint.names, *joint.nuisance_names)}
        apart = {name: base for name, (base, _, end) in parts.items() if base and end.isdecimal()}
        joint = joint.with_origin(kept_apart=apart)
    fit, centre = joint.fit, joint.values
    if fit is None or centre is None or not set(fit.names).issuperset(joint.names):
        return identified(joint)
    best = np.array([fit[name] for name in joint.names])
    on_bound = np.isin(joint.names, fit.at_bound)
    slope = slope_of(joint.profiled.matrix, best - centre, on_bound)
    # Derived quantities may bear the names of fitted ones, which no slope on a bound explains.
    if slope.any() and not slope[~on_bound].any():
        bounds = unbounded(len(best))
        bounds[slope > 0, 0], bounds[slope < 0, 1] = best[slope > 0], best[slope < 0]
        matrix = joint.stat.matrix
        joint = replace(
            joint,
            stat=Covariance(matrix, best, joint.names, centre=best - matrix @ slope, bounds=bounds),
            nuisance_values=joint.nuisance_values + slope @ joint.cross_covariance,
            notes=tuple(note for note in joint.notes if "the Gaussian's centre" not in note),
        )
    return identified(joint)


def covariance_from_version_1(covariance: Covariance, joint: JointCovariance) -> Covariance:
    """The regularised covariance of a run, with the values and bounds of its migrated `joint`."""
    return joint.profiled.with_matrix(covariance.matrix, covariance.regularization)
