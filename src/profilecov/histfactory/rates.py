"""Expected yields from flat arrays, and their derivatives in closed form.

A cell is one sample in one bin, and a template is a run of cells that share their factors: as a
rule, one sample in one channel. Each cell yields

    y = (nominal + shifts) × its template's factors × the local factors of its group,

where a group is the cells of a bin that carry the same local factors. The last axis counts fits.
"""

from collections.abc import Mapping
from copy import copy
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from profilecov.arrays import Array
from profilecov.fitting.hessian import Hessian, Layout, diagonal_view, stacked_product
from profilecov.fitting.objective import TINY
from profilecov.histfactory.interpolation import (
    GRID,
    Factors,
    FactorValues,
    shift_basis,
    shift_bends,
)
from profilecov.histfactory.linear_map import LinearMap, sparse_map, summing

# A factor at zero is taken at `TINY`, 6e-61, which leaves yields and slopes below this.
NO_YIELD = 1e-40


@dataclass(frozen=True, eq=False)
class ShiftArrays:
    """The shifts of `count` quantities, as runs: the odd or even part of one on one template.

    The three matrices hold the same numbers, with a column for each cell. `by_run` has a row for
    each run and `by_basis` for each basis function. `by_group` has one for each group and basis
    function, so that one product sums the Jacobian over samples.
    """

    codes: Mapping[str, Array]
    count: int
    run_template: Array
    run_basis: Array
    by_run: LinearMap
    by_basis: LinearMap
    by_group: sparse.coo_array

    @cached_property
    def by_cell(self) -> LinearMap:
        return self.by_basis.T

    @cached_property
    def on_grid(self) -> Array:
        """The basis functions by quantity and α of `GRID`."""
        return shift_basis(np.tile(GRID, (self.count, 1)), self.codes)[0].transpose(1, 2, 0).copy()

    @cached_property
    def run_place(self) -> Array:
        """Each run's position in a flattened table of templates × quantities."""
        return self.run_template * self.count + self.run_basis % self.count


@dataclass(frozen=True, eq=False)
class Rates:
    """All that is needed to compute the expected yields.

    Attributes
    ----------
    factor_columns
        Where the quantities of `factors` are among the shared ones. Those of `shifts` come first.
    cell_locals
        For each cell, its local factors in rows, padded with the number of quantities.
    incidence
        By bin, group and slot, which local factors apply.
    clipped
        The cells whose nominal + shifts stops at zero, if there are any.
    """

    layout: Layout
    nominal: Array
    cell_bin: Array
    cell_template: Array
    cell_group: Array
    cell_locals: Array
    shifts: ShiftArrays | None
    factors: Factors
    factor_columns: slice
    incidence: Array
    clipped: Array | None
    sample_floor: float | None
    bin_floor: float | None
    absent_samples: Array

    @property
    def template_count(self) -> int:
        return len(self.factors.first_columns)

    @cached_property
    def sum_by_bin(self) -> LinearMap:
        return summing(self.cell_bin[None], len(self.incidence))

    @cached_property
    def first_cells(self) -> Array:
        """Where each template starts, and where the last one ends."""
        return np.searchsorted(self.cell_template, np.arange(self.template_count + 1))

    @cached_property
    def sum_by_local(self) -> LinearMap:
        """Adds each cell to the local factors that it carries."""
        return summing(self.cell_locals, self.layout.count)

    @cached_property
    def cells_by_group(self) -> sparse.csc_array:
        """The pattern that sums over the cells of each group; one entry per cell, by template."""
        groups = self.incidence.shape[0] * self.incidence.shape[1]
        return sparse_map(np.diff(self.first_cells), self.cell_group, self.nominal[:, 0], groups).T

    @cached_property
    def carriers(self) -> Array:
        """`incidence` as numbers, by bin, slot and group."""
        return self.incidence.transpose(0, 2, 1).astype(float, order="C")

    @cached_property
    def factor_place(self) -> Array:
        """Each factor's position in a flattened table of templates × shared quantities."""
        factors, width = self.factors, len(self.layout.shared)
        places = factors.template * width + factors.quantity + self.factor_columns.start
        return np.where(factors.is_real, places, self.template_count * width)

    @property
    def smooth(self) -> bool:
        """Whether kinks at α = 0 are the only places without a gradient."""
        jumps = self.shifts is not None and any("code2" in code for code in self.shifts.codes)
        return not jumps and self.sample_floor is None and self.bin_floor is None


