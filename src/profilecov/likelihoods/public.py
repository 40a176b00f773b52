"""The compiled likelihood of a workspace, with its data."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from profilecov.arrays import Array, read_only, vector
from profilecov.covariances.fit import Fit
from profilecov.errors import InputError, checking_options
from profilecov.fitting.threads import numerics
from profilecov.histfactory.description import Description
from profilecov.histfactory.nll import NllPoint
from profilecov.likelihoods.building import Adjustments, as_compiled, reshaped
from profilecov.likelihoods.compiled import CompiledLikelihood

if TYPE_CHECKING:
    from iminuit import Minuit


class Likelihood:
    """A HistFactory model compiled to flat arrays, with closed-form derivatives.

    Parameters
    ----------
    source
        A pyhf or HS3 workspace, as a path ("-" for standard input; gzip is fine) or a dict; a
        `pyhf.Workspace`; a `pyhf.Model`, which is taken as it was built and needs `data` or
        `asimov`; or a `Likelihood`. A list of these is their exact combination.
    data
        Counts in pyhf's order, with or without the auxiliary data, for every channel including
        the masked ones. By default the observations.
    measurement
        The measurement's name; by default the first. In HS3 it is the analysis, by default the
        one on observed data.
    patches
        JSON patches, each a path or a list of operations.
    patchset, patch_name
        A patchset, and which of its patches to apply before `patches`. Its digest is verified.
    asimov
        Use the data expected at the parameters' start values, as the options below leave them.
        A mapping gives other values by name or pattern. For tests and limits the data have no
        signal, unless the mapping or `inits` sets the parameter that is tested.
    bounds
        (low, high) by name or pattern. None on a side is no bound.
    inits
        Start values by name or pattern.
    fixed
        By name or pattern, the value at which to hold a parameter: None for its start, and False
        to free one that the workspace fixes.
    mask
        Names or patterns of channels to leave out, with the parameters that only they use.
    define
        Formulas by the normfactor that each replaces, as in `{"mu": "1 + 0.5*c + 0.1*c**2"}`. A
        new name in a formula is a free parameter, unbounded and starting at 0.

    Examples
    --------
    >>> model = pyhf.simplemodels.uncorrelated_background([10], [50], [5])
    >>> data = [62, *model.config.auxdata]
    >>> likelihood = pc.Likelihood(model, data=data)
    >>> likelihood.names
    ('mu', 'uncorr_bkguncrt[0]')
    >>> round(likelihood.fit()["mu"], 3)
    1.2
    """

    __slots__ = ("_compiled",)

    @checking_options
    def __init__(
        self,
        source: Any,
        *,
        data: ArrayLike | None = None,
        measurement: str | None = None,
        patches: Any = (),
        patchset: Any = None,
        patch_name: str | None = None,
        asimov: bool | Mapping[str, float] = False,
        bounds: Mapping[str, tuple[float | None, float | None]] | None = None,
        inits: Mapping[str, float] | None = None,
        fixed: Mapping[str, float | None] | None = None,
        mask: str | Iterable[str] | None = None,
        define: Mapping[str, str | float] | None = None,
    ) -> None:
        self._compiled = as_compiled(
            source,
            data=data,
            measurement=measurement,
            patches=patches,
            patchset=patchset,
            patch_name=patch_name,
            asimov=asimov,
            bounds=bounds,
            inits=inits,
            fixed=fixed,
            mask=mask,
            define=define,
        )

    @property
    def names(self) -> tuple[str, ...]:
        """Every parameter; in pyhf's order, for a model that pyhf can express."""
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
        """Where a fit starts. It is read-only: use the option `inits`."""
        return read_only(self._compiled.settings.inits.copy())

    @property
    def bounds(self) -> Array:
        """A row (lower, upper) for each parameter. It is read-only: use the option `bounds`."""
        settings = self._compiled.settings
        return read_only(np.column_stack([settings.lower, settings.upper]))

    @property
    def fixed(self) -> Array:
        """Whether each parameter is fixed. It is read-only: use the option `fixed`."""
        return read_only(self._compiled.settings.fixed.copy())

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

    @checking_options
    def fit(self, *, fixed: Mapping[str, float | None] | None = None) -> Fit:
        """The minimum, found by damped Newton steps. `fixed` holds further parameters still."""
        compiled = Adjustments(fixed=fixed).apply(self._compiled) if fixed else self._compiled
        return compiled.record(self._compiled.minimize(compiled.settings))

    def minuit(self) -> "Minuit":
        """A `Minuit` at the minimum, over the free parameters, ready for MINOS and contours."""
        from profilecov.likelihoods.minuit import seeded_minuit

        return seeded_minuit(self._compiled, self._compiled.minimize())

    def to_pyhf(self) -> Any:
        """The `pyhf.Model` that this likelihood reproduces, with its starts, bounds and flags."""
        from profilecov.workspaces.built_model import with_settings

        if self._compiled.pyhf_model is None:
            raise InputError(
                "No pyhf.Model has this likelihood. pyhf has no formulas and does not read HS3. "
                "Nor can it mask or combine models that are already built, or mask the first of "
                "the channels that share a staterror. Pass on the Likelihood itself."
            )
        compiled, model = self._compiled, self._compiled.pyhf_model()
        # pyhf builds it from the caller's dict, which may have changed since.
        x, steps = compiled.settings.inits, np.nan_to_num(compiled.model.widths / 2, posinf=0.0)
        with numerics():
            found = replace(compiled, pyhf_model=lambda: model).agreement([x + steps, x - steps])
        if compiled.label is None and not found.agrees:
            raise InputError(
                "The workspace was edited after this likelihood was made from it. Make it again."
            )
        return with_settings(model, compiled.settings)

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


_Either = TypeVar("_Either", Likelihood, CompiledLikelihood)


def transformed(
    likelihood: _Either, describe: Callable[[Description], Description], wrap: Callable[[Any], Any]
) -> _Either:
    """A likelihood with its description changed by `describe`, and its pyhf model by `wrap`."""
    if isinstance(likelihood, Likelihood):
        return public(reshaped(behind(likelihood), describe, wrap))
    return reshaped(likelihood, describe, wrap)
