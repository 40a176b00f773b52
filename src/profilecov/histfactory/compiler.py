"""Lays the samples of a description out as the flat arrays of `Rates`."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from enum import IntEnum
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from profilecov.arrays import Array
from profilecov.errors import require_memory
from profilecov.fitting.hessian import Layout, rank_within
from profilecov.histfactory.description import Description, Sample
from profilecov.histfactory.interpolation import REACHES, SHIFT_CODES, Factors
from profilecov.histfactory.linear_map import linear_map
from profilecov.histfactory.rates import Rates, ShiftArrays

# Up and down variations that differ by less are symmetric: their kink is only rounding.
_SYMMETRIC = 1e-12
_FACTOR_CODES = tuple(REACHES)


class _Role(IntEnum):
    """What a quantity does, in the order of the layout."""

    SHIFT, BOTH, FACTOR, NEITHER, LOCAL = range(5)


class _Template(NamedTuple):
    """Some `bins` of a sample, the first of which is `first_bin` of the model."""

    sample: Sample
    bins: slice
    first_bin: int
    plain: Sequence[str]


class _Modifiers(NamedTuple):
    """The template, the quantity and the number of the code of each modifier of one kind."""

    templates: Array
    quantities: Array
    codes: Array


def compile_rates(
    description: Description, index: Mapping[str, int], coupled: set[str]
) -> tuple[Rates, Array, list[int]]:
    """The rates, which quantities have a kink, and those that the rates need a copy of.

    `coupled` quantities share a function or a constraint with others, so none of them is local.
    """
    templates, local_cells, local_quantities = _templates(description, index, coupled)
    samples = [template.sample for template in templates]
    sizes = np.array([template.bins.stop - template.bins.start for template in templates])
    cell_bin = _ranges(np.array([template.first_bin for template in templates]), sizes)
    nominal = _floats(template.sample.nominal[template.bins] for template in templates)

    copies: list[int] = []
    shifts = _modifiers([sample.shifts for sample in samples], index, SHIFT_CODES)
    shifts = _one_use_each(shifts, len(index), copies)
    scalings = _modifiers([sample.scalings for sample in samples], index, _FACTOR_CODES)
    hi, lo = _floats(s.scalings.hi for s in samples), _floats(s.scalings.lo for s in samples)
    acts = (hi != 1) | (lo != 1)
    plain = _listed([template.plain for template in templates], index)
    factors = _Modifiers(
        np.concatenate([scalings.templates[acts], plain[0]]),
        np.concatenate([scalings.quantities[acts], plain[1]]),
        np.concatenate(
            [scalings.codes[acts], np.full(len(plain[0]), _FACTOR_CODES.index("plain"))]
        ),
    )
    factors, hi, lo = _one_use_each(factors, len(index), copies), hi[acts], lo[acts]

    count = len(index) + len(copies)
    slots, incidence, cell_group, cell_locals = _local_factors(
        local_cells, local_quantities, cell_bin, count
    )
    layout, factor_columns = _layout(shifts.quantities, factors.quantities, slots, count)
    group_count, width = incidence.shape[0] * incidence.shape[1], len(layout.shared)
    require_memory(
        4 * width * (width + group_count + len(sizes)) + 6 * sizes[shifts.templates].sum(),
        f"Fitting {width} parameters that act across {len(incidence)} bins",
        "Prune small systematics or merge bins.",
    )

    kinked, shift_arrays = np.zeros(count, dtype=bool), None
    if len(shifts.templates):
        shift_arrays, lopsided = _shift_arrays(
            templates, sizes, shifts, layout, nominal, cell_group, group_count
        )
        kinked[lopsided] = True
    is_sharp = factors.codes[: len(hi)] == _FACTOR_CODES.index("code1")
    kinked[factors.quantities[: len(hi)][is_sharp & (np.abs(np.log(hi * lo)) > _SYMMETRIC)]] = True
    kinked[np.array(copies, dtype=int)[kinked[len(index) :]]] = True
    columns = layout.columns[factors.quantities] - factor_columns.start
    reach = np.zeros(factor_columns.stop - factor_columns.start)
    reach[columns] = np.array(list(REACHES.values()))[factors.codes]

    clipped = np.repeat([sample.clipped for sample in samples], sizes)[:, None]
    rates = Rates(
        layout=layout,
        nominal=nominal[:, None],
        cell_bin=cell_bin,
        cell_template=np.repeat(np.arange(len(sizes)), sizes),
        cell_group=cell_group,
        cell_locals=cell_locals,
        shifts=shift_arrays,
        factors=Factors.build(factors.templates, columns, hi, lo, reach, len(sizes)),
        factor_columns=factor_columns,
        incidence=incidence,
        clipped=clipped if clipped.any() else None,
        sample_floor=description.sample_floor,
        bin_floor=description.bin_floor,
        absent_samples=len({sample.name for sample in samples}) - np.bincount(cell_bin),
    )
    return rates, kinked, copies


def _floats(rows: Iterable[Iterable[float]], count: int = -1) -> Array:
    return np.fromiter(chain.from_iterable(rows), float, count)


def _ranges(starts: Array, sizes: Array) -> Array:
    """The ranges from each start, joined, in the integer type of `starts`."""
    offsets = (starts - (np.cumsum(sizes) - sizes)).astype(starts.dtype)
    joined = np.repeat(offsets, sizes)
    joined += np.arange(len(joined), dtype=starts.dtype)
    return joined


def _listed(names: Sequence[Sequence[str]], index: Mapping[str, int]) -> tuple[Array, Array]:
    """For each name in some lists, the number of its list and its own."""
    numbers = np.fromiter(map(index.__getitem__, chain.from_iterable(names)), int)
    return np.repeat(np.arange(len(names)), list(map(len, names))), numbers


def _modifiers(kinds: Sequence[Any], index: Mapping[str, int], codes: Sequence[str]) -> _Modifiers:
    templates, quantities = _listed([kind.quantities for kind in kinds], index)
    numbers = {code: number for number, code in enumerate(codes)}
    return _Modifiers(templates, quantities, _listed([kind.codes for kind in kinds], numbers)[1])


def _one_use_each(modifiers: _Modifiers, count: int, copies: list[int]) -> _Modifiers:
    """Give a quantity one code, and one modifier per template, by moving other uses to copies."""
    templates, quantities, codes = modifiers
    first_code = np.zeros(count, dtype=int)
    first_code[quantities[::-1]] = codes[::-1]
    places = np.sort(templates * count + quantities)
    if np.array_equal(first_code[quantities], codes) and np.diff(places).all():
        return modifiers
    seen: Counter[tuple[int, int]] = Counter()
    copy_of: dict[tuple[int, int, int], int] = {}
    for row, (template, quantity, code) in enumerate(np.transpose(modifiers).tolist()):
        use = (quantity, code, seen[template, quantity])
        seen[template, quantity] += 1
        if use[1:] != (first_code[quantity], 0):
            if use not in copy_of:
                copy_of[use] = count + len(copies)
                copies.append(quantity)
            quantities[row] = copy_of[use]
    return modifiers


def _placed_samples(description: Description) -> Iterator[tuple[Sample, int, int]]:
    """Each sample, with its first bin and its first cell."""
    first_bin = first_cell = 0
    for channel in description.channels:
        for sample in channel.samples:
            yield sample, first_bin, first_cell
            first_cell += len(sample.nominal)
        first_bin += len(channel.samples[0].nominal)


def _templates(
    description: Description, index: Mapping[str, int], coupled: set[str]
) -> tuple[list[_Template], Array, Array]:
    """The templates, and the cell and the quantity of each local factor.

    A sample is one template, unless a bin factor of it also acts elsewhere: then each cell is one.
    """
    placed = list(_placed_samples(description))
    runs = [(names, first, cell) for sample, first, cell in placed for names in sample.bin_factors]
    run, quantities = _listed([names for names, _, _ in runs], index)
    bins, cells = np.array([firsts for _, *firsts in runs], dtype=int).reshape(-1, 2)[
        run
    ].T + rank_within(run)

    acting = coupled.union(
        *(
            names
            for s, _, _ in placed
            for names in (s.factors, s.shifts.quantities, s.scalings.quantities)
        )
    )
    is_wide = np.zeros(len(index), dtype=bool)
    is_wide[[index[name] for name in acting]] = True
    home = np.zeros(len(index), dtype=int)
    home[quantities] = bins
    is_wide[quantities[home[quantities] != bins]] = True
    places = np.sort(cells * len(index) + quantities)
    is_wide[places[1:][np.diff(places) == 0] % len(index)] = True
    wide_runs = np.zeros(len(runs), dtype=bool)
    while (spreading := is_wide[quantities] & ~wide_runs[run]).any():
        wide_runs[run[spreading]] = True
        is_wide[quantities[wide_runs[run]]] = True

    templates, flags = [], iter(wide_runs.tolist())
    for sample, first_bin, _ in placed:
        wide, size = [names for names in sample.bin_factors if next(flags)], len(sample.nominal)
        if not wide:
            templates.append(_Template(sample, slice(0, size), first_bin, sample.factors))
        for row, own in enumerate(zip(*wide, strict=True)):
            templates.append(
                _Template(sample, slice(row, row + 1), first_bin + row, [*sample.factors, *own])
            )
    is_local = ~wide_runs[run]
    return templates, cells[is_local], quantities[is_local]


def _local_factors(
    cells: Array, quantities: Array, cell_bin: Array, count: int
) -> tuple[Array, Array, Array, Array]:
    """Each bin's local factors, which of them each group carries, each cell's group and factors."""
    bin_count = cell_bin.max() + 1
    keys, entry_key = np.unique(cell_bin[cells] * count + quantities, return_inverse=True)
    slot = rank_within(keys // count)
    slots = np.full((bin_count, slot.max(initial=-1) + 1), count)
    slots[keys // count, slot] = keys % count

    carried = np.zeros((len(cell_bin), slots.shape[1]), dtype=bool)
    carried[cells, slot[entry_key]] = True
    order = np.lexsort((*carried.T, cell_bin))
    is_first = np.ones(len(order), dtype=bool)
    is_first[1:] = np.diff(cell_bin[order]).astype(bool) | np.diff(carried[order], axis=0).any(1)
    group = np.empty(len(order), dtype=int)
    group[order] = rank_within(cell_bin[order][is_first])[np.cumsum(is_first) - 1]
    incidence = np.zeros((bin_count, group.max() + 1, slots.shape[1]), dtype=bool)
    incidence[cell_bin, group] = carried

    order = np.argsort(cells, kind="stable")
    rank = rank_within(cells[order])
    cell_locals = np.full((rank.max(initial=-1) + 1, len(cell_bin)), count)
    cell_locals[rank, cells[order]] = quantities[order]
    return slots, incidence, cell_bin * incidence.shape[1] + group, cell_locals


def _layout(shifting: Array, scaling: Array, slots: Array, count: int) -> tuple[Layout, slice]:
    """The layout and the factors' place in it. Shifts come first, and overlap with the factors."""
    shifts, scales = np.zeros((2, count + 1), dtype=bool)
    shifts[shifting], scales[scaling] = True, True
    roles = np.select(
        [shifts & scales, shifts, scales], [_Role.BOTH, _Role.SHIFT, _Role.FACTOR], _Role.NEITHER
    )
    roles[slots] = roles[count] = _Role.LOCAL
    ends = np.cumsum(np.bincount(roles, minlength=len(_Role))).tolist()
    shared = np.argsort(roles, kind="stable")[: ends[_Role.NEITHER]]
    return Layout(count, shared, slots), slice(ends[_Role.SHIFT], ends[_Role.FACTOR])


