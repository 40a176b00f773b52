"""The compiled likelihood of a workspace, with its data."""

import copy
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from profilecov.errors import InputError, naming
from profilecov.fitting.curvature import Roles, invert_at, roles_at
from profilecov.fitting.minimum import Minimum, minimize
from profilecov.fitting.surface import Surface
from profilecov.fitting.threads import numerics
from profilecov.gaussian.arrays import Array, read_only, vector
from profilecov.gaussian.fit import Fit
from profilecov.gaussian.names import positions
from profilecov.histfactory.compiler import Options
from profilecov.histfactory.model import Model
from profilecov.histfactory.nll import Objective, Point
from profilecov.inference.expansion import (
    Expansion,
    Patterns,
    choose_pois,
    describe_priors,
    record_fit,
    require_used,
)
from profilecov.workspaces import documents as sources
from profilecov.workspaces.pyhf_json.parameters import Settings, collect_parameters
from profilecov.workspaces.pyhf_json.patching import Specification, specify
from profilecov.workspaces.pyhf_json.samples import Sample, read_channels

if TYPE_CHECKING:
    from iminuit import Minuit


@contextmanager
def _in_range() -> Iterator[None]:
    try:
        with np.errstate(over="raise", invalid="raise"):
            yield
    except ArithmeticError as error:
        raise InputError(
            "A number is too large or too small to compute with. Correct it."
        ) from error


