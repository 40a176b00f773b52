"""Regularising by eigenvalue clipping: λ → max(λ, 1/z²) in the correlation matrix.

The method is that of Kassabov, Nocera and Wilson, arXiv:2207.00690. Scaling by the systematic
errors alone, where `scales` gives them, is our extension.
"""

from collections.abc import Sequence
from dataclasses import replace
from numbers import Real

import numpy as np
from numpy.typing import ArrayLike

from profilecov.arrays import Array, numbers, read_only
from profilecov.covariances.regularization_report import DEFAULT_THRESHOLD, Regularization
from profilecov.covariances.spectrum import (
    correlation_of,
    modes_below,
    require_variances,
    scaled_modes_below,
    shifted_cholesky,
    zero_level,
)
from profilecov.errors import InputError, checking_options, listing
from profilecov.names import Blocks, Rows, block_rows, labels

# An eigenvalue within this fraction of the floor is on it, so Z = z counts as stable. It is far
# above the error of an eigenvalue near the floor.
SLACK = 1e-9
# The strongest threshold that a cap selects: at 1, even uncorrelated errors would grow.
_STRONGEST = 1.01
# Passes converge ever more slowly as z nears 1, and such a threshold is better refused.
_MOST_PASSES = 5000
# The most negative eigenvalue that is put down to rounded entries, for each point of its mode: some
# three times what correlations with two decimals give.
_REPAIRABLE = 0.025
# The share of a cap below which an earlier pass has used it up, but for its own rounding.
_SPENT = 1e-4


def checked_threshold(threshold: object) -> float:
    """`threshold` as a float, if it is one that can be met."""
    if not isinstance(threshold, Real) or not float(threshold) > 1:
        raise InputError(
            f"The threshold must be a number above 1, not {threshold}. It is the largest "
            f"stability number Z to accept; uncorrelated data have Z = 1, and "
            f"{DEFAULT_THRESHOLD:g} is usual. Infinity changes nothing."
        )
    return float(threshold)


def usable_scales(matrix: Array, scales: Array | None) -> Array | None:
    """`scales`, unless the matrix has a defect that raising the systematic errors cannot repair."""
    if scales is None or not np.diag(matrix).all():
        return None
    shares = scales**2 / np.diag(matrix)
    shift = _REPAIRABLE * shares - zero_level(len(matrix))
    return None if shifted_cholesky(correlation_of(matrix), shift) is None else scales


def unstable_modes(
    matrix: Array, threshold: float, scales: Array | None = None
) -> tuple[Array, Array]:
    """The eigenvalues below 1/z² and their vectors, in units of the errors or of `scales`."""
    if threshold == np.inf:
        return np.zeros(0), np.zeros((len(matrix), 0))
    floor, noise = threshold**-2 * (1 - SLACK), zero_level(len(matrix))
    if scales is None:
        eigenvalues, vectors = modes_below(correlation_of(matrix), max(floor, noise))
    else:
        eigenvalues, vectors = scaled_modes_below(matrix, scales, max(floor, noise))
    if eigenvalues.size and floor < 2 * noise:
        raise InputError(
            f"At threshold {threshold:g}, eigenvalues would be raised to {floor:.2g}, which is "
            f"lost in floating-point rounding. Choose one below {(4 * noise) ** -0.5:.1g}."
        )
    return eigenvalues, vectors


def _require_rounding(eigenvalues: Array, vectors: Array, names: Sequence[str]) -> None:
    """Refuse negative eigenvalues that rounding the entries cannot have caused.

    Independent errors of size δ in the entries move an eigenvalue by about δ√n if its mode
    involves n points, and the 1-norm of the eigenvector measures √n.
    """
    limits = np.minimum(_REPAIRABLE * np.abs(vectors).sum(axis=0), 0.5)
    for mode in np.flatnonzero(eigenvalues < -limits)[:1]:
        points = [names[row] for row in leading_rows(vectors[:, mode])]
        raise InputError(
            f"The correlation matrix has the eigenvalue {eigenvalues[mode]:.3g}, but rounding "
            f"explains no less than {-limits[mode]:.2g}. This is not a covariance, and "
            f"regularising would hide that. Check the entries among {listing(points)}."
        )


