"""The eigenvalues λ of a correlation matrix: its rank, its stability, its roots and its low modes.

The stability number is Z = 1/√λ_min (Kassabov, Nocera and Wilson, arXiv:2207.00690). Everything is
judged at unit diagonal, so that the units of the quantities do not matter. A few low modes of a
large matrix come from the shift-and-invert Lanczos method.
"""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy import linalg
from scipy.linalg import lapack
from scipy.sparse.linalg import ArpackError, LinearOperator, eigsh

from profilecov.arrays import Array
from profilecov.errors import InputError, listing

# Below this size, or above the next share of low modes, the full decomposition is quicker.
_SMALLEST_ITERATIVE = 600
# Lanczos iteration keeps twice as many vectors as it seeks modes, and its cost grows as their
# square.
_LARGEST_SHARE = 1 / 40
# With a shift and an inverse it needs a few. LAPACK takes over from one that needs more.
_MOST_RESTARTS = 100
# The rounding of a correlation matrix's entries leaves an eigenvalue of zero below this.
ZERO_EIGENVALUE = 1e-13
# An eigensolver's error grows with the size: by as much again for so many rows.
_ROWS_PER_ROUNDING = 50
# An eigenvalue this far above the noise has all the digits that are printed of Z.
_FIVE_DIGITS = 1e5


def require_variances(matrix: Array, names: Sequence[str], purpose: str) -> None:
    """Name the rows whose zero variance rules out `purpose`."""
    empty = np.flatnonzero(np.diag(matrix) == 0).tolist()
    if empty:
        raise InputError(
            f"The variance of {listing(names[row] for row in empty)} is zero, so the covariance "
            f"{purpose}. Give each an uncertainty, or keep only the others with select()."
        )


def correlation_of(matrix: Array) -> Array:
    """A new array: `matrix` at unit diagonal. A row of zero variance is left unscaled."""
    errors = np.sqrt(np.diag(matrix))
    errors[errors == 0] = 1.0
    correlation = np.outer(errors, errors)
    np.divide(matrix, correlation, out=correlation)
    np.fill_diagonal(correlation, 1.0)
    return correlation


def zero_level(largest: float) -> float:
    """The size below which an eigenvalue is floating-point noise, given the largest one."""
    return ZERO_EIGENVALUE + 8 * math.ulp(1.0) * largest


def shifted(correlation: Array, shift: float | Array) -> Array:
    """A copy of R + shift·1, in the memory layout that LAPACK can overwrite."""
    copy = correlation.copy().T
    copy[np.diag_indices_from(copy)] += shift
    return copy


def shifted_cholesky(correlation: Array, shift: float | Array) -> Array | None:
    """The lower Cholesky factor of R + shift·1; None unless every eigenvalue exceeds −shift."""
    factor, failed = lapack.dpotrf(shifted(correlation, shift), lower=True, overwrite_a=True)
    return None if failed else factor


@dataclass(frozen=True, eq=False)
class Spectrum:
    """The eigenvalues of a correlation matrix, rising, and the `noise` that counts as zero."""

    eigenvalues: Array
    noise: float

    @classmethod
    def solved(cls, eigenvalues: Array) -> "Spectrum":
        """From a symmetric eigensolver, whose error grows with the size of the matrix."""
        return cls(
            eigenvalues, zero_level(eigenvalues[-1]) * (1 + len(eigenvalues) / _ROWS_PER_ROUNDING)
        )

    @classmethod
    def of(cls, matrix: Array) -> "Spectrum":
        """The spectrum that belongs to a covariance matrix."""
        correlation = correlation_of(matrix)
        spectrum = cls.solved(np.linalg.eigvalsh(correlation))
        if spectrum.smallest > _FIVE_DIGITS * spectrum.noise:
            return spectrum
        factor = shifted_cholesky(correlation, 0.0)
        if factor is None:
            return spectrum
        # The singular values of the factor keep the digits of the small eigenvalues.
        eigenvalues = np.linalg.svd(factor, compute_uv=False)[::-1] ** 2
        return cls(eigenvalues, zero_level(eigenvalues[-1]))

    @property
    def smallest(self) -> float:
        """The lowest eigenvalue."""
        return float(self.eigenvalues[0])

    @property
    def rank(self) -> int:
        """The number of eigenvalues that are not zero."""
        return int(np.count_nonzero(np.abs(self.eigenvalues) > self.noise))

    @property
    def indefinite(self) -> bool:
        """Whether some direction has a negative variance."""
        return bool(self.smallest < -self.noise)

    @property
    def stability(self) -> float:
        """Z = 1/√(smallest eigenvalue); infinite if singular or indefinite."""
        return self.smallest**-0.5 if self.smallest > self.noise else math.inf

    def defect(self) -> InputError:
        """The error for a matrix that is singular or indefinite."""
        size = len(self.eigenvalues)
        rank = f", with rank {self.rank} of {size}" if self.rank < size else ""
        kind, remedy = (
            ("indefinite", "If its entries were rounded, regularize() repairs that.")
            if self.indefinite
            else ("singular", "Leave out what a sum rule fixes, or relax it with regularize().")
        )
        return InputError(
            f"The covariance is {kind}{rank}: the smallest eigenvalue of its correlation matrix "
            f"is {self.smallest:.3g}, so it gives no χ². {remedy}"
        )


def cholesky_factor(matrix: Array, names: Sequence[str]) -> Array:
    """The lower-triangular L with L Lᵀ = `matrix`, which must be safely invertible."""
    require_variances(matrix, names, "has no inverse")
    correlation = correlation_of(matrix)
    factor = shifted_cholesky(correlation, 0.0)
    # Rounding lets many singular matrices through. No eigenvalue exceeds N, so a second
    # factorisation clears all but the doubtful cases without computing the spectrum.
    if factor is None or shifted_cholesky(correlation, -2 * zero_level(len(matrix))) is None:
        spectrum = Spectrum.of(matrix)
        if factor is None or math.isinf(spectrum.stability):
            raise spectrum.defect()
    return np.sqrt(np.diag(matrix))[:, None] * factor


def square_root(matrix: Array, names: Sequence[str]) -> Array:
    """A square A with A Aᵀ = `matrix`, which may be singular but not indefinite."""
    with suppress(InputError):
        return cholesky_factor(matrix, names)
    errors = np.sqrt(np.diag(matrix))
    if matrix[errors == 0].any():
        require_variances(matrix, names, "cannot hold the correlations that it lists for it")
    eigenvalues, vectors = np.linalg.eigh(correlation_of(matrix))
    spectrum = Spectrum.solved(eigenvalues)
    if spectrum.indefinite:
        raise spectrum.defect()
    widths = np.sqrt(np.where(eigenvalues > spectrum.noise, eigenvalues, 0.0))
    # The symmetric root does not depend on the signs that LAPACK gives the eigenvectors.
    return errors[:, None] * ((vectors * widths) @ vectors.T)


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