class Likelihood:
    """A pyhf model compiled to flat arrays, with closed-form derivatives.

    Parameters
    ----------
    source
        A path ("-" for standard input; gzip is fine), a workspace dict, a `pyhf.Workspace`, or a
        `pyhf.Model`, which is taken as it was built and needs `data` or `asimov`.
    data
        Counts in pyhf's order, with or without the auxiliary data. By default the observations.
    measurement
        The measurement's name; by default the first.
    patches
        JSON patches, each a path or a list of operations.
    patchset, patch_name
        A patchset, and which of its patches to apply before `patches`. Its digest is verified.
    asimov
        Use the data expected at the parameters' start values.
    """

    def __init__(
        self,
        source: Any,
        *,
        data: ArrayLike | None = None,
        measurement: str | None = None,
        patches: Any = (),
        patchset: Any = None,
        patch_name: str | None = None,
        asimov: bool = False,
    ) -> None:
        if asimov and data is not None:
            raise InputError("Give either data or asimov, not both.")
        if patch_name is not None and patchset is None:
            raise InputError("patch_name (--patch-name) needs a patchset (--patchset).")
        self.label = sources.source_label(source)
        if hasattr(source, "logpdf"):
            if measurement is not None or patches or patchset is not None:
                raise InputError("A measurement or patch applies to a workspace, not to a Model.")
            if data is None and not asimov:
                raise InputError("A pyhf.Model holds no data. Give data=, or asimov=True.")
            self._adopt(source, data)
            return
        with sources.no_garbage_collection():
            workspace = sources.read_workspace(source)
            patches = sources.read_patches(patches)
            if patchset is not None:
                entries = sources.read_patchset(patchset, workspace)
                patches.insert(0, sources.named_patch(entries, patch_name))
            with naming(self.label):
                self._compile(specify(workspace, measurement, patches), data, asimov, None)

    @classmethod
    def _of(
        cls, specification: Specification, asimov: bool, known: dict[int, Sample]
    ) -> "Likelihood":
        """The likelihood of a specification, some of whose samples were read before."""
        likelihood = cls.__new__(cls)
        likelihood.label = None
        likelihood._compile(specification, None, asimov, known)
        return likelihood

    def _compile(
        self, specification: Specification, data: Any, asimov: bool, known: dict[int, Sample] | None
    ) -> None:
        with _in_range():
            channels = read_channels(specification.channels, known)
            found = collect_parameters(channels, specification.settings)
            self.model = Model.compile(
                channels, found.names, found.slices, found.constraints, Options()
            )
        self.settings, self.poi = found.settings, specification.poi or None
        self._origin: Any = specification
        if data is None and not asimov:
            data = self.model.observed(specification.observations)
        self._set_data(data, found.auxdata)

    def _adopt(self, model: Any, data: Any) -> None:
        from profilecov.workspaces.built_model import compile_built, settings_of

        self.model, self.settings = compile_built(model), settings_of(model)
        self.poi, self._origin = model.config.poi_name, model
        self._set_data(data, np.array(model.config.auxdata, dtype=float))

    def _set_data(self, data: Any, auxdata: Array) -> None:
        """Take the given data, or without any the Asimov data."""
        data = self.expected_data(self.inits) if data is None else data
        self._data = read_only(self.model.checked_data(data, auxdata))
        self.objective = Objective.on(self.model, self._data)

    @property
    def names(self) -> tuple[str, ...]:
        """Every parameter, in pyhf's order."""
        return self.model.names

    @property
    def inits(self) -> Array:
        """Where a fit starts."""
        return self.settings.inits.copy()

    @property
    def bounds(self) -> Array:
        """A row (lower, upper) for each parameter."""
        return np.column_stack([self.settings.lower, self.settings.upper])

    @property
    def fixed(self) -> Array:
        """Whether each parameter is fixed."""
        return self.settings.fixed.copy()

    @property
    def data(self) -> Array:
        """The counts, then the auxiliary data."""
        return self._data

    def with_data(self, data: ArrayLike) -> "Likelihood":
        """The same model on other data, without compiling it again."""
        other = copy.copy(self)
        other._set_data(data, self.objective.auxdata)
        return other

    def detached(self) -> "Likelihood":
        """A copy without the document or pyhf model it came from: small enough to send."""
        other = copy.copy(self)
        other._origin = other.label = None
        return other

    def _at(self, x: ArrayLike, read: Callable[[Point], Any]) -> Any:
        # NaN passes through, as minimisers expect.
        point = np.asarray(x, dtype=float)
        if point.shape != (len(self.names),):
            raise InputError(f"Give {len(self.names)} parameters, not the shape {point.shape}.")
        with numerics():
            return read(Point(self.objective, point))

    def nll(self, x: ArrayLike) -> float:
        """−ln L, constants included: pyhf's −`logpdf`."""
        return self._at(x, lambda point: point.value) + self.objective.constant

    def gradient(self, x: ArrayLike) -> Array:
        """The gradient of −ln L."""
        return self._at(x, lambda point: point.gradient)

    def hessian(self, x: ArrayLike) -> Array:
        """The Hessian of −ln L, over all parameters."""
        return self._at(x, lambda point: point.hessian().dense())

    def expected_data(self, x: ArrayLike) -> Array:
        """The expected counts, then the expected auxiliary data."""
        return self.model.expected_data(vector(x, self.names, "The parameters"))

    def sample(self, x: ArrayLike, rng: np.random.Generator) -> Array:
        """One toy at the parameters x: Poisson counts, then thrown auxiliary data."""
        x = vector(x, self.names, "The parameters")
        means = self.with_data(self.model.expected_data(x)).data[: self.model.bin_count]
        return np.concatenate([rng.poisson(means), self.model.constraints.sample(x, rng)])

    def fit(self, *, fixed: Mapping[str, float] | None = None) -> Fit:
        """The minimum, found by damped Newton steps. `fixed` holds further parameters still."""
        settings = self.settings
        if fixed:
            held = positions(fixed, self.names, "the model")
            settings = settings.fixing(held, vector(fixed, list(fixed), "The fixed values"))
        minimum = self.minimize(settings)
        return self._record(minimum, roles_at(minimum, ()))

    def minimize(self, settings: Settings) -> Minimum:
        """The bare minimum under the given settings, for the layers above."""
        with naming(self.label):
            return minimize(self.objective, settings)

    def _record(self, minimum: Minimum, roles: Roles) -> Fit:
        fit = record_fit(self.names, minimum.nll, minimum.settings, roles)
        return replace(fit, zero_yields=tuple(map(self.objective.describe, minimum.zero_yields)))

    def choose(self, pois: Patterns) -> list[int]:
        """The positions of the parameters of interest."""
        with naming(self.label):
            return choose_pois(pois, self.poi, self.names, self.settings)

    def solve(self, pois: list[int]) -> Expansion:
        """Fit and invert the Hessian, for the layers above."""
        with naming(self.label), numerics():
            minimum = self.minimize(self.settings)
            roles = roles_at(minimum, pois)
            require_used(pois, roles, self.names)
            inverse, model = invert_at(minimum, roles), self.model
            auxdata = self.objective.auxdata
            priors = describe_priors(
                model.constraints, auxdata, roles.x, self.names, roles.varying, model.per_bin
            )
        fit = self._record(minimum, roles)
        return Expansion(fit, self.settings, pois, roles, minimum.hessian, inverse, priors)

    def surface(self) -> Surface:
        """−ln L less its constant, continued to wherever Minuit may step."""
        return Surface.of(self.objective)

    def minuit(self) -> "Minuit":
        """A `Minuit` at the minimum, over the free parameters, ready for MINOS and contours."""
        from profilecov.checking.migrad import seeded_minuit

        return seeded_minuit(self.minimize(self.settings))

    def to_pyhf(self) -> Any:
        """The `pyhf.Model` that this likelihood reproduces."""
        if not isinstance(self._origin, Specification):
            return self._origin
        import pyhf

        spec = {"channels": self._origin.channels, "parameters": self._origin.settings}
        poi = self.poi if self.poi in self.names and "[" not in self.poi else None
        with sources.no_garbage_collection():
            return pyhf.Model(spec, poi_name=poi, validate=False)

    def __repr__(self) -> str:
        return f"<Likelihood of {self.model.bin_count} bins and {len(self.names)} parameters>"