class Yields:
    """The expected yields (`total`) at x, by bin and fit, optionally of some cells only."""

    def __init__(self, rates: Rates, x: Array, chosen_cells: Array | None = None) -> None:
        self._rates = rates
        # With no factor at exactly zero, the product of the others can be had by division.
        self._padded = padded = np.empty((len(x) + 1, x.shape[1]))
        padded[:-1], padded[-1] = x, 1.0
        padded[np.abs(padded) < TINY] = TINY
        shared = self._padded.take(rates.layout.shared, 0)

        shifts, shifted = rates.shifts, rates.nominal
        if shifts:
            self._alpha = shared[: shifts.count]
            self._basis, self._even_slopes = shift_basis(self._alpha, shifts.codes)
            shifted = shifts.by_cell @ self._basis.reshape(-1, x.shape[1]) + shifted
        self._factors = None
        if len(rates.factors.reach):
            self._factors = FactorValues(rates.factors, shared[rates.factor_columns])
            scale = self._factors.products.take(rates.cell_template, 0)
        else:
            scale = np.ones((len(shifted), x.shape[1]))
        for row in rates.cell_locals:
            scale *= self._padded.take(row, 0)

        # From here on, a cell that is clipped or not chosen has scale zero, and so no derivative.
        if rates.clipped is not None:
            scale *= (shifted >= 0) | ~rates.clipped
        if chosen_cells is not None:
            scale *= chosen_cells[:, None]
        self._scale, self._cells = scale, shifted * scale
        if rates.sample_floor is None and rates.bin_floor is None:
            total = rates.sum_by_bin @ self._cells
        else:
            total = self._floored(chosen_cells)
        total[np.abs(total) < NO_YIELD] = 0.0
        self.total: Array = total

    def _floored(self, chosen_cells: Array | None) -> Array:
        rates, cells = self._rates, self._cells
        counts: Array = np.ones(cells.shape, dtype=bool)
        if rates.sample_floor is not None:
            counts, cells = cells > rates.sample_floor, np.maximum(cells, rates.sample_floor)
        total = rates.sum_by_bin @ (
            cells if chosen_cells is None else cells * chosen_cells[:, None]
        )
        if chosen_cells is None and rates.sample_floor is not None:
            total += max(rates.sample_floor, 0.0) * rates.absent_samples[:, None]
        if chosen_cells is None and rates.bin_floor is not None:
            counts = counts & (total >= rates.bin_floor)[rates.cell_bin]
            total = np.maximum(total, rates.bin_floor)
        self._scale, self._cells = self._scale * counts, self._cells * counts
        return total

    def _weighted(self, weights: Array) -> tuple[Array, Array, Array]:
        """w y for each cell, its sum over each template, and w ∂y/∂(nominal) for each cell."""
        by_cell = weights.take(self._rates.cell_bin, 0)
        cells = by_cell * self._cells
        by_cell *= self._scale
        return cells, np.add.reduceat(cells, self._rates.first_cells[:-1], axis=0), by_cell

    def gradient(self, weights: Array) -> Array:
        """Σ_bins w ∂ν/∂x."""
        rates, shifts = self._rates, self._rates.shifts
        cells, sums, scales = self._weighted(weights)
        shared = np.zeros((len(rates.layout.shared), cells.shape[1]))
        if self._factors:
            shared[rates.factor_columns] = self._factors.gradient(sums)
        if shifts:
            odd, even = (shifts.by_basis @ scales).reshape(self._basis.shape)
            shared[: shifts.count] += odd + even * self._even_slopes
        if len(rates.cell_locals):
            gradient = rates.sum_by_local @ cells / self._padded[:-1]
        else:
            gradient = np.empty((rates.layout.count, cells.shape[1]))
        gradient[rates.layout.shared] = shared
        return gradient

    def changes_on_grid(self, weights: Array) -> Array:
        """Σ_bins w Δν when one α alone moves to each value of `GRID`, by value and quantity."""
        rates, shifts = self._rates, self._rates.shifts
        _, sums, scales = self._weighted(weights)
        changes = np.zeros((len(GRID), len(rates.layout.shared), sums.shape[1]))
        if self._factors:
            changes[:, rates.factor_columns] = self._factors.changes_on_grid(sums)
        if shifts:
            parts = (shifts.by_basis @ scales).reshape(self._basis.shape)
            there = shifts.on_grid
            changes[:, : shifts.count] += (there @ parts.transpose(1, 0, 2)).transpose(1, 0, 2)
            changes[:, : shifts.count] -= (parts * self._basis).sum(axis=0)
        return changes

    # What follows is for a single fit.

    @cached_property
    def _groups(self) -> Array:
        """The yield of each group, by bin."""
        bins, groups, _ = self._rates.incidence.shape
        sums = np.bincount(self._rates.cell_group, self._cells.ravel(), bins * groups)
        return sums.reshape(bins, groups)

    @cached_property
    def _local_log_slopes(self) -> Array:
        """∂ ln(group's yield)/∂γ, by bin, slot and group."""
        return self._rates.carriers / self._padded[self._rates.layout.slots]

    @cached_property
    def _local_jacobian(self) -> Array:
        return np.add.reduce(self._local_log_slopes * self._groups[:, None, :], axis=2)

    def _group_jacobian(self) -> tuple[Array, Array]:
        """∂(group's yield)/∂(shared x) by bin and group, and ∂ ln(template's factors)/∂x."""
        rates, shifts, width = self._rates, self._rates.shifts, len(self._rates.layout.shared)
        padded = np.zeros(rates.template_count * width + 1)
        if self._factors:
            padded[rates.factor_place] = self._factors.log_slopes()
        log_slopes = padded[:-1].reshape(rates.template_count, width)
        # A shallow copy takes other entries without the checks that a new array would repeat.
        by_group = copy(rates.cells_by_group)
        by_group.data = self._cells.ravel()
        jacobian = by_group @ log_slopes
        if shifts:
            odd, even = (shifts.by_group @ self._scale.ravel()).reshape(2, -1, shifts.count)
            even *= self._even_slopes[:, 0]
            odd += even
            jacobian[:, : shifts.count] += odd
        return jacobian.reshape(*rates.incidence.shape[:2], width), log_slopes

    def jacobian(self, bins: Array) -> Array:
        """∂ν/∂x for the given bins."""
        layout = self._rates.layout
        jacobian = np.zeros((len(bins), layout.count + 1))
        jacobian[:, layout.shared] = self._group_jacobian()[0][bins].sum(axis=1)
        jacobian[np.arange(len(bins))[:, None], layout.slots[bins]] = self._local_jacobian[bins]
        return jacobian[:, :-1]

    def hessian(self, weights: Array | None, curvatures: Array) -> Hessian:
        """Jᵀ diag(curvatures) J + Σ_bins w ∂²ν; without weights, the first term alone."""
        rates, shifts = self._rates, self._rates.shifts
        by_group, log_slopes = self._group_jacobian()
        jacobian = np.add.reduce(by_group, axis=1)
        jacobian *= np.sqrt(curvatures)
        corner = jacobian.T @ jacobian

        curved = curvatures[:, :, None] * self._local_jacobian[:, :, None]
        local = curved * self._local_jacobian[:, None, :]
        if weights is None:
            mixing = np.repeat(curved, by_group.shape[1], axis=2)
            return Hessian(rates.layout, corner, stacked_product(mixing, by_group), local)

        weighted = weights[:, :, None] * self._local_log_slopes
        edge = stacked_product(curved + weighted, by_group)
        if local.shape[1] > 1:
            pairs = (weighted * self._groups[:, None, :]) @ self._local_log_slopes.swapaxes(1, 2)
            diagonal_view(pairs)[...] = 0.0  # A yield is linear in each local factor.
            local += pairs

        # Two different modifiers of one template: factor with factor, and factor with shift.
        _, sums, scales = self._weighted(weights)
        partner, own = log_slopes * (sums / 2), np.zeros(len(corner))
        if self._factors:
            own[rates.factor_columns] = self._factors.curvatures(sums)
        if shifts:
            count, runs = shifts.count, shifts.by_run @ scales.ravel()
            slopes = runs * np.append(np.ones(count), self._even_slopes)[shifts.run_basis]
            shifting = np.bincount(shifts.run_place, slopes, len(sums) * count).reshape(-1, count)
            partner[:, :count] += shifting
            bends = shift_bends(self._alpha, shifts.codes)[:, 0]
            own[:count] += np.bincount(shifts.run_basis, runs, 2 * count)[count:] * bends
            own[:count] += 2 * np.einsum("kj,kj->j", log_slopes[:, :count], shifting)
        pairs, columns = np.zeros(corner.shape), rates.factor_columns
        np.matmul(log_slopes[:, columns].T, partner, out=pairs[columns])
        # On the diagonal the product pairs each factor with itself, where f″ belongs instead.
        diagonal_view(pairs)[...] = own / 2
        corner += pairs
        corner += pairs.T
        return Hessian(rates.layout, corner, edge, local)
