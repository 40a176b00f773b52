"""Changes to a joint covariance. Its θ and their priors go along."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from profilecov.arrays import Array
from profilecov.errors import InputError, listing
from profilecov.gaussian.algebra.bounds import unbounded
from profilecov.gaussian.changes import covariance
from profilecov.gaussian.changes.propagation import Derivation
from profilecov.names import positions, renamed
from profilecov.provenance.priors import NO_PRIORS
from profilecov.provenance.record import Provenance

if TYPE_CHECKING:
    from profilecov.gaussian.joint import JointCovariance


def selected(old: "JointCovariance", names: str | Iterable[str]) -> "JointCovariance":
    """See `JointCovariance.select`."""
    stat = old.stat.select(names)
    rows = positions(stat.names, old.names)
    dropped = [name for name in old.stat.pressing if name not in stat.names]
    source = _holding(old, positions(dropped, old.names))
    return replace(
        source,
        stat=stat,
        shifts=source.shifts[rows],
        inherited={n: c[rows] for n, c in _inheritance(source, stat.names).items()} or None,
        origin=_keeping(old, stat.names),
    )


def relabelled(old: "JointCovariance", mapping: Mapping[str, str]) -> "JointCovariance":
    """See `JointCovariance.rename`."""
    mapping = dict(mapping)
    split, inherited = len(old.names), old.inherited or {}
    names = renamed((*old.names, *old.nuisance_names), mapping)
    of_b = dict(zip(old.names, names[:split], strict=True))
    # A prior whose quantity is gone must not be taken for that of its new namesake.
    earlier = {name: f"{name} (earlier)" for name in inherited if name in mapping.values()}
    origin = old.origin.renamed(earlier, old.names).renamed(mapping, old.names)
    return replace(
        old,
        stat=old.stat.rename(of_b),
        nuisance_names=names[split:],
        origin=origin,
        inherited={(mapping | earlier).get(name, name): c for name, c in inherited.items()} or None,
    )


def derived(old: "JointCovariance", derivation: Derivation) -> "JointCovariance":
    """See `JointCovariance.propagate`."""
    source, jacobian = _holding(old, derivation.held), derivation.jacobian
    return replace(
        source,
        stat=covariance.derived(old.stat, derivation),
        shifts=jacobian @ source.shifts,
        inherited={n: jacobian @ c for n, c in _inheritance(source, ()).items()} or None,
        origin=replace(_keeping(old, ()).altered(), qualifiers={}),
    )


def widened(old: "JointCovariance", other: object) -> "JointCovariance":
    """`old + other`."""
    other = covariance.as_addend(old.stat, other)
    stat = old.stat + other
    if old.stat.slope.any():
        stat = covariance.sloping(stat, (old.profiled.with_joint(None) + other).slope)
    origin = replace(old.origin.widened(other.names, other.origin), priors=old.priors)
    return replace(old, stat=stat, origin=origin)


def extended(
    old: "JointCovariance", names: Sequence[str], shifts: Array, errors: Array
) -> "JointCovariance":
    """With further θ that are independent of all else, and have these shifts and errors."""
    if taken := sorted(old.origin.hidden.union(old.nuisance_names).intersection(names)):
        raise InputError(
            f"The measurement already contains {listing(taken)}. To add to that uncertainty, give "
            "the new source another name."
        )
    moved = [name for name, row in zip(old.names, shifts, strict=True) if row.any()]
    # A prior on a quantity that is now shifted is one on what the quantity was before.
    inherited = _inheritance(old, set(old.names).difference(moved))
    # Data only narrow a prior, so an error above 1 is itself the prior's width.
    widths = dict(zip(names, np.maximum(errors, 1.0).tolist(), strict=True))
    stat, bounds = old.stat, old.nuisance_bounds
    if stat.slope.any():
        wider = old.profiled.with_joint(None) + (shifts * errors) @ (shifts * errors).T
        stat = covariance.sloping(stat, wider.slope)
    return replace(
        old,
        stat=stat,
        shifts=np.hstack([old.shifts, shifts]),
        nuisance_names=(*old.nuisance_names, *names),
        nuisance_values=np.pad(old.nuisance_values, (0, len(names))),
        nuisance_root=old.nuisance_root.extended(errors),
        nuisance_bounds=None if bounds is None else np.vstack([bounds, unbounded(len(names))]),
        origin=replace(old.origin.altered(), priors=old.priors and old.priors.with_normal(widths)),
        inherited=inherited or None,
    )


def _keeping(old: "JointCovariance", names: Iterable[str]) -> Provenance:
    """The record with only these B. The priors stay, so that a breakdown can tell their share."""
    origin = old.origin
    kept = origin.constrained.union(names, old.nuisance_names, origin.from_inputs)
    check = origin.check and origin.check.restricted({name: name for name in names})
    return replace(
        origin.restricted(kept),
        priors=old.priors,
        is_statistical=origin.is_statistical,
        check=check,
    )


def _inheritance(old: "JointCovariance", kept: Iterable[str]) -> dict[str, Array]:
    """The covariance of B with all that has a constraint term, and is neither θ nor `kept`."""
    earlier = sorted(set((old.priors or NO_PRIORS).names) - {*old.nuisance_names, *kept})
    if not earlier:
        return {}
    return dict(zip(earlier, old._covariance_with(earlier).T, strict=True))


def _holding(old: "JointCovariance", rows: list[int]) -> "JointCovariance":
    """With some B held at their best fit, which tells about θ as a measurement would."""
    if not rows:
        return old
    stat, cut = old.stat.matrix, np.ix_(rows, rows)
    factor = np.linalg.cholesky(stat[cut])
    seen = np.linalg.solve(factor, old.shifts[rows])
    shifts = old.shifts - np.linalg.solve(factor, stat[rows]).T @ seen
    shifts[rows] = 0.0
    inherited = {
        name: column
        - old.profiled.matrix[:, rows] @ np.linalg.solve(old.profiled.matrix[cut], column[rows])
        for name, column in (old.inherited or {}).items()
    }
    note = f"Held at a bound and left out: {listing(old.names[row] for row in rows)}."
    return replace(
        old,
        stat=covariance.holding_rows(old.stat, rows),
        shifts=shifts,
        nuisance_root=old.nuisance_root.narrowed(seen),
        inherited=inherited or None,
        notes=(*old.notes, note),
    )
