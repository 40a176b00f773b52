"""The eigenpairs of a correlation matrix below a floor, without computing the others."""

import math

import numpy as np
from scipy import linalg
from scipy.linalg import blas, lapack

from profilecov.gaussian.arrays import Array
from profilecov.gaussian.spectrum import shifted, shifted_cholesky

# Below this size, or above this share of low modes, the full decomposition is quicker.
_SMALLEST_ITERATIVE = 600
_LARGEST_SHARE = 1 / 40
_SPARE_VECTORS = 8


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


class _ShiftedInverse:
    """(R − floor·1)⁻¹, held as the factors P L D Lᵀ Pᵀ with 1 × 1 and 2 × 2 blocks in D."""

    def __init__(self, correlation: Array, floor: float) -> None:
        size = len(correlation)
        work, _ = lapack.dsytrf_lwork(size, lower=True)
        factor, pivots, self.singular = lapack.dsytrf(
            shifted(correlation, -floor), lower=True, lwork=int(work), overwrite_a=True
        )
        # LAPACK's own solver takes one row of L at a time; unpacked, L goes to matrix routines.
        self._lower, below, _ = lapack.dsyconv(factor, pivots, lower=True, overwrite_a=True)
        self._bands = np.array([np.roll(below, 1), np.diag(self._lower), below])
        # A block of two has two negative entries in `pivots`; only its second row is swapped.
        first_of_two = np.flatnonzero(pivots < 0)[::2]
        self._order = np.arange(size)
        for row in np.setdiff1d(self._order, first_of_two):
            swap = [row, abs(pivots[row]) - 1]
            self._order[swap] = self._order[swap[::-1]]
        # By Sylvester's law D has as many negative eigenvalues; a block of two has exactly one.
        self.modes_below = int(np.sum(self._bands[1, pivots > 0] < 0)) + len(first_of_two)

    def __matmul__(self, block: Array) -> Array:
        solved = blas.dtrsm(1.0, self._lower, block[self._order], lower=1, diag=1)
        solved = linalg.solve_banded((1, 1), self._bands, solved, check_finite=False)
        solved = blas.dtrsm(1.0, self._lower, solved, lower=1, diag=1, trans_a=1)
        return solved[np.argsort(self._order)]


def _few_below(correlation: Array, floor: float) -> tuple[Array, Array] | None:
    """Block Krylov iteration on the shifted inverse; None unless it finds every mode quickly.

    A block, unlike the single vector of ARPACK, finds every copy of a repeated eigenvalue. All
    products use SciPy's BLAS, because alternating with NumPy's makes two thread pools compete.
    """
    inverse = _ShiftedInverse(correlation, floor)
    size, count = len(correlation), inverse.modes_below
    if inverse.singular or not 0 < count <= _LARGEST_SHARE * size:
        return None
    width = count + _SPARE_VECTORS
    tolerance = 32 * math.ulp(1.0) * blas.dnrm2(correlation.ravel())
    most = size // 3
    basis, image = np.empty((size, most), order="F"), np.empty((size, most), order="F")
    projected = np.zeros((most, most))
    # A fixed start makes the result reproducible; the residuals decide whether it is right.
    block = np.random.default_rng(0).standard_normal((size, width))
    for end in range(width, most + 1, width):
        start = end - width
        basis[:, start:end] = block = _orthonormal(inverse @ block, basis[:, :start])
        image[:, start:end] = blas.dgemm(1.0, correlation.T, block)
        projected[start:end, :end] = blas.dgemm(1.0, image[:, start:end], basis[:, :end], trans_a=1)
        eigenvalues, mixing = linalg.eigh(
            projected[:end, :end], check_finite=False, subset_by_index=(0, count - 1)
        )
        vectors = blas.dgemm(1.0, basis[:, :end], mixing)
        residuals = blas.dgemm(1.0, image[:, :end], mixing) - vectors * eigenvalues
        if eigenvalues[-1] < floor and np.linalg.norm(residuals, axis=0).max() < tolerance:
            return eigenvalues, vectors
    return None


def _orthonormal(block: Array, basis: Array) -> Array:
    """Orthonormal columns that add the span of `block` to that of `basis`."""
    # The second round removes what cancellation in the first leaves behind.
    for _ in range(2):
        if basis.size:
            block = block - blas.dgemm(1.0, basis, blas.dgemm(1.0, basis, block, trans_a=1))
        block = linalg.qr(block, mode="economic", check_finite=False)[0]
    return block
