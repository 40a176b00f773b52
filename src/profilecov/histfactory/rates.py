"""Expected yields from flat arrays, and their derivatives in closed form.

A cell is one sample in one bin, and a block is the run of cells that one sample has in one
channel. Each cell yields

    y = (nominal + histosys shifts) × its block's factors × the per-bin factors of its group,

where a group is the cells of a bin that carry the same per-bin factors.
"""

import copy
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from profilecov.fitting.hessian import Arrow, Layout, diagonal_view, stacked_product
from profilecov.gaussian.arrays import Array
from profilecov.histfactory.interpolation import GRID, Factors, histosys_basis

# A parameter at zero is moved here. No yield changes within rounding, and the product of the other
# factors can still be had by division. It also tells the two sides of a kink apart.
TINY = 2.0**-200
_NO_YIELD = 1e-40


@dataclass(frozen=True, eq=False)
class Shifts:
    """The histosys modifiers, as runs: the odd or even part of one modifier on one block.

    `by_run` is runs × cells. `by_group` holds the same numbers with a row for each group and
    basis function, so that one product sums the Jacobian over samples.
    """

    code: str
    count: int
    run_block: Array
    run_basis: Array
    by_run: sparse.csr_array
    by_cell: sparse.csc_array
    by_group: sparse.coo_array


@dataclass(frozen=True, eq=False)
class Rates:
    """All that is needed to compute the expected yields.

    The histosys parameters come first among the shared ones. `factor_column` counts shared
    parameters. `incidence` says, by bin, group and slot, which per-bin factors apply.
    """

    layout: Layout
    nominal: Array
    cell_bin: Array
    cell_block: Array
    cell_group: Array
    block_count: int
    shifts: Shifts
    factors: Factors
    factor_block: Array
    factor_column: Array
    incidence: Array
    kinked: Array
    sample_floor: float | None
    bin_floor: float | None
    absent_samples: Array

    @cached_property
    def cells_by_group(self) -> sparse.csc_array:
        """The pattern that sums over the cells of each group; one entry per cell, by block."""
        starts = np.searchsorted(self.cell_block, np.arange(self.block_count + 1))
        shape = (self.incidence.shape[0] * self.incidence.shape[1], self.block_count)
        return sparse.csc_array((self.nominal, self.cell_group, starts), shape)

    @cached_property
    def factor_order(self) -> tuple[Array, Array, Array]:
        """The factors sorted by block, where each block starts, and the blocks that have any."""
        order = np.argsort(self.factor_block, kind="stable")
        blocks, starts = np.unique(self.factor_block[order], return_index=True)
        return order, starts, blocks

    @cached_property
    def factor_place(self) -> Array:
        """Each factor's position in a flattened table of blocks × shared parameters."""
        return self.factor_block * len(self.layout.shared) + self.factor_column

    @property
    def smooth(self) -> bool:
        """Whether kinks at α = 0 are the only places without a gradient."""
        return self.shifts.code != "code2" and self.sample_floor is None and self.bin_floor is None


