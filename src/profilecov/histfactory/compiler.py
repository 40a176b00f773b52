"""Lays a model's samples and modifiers out as the flat arrays of `Rates`."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from itertools import chain
from operator import itemgetter

import numpy as np
from scipy import sparse

from profilecov.errors import InputError, require_memory
from profilecov.fitting.hessian import Layout
from profilecov.gaussian.arrays import Array
from profilecov.histfactory.interpolation import Factors
from profilecov.histfactory.rates import Rates, Shifts
from profilecov.workspaces.pyhf_json.samples import PER_BIN_TYPES, Channel, Channels, Sample, place

# Up and down variations that differ by less are symmetric: their kink is only rounding.
_SYMMETRIC = 1e-12


@dataclass(frozen=True)
class Options:
    """What a `pyhf.Model` can be built with; the defaults are pyhf's."""

    histosys_code: str = "code4p"
    normsys_code: str = "code4"
    sample_floor: float | None = None
    bin_floor: float | None = None


@dataclass
class _Blocks:
    """Runs of cells that share their factors, with what each of them carries."""

    samples: list[tuple[Channel, Sample]] = field(default_factory=list)
    bins: list[slice] = field(default_factory=list)
    plain: list[list[int]] = field(default_factory=list)
    # For each local modifier: its first cell, its first parameter and its number of bins.
    local: list[tuple[int, int, int]] = field(default_factory=list)

    def gather(self, kind: str, key: str) -> Iterable[Iterable[float]]:
        """The per-bin numbers under `key` of each modifier of a type, block by block."""
        for (channel, sample), bins in zip(self.samples, self.bins, strict=True):
            numbers = map(itemgetter(key), sample.data[kind])
            whole = bins.stop - bins.start == channel.size
            yield chain.from_iterable(numbers if whole else map(itemgetter(bins), numbers))

    def modifiers(self, kind: str, first_parameter: Mapping[str, int]) -> tuple[Array, Array]:
        """The block and the parameter of each modifier of a type."""
        names = [sample.names[kind] for _, sample in self.samples]
        parameters = np.fromiter(map(first_parameter.__getitem__, chain.from_iterable(names)), int)
        return np.repeat(np.arange(len(names)), list(map(len, names))), parameters


def compile_rates(
    channels: Channels, slices: Mapping[str, slice], coupled: Iterable[int], options: Options
) -> Rates:
    """Compile the channels. `coupled` parameters share a constraint, so none of them is local."""
    count = max(part.stop for part in slices.values())
    first_parameter = {name: part.start for name, part in slices.items()}
    blocks = _find_blocks(channels, slices, set(coupled))
    sizes = np.array([bins.stop - bins.start for bins in blocks.bins])
    pairs = list(zip(blocks.samples, blocks.bins, strict=True))
    first_bins = np.array([channel.start + bins.start for (channel, _), bins in pairs])
    cell_bin = _ranges(first_bins, sizes)
    nominal = _floats(sample.nominal[bins] for (_, sample), bins in pairs)
    slots, incidence, cell_group = _local_factors(blocks, cell_bin, channels.bin_count, count)

    shift_block, shift_parameter = blocks.modifiers("histosys", first_parameter)
    role = np.ones(count + 1, dtype=int)
    role[shift_parameter], role[slots], role[count] = 0, 2, 2
    shared = np.argsort(role, kind="stable")[: np.count_nonzero(role < 2)]
    column_of = np.zeros(count, dtype=int)
    column_of[shared] = np.arange(len(shared))
    group_count = incidence.shape[0] * incidence.shape[1]
    require_memory(
        4 * len(shared) * (len(shared) + group_count + len(sizes)) + 6 * sizes[shift_block].sum(),
        f"Fitting {len(shared)} parameters that act across {channels.bin_count} bins",
        "Prune small systematics or merge bins.",
    )

    kinked = np.zeros(count, dtype=bool)
    shift_columns = column_of[shift_parameter]
    shifts, lopsided = _shifts(
        blocks, sizes, shift_block, shift_columns, nominal, cell_group, group_count, options
    )
    kinked[shift_parameter[lopsided]] = True
    factors, factor_block = _factors(blocks, first_parameter, options.normsys_code)
    if options.normsys_code == "code1":
        lopsided = np.abs(factors.log_hi + factors.log_lo) > _SYMMETRIC
        kinked[factors.parameters[: len(lopsided)][lopsided]] = True

    sample_count = len({sample.name for _, sample in channels})
    return Rates(
        layout=Layout(count, shared, slots),
        nominal=nominal,
        cell_bin=cell_bin,
        cell_block=np.repeat(np.arange(len(sizes)), sizes),
        cell_group=cell_group,
        block_count=len(sizes),
        shifts=shifts,
        factors=factors,
        factor_block=factor_block,
        factor_column=column_of[factors.parameters],
        incidence=incidence,
        kinked=kinked,
        sample_floor=options.sample_floor,
        bin_floor=options.bin_floor,
        absent_samples=sample_count - np.bincount(cell_bin),
    )


