"""Adding the Hessians and linear terms of measurements, and finding the minimum of the sum."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import linalg

from profilecov.arrays import Array
from profilecov.errors import InputError, listing, naming, require_memory
from profilecov.gaussian.algebra.bounds import NO_SLOPE, bounded_minimum, unbounded
from profilecov.gaussian.algebra.square_root import SquareRoot
from profilecov.gaussian.combination.compatibility import compatibility
from profilecov.gaussian.covariance import Covariance
from profilecov.gaussian.joint import JointCovariance
from profilecov.names import positions
from profilecov.provenance.merging import Part, merged
from profilecov.provenance.namesakes import tell_apart
from profilecov.provenance.priors import NO_PRIORS, Priors
from profilecov.provenance.record import Input, Provenance

_REMEDY = (
    "Combine the measurements as they were fitted, or as .json files, and change or export the "
    "result afterwards. If they are different things, list them in separate."
)


class _Quadratic(NamedTuple):
    """The term ½ (x − centre)ᵀ H (x − centre) of −ln L."""

    names: Sequence[str]
    hessian: Array
    centre: Array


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
        quantities that are the same although their HEPData qualifiers differ, and labelled errors
        that are the same although their tables are from different submissions.
    separate
        Names or patterns of further parameters to keep apart.
    """
    given = [joints] if isinstance(joints, Covariance | JointCovariance) else list(joints)
    if not given:
        raise InputError("Give at least one measurement to combine.")
    parts = [_as_joint(measurement, number) for number, measurement in enumerate(given, 1)]
    parts = _with_shared_unfolded(parts)
    named = tell_apart(_records(parts), shared, separate)
    parts = [
        replace(part, origin=part.origin.disowned(named.apart)).rename(mapping)
        for part, mapping in zip(parts, named.mappings, strict=True)
    ]
    origin = replace(merged(_records(parts), _REMEDY), kept_apart=named.kept_apart)
    measured = tuple(dict.fromkeys(name for part in parts for name in part.names))
    names = tuple(dict.fromkeys([*measured, *(n for part in parts for n in part.nuisance_names)]))
    require_memory(
        8 * len(names) ** 2, f"Combining {len(names)} parameters", "Combine fewer at a time."
    )
    # Where some priors are not known, none of those is shared, and the known ones count once.
    known = [part for part in _records(parts) if part.origin.priors is not None]
    priors = origin.priors or merged(known, _REMEDY).priors or NO_PRIORS
    terms = [_prior_term(priors)]
    for number, part in enumerate(parts, 1):
        with naming(f"Measurement {number}"):
            terms += [_gaussian_term(part), _prior_term(part.priors or NO_PRIORS, sign=-1)]
    bounds = _common_bounds([(part.full.names, part.full.bounds) for part in parts], names)
    return replace(
        _minimized(terms, bounds, names, measured, origin),
        notes=_notes(given, parts, named.notes),
        compatibility=compatibility(parts, priors, set(measured)),
    )


def _records(joints: Sequence[JointCovariance]) -> list[Part]:
    return [
        Part(f"measurement {number}", (*joint.names, *joint.nuisance_names), joint.origin)
        for number, joint in enumerate(joints, 1)
    ]


def _as_joint(measurement: object, number: int) -> JointCovariance:
    with naming(f"Measurement {number}"):
        if isinstance(measurement, Covariance):
            measurement = measurement.joint or JointCovariance.behind(measurement)
        if not isinstance(measurement, JointCovariance):
            raise InputError(
                f"combine takes covariances and joint ones, not a {type(measurement).__name__}."
            )
        measurement.stat.require_values("a combination")
        measurement.stat.require_constraint()
    return replace(measurement, origin=measurement._shareable, inherited=None)


def _with_shared_unfolded(joints: Sequence[JointCovariance]) -> list[JointCovariance]:
    """The fits, with the nuisance parameters of their constraints if another one has any."""

    def is_shared(entry: Input) -> bool:
        others = (part for part in _records(joints) if entry not in part.origin.inputs)
        theirs = {name for part in others for name in (*part.names, *part.origin.hidden)}
        return entry.joint is not None and not theirs.isdisjoint(entry.profiled | entry.nuisances)

    unfolded = []
    for joint in joints:
        # An input may have inputs of its own.
        while any(is_shared(entry) and _can_unfold(joint, entry) for entry in joint.origin.inputs):
            joint = _unfolded(joint)
        unfolded.append(joint)
    return unfolded


