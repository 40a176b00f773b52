"""Block Cholesky factorisation of a Hessian whose local parameters couple only within their bin.

    H = [[D, C], [Cᵀ, A]],   D block-diagonal

Eliminating D leaves the Schur complement A − CᵀD⁻¹C, so the cost is linear in bins. See Boyd and
Vandenberghe, Convex Optimization, appendix C.4.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.linalg import blas, lapack

from profilecov.arrays import Array
from profilecov.errors import require_memory


@dataclass(frozen=True, eq=False)
class Layout:
    """Which of `count` parameters are shared between bins, and which are local to each.

    `slots` has a row for each bin, padded with `count`.
    """

    count: int
    shared: Array
    slots: Array

    @cached_property
    def columns(self) -> Array:
        """The position of each shared parameter among the shared ones."""
        columns = np.zeros(self.count, dtype=int)
        columns[self.shared] = np.arange(len(self.shared))
        return columns

    def split(self, vector: Array, padding: float = 0) -> tuple[Array, Array]:
        """The shared and the local part of a vector, or of the rows of a matrix."""
        padded = np.empty((self.count + 1, *vector.shape[1:]), vector.dtype)
        padded[:-1], padded[-1] = vector, padding
        return padded.take(self.shared, 0), padded.take(self.slots, 0)

    def join(self, shared: Array, local: Array) -> Array:
        """The inverse of `split`."""
        joined = np.empty((self.count + 1, *shared.shape[1:]))
        joined[self.shared], joined[self.slots] = shared, local
        return joined[:-1]


def rank_within(groups: Array) -> Array:
    """For each entry of a sorted array, how many earlier ones have the same value."""
    return np.arange(len(groups)) - np.searchsorted(groups, groups)


def diagonal_view(matrices: Array) -> Array:
    """The diagonal of a matrix, or of each in a stack, writable."""
    view = matrices.diagonal(0, -2, -1)
    view.setflags(write=True)
    return view


@dataclass(eq=False)
class Hessian:
    """A (`corner`), C (`edge`, by bin and slot), and D (`local`, by bin)."""

    layout: Layout
    corner: Array
    edge: Array
    local: Array

    @classmethod
    def from_dense(cls, matrix: Array) -> "Hessian":
        """An ordinary symmetric matrix, with nothing to eliminate."""
        count = len(matrix)
        layout = Layout(count, np.arange(count), np.zeros((0, 0), dtype=int))
        return cls(layout, matrix, np.zeros((0, 0, count)), np.zeros((0, 0, 0)))

    def diagonal(self) -> Array:
        """The diagonal, in the order of the parameters."""
        return self.layout.join(diagonal_view(self.corner), diagonal_view(self.local))

    def add_to_diagonal(self, vector: Array) -> None:
        """Add a diagonal matrix, in place."""
        shared, local = self.layout.split(vector)
        diagonal_view(self.corner)[...] += shared
        diagonal_view(self.local)[...] += local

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
        rows[targets, slots[bins]] = self.local[bins, places]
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
        layout, corner, local = self.layout, self.corner.copy().T, self.local
        free_shared, free_local = layout.split(free, False)
        if shift is not None:
            (shared_shift, local_shift), local = layout.split(shift), local.copy()
            diagonal_view(corner)[...] += shared_shift
            diagonal_view(local)[...] += local_shift
        if (whitening := _inverse_cholesky(local, free_local)) is None:
            return None
        coupling = stacked_product(whitening, self.edge).reshape(free_local.size, len(corner))
        if coupling.size:
            corner = blas.dsyrk(-1.0, coupling.T, 1.0, corner, lower=True, overwrite_c=True)
        if len(held := (~free_shared).nonzero()[0]):
            corner[held, :] = corner[:, held] = coupling[:, held] = 0.0
            corner[held, held] = 1.0
        cholesky, failed = lapack.dpotrf(corner, lower=True, overwrite_a=True)
        if failed or not np.isfinite(cholesky.trace()):
            return None
        return Factorization(self.layout, free, whitening, coupling, cholesky)


def stacked_product(left: Array, right: Array) -> Array:
    """One matrix product per bin."""
    # Most models have one local parameter per bin, where broadcasting is several times faster.
    return left * right if left.shape[2] == 1 else left @ right


def _inverse_cholesky(local: Array, free: Array) -> Array | None:
    """For each bin, the inverse Cholesky factor of its free rows, and zero for the others."""
    if local.shape[1] <= 1:
        local = np.where(free[:, :, None], local, np.inf)
        return local**-0.5 if np.count_nonzero(local > 0) == local.size else None
    local = np.where(free[:, :, None] & free[:, None, :], local, np.eye(local.shape[1]))
    try:
        factor = np.linalg.cholesky(local)
    except np.linalg.LinAlgError:
        return None
    # Forward substitution in all bins at once, which is far quicker than inverting each.
    inverse = np.eye(local.shape[1]) / factor.diagonal(0, 1, 2)[:, :, None]
    for row in range(1, local.shape[1]):
        earlier = factor[:, row, None, :row] @ inverse[:, :row, :row]
        inverse[:, row, :row] = earlier[:, 0] * -inverse[:, row, row, None]
    return inverse * free[:, :, None]


@dataclass(frozen=True, eq=False)
class Factorization:
    """W with WᵀW = D⁻¹ (`whitening`), E = WC (`coupling`), and L Lᵀ = A − EᵀE (`cholesky`)."""

    layout: Layout
    free: Array
    whitening: Array
    coupling: Array
    cholesky: Array

    def solve(self, vectors: Array) -> Array:
        """H⁻¹v for a vector or for each column: over the free parameters, and zero elsewhere."""
        layout, columns = self.layout, vectors.reshape(len(vectors), -1)
        shared, local = layout.split(np.where(self.free[:, None], columns, 0.0))
        if local.size:
            local = stacked_product(self.whitening, local)
            shared -= self.coupling.T @ local.reshape(len(self.coupling), -1)
        if len(shared) == shared.size > 0:
            halfway = blas.dtrsv(self.cholesky, shared[:, 0], lower=True)
            shared = blas.dtrsv(self.cholesky, halfway, lower=True, trans=1)[:, None]
        elif shared.size:
            shared = lapack.dpotrs(self.cholesky, shared, lower=True)[0]
        if local.size:
            local -= (self.coupling @ shared).reshape(local.shape)
            local = stacked_product(self.whitening.transpose(0, 2, 1), local)
        return layout.join(shared, local).reshape(vectors.shape)

    def inverse_root(self) -> tuple[sparse.csr_array, Array]:
        """A sparse S and a dense U with H⁻¹ = S Sᵀ + U Uᵀ; rows that are not free are zero."""
        layout, transposed = self.layout, self.whitening.transpose(0, 2, 1)
        shared = self.cholesky
        if shared.size:
            shared = lapack.dtrtri(shared, lower=True)[0].T[:, self.free[layout.shared]]
        local = (self.coupling @ shared).reshape(*layout.slots.shape, shared.shape[1])
        dense = layout.join(shared, stacked_product(-transposed, local))

        # Built row by row, which SciPy does several times faster than from coordinates.
        entries = layout.join(np.zeros((len(layout.shared), layout.slots.shape[1])), transposed)
        places = np.zeros((layout.count + 1, layout.slots.shape[1]), dtype=np.int32)
        places[layout.slots], used = layout.slots[:, None, :], entries != 0
        starts = np.append(0, np.cumsum(used.sum(axis=1))).astype(np.int32)
        own = sparse.csr_array((entries[used], places[:-1][used], starts), (layout.count,) * 2)
        return own, dense
