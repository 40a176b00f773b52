"""A binned model as plain typed data: what every reader makes, and all that the compiler takes.

A *quantity* is a parameter, or the output of `Functions` of parameters. Quantities are referred to
by name. A sample's yield in a bin is

    (nominal + its shifts) × its scalings × its factors × that bin's entry of each bin factor.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Literal, NamedTuple, Protocol, TypeAlias

from profilecov.arrays import Array
from profilecov.fitting.settings import Settings
from profilecov.provenance.record import Provenance

# pyhf's codes. Below −1, code2 is α (b − 2a) in pyhf 0.7 and later (α + 1)(b − 2a).
ShiftCode: TypeAlias = Literal["code0", "code2", "code2-offset", "code4p"]
ScalingCode: TypeAlias = Literal["code1", "code4"]


class Normal(NamedTuple):
    """The constraint N(datum | quantity, width)."""

    datum: float
    width: float


class Poisson(NamedTuple):
    """The constraint Poisson(datum | quantity × scale)."""

    datum: float
    scale: float


class Datum(NamedTuple):
    """An auxiliary datum with no term of its own. A `MultivariateNormal` may use it."""

    datum: float


Constraint: TypeAlias = Normal | Poisson | Datum


class Parameter(NamedTuple):
    """A parameter. `per_bin` marks a bin's own uncertainty, whose name says nothing about it."""

    name: str
    init: float
    lower: float
    upper: float
    fixed: bool = False
    constraint: Constraint | None = None
    per_bin: bool = False


class MultivariateNormal(NamedTuple):
    """The constraint N(data | quantities, L Lᵀ), on quantities that each have a `Datum`."""

    label: str
    quantities: Sequence[str]
    cholesky: Array


class Functions(Protocol):
    """Quantities, called `names`, that are smooth functions of the parameters called `inputs`."""

    @property
    def names(self) -> tuple[str, ...]: ...

    @property
    def inputs(self) -> tuple[str, ...]: ...

    def values(self, x: Array) -> Array:
        """f by name and point, for x by input and point. NaN where it is not defined."""

    def slopes(self, x: Array, weights: Array) -> Array:
        """Σ_k w_k ∂f_k/∂x by input and point, for weights by name and point."""

    def curvature(self, x: Array, weights: Array) -> Array:
        """Σ_k w_k ∂²f_k/∂x∂x at one point, whose x and weights are vectors."""


class Shifts(NamedTuple):
    """A sample's additive modifiers (histosys), as columns. `hi` and `lo` hold whole templates."""

    quantities: Sequence[str] = ()
    hi: Sequence[Sequence[float]] = ()
    lo: Sequence[Sequence[float]] = ()
    codes: Sequence[ShiftCode] = ()


class Scalings(NamedTuple):
    """A sample's interpolated factors (normsys), as columns. `hi` and `lo` must be positive."""

    quantities: Sequence[str] = ()
    hi: Sequence[float] = ()
    lo: Sequence[float] = ()
    codes: Sequence[ScalingCode] = ()


class Sample(NamedTuple):
    """One sample of one channel. Any quantity may appear in it more than once.

    Each of `factors` multiplies every bin. Each of `bin_factors` names a quantity for each bin.
    If `clipped`, nominal + shifts is raised to zero before any factor applies.
    """

    name: str
    nominal: Sequence[float]
    shifts: Shifts = Shifts()
    scalings: Scalings = Scalings()
    factors: Sequence[str] = ()
    bin_factors: Sequence[Sequence[str]] = ()
    clipped: bool = False


class Channel(NamedTuple):
    """Samples of one length, and the counts that were observed, if they are known."""

    name: str
    samples: Sequence[Sample]
    observed: Sequence[float] | None = None


class Asimov(NamedTuple):
    """The parameters at which Asimov data are expected, if known.

    A user has set those that are `chosen` for these data, and the start of those `started`.
    """

    values: Mapping[str, float] | None = None
    chosen: frozenset[str] = frozenset()
    started: frozenset[str] = frozenset()


@dataclass(frozen=True, eq=False)
class Description:
    """A whole model. Its data are the channels' bins in order, then the auxiliary data.

    Attributes
    ----------
    pois
        The names of the default parameters of interest.
    functions, function_constraints
        Derived quantities, and by name the constraints on any of them.
    auxdata_order
        Every quantity that has a constraint, in the order of the auxiliary data. By default the
        parameters come in their own order, followed by `function_constraints`.
    sample_floor, bin_floor
        pyhf's floors under each sample's yield and under their sum.
    origin
        What the constraints contain, if some come from earlier measurements.
    asimov
        What is known of the observations, if they are Asimov data.
    """

    channels: Sequence[Channel]
    parameters: Sequence[Parameter]
    pois: tuple[str, ...] = ()
    functions: Sequence[Functions] = ()
    function_constraints: Mapping[str, Constraint] = field(default_factory=dict)
    multivariate: Sequence[MultivariateNormal] = ()
    auxdata_order: Sequence[str] | None = None
    sample_floor: float | None = None
    bin_floor: float | None = None
    origin: Provenance = field(default_factory=Provenance)
    asimov: Asimov | None = None
    started: frozenset[str] = frozenset()

    @property
    def constraints(self) -> dict[str, Constraint]:
        """The constraint of each quantity that has one, in the order of the auxiliary data."""
        given = {p.name: p.constraint for p in self.parameters if p.constraint is not None}
        given.update(self.function_constraints)
        return given if self.auxdata_order is None else {n: given[n] for n in self.auxdata_order}

    def with_data(self, data: Sequence[float]) -> "Description":
        """The same model, with these counts and auxiliary data as its observations."""
        left = iter(data)
        channels = [
            channel._replace(observed=list(islice(left, len(channel.samples[0].nominal))))
            for channel in self.channels
        ]
        new = {name: old._replace(datum=next(left)) for name, old in self.constraints.items()}
        return replace(
            self,
            channels=channels,
            parameters=[p._replace(constraint=new.get(p.name)) for p in self.parameters],
            function_constraints={name: new[name] for name in self.function_constraints},
        )

    def with_settings(self, settings: Settings) -> "Description":
        """The same model with other starts, bounds and fixed parameters."""
        rows = zip(
            self.parameters, *(each.tolist() for each in vars(settings).values()), strict=True
        )
        parameters = [
            Parameter(old.name, init, lower, upper, fixed, old.constraint, old.per_bin)
            for old, init, lower, upper, fixed in rows
        ]
        return replace(self, parameters=parameters)

    def with_own_numbers(self) -> "Description":
        """A copy that shares no list with its document, which a caller may go on to edit."""

        def copied(sample: Sample) -> Sample:
            quantities, hi, lo, codes = sample.shifts
            shifts = Shifts(quantities, list(map(tuple, hi)), list(map(tuple, lo)), codes)
            return sample._replace(nominal=tuple(sample.nominal), shifts=shifts)

        channels = [
            each._replace(samples=list(map(copied, each.samples))) for each in self.channels
        ]
        return replace(self, channels=channels)
