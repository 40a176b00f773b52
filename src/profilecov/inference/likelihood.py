"""The compiled likelihood of a workspace, with its data."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from profilecov.errors import InputError, naming
from profilecov.fitting.threads import numerics
from profilecov.gaussian.arrays import Array, read_only, vector
from profilecov.gaussian.fit import Fit
from profilecov.gaussian.names import positions
from profilecov.histfactory.nll import NllPoint
from profilecov.inference.compiled import CompiledLikelihood, in_range
from profilecov.workspaces import documents
from profilecov.workspaces.pyhf_json.describing import describe
from profilecov.workspaces.pyhf_json.patching import Specification, specify
from profilecov.workspaces.pyhf_json.samples import Sample

if TYPE_CHECKING:
    from iminuit import Minuit


def compile_specification(
    specification: Specification,
    data: Any = None,
    asimov: bool = False,
    label: str | None = None,
    known: dict[int, Sample] | None = None,
) -> CompiledLikelihood:
    """The likelihood of a patched workspace, some of whose samples may have been read before."""
    with in_range():
        description = describe(specification, known, observed=data is None and not asimov)
    is_scalar = any(
        p.name == specification.poi and "[" not in p.name for p in description.parameters
    )
    builder = partial(_pyhf_model, specification, specification.poi if is_scalar else None)
    return CompiledLikelihood.from_description(
        description, data, asimov=asimov, label=label, pyhf_model=builder
    )


def _pyhf_model(specification: Specification, poi: str | None) -> Any:
    import pyhf

    spec = {"channels": specification.channels, "parameters": specification.settings}
    with documents.no_garbage_collection():
        return pyhf.Model(spec, poi_name=poi, validate=False)


def compile_model(model: Any, data: Any = None) -> CompiledLikelihood:
    """The likelihood of a `pyhf.Model` on the given data, or without any on its Asimov data."""
    from profilecov.workspaces.built_model import compile_built, settings_of

    compiled, settings, poi = compile_built(model), settings_of(model), model.config.poi_name
    data = compiled.expected_data(settings.inits) if data is None else data
    data = read_only(compiled.checked_data(data, np.array(model.config.auxdata, dtype=float)))
    return CompiledLikelihood(compiled, data, settings, (poi,) * bool(poi), None, lambda: model)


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
        label = documents.source_label(source)
        if hasattr(source, "logpdf"):
            if measurement is not None or patches or patchset is not None:
                raise InputError("A measurement or patch applies to a workspace, not to a Model.")
            if data is None and not asimov:
                raise InputError("A pyhf.Model holds no data. Give data=, or asimov=True.")
            self._compiled = compile_model(source, data)
            return
        with documents.no_garbage_collection():
            workspace = documents.read_workspace(source)
            patches = documents.read_patches(patches)
            if patchset is not None:
                entries = documents.read_patchset(patchset, workspace)
                patches.insert(0, documents.named_patch(entries, patch_name))
            with naming(label):
                specification = specify(workspace, measurement, patches)
                self._compiled = compile_specification(specification, data, asimov, label)

    @property
    def names(self) -> tuple[str, ...]:
        """Every parameter, in pyhf's order."""
        return self._compiled.names

    @property
    def poi(self) -> str | None:
        """The measurement's parameter of interest, or its first."""
        return next(iter(self._compiled.pois), None)

    @property
    def channels(self) -> dict[str, range]:
        """The positions of each channel's bins in the data."""
        return dict(self._compiled.model.channels)

    @property
    def inits(self) -> Array:
        """Where a fit starts."""
        return self._compiled.settings.inits.copy()

    @property
    def bounds(self) -> Array:
        """A row (lower, upper) for each parameter."""
        return np.column_stack([self._compiled.settings.lower, self._compiled.settings.upper])

    @property
    def fixed(self) -> Array:
        """Whether each parameter is fixed."""
        return self._compiled.settings.fixed.copy()

    @property
    def data(self) -> Array:
        """The counts, then the auxiliary data."""
        return self._compiled.data

    def with_data(self, data: ArrayLike) -> "Likelihood":
        """The same model on other data, without compiling it again."""
        return public(self._compiled.with_data(data))

    def _at(self, x: ArrayLike, read: Callable[[NllPoint], Any]) -> Any:
        # NaN passes through, as minimisers expect.
        point = np.asarray(x, dtype=float)
        if point.shape != (len(self.names),):
            raise InputError(f"Give {len(self.names)} parameters, not the shape {point.shape}.")
        with numerics():
            return read(self._compiled.objective.exact.at(point))

    def nll(self, x: ArrayLike) -> float:
        """−ln L, constants included: pyhf's −`logpdf`."""
        return self._at(x, lambda point: point.value + float(point.objective.constant[0]))

    def gradient(self, x: ArrayLike) -> Array:
        """The gradient of −ln L."""
        return self._at(x, lambda point: point.gradient)

    def hessian(self, x: ArrayLike) -> Array:
        """The Hessian of −ln L, over all parameters."""
        return self._at(x, lambda point: point.hessian().dense())

    def expected_data(self, x: ArrayLike) -> Array:
        """The expected counts, then the expected auxiliary data."""
        return self._compiled.model.expected_data(vector(x, self.names, "The parameters"))

    def sample(self, x: ArrayLike, rng: np.random.Generator) -> Array:
        """One toy at the parameters x: Poisson counts, then thrown auxiliary data."""
        return self._compiled.sample(vector(x, self.names, "The parameters"), rng, 1)[0]

    def fit(self, *, fixed: Mapping[str, float] | None = None) -> Fit:
        """The minimum, found by damped Newton steps. `fixed` holds further parameters still."""
        settings = self._compiled.settings
        if fixed:
            held = positions(fixed, self.names, "the model")
            settings = settings.fixing(held, vector(fixed, list(fixed), "The fixed values"))
        return self._compiled.record(self._compiled.minimize(settings))

    def minuit(self) -> "Minuit":
        """A `Minuit` at the minimum, over the free parameters, ready for MINOS and contours."""
        from profilecov.inference.minuit import seeded_minuit

        return seeded_minuit(self._compiled, self._compiled.minimize())

    def to_pyhf(self) -> Any:
        """The `pyhf.Model` that this likelihood reproduces."""
        if self._compiled.pyhf_model is None:
            raise InputError("pyhf cannot express this likelihood.")
        return self._compiled.pyhf_model()

    def __repr__(self) -> str:
        bins = self._compiled.model.bin_count
        return f"<Likelihood of {bins} bins and {len(self.names)} parameters>"


def public(compiled: CompiledLikelihood) -> Likelihood:
    """The face that users see of a compiled likelihood."""
    likelihood = Likelihood.__new__(Likelihood)
    likelihood._compiled = compiled
    return likelihood


def behind(likelihood: Likelihood) -> CompiledLikelihood:
    """The inverse of `public`."""
    return likelihood._compiled
