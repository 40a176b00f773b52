"""A compiled model: rates, constraints, and the names by which messages refer to their parts."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from profilecov.arrays import Array
from profilecov.errors import InputError, listing
from profilecov.fitting.settings import Settings
from profilecov.histfactory.compiler import compile_rates
from profilecov.histfactory.constraints import Constraints, compile_constraints
from profilecov.histfactory.derived import Copies, Derived, Link
from profilecov.histfactory.description import Description
from profilecov.histfactory.formulas.functions import Formulas
from profilecov.histfactory.rates import Rates, Yields

# Asimov data made at a yield pressed against zero can lie this far below it.
_ROUNDED_TO_ZERO = 1e-9
# A factor at zero is taken at `TINY`, which leaves Asimov counts below this in place of zeros.
_NO_COUNT = 1e-30


@dataclass(frozen=True, eq=False)
class Model:
    """The likelihood of any data, as arrays. It refers to neither a document nor a pyhf model.

    Attributes
    ----------
    quantities
        The names of the parameters, followed by those of the derived quantities.
    channels, samples
        Each channel's bins, and the names of its samples.
    per_bin, kinked
        Which parameters are a bin's own uncertainty, and which have a kink at zero.
    auxdata
        The auxiliary data that the model came with.
    """

    quantities: tuple[str, ...]
    channels: Mapping[str, range]
    samples: Mapping[str, tuple[str, ...]]
    per_bin: Array
    kinked: Array
    rates: Rates
    derived: Derived
    constraints: Constraints
    auxdata: Array

    @classmethod
    def compile(cls, description: Description) -> "Model":
        """Lay a description out as arrays."""
        parameters, functions = description.parameters, list(description.functions)
        names = [*(p.name for p in parameters), *(name for f in functions for name in f.names)]
        index = {name: position for position, name in enumerate(names)}
        if len(index) < len(names):
            repeated = [name for name, times in Counter(names).items() if times > 1]
            raise InputError(f"{listing(repeated)} names two parameters. Rename one.")
        coupled = {name for f in functions for name in (*f.inputs, *f.names)}
        coupled.update(name for term in description.multivariate for name in term.quantities)
        rates, kinked, copies = compile_rates(description, index, coupled)

        def positions(listed: Iterable[str]) -> Array:
            return np.array([index[name] for name in listed], dtype=int)

        kinked[positions(name for f in functions for name in getattr(f, "kinked", ()))] = True
        links = [Link(f, positions(f.inputs), positions(f.names)) for f in functions]
        if copies:
            inputs, sources = np.unique(copies, return_inverse=True)
            again = Copies(
                tuple(names[i] for i in copies), tuple(names[i] for i in inputs), tuple(sources)
            )
            links.append(Link(again, inputs, len(names) + np.arange(len(copies))))
        sizes = [len(channel.samples[0].nominal) for channel in description.channels]
        ends = pairwise(accumulate(sizes, initial=0))
        return cls(
            tuple(names),
            {c.name: range(*bins) for c, bins in zip(description.channels, ends, strict=True)},
            {c.name: tuple(sample.name for sample in c.samples) for c in description.channels},
            np.array([parameter.per_bin for parameter in parameters], dtype=bool),
            kinked[: len(parameters)],
            rates,
            Derived(len(parameters), rates.layout, tuple(links)),
            *compile_constraints(description, index),
        )

    @cached_property
    def names(self) -> tuple[str, ...]:
        """The names of the parameters."""
        return self.quantities[: self.derived.parameter_count]

    @property
    def bin_count(self) -> int:
        """The number of bins in all channels together."""
        return len(self.rates.incidence)

    @cached_property
    def formulas(self) -> Link | None:
        """The formulas, if there are any. They are all in one link, whose inputs are parameters."""
        return next((k for k in self.derived.links if isinstance(k.functions, Formulas)), None)

    @cached_property
    def has_other_kinks(self) -> bool:
        """Whether a clipped sample or a formula can have a kink that `kinked` does not mark."""
        in_formulas = any(getattr(k.functions, "has_other_kinks", 0) for k in self.derived.links)
        return self.rates.smooth and (in_formulas or self.rates.clipped is not None)

    def confined(self, settings: Settings) -> Settings:
        """`settings`, without the values at which a root in a formula has none."""
        if (link := self.formulas) is None:
            return settings
        domain = np.tile([-np.inf, np.inf], (len(self.names), 1))
        domain[link.inputs] = link.functions.domain  # type: ignore[attr-defined]
        lower, upper = settings.lower.clip(*domain.T), settings.upper.clip(*domain.T)
        return replace(settings, lower=lower, upper=upper)

    @cached_property
    def widths(self) -> Array:
        """Each parameter's prior width; inf if it has no constraint."""
        return self.constraints.widths(len(self.quantities))[: len(self.names)]

    @cached_property
    def free_factors(self) -> Array:
        """The parameters without a prior that multiply whole samples."""
        factors = self.rates.layout.shared[self.rates.factor_columns]
        factors = factors[factors < len(self.names)]
        return factors[np.isinf(self.widths[factors])]

    @cached_property
    def precisions(self) -> Array:
        """1/σ² of each quantity's independent normal constraint, else zero, as a column."""
        precisions, normal = np.zeros((self.rates.layout.count, 1)), self.constraints.normal
        precisions[normal.parameters, 0] = normal.scales**-2.0
        return precisions

    @cached_property
    def rate_sizes(self) -> Array:
        """The natural size of each Poisson term's rate: those of the bins, then of constraints."""
        sizes = np.bincount(self.rates.cell_bin, np.abs(self.rates.nominal[:, 0]))
        sizes = np.concatenate([np.where(sizes > 0, sizes, 1.0), self.constraints.poisson.scales])
        return sizes[:, None]

    @cached_property
    def nominal_yields(self) -> list[Array]:
        """For each channel, the nominal yields by sample and bin."""
        sizes = [len(bins) * len(self.samples[name]) for name, bins in self.channels.items()]
        parts = np.split(self.rates.nominal, np.cumsum(sizes)[:-1])
        return [
            part.reshape(-1, len(bins))
            for part, bins in zip(parts, self.channels.values(), strict=True)
        ]

    def describe(self, position: int) -> str:
        """The bin or constraint that a position in the data belongs to."""
        for name, bins in self.channels.items():
            if position in bins:
                return f"channel '{name}', bin {position - bins.start}"
        parameter = self.constraints.measured[position - self.bin_count]
        return f"the constraint of '{self.quantities[parameter]}'"

    def expected_data(self, x: Array) -> Array:
        """The mean of the data: bins, then auxiliary data."""
        quantities = self.derived.extend(x[:, None])
        counts = Yields(self.rates, quantities).total[:, 0]
        return np.concatenate([counts, self.constraints.expected(quantities[:, 0])])

    def linearized(self, x: Array, bins: Array, cells: Array | None = None) -> tuple[Array, Array]:
        """The yields ν of some bins, optionally from some cells only, and ∂ν/∂x."""
        quantities = self.derived.extend(x[:, None])
        yields = Yields(self.rates, quantities, cells)
        return yields.total[bins, 0], self.derived.chain(quantities, yields.jacobian(bins))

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
        data[is_count & (data < _NO_COUNT)] = 0.0
        return data
