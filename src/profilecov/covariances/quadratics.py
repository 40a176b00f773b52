"""Generalised least squares: Gaussians as terms of −ln L, and the minimum of their sum.

For terms with Hessians H_k and centres c_k, it lies at (Σ H_k)⁻¹ Σ H_k c_k.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import linalg

from profilecov.arrays import Array
from profilecov.covariances.bounds import NO_SLOPE, bounded_minimum, unbounded
from profilecov.covariances.covariance import Covariance, JointCovariance
from profilecov.covariances.square_root import SquareRoot
from profilecov.errors import InputError
from profilecov.names import positions
from profilecov.provenance.priors import Priors
from profilecov.provenance.record import Provenance


class Quadratic(NamedTuple):
    """The term ½ (x − centre)ᵀ H (x − centre) of −ln L."""

    names: Sequence[str]
    hessian: Array
    centre: Array


def _hessian(joint: JointCovariance) -> Array:
    """[[H_B, −H_BΔ], [−ΔᵀH_B, K⁻¹ + ΔᵀH_BΔ]], built up rather than found by inversion."""
    split = len(joint.names)
    rows = joint.stat.whiten(np.hstack([np.eye(split), -joint.shifts]))
    hessian = rows.T @ rows
    if joint.nuisance_names:
        whitening = joint.nuisance.whiten(np.eye(len(joint.nuisance_names)))
        hessian[split:, split:] += whitening.T @ whitening
    return hessian


def gaussian_term(joint: JointCovariance) -> Quadratic:
    """The term of a measurement, its priors included."""
    return Quadratic(joint.full.names, _hessian(joint), joint.full._require_constraint())


def prior_term(priors: Priors, sign: int = 1) -> Quadratic:
    """The term that adds priors or, with a negative sign, takes them out."""
    return Quadratic(priors.names, sign * priors.precision().toarray(), priors.centres)


def _summed(terms: Sequence[Quadratic], names: Sequence[str]) -> tuple[Array, Array]:
    """The Hessian and the centre of the sum."""
    # Linear terms are taken about one of the centres, so that large values cost no digits.
    start = np.zeros(len(names))
    for term in terms:
        start[positions(term.names, names)] = term.centre
    hessian, pull = np.zeros((len(names), len(names))), np.zeros(len(names))
    for term in terms:
        rows = positions(term.names, names)
        hessian[np.ix_(rows, rows)] += term.hessian
        pull[rows] += term.hessian @ (term.centre - start[rows])
    try:
        return hessian, start + linalg.cho_solve(linalg.cho_factor(hessian), pull)
    except linalg.LinAlgError:
        raise InputError(
            "With each shared prior counted once, the combined Hessian is not positive definite: "
            "the measurements are far from Gaussian in a shared parameter. Fit them together."
        ) from None


def common_bounds(parts: Sequence[tuple[Sequence[str], Array]], names: Sequence[str]) -> Array:
    """Where all parts, each given as its names and their bounds, allow each parameter."""
    bounds = unbounded(len(names))
    for members, own in parts:
        rows = positions(members, names)
        bounds[rows, 0] = np.maximum(bounds[rows, 0], own[:, 0])
        bounds[rows, 1] = np.minimum(bounds[rows, 1], own[:, 1])
    for row in np.flatnonzero(bounds[:, 0] >= bounds[:, 1])[:1]:
        raise InputError(
            f"The measurements' bounds on '{names[row]}' leave no room. If they are different "
            "things, list it in separate."
        )
    return bounds


def minimized(
    terms: Sequence[Quadratic],
    bounds: Array,
    names: Sequence[str],
    measured: tuple[str, ...],
    origin: Provenance,
) -> JointCovariance:
    """The minimum of the sum within the bounds. A θ that presses on its bound is held there."""
    hessian, centre = _summed(terms, names)
    values, slope, split = centre, np.zeros(len(names)), len(measured)
    if np.any((centre < bounds[:, 0]) | (centre > bounds[:, 1])):
        matrix = linalg.cho_solve(linalg.cho_factor(hessian), np.eye(len(names)))
        values, slope = bounded_minimum(matrix, centre, bounds)
        slope[np.abs(slope) * np.sqrt(np.diag(matrix)) < NO_SLOPE] = 0.0
    is_nuisance = (np.arange(len(names)) >= split) & (slope == 0)
    order, split = np.argsort(is_nuisance, kind="stable"), int((~is_nuisance).sum())
    first, rest = order[:split], order[split:]
    factor = linalg.cholesky(hessian[np.ix_(order, order)], lower=True)
    root = linalg.solve_triangular(factor, np.eye(len(names)), lower=True).T
    stat = root[:split, :split] @ root[:split, :split].T
    joint = JointCovariance(
        Covariance(
            stat,
            values[first],
            [names[row] for row in first],
            centre=values[first] - stat @ slope[first] if slope.any() else None,
            bounds=bounds[first],
            origin=origin,
        ),
        -root[:split, :split] @ factor[split:, :split].T,
        tuple(names[row] for row in rest),
        values[rest],
        SquareRoot.dense(root[split:, split:]),
        replace(origin, nuisances=origin.nuisances.difference(measured)),
        nuisance_bounds=bounds[rest] if np.isfinite(bounds[rest]).any() else None,
    )
    return joint if joint.names == measured else joint.select(measured)
