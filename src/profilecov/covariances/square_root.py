"""A covariance in square-root form, K = R Rᵀ, so that tens of thousands of parameters stay small.

R is sparse but for a few dense columns, so inverses follow from Woodbury's identity.
"""

from dataclasses import dataclass

import numpy as np
from scipy import linalg, sparse
from scipy.sparse.linalg import splu

from profilecov.arrays import Array
from profilecov.errors import require_memory


@dataclass(frozen=True, eq=False)
class SquareRoot:
    """R = [S | U], standing for the covariance R Rᵀ = S Sᵀ + U Uᵀ.

    S (`local`) is sparse: what parameters do on their own, or within their bin. U (`shared`) is
    dense, with one column for each parameter that acts across bins.
    """

    local: sparse.csr_array
    shared: Array

    @classmethod
    def diagonal(cls, errors: Array) -> "SquareRoot":
        """The root of independent parameters."""
        count = len(errors)
        local = sparse.csr_array((errors, np.arange(count), np.arange(count + 1)), (count, count))
        return cls(local, np.zeros((count, 0)))

    @classmethod
    def dense(cls, factor: Array) -> "SquareRoot":
        """The root of the covariance F Fᵀ."""
        return cls(sparse.csr_array((len(factor), 0)), np.ascontiguousarray(factor))

    def rows(self, chosen: Array) -> "SquareRoot":
        """The root of the marginal covariance of the chosen parameters."""
        return SquareRoot(self.local[chosen], self.shared[chosen])

    def extended(self, errors: Array) -> "SquareRoot":
        """The root of these parameters, followed by independent ones with the given errors."""
        local = sparse.block_diag([self.local, SquareRoot.diagonal(errors).local])
        return SquareRoot(sparse.csr_array(local), np.pad(self.shared, ((0, len(errors)), (0, 0))))

    def variances(self) -> Array:
        """The diagonal of R Rᵀ."""
        return self.local.power(2).sum(axis=1) + np.einsum("ij,ij->i", self.shared, self.shared)

    def mapped(self, matrix: Array) -> Array:
        """A R, which is a root of A (R Rᵀ) Aᵀ."""
        return np.hstack([matrix @ self.local, matrix @ self.shared])

    def covariance_with(self, mapped: Array) -> Array:
        """(A R) Rᵀ, from A R."""
        split = self.local.shape[1]
        return (self.local @ mapped[:, :split].T).T + mapped[:, split:] @ self.shared.T

    def matrix(self) -> Array:
        """R Rᵀ, exactly symmetric."""
        count = len(self.shared)
        require_memory(
            2 * count**2,
            f"The covariance of {count} parameters",
            "Use .profiled, .stat, .shifts or .ranking(), which do without it.",
        )
        matrix = self.shared @ self.shared.T
        if self.local.nnz:
            block = (self.local @ self.local.T).tocoo()
            matrix[block.row, block.col] += block.data
        return matrix

    def narrowed(self, seen: Array) -> "SquareRoot":
        """The root of (K⁻¹ + AᵀA)⁻¹: what is left of K after measuring A x with unit errors."""
        count, width = len(self.shared), self.local.shape[1] + self.shared.shape[1]
        require_memory(
            3 * count * width,
            f"Holding a quantity on its bound, with {count} nuisance parameters,",
            "Keep that quantity, or fit again without it among the parameters of interest.",
        )
        root = np.hstack([self.local.toarray(), self.shared])
        if root.size:
            _, singular, axes = np.linalg.svd(seen @ root, full_matrices=False)
            root -= (root @ axes.T * (1 - 1 / np.hypot(1, singular))) @ axes
        return SquareRoot.dense(root)

    def explained(self, mapped: Array, chosen: Array) -> Array:
        """The part of the covariance of A x that vanishes when the chosen x are frozen.

        That is (A R) Π (A R)ᵀ, with Π the projector on the chosen rows of R.
        """
        split = self.local.shape[1]
        group = self.rows(chosen)
        is_local = group.local.power(2).sum(axis=1) > 0

        # Rows with no local part freeze whole directions among the shared columns.
        rows = group.shared[~is_local]
        norms = np.linalg.norm(rows, axis=1)
        rows = rows[norms > 0] / norms[norms > 0, None]
        frozen = linalg.orth(rows.T) if rows.size else np.zeros((rows.shape[1], 0))
        along = mapped[:, split:] @ frozen
        explained = along @ along.T
        if not is_local.any():
            return explained

        # The rest have covariance S Sᵀ + V Vᵀ once those are gone: invert it by Woodbury.
        local, shared = group.local[np.flatnonzero(is_local)], group.shared[is_local]
        shared = shared - (shared @ frozen) @ frozen.T
        cross = local @ mapped[:, :split].T + shared @ mapped[:, split:].T
        solve = splu(sparse.csc_matrix(local @ local.T)).solve
        solved = solve(cross)
        explained += cross.T @ solved
        if shared.shape[1]:
            inner = np.eye(shared.shape[1]) + shared.T @ solve(shared)
            reduced = shared.T @ solved
            explained -= reduced.T @ np.linalg.solve(inner, reduced)
        return (explained + explained.T) / 2