def _can_unfold(joint: JointCovariance, entry: Input) -> bool:
    """Not if the fit has frozen one of the constrained parameters, or the input a dropped one."""
    if entry.joint is None or entry.joint.inherited or joint.priors is None:
        return False
    dropped = set(entry.joint.stat.pressing).difference(entry.aliases)
    return entry.names <= set(joint.priors.names) and not dropped


def _unfolded(joint: JointCovariance) -> JointCovariance:
    """A constrained fit, extended by the parameters θ that its constraints had profiled.

    The fit saw only the quantities y of such a constraint, so L(x, θ) = L(x) p(θ | y), where
    p(θ | y) = p(y, θ) / p(y) comes from the constraint's joint covariance.
    """
    entries = [entry for entry in joint.origin.inputs if _can_unfold(joint, entry)]
    on = frozenset().union(*(entry.names for entry in entries))
    others = tuple(entry for entry in joint.origin.inputs if entry not in entries)
    own = replace(joint.origin, inputs=others, nuisances=joint.origin.nuisances - on)
    own = replace(own, priors=own.priors and own.priors.without(on)).folded(on)
    own = replace(own, data_ids=own.data_ids.difference(*(entry.data_ids for entry in entries)))
    names = list(joint.full.names)
    records, terms = [Part("the fit", joint.full.names, own)], [_gaussian_term(joint)]
    bounds = [(joint.full.names, joint.full.bounds)]
    for entry in entries:
        inner, seen = entry.joint.full, entry.names | entry.profiled
        here = {there: name for there, name in entry.aliases.items() if name in seen}
        for there in (*inner.names, *sorted(inner.origin.hidden)):
            if there not in here:  # Nothing else can share it, so its name need only be new.
                here[there] = f"{there} (in {min(entry.data_ids, default='a prior')})"
        members = tuple(here[there] for there in inner.names)
        rows = [row for row, name in enumerate(members) if name in entry.names]
        marginal = linalg.inv(inner.matrix[np.ix_(rows, rows)])
        terms.append(_gaussian_term(entry.joint)._replace(names=members))
        terms.append(_Quadratic([members[row] for row in rows], -marginal, inner.centre[rows]))
        records.append(Part("its constraint", members, entry.joint.origin.renamed(here)))
        bounds.append((members, inner.bounds))
        names += [name for name in members if name not in entry.names]
    origin = replace(merged(records, _REMEDY), kept_apart=own.kept_apart)
    whole = _minimized(terms, _common_bounds(bounds, names), names, joint.names, origin)
    return replace(whole, fit=joint.fit)


def _hessian(joint: JointCovariance) -> Array:
    """[[H_B, −H_BΔ], [−ΔᵀH_B, K⁻¹ + ΔᵀH_BΔ]], built up rather than found by inversion."""
    split = len(joint.names)
    rows = joint.stat.whiten(np.hstack([np.eye(split), -joint.shifts]))
    hessian = rows.T @ rows
    if joint.nuisance_names:
        whitening = joint.nuisance.whiten(np.eye(len(joint.nuisance_names)))
        hessian[split:, split:] += whitening.T @ whitening
    return hessian


def _gaussian_term(joint: JointCovariance) -> _Quadratic:
    return _Quadratic(joint.full.names, _hessian(joint), joint.full.require_constraint())


def _prior_term(priors: Priors, sign: int = 1) -> _Quadratic:
    return _Quadratic(priors.names, sign * priors.precision().toarray(), priors.centres)


def _summed(terms: Sequence[_Quadratic], names: Sequence[str]) -> tuple[Array, Array]:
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


def _common_bounds(parts: Sequence[tuple[Sequence[str], Array]], names: Sequence[str]) -> Array:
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


def _minimized(
    terms: Sequence[_Quadratic],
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
