"""Changes to a joint covariance. Its θ and their priors go along."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from profilecov.errors import listing
from profilecov.gaussian.arrays import Array
from profilecov.gaussian.changes import covariance
from profilecov.gaussian.changes.propagation import Derivation
from profilecov.gaussian.names import positions, renamed
from profilecov.gaussian.priors import NO_PRIORS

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
        check=old.check and old.check.restricted({name: name for name in stat.names}),
    )


def relabelled(old: "JointCovariance", mapping: Mapping[str, str]) -> "JointCovariance":
    """See `JointCovariance.rename`."""
    split, inherited = len(old.names), old.inherited or {}
    names = renamed((*old.names, *old.nuisance_names), mapping)
    of_b = dict(zip(old.names, names[:split], strict=True))
    # A prior whose quantity is gone must not be taken for that of its new namesake.
    earlier = {name: f"{name} (earlier)" for name in inherited if name in mapping.values()}
    apart = {new: base for new, base in (old.kept_apart or {}).items() if new not in mapping}
    return replace(
        old,
        stat=old.stat.rename(of_b),
        nuisance_names=names[split:],
        priors=old.priors and old.priors.renamed({**mapping, **earlier}),
        inherited={earlier.get(name, name): c for name, c in inherited.items()} or None,
        check=old.check and old.check.restricted(of_b),
        kept_apart=apart or None,
    )


def derived(old: "JointCovariance", derivation: Derivation) -> "JointCovariance":
    """See `JointCovariance.propagate`."""
    source, jacobian = _holding(old, derivation.held), derivation.jacobian
    return replace(
        source,
        stat=covariance.derived(old.stat, derivation),
        shifts=jacobian @ source.shifts,
        inherited={n: jacobian @ c for n, c in _inheritance(source, ()).items()} or None,
        check=None,
    )


def widened(old: "JointCovariance", other: object) -> "JointCovariance":
    """`old + other`."""
    stat = old.stat + other
    if old.stat.slope.any():
        stat = covariance.sloping(stat, (old.profiled.with_joint(None) + other).slope)
    notes = tuple(dict.fromkeys([*old.notes, "stat includes a covariance that was added."]))
    return replace(old, stat=stat, notes=notes, check=None, sources_known=False)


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
