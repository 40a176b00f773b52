"""A compiled model: rates, constraints, and the names by which messages refer to their parts."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np

from profilecov.errors import InputError, suggestion
from profilecov.gaussian.arrays import Array
from profilecov.histfactory.compiler import Options, compile_rates
from profilecov.histfactory.constraints import Constraints
from profilecov.histfactory.rates import Rates, Yields
from profilecov.workspaces.pyhf_json.samples import BIN_ERROR_TYPES, Channels

# Asimov data made at a yield pressed against zero can lie this far below it.
_ROUNDED_TO_ZERO = 1e-9


@dataclass(frozen=True, eq=False)
class Model:
    """The likelihood of any data, as arrays. It refers to neither a document nor a pyhf model.

    `channels` holds each channel's bins, `samples` each channel's sample names, and `per_bin`
    marks the staterror and shapesys parameters.
    """

    names: tuple[str, ...]
    channels: Mapping[str, range]
    samples: Mapping[str, tuple[str, ...]]
    per_bin: Array
    rates: Rates
    constraints: Constraints

    @classmethod
    def compile(
        cls,
        channels: Channels,
        names: tuple[str, ...],
        slices: Mapping[str, slice],
        constraints: Constraints,
        options: Options,
    ) -> "Model":
        """Compile the channels, given the parameters of each modifier name."""
        per_bin = np.zeros(len(names), dtype=bool)
        for _, sample in channels:
            for name in chain.from_iterable(sample.names[kind] for kind in BIN_ERROR_TYPES):
                per_bin[slices[name]] = True
        coupled = [index for block in constraints.blocks for index in block.parameters.tolist()]
        return cls(
            names,
            {c.name: range(c.start, c.start + c.size) for c in channels.channels},
            {c.name: tuple(sample.name for sample in c.samples) for c in channels.channels},
            per_bin,
            compile_rates(channels, slices, coupled, options),
            constraints,
        )

    @property
    def bin_count(self) -> int:
        """The number of bins in all channels together."""
        return len(self.rates.incidence)

    @cached_property
    def widths(self) -> Array:
        """Each parameter's prior width; inf if it has no constraint."""
        return self.constraints.widths(len(self.names))

    @cached_property
    def rate_sizes(self) -> Array:
        """The natural size of each Poisson term's rate: those of the bins, then of constraints."""
        sizes = np.bincount(self.rates.cell_bin, np.abs(self.rates.nominal))
        return np.concatenate([np.where(sizes > 0, sizes, 1.0), self.constraints.poisson.scales])

    def describe(self, position: int) -> str:
        """The bin or constraint that a position in the data belongs to."""
        for name, bins in self.channels.items():
            if position in bins:
                return f"channel '{name}', bin {position - bins.start}"
        parameter = self.constraints.measured[position - self.bin_count]
        return f"the constraint of '{self.names[parameter]}'"

    def expected_data(self, x: Array) -> Array:
        """The mean of the data: bins, then auxiliary data."""
        return np.concatenate([Yields(self.rates, x).total, self.constraints.expected(x)])

    def observed(self, by_channel: Mapping[str, Sequence[float]]) -> list[float]:
        """The counts of each channel, joined in the model's order."""
        counts: list[float] = []
        for name, bins in self.channels.items():
            if name not in by_channel:
                raise InputError(
                    f"Channel '{name}' has no observation. Add one. {suggestion(name, by_channel)}"
                )
            if len(by_channel[name]) != len(bins):
                raise InputError(
                    f"The observation of channel '{name}' has length {len(by_channel[name])}, but "
                    f"its samples have length {len(bins)}. Give one count per bin."
                )
            counts += list(by_channel[name])
        return counts

    def checked_data(self, given: Any, auxdata: Array) -> Array:
        """Data with auxiliary data: the given ones if it has them, else `auxdata`."""
        try:
            data = np.array(given, dtype=float)
        except (TypeError, ValueError, OverflowError) as error:
            raise InputError("The data must be a flat list of numbers.") from error
        if data.shape == (self.bin_count,):
            data = np.concatenate([data, auxdata])
        length = self.bin_count + len(self.constraints.measured)
        if data.shape != (length,):
            raise InputError(
                f"The data have the wrong length, {data.shape}. Give {self.bin_count} counts, or "
                f"{length} numbers with the auxiliary data."
            )
        is_count = np.arange(length) < self.bin_count
        is_count[self.bin_count + self.constraints.poisson.data] = True
        if (wrong := ~np.isfinite(data) | (is_count & (data < -_ROUNDED_TO_ZERO))).any():
            raise InputError(
                f"The datum for {self.describe(int(wrong.argmax()))} is "
                f"{str(data[wrong][0]).replace('nan', 'NaN')}. Data must be finite, and counts "
                "cannot be negative."
            )
        data[is_count & (data < 1e-30)] = 0.0
        return data
