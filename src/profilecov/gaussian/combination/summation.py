"""Adding the Hessians and linear terms of measurements, and finding the minimum of the sum."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np
from scipy import linalg

from profilecov.errors import InputError, listing, naming, require_memory
from profilecov.gaussian.algebra.bounds import NO_SLOPE, bounded_minimum, unbounded
from profilecov.gaussian.algebra.square_root import SquareRoot
from profilecov.gaussian.arrays import Array
from profilecov.gaussian.combination.compatibility import compatibility
from profilecov.gaussian.combination.namesakes import tell_apart
from profilecov.gaussian.combination.shared_priors import data_counted, merged_priors
from profilecov.gaussian.covariance import Covariance
from profilecov.gaussian.joint import JointCovariance
from profilecov.gaussian.names import positions
from profilecov.gaussian.origin import LOST_NUISANCES_REMEDY, Origin, require_distinct_data
from profilecov.gaussian.priors import NO_PRIORS, Priors


def combine(
    joints: Iterable[JointCovariance | Covariance],
    *,
    shared: str | Iterable[str] = (),
    separate: str | Iterable[str] = (),
) -> JointCovariance:
    """Combine measurements made on independent data. Parameters of one name are the same.

    The Hessians and linear terms add, with each shared prior counted once, and the values are the
    minimum of the sum within all bounds. Order and grouping do not matter. The result's
    `.compatibility` is a χ² of the differences between the measurements' estimates.

    Parameters
    ----------
    joints
        A covariance that came from a joint covariance stands for that one, without regularisation.
    shared
        Names or patterns of staterror and shapesys parameters that really are the same. Others of
        these stay apart, as "name@1" and "name@2": such names recur in unrelated analyses. Also
        quantities that are the same although their HEPData qualifiers differ.
    separate
        Names or patterns of further parameters to keep apart.
    """
    given = [joints] if isinstance(joints, Covariance | JointCovariance) else list(joints)
    if not given:
        raise InputError("Give at least one measurement to combine.")
    parts = [_as_joint(measurement, number) for number, measurement in enumerate(given, 1)]
    parts, kept_apart, qualifiers, on_names = tell_apart(parts, shared, separate)
    require_distinct_data(data_counted(parts))
    measured = tuple(dict.fromkeys(name for part in parts for name in part.names))
    names = tuple(dict.fromkeys([*measured, *(n for part in parts for n in part.nuisance_names)]))
    require_memory(
        8 * len(names) ** 2, f"Combining {len(names)} parameters", "Combine fewer at a time."
    )
    priors = merged_priors(parts, set(measured))
    result = _minimized(
        *_summed(parts, names, priors), _common_bounds(parts, names), names, measured
    )
    origin = Origin(frozenset().union(*(part.data_ids for part in parts)), qualifiers=qualifiers)
    result = replace(
        result,
        stat=result.stat._changed(origin=origin),
        priors=priors if all(part.priors is not None for part in parts) else None,
        notes=_notes(given, parts, on_names),
        compatibility=compatibility(parts, priors, set(measured)),
        kept_apart=kept_apart or None,
        sources_known=all(part.sources_known for part in parts),
    )
    return result if result.names == measured else result.select(measured)


def _as_joint(measurement: object, number: int) -> JointCovariance:
    with naming(f"Measurement {number}"):
        if isinstance(measurement, Covariance):
            no_shifts = np.zeros((len(measurement), 0))
            measurement = measurement.joint or replace(
                JointCovariance.from_shifts(measurement, no_shifts), sources_known=False
            )
        if not isinstance(measurement, JointCovariance):
            raise InputError(
                f"combine takes covariances and joint ones, not a {type(measurement).__name__}."
            )
        measurement.stat.require_values("a combination")
        if measurement.stat.origin.had_nuisances:
            raise InputError(
                "It has lost the nuisance parameters of its fit, so shared systematics would "
                f"wrongly average down. {LOST_NUISANCES_REMEDY}"
            )
        if measurement.inherited:
            raise InputError(
                f"The prior of {listing(measurement.inherited)} is folded into other quantities, "
                "where it cannot be removed. Combine before you propagate or select, or fit the "
                "workspaces together by giving them as a list."
            )
        measurement.stat.require_constraint()
        return measurement


def _hessian(joint: JointCovariance) -> Array:
    """[[H_B, −H_BΔ], [−ΔᵀH_B, K⁻¹ + ΔᵀH_BΔ]], built up rather than found by inversion."""
    split = len(joint.names)
    rows = joint.stat.whiten(np.hstack([np.eye(split), -joint.shifts]))
    hessian = rows.T @ rows
    if joint.nuisance_names:
        whitening = joint.nuisance.whiten(np.eye(len(joint.nuisance_names)))
        hessian[split:, split:] += whitening.T @ whitening
    return hessian


def _summed(
    parts: Sequence[JointCovariance], names: tuple[str, ...], priors: Priors
) -> tuple[Array, Array]:
    """The Hessian and the centre of the sum, with `priors` in place of the parts' own."""
    # Linear terms are taken about one measurement's centre, so that large values cost no digits.
    start = np.zeros(len(names))
    for part in parts:
        start[positions(part.full.names, names)] = part.full.centre
    hessian, pull = np.zeros((len(names), len(names))), np.zeros(len(names))

    def add(members: Sequence[str], term: Array, centre: Array) -> None:
        rows = positions(members, names)
        hessian[np.ix_(rows, rows)] += term
        pull[rows] += term @ (centre - start[rows])

    for number, part in enumerate(parts, 1):
        with naming(f"Measurement {number}"):
            add(part.full.names, _hessian(part), part.full.require_constraint())
        own = part.priors or NO_PRIORS
        add(own.names, -own.precision().toarray(), own.centres)
    add(priors.names, priors.precision().toarray(), priors.centres)
    try:
        return hessian, start + linalg.cho_solve(linalg.cho_factor(hessian), pull)
    except linalg.LinAlgError:
        raise InputError(
            "With each shared prior counted once, the combined Hessian is not positive definite: "
            "the measurements are far from Gaussian in a shared parameter. Fit them together."
        ) from None