class Yields:
    """The expected yields at one point, optionally of some cells only."""

    def __init__(self, rates: Rates, x: Array, chosen_cells: Array | None = None) -> None:
        self._rates = rates
        x = np.where(np.abs(x) < TINY, TINY, x)
        shared, self._gamma = rates.layout.split(x, 1.0)

        shifts, shifted = rates.shifts, rates.nominal
        if shifts.count:
            self._basis = histosys_basis(shared[: shifts.count], shifts.code).reshape(3, -1)
            shifted = shifted + shifts.by_cell @ self._basis[0][shifts.run_basis]

        self._factors = rates.factors.at(x)
        order, starts, blocks = rates.factor_order
        norm = np.ones(rates.block_count)
        if len(order):
            norm[blocks] = np.multiply.reduceat(self._factors.values[order], starts)
        per_bin = np.where(rates.incidence, self._gamma[:, None, :], 1.0).prod(axis=2)

        # From here on, a cell that is clipped or not chosen has scale zero, and so no derivative.
        self._scale = norm[rates.cell_block] * per_bin.ravel()[rates.cell_group]
        cells = shifted * self._scale
        if rates.sample_floor is not None:
            self._scale *= cells > rates.sample_floor
            cells = np.maximum(cells, rates.sample_floor)
        if chosen_cells is not None:
            self._scale *= chosen_cells
            cells *= chosen_cells
        total: Array = np.bincount(rates.cell_bin, cells)
        if chosen_cells is None and rates.sample_floor is not None:
            total += max(rates.sample_floor, 0.0) * rates.absent_samples
        if chosen_cells is None and rates.bin_floor is not None:
            self._scale *= (total >= rates.bin_floor)[rates.cell_bin]
            total = np.maximum(total, rates.bin_floor)
        self._cells = shifted * self._scale
        total[np.abs(total) < _NO_YIELD] = 0.0
        self.total = total

    @cached_property
    def _log_slopes(self) -> Array:
        return self._factors.relative_derivative(1)

    @cached_property
    def _groups(self) -> Array:
        """The yield of each group, by bin."""
        bins, groups, _ = self._rates.incidence.shape
        return np.bincount(self._rates.cell_group, self._cells, bins * groups).reshape(bins, groups)

    @cached_property
    def _local_log_slopes(self) -> Array:
        """∂ ln(group's yield)/∂γ, by bin, slot and group."""
        return self._rates.incidence.transpose(0, 2, 1) / self._gamma[:, :, None]

    @cached_property
    def _local_jacobian(self) -> Array:
        return np.einsum("bsg,bg->bs", self._local_log_slopes, self._groups)

    def _weighted_sums(self, weights: Array) -> tuple[Array, Array]:
        """Σ w y over each block, and Σ w ∂y/∂(basis function) over each run."""
        rates, by_cell = self._rates, weights[self._rates.cell_bin]
        blocks = np.bincount(rates.cell_block, by_cell * self._cells)
        runs = rates.shifts.by_run @ (by_cell * self._scale) if rates.shifts.count else blocks[:0]
        return blocks, runs

    def _summed_derivative(self, order: int, ratios: Array, blocks: Array, runs: Array) -> Array:
        """Σ w ∂ⁿν/∂xⁿ for each shared parameter, acting through one modifier at a time."""
        rates, shifts = self._rates, self._rates.shifts
        total = np.zeros(len(rates.layout.shared))
        total += np.bincount(rates.factor_column, blocks[rates.factor_block] * ratios, len(total))
        if shifts.count:
            parts = np.bincount(shifts.run_basis, runs, 2 * shifts.count) * self._basis[order]
            total[: shifts.count] += parts[: shifts.count] + parts[shifts.count :]
        return total

    def gradient(self, weights: Array) -> Array:
        """Σ_bins w ∂ν/∂x."""
        shared = self._summed_derivative(1, self._log_slopes, *self._weighted_sums(weights))
        return self._rates.layout.join(shared, weights[:, None] * self._local_jacobian)

    def changes_on_grid(self, weights: Array) -> Array:
        """Σ_bins w Δν when one α alone moves to each value of `GRID`, by shared parameter."""
        rates, shifts = self._rates, self._rates.shifts
        blocks, runs = self._weighted_sums(weights)
        count = len(rates.factors.log_hi)
        sums, columns = blocks[rates.factor_block[:count]], rates.factor_column[:count]
        shape = (len(rates.layout.shared), count)
        entries = (sums / self._factors.values[:count], columns, np.arange(count + 1))
        changes = sparse.csc_array(entries, shape) @ rates.factors.on_grid
        changes -= np.bincount(columns, sums, len(changes))[:, None]
        if shifts.count:
            parts = np.bincount(shifts.run_basis, runs, 2 * shifts.count).reshape(2, -1)
            now = (parts * self._basis[0].reshape(2, -1)).sum(axis=0)
            changes[: shifts.count] += parts.T @ histosys_basis(GRID, shifts.code)[0] - now[:, None]
        return changes

    def _group_jacobian(self) -> tuple[Array, Array]:
        """∂(group's yield)/∂(shared x) by bin and group, and ∂ ln(block's factors)/∂(shared x)."""
        rates, shifts = self._rates, self._rates.shifts
        log_slopes = np.zeros((rates.block_count, len(rates.layout.shared)))
        log_slopes.ravel()[rates.factor_place] = self._log_slopes
        summing = copy.copy(rates.cells_by_group)
        summing.data = self._cells
        jacobian = summing @ log_slopes
        if shifts.count:
            parts = np.reshape(shifts.by_group @ self._scale, (2, len(jacobian), shifts.count))
            parts *= self._basis[1].reshape(2, 1, -1)
            parts[0] += parts[1]
            jacobian[:, : shifts.count] += parts[0]
        return jacobian.reshape(*rates.incidence.shape[:2], log_slopes.shape[1]), log_slopes

    def jacobian(self, bins: Array) -> Array:
        """∂ν/∂x for the given bins."""
        layout = self._rates.layout
        jacobian = np.zeros((len(bins), layout.count + 1))
        jacobian[:, layout.shared] = self._group_jacobian()[0][bins].sum(axis=1)
        jacobian[np.arange(len(bins))[:, None], layout.slots[bins]] = self._local_jacobian[bins]
        return jacobian[:, :-1]

    def hessian(self, weights: Array | None, curvatures: Array) -> Arrow:
        """Jᵀ diag(curvatures) J + Σ_bins w ∂²ν; without weights, the first term alone."""
        rates, shifts = self._rates, self._rates.shifts
        by_group, log_slopes = self._group_jacobian()
        jacobian = by_group.sum(axis=1)
        jacobian *= np.sqrt(curvatures)[:, None]
        corner = jacobian.T @ jacobian

        local = curvatures[:, None, None] * self._local_jacobian[:, :, None]
        blocks = local * self._local_jacobian[:, None, :]
        if weights is None:
            mixing = np.repeat(local, by_group.shape[1], axis=2)
            return Arrow(rates.layout, corner, stacked_product(mixing, by_group), blocks)

        weighted = weights[:, None, None] * self._local_log_slopes
        edge = stacked_product(local + weighted, by_group)
        if blocks.shape[1] > 1:
            pairs = (weighted * self._groups[:, None, :]) @ self._local_log_slopes.transpose(
                0, 2, 1
            )
            diagonal_view(pairs)[...] = 0.0  # A yield is linear in each per-bin factor.
            blocks += pairs

        # Two different modifiers of one block: factor with factor, and factor with shift.
        block_sums, run_sums = self._weighted_sums(weights)
        partner = log_slopes * (block_sums / 2)[:, None]
        own = self._summed_derivative(2, self._factors.relative_derivative(2), block_sums, run_sums)
        if shifts.count:
            places = shifts.run_block * shifts.count + shifts.run_basis % shifts.count
            slopes = run_sums * self._basis[1][shifts.run_basis]
            shifting = np.bincount(places, slopes, rates.block_count * shifts.count)
            shifting = shifting.reshape(rates.block_count, shifts.count)
            partner[:, : shifts.count] += shifting
            own[: shifts.count] += 2 * np.einsum(
                "kj,kj->j", log_slopes[:, : shifts.count], shifting
            )
        pairs = log_slopes.T @ partner
        # On the diagonal the product pairs each factor with itself, where f″ belongs instead.
        diagonal_view(pairs)[...] = own / 2
        corner += pairs
        corner += pairs.T
        return Arrow(rates.layout, corner, edge, blocks)
