"""Changes to a covariance. Its values, bounds, records and joint covariance go along."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import numpy as np

from profilecov.arrays import Array, numbers
from profilecov.errors import InputError
from profilecov.gaussian.algebra.bounds import holding, slope_of
from profilecov.gaussian.changes.propagation import Derivation, Transform, derive
from profilecov.names import matching, positions, renamed

if TYPE_CHECKING:
    from profilecov.gaussian.covariance import Covariance
    from profilecov.gaussian.joint import JointCovariance


def selected(old: "Covariance", names: str | Iterable[str]) -> "Covariance":
    """See `Covariance.select`."""
    rows = matching(names, old.names, "quantity")
    if not rows:
        raise InputError("Nothing is selected. Give at least one name or pattern.")
    chosen = [old.names[row] for row in rows]
    held = [row for row in positions(old.pressing, old.names) if row not in rows]
    report = old.regularization and old.regularization.restricted(rows, held)
    whole = holding_rows(old, held)._state
    return old._changed(
        names=tuple(chosen),
        origin=old.origin.restricted(chosen),
        matrix=report.regularized if report else whole.matrix[np.ix_(rows, rows)],
        regularization=report,
        joint=_followed(old, lambda joint: joint.select(chosen)),
        values=None if whole.values is None else whole.values[rows],
        centre=None if whole.centre is None else whole.centre[rows],
        bounds=None if whole.bounds is None else whole.bounds[rows],
    )


def relabelled(old: "Covariance", mapping: Mapping[str, str]) -> "Covariance":
    """See `Covariance.rename`."""
    names, joint = renamed(old.names, mapping), None
    if old.joint is not None:
        # A new name may be that of a nuisance parameter, which only the joint one forbids.
        with suppress(InputError):
            joint = old.joint.rename(mapping)
    return old._changed(names=names, origin=old.origin.renamed(mapping, old.names), joint=joint)


def propagated(
    old: "Covariance", transform: Transform, names: Iterable[str] | None
) -> "Covariance":
    """See `Covariance.propagate`."""
    derivation = derive(old, transform, names)
    joint = _followed(old, lambda joint: joint._derived(derivation))
    return derived(old, derivation)._changed(joint=joint)


def widened(old: "Covariance", other: Any) -> "Covariance":
    """`old + other`."""
    other = as_addend(old, other)
    for term in (old, other):
        term.require_errors("a sum")
    rows = positions(other.names, old.names, "the covariance that is added to")
    matrix = old.matrix.copy()
    matrix[np.ix_(rows, rows)] += other.matrix
    joint = _followed(old, lambda joint: joint + other)
    origin = old.origin.widened(other.names, other.origin)
    total = old._changed(matrix=matrix, regularization=None, origin=origin, joint=joint)
    return sloping(total, _eased_slope(old, matrix))


def as_addend(old: "Covariance", other: Any) -> "Covariance":
    """What is added to `old`, as a covariance."""
    other = getattr(other, "profiled", other)
    if isinstance(other, type(old)):
        return other
    square = numbers(other, "What is added to a covariance")
    if square.shape != old.matrix.shape:
        raise InputError(
            f"An array of shape {square.shape} cannot be added to a covariance of {len(old)} "
            "quantities. Give a whole matrix, or a Covariance whose names say which it covers."
        )
    return type(old)(square, names=old.names)


def _eased_slope(old: "Covariance", matrix: Array) -> Array:
    """The slope that keeps the centre of each quantity on a bound, when the matrix grows.

    The old slope would keep limits as tight as they were, however much uncertainty is added.
    """
    slope, rows = np.zeros(len(old)), np.flatnonzero(old.slope)
    if rows.size:
        offset = (old.matrix @ old.slope)[rows]
        slope[rows] = slope_of(matrix[np.ix_(rows, rows)], offset, np.ones(len(rows), bool))
        slope[np.isin(old.names, old.pressing) & (slope * old.slope < 0)] = 0.0
    return slope


def sloping(old: "Covariance", slope: Array) -> "Covariance":
    """The same best fit and matrix, with the centre that gives this slope."""
    return old._changed(centre=old.values - old.matrix @ slope if slope.any() else None)


def _followed(
    old: "Covariance", change: Callable[["JointCovariance"], "JointCovariance"]
) -> "JointCovariance | None":
    """The joint covariance after the same change; None if it cannot follow."""
    if old.joint is not None and old.joint.names == old.names:
        with suppress(InputError):
            return change(old.joint)
    return None


def holding_rows(old: "Covariance", rows: Sequence[int]) -> "Covariance":
    """With some quantities held at their best fit."""
    return old.with_matrix(holding(old.matrix, rows)) if rows else old


def derived(old: "Covariance", derivation: Derivation) -> "Covariance":
    """J C Jᵀ, with the values, centre and bounds that go with it."""
    values, jacobian, names, bounds, held = derivation
    source = holding_rows(old, held)
    matrix = jacobian @ source.matrix @ jacobian.T
    matrix = (matrix + matrix.T) / 2
    # A quantity that a sum rule fixes has zero variance, which rounding can push below zero.
    rounding = np.abs(np.diag(matrix)) < 1e-14 * (np.abs(jacobian) @ old.errors) ** 2
    matrix[rounding, :] = matrix[:, rounding] = 0.0
    offset = jacobian @ (source.matrix @ old.slope)
    centre = values - offset if values is not None and offset.any() else None
    origin = old.origin.altered().restricted(())
    return type(old)(matrix, values, names, centre=centre, bounds=bounds, origin=origin)