def leading_rows(vector: Array, share: float = 0.9) -> Array:
    """The fewest rows that hold `share` of a unit vector's squared length, largest first."""
    order = np.argsort(-np.abs(vector), kind="stable")
    return order[: np.searchsorted(np.cumsum(vector[order] ** 2), share) + 1]


def _lifted(
    matrix: Array, eigenvalues: Array, vectors: Array, floor: float, scales: Array | None = None
) -> Array:
    """C + D V (floor − Λ) Vᵀ D. Adding, not rebuilding, keeps the digits of every other mode."""
    scales = np.sqrt(np.diag(matrix)) if scales is None else scales
    lift = scales[:, None] * vectors * np.sqrt(floor - eigenvalues)
    lifted = lift @ lift.T
    lifted += matrix
    return lifted


def _repeated(matrix: Array, threshold: float) -> Array:
    """Lift until Z ≤ z. Passes approach their floor from below, so they aim just above 1/z²."""
    floor = threshold**-2
    margin = SLACK * floor + zero_level(len(matrix))
    for _ in range(_MOST_PASSES):
        eigenvalues, vectors = modes_below(correlation_of(matrix), floor + margin)
        if not eigenvalues.size:
            return matrix
        matrix = _lifted(matrix, eigenvalues, vectors, floor + 2 * margin)
    raise InputError(
        f"{_MOST_PASSES} passes did not bring Z down to {threshold}, which asks for almost no "
        "correlation. Choose a larger threshold."
    )


def _regularize_block(
    matrix: Array, names: Sequence[str], threshold: float, repeat: bool, scales: Array | None
) -> tuple[Array, int]:
    """The new matrix, and the number of modes raised."""
    eigenvalues, vectors = unstable_modes(matrix, threshold, scales)
    if not eigenvalues.size:
        return matrix, 0
    _require_rounding(eigenvalues, vectors, names)
    lifted = _lifted(matrix, eigenvalues, vectors, threshold**-2, scales)
    # Given scales do not grow with the matrix, so one pass then meets the threshold exactly.
    return _repeated(lifted, threshold) if repeat and scales is None else lifted, len(eigenvalues)


def regularize_matrix(
    matrix: Array,
    names: Sequence[str],
    threshold: float,
    repeat: bool,
    blocks: tuple[Rows, ...],
    scales: Array | None = None,
) -> Regularization:
    """Regularise a symmetric matrix of positive variances, whole or block by block."""
    if not blocks:
        result, raised = _regularize_block(matrix, names, threshold, repeat, scales)
    else:
        result, raised = matrix.copy(), 0
        for rows in blocks:
            cut, within = np.ix_(rows, rows), [names[row] for row in rows]
            own = None if scales is None else scales[list(rows)]
            result[cut], count = _regularize_block(matrix[cut], within, threshold, repeat, own)
            raised += count
    return Regularization(
        matrix, read_only(result), threshold, raised, repeat, blocks, scales=scales
    )


def regularization_of(
    matrix: Array,
    names: Sequence[str],
    earlier: Regularization | None,
    scales: Array | None,
    threshold: float | None,
    repeat: bool = False,
    blocks: Blocks | None = None,
    cap: float | None = None,
) -> Regularization | None:
    """The report for the arguments of `regularize`; None if `earlier` has done that already."""
    rows, repeat = block_rows(blocks, names), bool(repeat)
    if cap is None:
        threshold = checked_threshold(DEFAULT_THRESHOLD if threshold is None else threshold)
    elif threshold is not None or repeat:
        raise InputError(
            "A cap on the change in variance chooses the threshold of a single pass. "
            "Give it without a threshold and without repeat."
        )
    if threshold != np.inf:
        require_variances(matrix, names, "cannot be regularised")
    scales = usable_scales(matrix, earlier.scales if earlier else scales)
    if earlier and not earlier.modes_raised:
        earlier = None
    if cap is not None:
        spent = earlier.variance_changes if earlier else np.zeros(len(names))
        threshold = _threshold_within(matrix, names, cap, spent, rows, scales)
    if threshold is None or (earlier and earlier._covers(threshold, repeat, rows)):
        return None
    report = regularize_matrix(matrix, names, threshold, repeat, rows, scales)
    if not earlier:
        return report
    return replace(report, earlier_threshold=earlier.threshold) if report.modes_raised else None