def _shift_arrays(
    templates: Sequence[_Template],
    template_sizes: Array,
    shifts: _Modifiers,
    layout: Layout,
    nominal: Array,
    cell_group: Array,
    group_count: int,
) -> tuple[ShiftArrays, Array]:
    """The arrays of the shifts, and the quantities to which they give a kink.

    The largest models have 10⁸ entries here, hence the narrow integers and the work in place.
    """
    # In the order of their quantities, the runs of one basis function are one row.
    order = np.argsort(layout.columns[shifts.quantities], kind="stable")
    template, quantity, code = (column[order] for column in shifts)
    column, sizes = layout.columns[quantity], template_sizes[template]
    count, total = int(column[-1]) + 1, int(sizes.sum())
    index_type = np.int32 if 2 * max(total, group_count * count) < 2**31 else np.int64
    cells = _ranges(
        (np.cumsum(template_sizes) - template_sizes)[template].astype(index_type), sizes
    )

    def gathered(side: str) -> Array:
        listed: list[Sequence[float]] = []
        for sample, bins, _, _ in templates:
            whole = getattr(sample.shifts, side)
            is_whole = bins.stop - bins.start == len(sample.nominal)
            listed += whole if is_whole else [numbers[bins] for numbers in whole]
        return _floats(map(listed.__getitem__, order.tolist()), total)

    entries = np.empty(2 * total)
    odd, even = entries[:total], entries[total:]
    odd[:] = gathered("hi")
    even[:] = gathered("lo")
    odd -= even
    odd /= 2
    even -= nominal[cells]
    even += odd
    starts, lopsided = np.cumsum(sizes) - sizes, code == SHIFT_CODES.index("code0")
    if lopsided.any():
        lopsided &= np.logical_or.reduceat(
            np.abs(even) > _SYMMETRIC * np.abs(nominal[cells]), starts
        )

    used = entries != 0
    run_sizes = np.add.reduceat(used, np.concatenate([starts, starts + total]), dtype=index_type)
    cells = np.concatenate([cells[used[:total]], cells[used[total:]]])
    del odd, even
    entries = entries if used.all() else entries[used]
    run_basis = np.concatenate([column, column + count])
    basis_sizes = np.bincount(run_basis, run_sizes, 2 * count).astype(int)
    rows = np.repeat(
        np.concatenate([column, column + group_count * count]).astype(index_type), run_sizes
    )
    rows += (cell_group * count).astype(index_type)[cells]
    acts = run_sizes > 0
    arrays = ShiftArrays(
        codes={
            SHIFT_CODES[number]: np.unique(column[code == number]) for number in np.unique(code)
        },
        count=count,
        run_template=np.tile(template, 2)[acts],
        run_basis=run_basis[acts],
        by_run=linear_map(run_sizes[acts], cells, entries, len(nominal)),
        by_basis=linear_map(basis_sizes, cells, entries, len(nominal)),
        by_group=sparse.coo_array(
            (entries, (rows, cells)), (2 * group_count * count, len(nominal))
        ),
    )
    return arrays, quantity[lopsided]