def _floats(rows: Iterable[Iterable[float]], count: int = -1) -> Array:
    return np.fromiter(chain.from_iterable(rows), float, count)


def _ranges(starts: Array, sizes: Array) -> Array:
    """The ranges from each start, joined, in the integer type of `starts`."""
    offsets = (starts - (np.cumsum(sizes) - sizes)).astype(starts.dtype)
    joined = np.repeat(offsets, sizes)
    joined += np.arange(len(joined), dtype=starts.dtype)
    return joined


def _find_blocks(channels: Channels, slices: Mapping[str, slice], coupled: set[int]) -> _Blocks:
    """One block per sample, or one per cell where a per-bin factor also acts in other bins."""
    spanned: dict[str, set[str]] = {}
    for channel, sample in channels:
        for name in sample.names["shapefactor"]:
            spanned.setdefault(name, set()).add(channel.name)

    blocks, cell = _Blocks(), 0
    staterror_start: dict[tuple[str, str], int] = {}
    staterror_used: dict[str, int] = {}
    for channel, sample in channels:
        plain = [slices[name].start for name in sample.names["lumi"] + sample.names["normfactor"]]
        wide = []
        for kind in PER_BIN_TYPES:
            for name in sample.names[kind]:
                first, stop = slices[name].start, slices[name].stop
                if kind == "staterror":
                    # Shared between channels, it has parameters of its own in each.
                    if (name, channel.name) not in staterror_start:
                        staterror_start[name, channel.name] = staterror_used.get(name, first)
                        staterror_used[name] = staterror_start[name, channel.name] + channel.size
                    first = staterror_start[name, channel.name]
                if first + channel.size > stop:
                    raise InputError(
                        f"{place(channel.name, sample.name, name)} has {channel.size} bins, but "
                        f"{stop - first} parameters from an earlier channel; pyhf would scale the "
                        "other bins by an unrelated parameter. Give it its own name."
                    )
                is_coupled = coupled and not coupled.isdisjoint(range(first, stop))
                if is_coupled or len(spanned.get(name, ())) > 1:
                    wide.append(first)
                else:
                    blocks.local.append((cell, first, channel.size))
        for index in range(channel.size if wide else 1):
            blocks.samples.append((channel, sample))
            blocks.bins.append(slice(index, index + 1 if wide else channel.size))
            blocks.plain.append(plain + [first + index for first in wide])
        cell += channel.size
    return blocks


def _rank_within(bins: Array) -> Array:
    """How many earlier entries of a sorted array have the same value."""
    return np.arange(len(bins)) - np.searchsorted(bins, bins)