def _threshold_within(
    matrix: Array,
    names: Sequence[str],
    cap: float,
    spent: Array,
    blocks: tuple[Rows, ...],
    scales: Array | None,
) -> float | None:
    """The lowest z at which one pass raises no variance by more than the fraction `cap`.

    `spent` is the growth of each variance so far, which counts; None means that it leaves no room.
    At the floor f, variance i grows by Σ_j max(f − λ_j, 0) v_ij², which is the largest of the
    partial sums Σ_{j≤k} (f − λ_j) v_ij². Each is linear in f, so no search is needed.
    """
    if not isinstance(cap, Real) or not 0 < float(cap) <= 1:
        raise InputError(
            "The cap on the change in variance is a fraction above 0 and at most 1, such as 0.1 "
            f"for 10%, not {cap}."
        )
    floor, caps = _STRONGEST**-2, (cap - spent) / (1 + spent)
    for rows in blocks or (tuple(range(len(matrix))),):
        if caps[list(rows)].min() < _SPENT * cap:
            return None
        block, own = matrix[np.ix_(rows, rows)], None if scales is None else scales[list(rows)]
        eigenvalues, vectors = unstable_modes(block, _STRONGEST, own)
        _require_rounding(eigenvalues, vectors, [names[row] for row in rows])
        if own is not None:
            vectors = vectors * (own / np.sqrt(np.diag(block)))[:, None]
        weights = np.cumsum(vectors**2, axis=1)
        room = caps[list(rows), None] + np.cumsum(vectors**2 * eigenvalues, axis=1)
        binding = room < floor * weights
        floor = (room[binding] / weights[binding]).min(initial=floor)
    if floor < 4 * zero_level(len(matrix)):
        raise InputError(
            "The covariance is singular or indefinite, and making it invertible changes a "
            f"variance by more than the {100 * cap:.2g}% allowed. Raise the cap."
        )
    # The margin keeps rounding from taking the result over the cap.
    return float(floor**-0.5 * (1 + SLACK / 10))


def checked_root(root: ArrayLike) -> Array:
    """`root` as a matrix with a row for each point and a column for each shift."""
    checked = numbers(root, "The square-root matrix")
    if checked.ndim != 2 or not checked.size:
        raise InputError(
            "A square-root matrix has a row for each point and a column for each shift, but the "
            f"shape is {checked.shape}."
        )
    return checked


@checking_options
def regularize_root(root: ArrayLike, threshold: float = DEFAULT_THRESHOLD) -> Array:
    """Regularise the square-root matrix A of a covariance A Aᵀ.

    With D the errors and D⁻¹A = U S Vᵀ, the result is D U max(S, 1/z) Vᵀ. Its square is what
    `Covariance.from_root(A).regularize(z)` gives. A stable A comes back bit for bit. One with
    fewer columns than rows gains columns to become square, since the result has full rank.
    """
    threshold, shifts = checked_threshold(threshold), checked_root(root)
    size, width = shifts.shape
    matrix = shifts @ shifts.T
    require_variances(matrix, labels(None, size, "row "), "cannot be regularised")
    if not unstable_modes(matrix, threshold)[0].size:
        return shifts.copy()
    errors = np.sqrt(np.diag(matrix))[:, None]
    padded = np.pad(shifts, ((0, 0), (0, max(size - width, 0))))
    left, singular, right = np.linalg.svd(padded / errors, full_matrices=False)
    return padded + errors * ((left * np.maximum(1 / threshold - singular, 0.0)) @ right)
