"""`combine`: the product of Gaussian likelihoods, with each shared prior counted once.

The Hessians add, H = Σ_k (H_k − P_k) + P, for the priors P_k of each and P of all. The values are
the generalised least-squares estimate H⁻¹ Σ H_k c_k, over the centres c_k of all these terms.
Without bounds it is also known as BLUE (Valassi, Nucl. Instrum. Meth. A 500 (2003) 391).
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import linalg

from profilecov.arrays import Array
from profilecov.covariances.bounds import NO_SLOPE, bounded_minimum, unbounded
from profilecov.covariances.comparison import Comparison
from profilecov.covariances.covariance import Covariance, JointCovariance
from profilecov.covariances.spectrum import ZERO_EIGENVALUE
from profilecov.covariances.square_root import SquareRoot
from profilecov.errors import InputError, checking_options, listing, naming, require_memory
from profilecov.names import positions
from profilecov.provenance.merging import Part, merged, tell_apart
from profilecov.provenance.priors import NO_PRIORS, Priors
from profilecov.provenance.record import Input, Provenance

_REMEDY = (
    "Combine the measurements as they were fitted, or as .json files, and change or export the "
    "result afterwards. If they are different things, list them in separate."
)
# A difference in θ whose variance is below this share of the prior's tests nothing but curvature:
# neither measurement has learnt more about θ than the Gaussian approximation is off.
_INFORMATIVE = 0.01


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


@checking_options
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

    Examples
    --------
    >>> first = pc.Covariance([[9]], [10], ["mass"])
    >>> second = pc.Covariance([[16]], [15], ["mass"])
    >>> both = pc.combine([first, second])
    >>> both.values.round(3), both.errors.round(3)
    (array([11.8]), array([2.4]))
    """
    given = [joints] if isinstance(joints, Covariance | JointCovariance) else list(joints)
    if not given:
        raise InputError("Give at least one measurement to combine.")
    parts = [_as_joint(measurement, number) for number, measurement in enumerate(given, 1)]
    parts = with_shared_unfolded(parts)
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
    terms = [prior_term(priors)]
    for number, part in enumerate(parts, 1):
        with naming(f"Measurement {number}"):
            terms += [gaussian_term(part), prior_term(part.priors or NO_PRIORS, sign=-1)]
    bounds = common_bounds([(part.full.names, part.full.bounds) for part in parts], names)
    return replace(
        minimized(terms, bounds, names, measured, origin),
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
            measurement = measurement.joint or JointCovariance._behind(measurement)
        if not isinstance(measurement, JointCovariance):
            raise InputError(
                f"combine takes covariances and joint ones, not a {type(measurement).__name__}."
            )
        measurement.stat._require_values("a combination")
        measurement.stat._require_constraint()
    return replace(measurement, origin=measurement._shareable, inherited=None)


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


def with_shared_unfolded(joints: Sequence[JointCovariance]) -> list[JointCovariance]:
    """The fits, with the nuisance parameters of their constraints if another one has any."""

    def is_shared(entry: Input) -> bool:
        others = [joint for joint in joints if entry not in joint.origin.inputs]
        theirs = {n for j in others for n in (*j.names, *j.nuisance_names, *j.origin.hidden)}
        return not theirs.isdisjoint(entry.profiled | entry.nuisances)

    unfolded = []
    for joint in joints:
        # An input may have inputs of its own.
        while any(_can_unfold(joint, entry) and is_shared(entry) for entry in joint.origin.inputs):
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
    records, terms = [Part("the fit", joint.full.names, own)], [gaussian_term(joint)]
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
        terms.append(gaussian_term(entry.joint)._replace(names=members))
        terms.append(Quadratic([members[row] for row in rows], -marginal, inner.centre[rows]))
        records.append(Part("its constraint", members, entry.joint.origin.renamed(here)))
        bounds.append((members, inner.bounds))
        names += [name for name in members if name not in entry.names]
    origin = replace(
        merged(records, "Combine those measurements first."), kept_apart=own.kept_apart
    )
    whole = minimized(terms, common_bounds(bounds, names), names, joint.names, origin)
    return replace(whole, fit=joint.fit)


def compatibility(
    joints: Sequence[JointCovariance], table: Priors, measured: set[str]
) -> Comparison:
    """dᵀV⁻¹d, for the differences d between the measurements' estimates of what they share.

    Two estimates are correlated through the auxiliary measurements they share, by C₁ P C₂.
    """
    parts, constrained = [joint.full for joint in joints], set(table.names)
    whitening = np.linalg.cholesky(_unit_diagonal(table)) * np.sqrt(table.curvatures)[:, None]
    offsets = np.cumsum([0, *(len(part.names) for part in parts)])
    # How each estimate follows the auxiliary measurements, each in units of its width.
    response = np.zeros((offsets[-1], len(constrained)))
    for joint, start, stop in zip(joints, offsets, offsets[1:], strict=False):
        held = (joint.priors or NO_PRIORS).names
        own = joint.full.matrix[:, positions(held, joint.full.names)]
        response[start:stop] = own @ whitening[positions(held, table.names)]
    covariance = response @ response.T
    for part, start, stop in zip(parts, offsets, offsets[1:], strict=False):
        covariance[start:stop, start:stop] = part.matrix

    names = [name for part in parts for name in part.names]
    first: dict[str, int] = {}
    pairs = [(first[n], row) for row, n in enumerate(names) if first.setdefault(n, row) != row]
    result = Comparison(0.0, 0)
    if not pairs:
        return result
    one, other = np.array(pairs).T
    estimates = np.concatenate([part.centre for part in parts])
    differences = estimates[one] - estimates[other]
    half = covariance[one] - covariance[other]
    spread = half[:, one] - half[:, other]
    is_free = np.array([names[row] in measured or names[row] not in constrained for row in one])
    errors = np.sqrt(np.diag(covariance))[one]
    differences, spread = differences / errors, spread / np.outer(errors, errors)

    # First the freely measured quantities, then what the constrained ones add to them.
    for chosen, floor in ((is_free, ZERO_EIGENVALUE), (~is_free, _INFORMATIVE)):
        variances, directions = np.linalg.eigh(spread[np.ix_(chosen, chosen)])
        axes = directions[:, variances > floor] / np.sqrt(variances[variances > floor])
        pulls, explained = differences[chosen] @ axes, spread[:, chosen] @ axes
        differences, spread = differences - explained @ pulls, spread - explained @ explained.T
        result = replace(
            result, chi2=result.chi2 + float(pulls @ pulls), ndf=result.ndf + len(pulls)
        )
    return result


def _unit_diagonal(priors: Priors) -> Array:
    """The priors' precision scaled to a unit diagonal; a Poisson term with no count is flat."""
    scales = np.sqrt(np.where(priors.curvatures > 0, priors.curvatures, 1.0))
    scaled = priors.precision().toarray() / np.outer(scales, scales)
    np.fill_diagonal(scaled, 1.0)
    return scaled