def _common_bounds(parts: Sequence[JointCovariance], names: tuple[str, ...]) -> Array:
    bounds = unbounded(len(names))
    for part in parts:
        rows, own = positions(part.full.names, names), part.full.bounds
        bounds[rows, 0] = np.maximum(bounds[rows, 0], own[:, 0])
        bounds[rows, 1] = np.minimum(bounds[rows, 1], own[:, 1])
    for row in np.flatnonzero(bounds[:, 0] >= bounds[:, 1])[:1]:
        raise InputError(
            f"The measurements' bounds on '{names[row]}' leave no room. If they are different "
            "things, list it in separate."
        )
    return bounds


def _minimized(
    hessian: Array, centre: Array, bounds: Array, names: tuple[str, ...], measured: tuple[str, ...]
) -> JointCovariance:
    """The bounded minimum as a joint covariance, whose B include any θ that presses on a bound."""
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
    return JointCovariance(
        Covariance(
            stat,
            values[first],
            [names[row] for row in first],
            centre=values[first] - stat @ slope[first] if slope.any() else None,
            bounds=bounds[first],
            origin=Origin(),
        ),
        -root[:split, :split] @ factor[split:, :split].T,
        tuple(names[row] for row in rest),
        values[rest],
        SquareRoot.dense(root[split:, split:]),
        None,
        nuisance_bounds=bounds[rest] if np.isfinite(bounds[rest]).any() else None,
    )


def _notes(
    given: Sequence[object], parts: Sequence[JointCovariance], on_names: Sequence[str]
) -> tuple[str, ...]:
    times = Counter(name for part in parts for name in part.full.names)
    common = [name for name, count in times.items() if count > 1]
    notes = [f"{len(parts)} measurements share {listing(common) or 'no parameter'}.", *on_names]
    for number, (source, part) in enumerate(zip(given, parts, strict=True), 1):
        fit = part.fit
        if fit and (frozen := [name for name in (*fit.fixed, *fit.held) if name in times]):
            notes.append(
                f"Measurement {number} has {listing(frozen)} frozen, and so says nothing on it."
            )
        report = source.regularization if isinstance(source, Covariance) and source.joint else None
        if report and report.modes_raised:
            notes.append(f"Measurement {number} enters as fitted, without its regularisation.")
    return tuple(notes)
