"""A Gaussian whose best fit x lies on a bound, where −ln L has a slope g.

Its centre is x − Cg, outside the bound, so that it follows the likelihood on the allowed side.
"""

import math
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from profilecov.arrays import Array, read_only
from profilecov.covariances.spectrum import correlation_of
from profilecov.errors import InputError
from profilecov.files import Finite
from profilecov.names import positions

Pairs: TypeAlias = list[tuple[Finite | None, Finite | None]]

# A slope, times the quantity's error, that is only what a fit or rounding leaves. It would move the
# centre by a millionth of a σ.
NO_SLOPE = 1e-6
# For each constraint. SciPy allows 3, which nearly parallel constraints can use up.
_NNLS_STEPS = 50


def unbounded(count: int) -> Array:
    """The bounds of quantities that have none."""
    return np.full((count, 2), (-np.inf, np.inf))


def checked_bounds(given: Any, names: Sequence[str], values: Array | None) -> Array:
    """A row (low, high) for each name, from such rows or a mapping. None is no bound."""
    bounds, by_name = unbounded(len(names)), hasattr(given, "keys")
    rows = positions(given.keys(), names) if by_name else list(range(len(names)))
    try:
        pairs = [given[name] for name in given] if by_name else given
        ends = np.array([(None, None) if pair is None else pair for pair in pairs], dtype=float)
        if rows and ends.shape != (len(rows), 2):
            raise ValueError
    except (TypeError, ValueError, OverflowError):
        raise InputError(
            f"The bounds need a pair (low, high) for each of {len(rows)} names."
        ) from None
    ends = ends.reshape(-1, 2)
    bounds[rows] = np.where(np.isnan(ends), bounds[rows], ends)
    for row, (low, high) in enumerate(bounds.tolist()):
        if not low < high:
            raise InputError(f"The bounds of '{names[row]}', {low:g} and {high:g}, leave no room.")
        if values is not None and not low <= values[row] <= high:
            raise InputError(
                f"The value of '{names[row]}', {values[row]:g}, is outside its bounds, {low:g} to "
                f"{high:g}. Give the best fit as the value, and the Gaussian's centre as `centre`."
            )
    return read_only(bounds)


def as_pairs(bounds: Array) -> Pairs:
    """Bounds as files hold them."""
    return [tuple(end if math.isfinite(end) else None for end in pair) for pair in bounds.tolist()]  # type: ignore[misc]


def slope_of(matrix: Array, offset: Array, on_bound: Array) -> Array:
    """The g with C g = `offset`, on the rows that are on a bound if those suffice."""
    errors = np.sqrt(np.diag(matrix))
    errors[errors == 0] = 1.0
    correlation, pulls = correlation_of(matrix), offset / errors
    for rows in (np.flatnonzero(on_bound), np.arange(len(offset))):
        slope = np.zeros(len(offset))
        slope[rows] = np.linalg.lstsq(correlation[np.ix_(rows, rows)], pulls[rows], rcond=None)[0]
        if np.abs(correlation @ slope - pulls).max() <= NO_SLOPE * max(1, np.abs(pulls).max()):
            break
    return np.where(np.abs(slope) > NO_SLOPE / 10, slope / errors, 0.0)


def pressing_rows(values: Array, slope: Array, bounds: Array) -> Array:
    """A mask of the quantities that their slope pushes against a bound."""
    return ((slope > 0) & (values == bounds[:, 0])) | ((slope < 0) & (values == bounds[:, 1]))


def holding(matrix: Array, held: Sequence[int]) -> Array:
    """The covariance with some quantities held where they are. Their own rows become zero."""
    for row in held:
        if matrix[row, row] > 0:
            column = matrix[row] / np.sqrt(matrix[row, row])
            matrix = matrix - np.outer(column, column)
            matrix[row, :] = matrix[:, row] = 0.0
    return matrix


def bounded_minimum(matrix: Array, centre: Array, bounds: Array) -> tuple[Array, Array]:
    """The lowest point x of a Gaussian within bounds, and the slope g = C⁻¹(x − centre) there.

    The slopes solve a non-negative least-squares problem, the dual of the bounded one.
    """
    if np.all((bounds[:, 0] <= centre) & (centre <= bounds[:, 1])):
        return centre, np.zeros(len(centre))
    from scipy.optimize import nnls

    errors = np.sqrt(np.diag(matrix))
    rows, sides = np.nonzero(np.isfinite(bounds))
    signs = 1.0 - 2 * sides
    excess = signs * (bounds[rows, sides] - centre[rows]) / errors[rows]
    scale = excess.max()
    # Lawson and Hanson's least-distance problem: the shortest u with G u ≥ h, where x = c + L u.
    normals = signs[:, None] * np.linalg.cholesky(correlation_of(matrix))[rows]
    system = np.vstack([normals.T, excess / scale])
    target = np.append(np.zeros(len(centre)), 1.0)
    active = (
        nnls(system / np.linalg.norm(system, axis=0), target, maxiter=_NNLS_STEPS * len(rows))[0]
        > 0
    )
    rows, ends = rows[active], bounds[rows, sides][active]
    slope = np.zeros(len(centre))
    slope[rows] = np.linalg.solve(matrix[np.ix_(rows, rows)], ends - centre[rows])
    values = np.clip(centre + matrix @ slope, *bounds.T)
    values[rows] = ends
    return values, slope