def _local_factors(
    blocks: _Blocks, cell_bin: Array, bin_count: int, count: int
) -> tuple[Array, Array, Array]:
    """Each bin's local parameters, which of them each group carries, and each cell's group."""
    first_cells, first_parameters, sizes = np.array(blocks.local, dtype=int).reshape(-1, 3).T
    cells, parameters = _ranges(first_cells, sizes), _ranges(first_parameters, sizes)
    keys, entry_key = np.unique(cell_bin[cells] * count + parameters, return_inverse=True)
    slot = _rank_within(keys // count)
    slots = np.full((bin_count, slot.max(initial=-1) + 1), count)
    slots[keys // count, slot] = keys % count

    carried = np.zeros((len(cell_bin), slots.shape[1]), dtype=bool)
    carried[cells, slot[entry_key]] = True
    order = np.lexsort((*carried.T, cell_bin))
    is_first = np.ones(len(order), dtype=bool)
    is_first[1:] = np.diff(cell_bin[order]).astype(bool) | np.diff(carried[order], axis=0).any(1)
    group = np.empty(len(order), dtype=int)
    group[order] = _rank_within(cell_bin[order][is_first])[np.cumsum(is_first) - 1]
    incidence = np.zeros((bin_count, group.max() + 1, slots.shape[1]), dtype=bool)
    incidence[cell_bin, group] = carried
    return slots, incidence, cell_bin * incidence.shape[1] + group


def _shifts(
    blocks: _Blocks,
    block_sizes: Array,
    block: Array,
    column: Array,
    nominal: Array,
    cell_group: Array,
    group_count: int,
    options: Options,
) -> tuple[Shifts, Array]:
    """The histosys arrays, and which of the modifiers have a kink.

    The largest models have 10⁸ entries here, hence the narrow integers and the work in place.
    """
    count, sizes = int(column.max(initial=-1)) + 1, block_sizes[block]
    total = int(sizes.sum())
    index_type = np.int32 if 2 * max(total, group_count * count) < 2**31 else np.int64
    first_cells = (np.cumsum(block_sizes) - block_sizes)[block].astype(index_type)
    cells, starts = _ranges(first_cells, sizes), np.cumsum(sizes) - sizes

    entries = np.empty(2 * total)
    odd, even = entries[:total], entries[total:]
    odd[:] = _floats(blocks.gather("histosys", "hi_data"), total)
    even[:] = _floats(blocks.gather("histosys", "lo_data"), total)
    odd -= even
    odd /= 2
    even -= nominal[cells]
    even += odd
    lopsided = np.zeros(len(block), dtype=bool)
    if options.histosys_code == "code0" and total:
        lopsided = np.logical_or.reduceat(
            np.abs(even) > _SYMMETRIC * np.abs(nominal[cells]), starts
        )

    run_basis = np.concatenate([column, column + count])
    pointers = np.concatenate([starts, starts + total, [2 * total]]).astype(index_type)
    by_run = sparse.csr_array(
        (entries, np.tile(cells, 2), pointers), (len(run_basis), len(nominal))
    )
    del cells
    by_run.eliminate_zeros()
    first_rows = np.concatenate([column, column + group_count * count]).astype(index_type)
    rows = np.repeat(first_rows, np.diff(by_run.indptr))
    rows += (cell_group * count).astype(index_type)[by_run.indices]
    shape = (max(2 * group_count * count, 1), len(nominal))
    by_group = sparse.coo_array((by_run.data, (rows, by_run.indices)), shape)
    run_block = np.tile(block, 2)
    shifts = Shifts(options.histosys_code, count, run_block, run_basis, by_run, by_run.T, by_group)
    return shifts, lopsided


def _factors(
    blocks: _Blocks, first_parameter: Mapping[str, int], code: str
) -> tuple[Factors, Array]:
    """The normsys that do something and the plain factors, with the block of each."""
    block, parameters = blocks.modifiers("normsys", first_parameter)
    data = list(chain.from_iterable(sample.data["normsys"] for _, sample in blocks.samples))
    hi, lo = (np.fromiter(map(itemgetter(key), data), float, len(data)) for key in ("hi", "lo"))
    if (wrong := ~((hi > 0) & (lo > 0))).any():
        index = wrong.argmax()
        channel, sample = blocks.samples[block[index]]
        name = sample.names["normsys"][index - np.searchsorted(block, block[index])]
        raise InputError(
            f"{place(channel.name, sample.name, name)} has hi = {hi[index]:g} and lo = "
            f"{lo[index]:g}, but a normsys is interpolated in their logarithms. Make both "
            "positive, or use a histosys."
        )
    acts = (hi != 1) | (lo != 1)
    plain = np.fromiter(chain.from_iterable(blocks.plain), int)
    plain_block = np.repeat(np.arange(len(blocks.plain)), list(map(len, blocks.plain)))
    factors = Factors.build(parameters[acts], hi[acts], lo[acts], plain, code)
    return factors, np.concatenate([block[acts], plain_block])
