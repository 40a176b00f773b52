"""The eigenpairs of a correlation matrix below a floor, without computing the others."""

from functools import partial

import numpy as np
from scipy import linalg
from scipy.linalg import lapack
from scipy.sparse.linalg import ArpackError, LinearOperator, eigsh

from profilecov.arrays import Array
from profilecov.gaussian.algebra.spectrum import correlation_of, shifted, shifted_cholesky

# Below this size, or above this share of low modes, the full decomposition is quicker.
_SMALLEST_ITERATIVE = 600
_LARGEST_SHARE = 1 / 40
_MOST_RESTARTS = 100


def modes_below(correlation: Array, floor: float) -> tuple[Array, Array]:
    """The eigenvalues below `floor` in rising order, and their eigenvectors as columns."""
    size = len(correlation)
    if shifted_cholesky(correlation, -floor) is not None:
        return np.zeros(0), np.zeros((size, 0))
    count = _count_below(correlation, floor) if size >= _SMALLEST_ITERATIVE else size
    if 0 < count <= _LARGEST_SHARE * size:
        found = _by_iteration(correlation, floor, count)
        return found or linalg.eigh(correlation, subset_by_value=(-np.inf, floor))
    eigenvalues, vectors = np.linalg.eigh(correlation)
    low = eigenvalues < floor
    return eigenvalues[low], vectors[:, low]


def scaled_modes_below(matrix: Array, scales: Array, floor: float) -> tuple[Array, Array]:
    """The modes of D C⁻¹ D = Σ v vᵀ/λ with λ below `floor`, for the diagonal D of `scales`.

    They are found from D (C + D²)⁻¹ D = Σ v vᵀ/(λ + 1), which allows both zeros in D and a
    singular C.
    """
    correlation, shares = correlation_of(matrix), scales / np.sqrt(np.diag(matrix))
    if shifted_cholesky(correlation, -floor * shares**2) is not None:
        return np.zeros(0), np.zeros((len(matrix), 0))
    factor = np.linalg.cholesky(shifted(correlation, shares**2))
    whitened = linalg.solve_triangular(factor, np.diag(shares), lower=True)
    inverses, vectors = np.linalg.eigh(whitened.T @ whitened)
    low = np.flatnonzero(inverses > 1 / (floor + 1))[::-1]
    return 1 / inverses[low] - 1, vectors[:, low]


def scaled_stability(matrix: Array, scales: Array) -> float:
    """Z_s = √(largest eigenvalue of D C⁻¹ D), for an invertible C."""
    factor = np.linalg.cholesky(correlation_of(matrix))
    shares = np.diag(scales / np.sqrt(np.diag(matrix)))
    return float(np.linalg.norm(linalg.solve_triangular(factor, shares, lower=True), 2))


def _count_below(correlation: Array, floor: float) -> int:
    """By Sylvester's law of inertia, the negative pivots of R − floor·1 = L D Lᵀ."""
    work, _ = lapack.dsytrf_lwork(len(correlation), lower=True)
    factor, pivots, _ = lapack.dsytrf(
        shifted(correlation, -floor), lower=True, lwork=int(work), overwrite_a=True
    )
    # Negative entries of `pivots` mark 2 × 2 blocks of D, which have one eigenvalue of each sign.
    single = pivots > 0
    return int(np.sum(np.diag(factor)[single] < 0) + np.sum(~single) // 2)


def _by_iteration(correlation: Array, floor: float, count: int) -> tuple[Array, Array] | None:
    """The `count` modes below `floor`, or None if ARPACK did not find them all."""
    # The small shift converges faster. The large one serves a matrix indefinite from rounding.
    for shift in (floor / 4, floor + 0.1):
        if (factor := shifted_cholesky(correlation, shift)) is not None:
            break
    else:
        return None
    solve = partial(linalg.cho_solve, (factor, True), check_finite=False)
    inverse = LinearOperator(correlation.shape, solve, dtype=float)
    # A fixed start makes the result reproducible.
    start = np.random.default_rng(0).standard_normal(len(correlation))
    try:
        eigenvalues, vectors = eigsh(
            correlation, count, sigma=-shift, OPinv=inverse, v0=start, maxiter=_MOST_RESTARTS
        )
    except ArpackError:
        return None
    # ARPACK can miss a copy of a repeated eigenvalue. One above the floor then takes its place.
    order = np.argsort(eigenvalues)
    return (eigenvalues[order], vectors[:, order]) if eigenvalues.max() < floor else None
