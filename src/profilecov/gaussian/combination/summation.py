"""`combine`: the sum of measurements, with each shared prior counted once."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace

from profilecov.errors import InputError, listing, naming, require_memory
from profilecov.gaussian.combination.compatibility import compatibility
from profilecov.gaussian.combination.quadratics import (
    common_bounds,
    gaussian_term,
    minimized,
    prior_term,
)
from profilecov.gaussian.combination.unfolding import with_shared_unfolded
from profilecov.gaussian.covariance import Covariance
from profilecov.gaussian.joint import JointCovariance
from profilecov.provenance.merging import Part, merged
from profilecov.provenance.namesakes import tell_apart
from profilecov.provenance.priors import NO_PRIORS

_REMEDY = (
    "Combine the measurements as they were fitted, or as .json files, and change or export the "
    "result afterwards. If they are different things, list them in separate."
)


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
        measurement.stat.require_values("a combination")
        measurement.stat.require_constraint()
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
