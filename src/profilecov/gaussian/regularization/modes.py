"""The eigenpairs of a correlation matrix below a floor, without computing the others."""

import math

import numpy as np
from scipy import linalg
from scipy.linalg import blas, lapack

from profilecov.gaussian.algebra.spectrum import correlation_of, shifted, shifted_cholesky
from profilecov.gaussian.arrays import Array

# Below this size, or above this share of low modes, the full decomposition is quicker.
_SMALLEST_ITERATIVE = 600
_LARGEST_SHARE = 1 / 40
_SPARE_VECTORS = 4


def modes_below(correlation: Array, floor: float) -> tuple[Array, Array]:
    """The eigenvalues below `floor` in rising order, and their eigenvectors as columns."""
    size = len(correlation)
    if shifted_cholesky(correlation, -floor) is not None:
        return np.zeros(0), np.zeros((size, 0))
    if size >= _SMALLEST_ITERATIVE and (found := _few_below(correlation, floor)):
        return found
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


def _few_below(correlation: Array, floor: float) -> tuple[Array, Array] | None:
    """The modes by iteration; None if they are many, or not certainly all found."""
    count = _count_below(correlation, floor)
    if not 0 < count <= _LARGEST_SHARE * len(correlation):
        return None
    # The small shift converges faster. The large one serves a matrix indefinite from rounding.
    factors = (shifted_cholesky(correlation, shift) for shift in (floor / 4, floor + 0.1))
    factor = next((factor for factor in factors if factor is not None), None)
    if factor is None:
        return None
    tolerance = 64 * math.ulp(1.0) * blas.dnrm2(correlation.ravel())
    span = _lanczos(factor, count, tolerance / 8)
    image = blas.dgemm(1.0, correlation.T, span)
    eigenvalues, mixing = linalg.eigh(blas.dgemm(1.0, span, image, trans_a=1))
    vectors = blas.dgemm(1.0, span, mixing)
    residuals = np.linalg.norm(blas.dgemm(1.0, image, mixing) - vectors * eigenvalues, axis=0)
    found = eigenvalues[-1] < floor and residuals.max() < tolerance
    return (eigenvalues, vectors) if found else None


def _lanczos(factor: Array, count: int, tolerance: float) -> Array:
    """Orthonormal columns that span the lowest `count` modes of L Lᵀ, from its inverse.

    A block, unlike the single vector of ARPACK, finds every copy of a repeated eigenvalue. All
    products use SciPy's BLAS, because alternating with NumPy's makes two thread pools compete.
    """
    size, width, most = len(factor), count + _SPARE_VECTORS, len(factor) // 3
    basis, projected = np.empty((size, most), order="F"), np.zeros((most, most))
    images = np.empty_like(basis)
    # A fixed start makes the result reproducible.
    remainder = np.random.default_rng(0).standard_normal((size, width))
    for end in range(width, most + 1, width):
        new, known = slice(end - width, end), basis[:, :end]
        basis[:, new] = _orthonormal(remainder, basis[:, : end - width])
        images[:, new] = linalg.cho_solve((factor, True), basis[:, new], check_finite=False)
        projected[new, :end] = blas.dgemm(1.0, images[:, new], known, trans_a=1)
        remainder = images[:, new] - blas.dgemm(1.0, known, projected[new, :end].T)
        largest, mixing = linalg.eigh(projected[:end, :end], subset_by_index=(end - count, end - 1))
        # A Ritz pair (θ, y) of the inverse with residual r gives the mode (L Lᵀ)⁻¹y, whose own
        # residual is r/θ².
        residuals = np.linalg.norm(blas.dgemm(1.0, remainder, mixing[new]), axis=0)
        if np.all(residuals < tolerance * largest**2):
            break
    return _orthonormal(blas.dgemm(1.0, images[:, :end], mixing), basis[:, :0])


def _orthonormal(block: Array, basis: Array) -> Array:
    """Orthonormal columns that add the span of `block` to that of `basis`."""
    # The second round removes what cancellation in the first leaves behind.
    for _ in range(2):
        if basis.size:
            block = block - blas.dgemm(1.0, basis, blas.dgemm(1.0, basis, block, trans_a=1))
        block = linalg.qr(block, mode="economic", check_finite=False)[0]
    return block
