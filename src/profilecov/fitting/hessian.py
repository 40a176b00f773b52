"""A Hessian whose per-bin parameters couple only within their bin, and its factorisation.

    H = [[D, C], [Cᵀ, A]],   D block-diagonal

Eliminating D leaves the Schur complement A − CᵀD⁻¹C, so the cost is linear in bins.
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.linalg import blas, lapack

from profilecov.errors import require_memory
from profilecov.gaussian.arrays import Array


@dataclass(frozen=True, eq=False)
class Layout:
    """Which of `count` parameters are shared between bins, and which are local to each.

    `slots` has a row for each bin, padded with `count`.
    """

    count: int
    shared: Array
    slots: Array

    def split(self, vector: Array, padding: float = 0) -> tuple[Array, Array]:
        """A vector's shared and local parts."""
        padded = np.empty(self.count + 1, vector.dtype)
        padded[:-1], padded[-1] = vector, padding
        return vector[self.shared], padded[self.slots]

    def join(self, shared: Array, local: Array) -> Array:
        """The inverse of `split`, also for the rows of a matrix."""
        joined = np.empty((self.count + 1, *shared.shape[1:]))
        joined[self.shared], joined[self.slots] = shared, local
        return joined[:-1]


def diagonal_view(matrices: Array) -> Array:
    """The diagonal of a matrix, or of each in a stack, writable."""
    return np.einsum("...ii->...i", matrices)


@dataclass(eq=False)
class Arrow:
    """A (`corner`), C (`edge`, by bin and slot) and the `blocks` of D."""

    layout: Layout
    corner: Array
    edge: Array
    blocks: Array

    @classmethod
    def from_dense(cls, matrix: Array) -> "Arrow":
        """An ordinary symmetric matrix, with nothing to eliminate."""
        count = len(matrix)
        layout = Layout(count, np.arange(count), np.zeros((0, 0), dtype=int))
        return cls(layout, matrix, np.zeros((0, 0, count)), np.zeros((0, 0, 0)))

    def diagonal(self) -> Array:
        """The diagonal, in the order of the parameters."""
        return self.layout.join(diagonal_view(self.corner), diagonal_view(self.blocks))

    def add_to_diagonal(self, vector: Array) -> None:
        """Add a diagonal matrix, in place."""
        shared, local = self.layout.split(vector)
        diagonal_view(self.corner)[...] += shared
        diagonal_view(self.blocks)[...] += local

    def rows(self, chosen: Array) -> Array:
        """Some rows of the matrix."""
        shared, slots = self.layout.shared, self.layout.slots
        row_of = np.full(self.layout.count + 1, -1)
        row_of[chosen] = np.arange(len(chosen))
        rows = np.zeros((len(chosen), self.layout.count + 1))
        if (columns := np.flatnonzero(row_of[shared] >= 0)).size:
            targets = row_of[shared[columns], None]
            rows[targets, shared] = self.corner[columns]
            rows[targets, slots.ravel()] = self.edge[:, :, columns].reshape(-1, len(columns)).T
        bins, places = np.nonzero(row_of[slots] >= 0)
        targets = row_of[slots[bins, places], None]
        rows[targets, shared] = self.edge[bins, places]
        rows[targets, slots[bins]] = self.blocks[bins, places]
        return rows[:, :-1]

    def dense(self) -> Array:
        """The whole matrix."""
        count = self.layout.count
        require_memory(
            2 * count**2, f"The Hessian of {count} parameters", "from_pyhf does without it."
        )
        rows = self.rows(np.arange(count))
        return (rows + rows.T) / 2

    def factorize(self, free: Array, shift: Array | None = None) -> "Factorization | None":
        """Factorise the free rows of H + diag(shift); None if that is not positive definite."""
        free_shared, free_local = self.layout.split(free, False)
        corner = self.corner.copy().T
        blocks = self.blocks * (free_local[:, :, None] & free_local[:, None, :])
        added = (~free_local).astype(float)
        if shift is not None:
            shared_shift, local_shift = self.layout.split(shift)
            diagonal_view(corner)[...] += shared_shift
            added += local_shift
        diagonal_view(blocks)[...] += added

        whitening = _inverse_cholesky(blocks)
        if whitening is None:
            return None
        whitening *= free_local[:, :, None]
        coupling = stacked_product(whitening, self.edge).reshape(free_local.size, len(corner))
        if coupling.size:
            corner = blas.dsyrk(-1.0, coupling.T, 1.0, corner, lower=True, overwrite_c=True)
        held = np.flatnonzero(~free_shared)
        corner[held, :] = corner[:, held] = 0.0
        corner[held, held] = 1.0
        cholesky, failed = lapack.dpotrf(corner, lower=True, overwrite_a=True)
        if failed or not np.isfinite(cholesky.trace()):
            return None
        return Factorization(self.layout, free, whitening, coupling, cholesky)


def stacked_product(left: Array, right: Array) -> Array:
    """One matrix product per bin."""
    # Most models have one local parameter per bin, where broadcasting is several times faster.
    return left * right if left.shape[2] == 1 else left @ right


def _inverse_cholesky(blocks: Array) -> Array | None:
    if blocks.shape[1] <= 1:
        return blocks**-0.5 if (blocks > 0).all() else None
    try:
        return np.linalg.inv(np.linalg.cholesky(blocks))
    except np.linalg.LinAlgError:
        return None


@dataclass(frozen=True, eq=False)
class Factorization:
    """W with WᵀW = D⁻¹ (`whitening`), E = WC (`coupling`), and L Lᵀ = A − EᵀE (`cholesky`)."""

    layout: Layout
    free: Array
    whitening: Array
    coupling: Array
    cholesky: Array

    def solve(self, vector: Array) -> Array:
        """H⁻¹v over the free parameters, and zero for the others."""
        shared, local = self.layout.split(np.where(self.free, vector, 0.0))
        local = np.einsum("bij,bj->bi", self.whitening, local)
        if shared.size:
            reduced = (shared - local.ravel() @ self.coupling) * self.free[self.layout.shared]
            shared = lapack.dpotrs(self.cholesky, reduced, lower=True)[0]
            local -= (self.coupling @ shared).reshape(local.shape)
        return self.layout.join(shared, np.einsum("bij,bi->bj", self.whitening, local))

    def inverse_root(self) -> tuple[sparse.csr_array, Array]:
        """A sparse S and a dense U with H⁻¹ = S Sᵀ + U Uᵀ; rows that are not free are zero."""
        layout, transposed = self.layout, self.whitening.transpose(0, 2, 1)
        shared = self.cholesky
        if shared.size:
            shared = lapack.dtrtri(shared, lower=True)[0].T[:, self.free[layout.shared]]
        local = (self.coupling @ shared).reshape(*layout.slots.shape, shared.shape[1])
        dense = layout.join(shared, stacked_product(-transposed, local))

        bins, rows, columns = np.nonzero(transposed)
        places = (layout.slots[bins, rows], layout.slots[bins, columns])
        own = sparse.csr_array((transposed[bins, rows, columns], places), (layout.count,) * 2)
        return own, dense
