"""From any source and the options to a compiled likelihood."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from functools import partial
from typing import Any, TypeVar

import numpy as np

from profilecov.arrays import read_only
from profilecov.errors import InputError, UnsupportedModelError, checking_options, listing, naming
from profilecov.fitting.threads import numerics
from profilecov.histfactory.description import Asimov, Parameter
from profilecov.likelihoods.compiled import CompiledLikelihood, in_range
from profilecov.workspaces import source as documents
from profilecov.workspaces.combining import combined
from profilecov.workspaces.defining import defined
from profilecov.workspaces.masking import masked
from profilecov.workspaces.options import adjusted_settings, asimov_of, asks_for_asimov, entries
from profilecov.workspaces.source import Conflict, Source, read_source

_Function = TypeVar("_Function", bound=Callable[..., Any])


def is_given(option: Any) -> bool:
    """Whether an option has a value other than None, False or an empty collection."""
    is_empty = isinstance(option, Mapping | tuple | list) and not option
    return option is not None and option is not False and not is_empty


@dataclass(frozen=True, eq=False)
class Adjustments:
    """The options that apply to a model once it has been read. `Likelihood` explains them."""

    data: Any = None
    asimov: bool | Mapping[str, float] = False
    mask: str | Iterable[str] | None = None
    define: Mapping[str, Any] | None = None
    bounds: Mapping[str, Any] | None = None
    inits: Mapping[str, Any] | None = None
    fixed: Mapping[str, Any] | None = None

    def __post_init__(self) -> None:
        if self.is_asimov and self.data is not None:
            raise InputError("Give either data or asimov, not both.")
        if isinstance(self.mask, Iterator):  # It is read again for each patch of a patchset.
            object.__setattr__(self, "mask", tuple(self.mask))

    @property
    def is_asimov(self) -> bool:
        """Whether Asimov data are asked for."""
        return asks_for_asimov(self.asimov)

    @property
    def observed(self) -> bool:
        """Whether the source's own observations are used."""
        return self.data is None and not self.is_asimov

    def apply(self, start: Source | CompiledLikelihood) -> CompiledLikelihood:
        """Compile what is not yet compiled, with the options."""
        is_adjusted = self.is_asimov or any(map(is_given, vars(self).values()))
        if not isinstance(start, Source) and not is_adjusted:
            return start
        started = (start.description if isinstance(start, Source) else start).started
        with naming(start.label):
            conflicts = start.conflicts if isinstance(start, Source) else ()
            if self.data is not None:
                start = _compiled(start, self.data)
            before: Sequence[Parameter] = ()
            if is_given(self.define) or is_given(self.mask):
                start = start if isinstance(start, Source) else start.source()
                if is_given(self.define):
                    given = (self.inits, self.bounds, self.fixed)
                    declared = [
                        key for names in given if isinstance(names, Mapping) for key in names
                    ]
                    start = defined(start, self.define, declared)  # type: ignore[arg-type]
                before = start.description.parameters
                start = masked(start, self.mask) if is_given(self.mask) else start  # type: ignore[arg-type]
            if isinstance(start, Source):
                bins = sum(len(c.samples[0].nominal) for c in start.description.channels)
                start = _compiled(start, np.zeros(bins) if self.is_asimov else None)
            likelihood = self._with_settings(start, {parameter.name for parameter in before})
            self._require_settled(conflicts, likelihood.names, [p.name for p in before])
            _require_finite_start(likelihood)
            names = [*likelihood.names, *(parameter.name for parameter in before)]
            if started := started.union(names[i] for i, _ in entries("inits", self.inits, names)):
                likelihood = replace(likelihood, started=started)
            if not self.is_asimov:
                return likelihood
            asimov = asimov_of(likelihood.names, likelihood.settings, self.asimov, started)
            with naming("asimov"):
                return likelihood.with_asimov(asimov)

    def _with_settings(
        self, likelihood: CompiledLikelihood, before: set[str]
    ) -> CompiledLikelihood:
        options = {"bounds": self.bounds, "inits": self.inits, "fixed": self.fixed}
        names = likelihood.names
        formulas = set(likelihood.model.quantities[len(names) :])
        for option, given in (*options.items(), ("asimov", self.asimov)):
            if isinstance(given, Mapping) and (wrong := sorted(formulas.intersection(given))):
                raise InputError(
                    f"{option}: {listing(wrong)} is given by a formula. Set its parameters instead."
                )
        gone = sorted(before.difference(names))
        settings = adjusted_settings(names, likelihood.settings, masked=gone, **options)
        settings = likelihood.model.confined(settings)
        if settings is likelihood.settings:
            return likelihood
        return replace(likelihood, settings=settings)

    def _require_settled(
        self, conflicts: Sequence[Conflict], names: Sequence[str], before: Sequence[str]
    ) -> None:
        if not conflicts:
            return
        known = before or names
        chosen = {
            option: {known[i]: value for i, value in entries(option, getattr(self, option), known)}
            for option in ("bounds", "inits", "fixed")
        }
        for name, option, message in conflicts:
            at_value = not isinstance(chosen["fixed"].get(name), bool | None)
            if name in names and name not in chosen[option] and not at_value:
                raise InputError(message)


def with_model_options(function: _Function) -> _Function:
    """Mark a public function whose **options are those of `Likelihood`, and check their names."""
    reading = ("measurement", "patches", "patchset", "patch_name")
    return checking_options(function, (*reading, *(field.name for field in fields(Adjustments))))


def as_compiled(
    source: Any,
    *,
    measurement: str | None = None,
    patches: Any = (),
    patchset: Any = None,
    patch_name: str | None = None,
    **options: Any,
) -> CompiledLikelihood:
    """The likelihood of whatever `Likelihood` takes, with its options."""
    adjustments = Adjustments(**options)
    if patch_name is not None and patchset is None:
        raise InputError("patch_name (--patch-name) needs a patchset (--patchset).")
    if isinstance(source, list | tuple) and len(source) == 1:
        (source,) = source
    if not isinstance(source, list | tuple):
        start = _read(source, adjustments.observed, measurement, patches, patchset, patch_name)
        return adjustments.apply(start)

    if not source:
        raise InputError("The list of workspaces is empty. Give at least one.")
    if is_given(patches) or patchset is not None:
        raise InputError(
            "With several workspaces it is not clear which one to patch. Patch it first, as with "
            "Likelihood(workspace, patches=...) or 'pyhf patchset apply', and list the result."
        )
    parts = []
    for number, part in enumerate(source, 1):
        with naming(None if documents.is_path(part) else f"Workspace {number}"):
            try:
                start = _read(part, adjustments.observed, measurement)
            except UnsupportedModelError as error:
                raise InputError(f"Only a compiled model can be combined. {error}") from error
            parts.append(start if isinstance(start, Source) else start.source())
    likelihood = adjustments.apply(_with_asimov(combined(parts), parts))
    if not adjustments.is_asimov:
        _require_distinct_data(likelihood)
    return likelihood


def _with_asimov(whole: Source, parts: Sequence[Source]) -> Source:
    """A combination, marked if any part has Asimov data. Only if all do can they be made again."""
    marks = [part.description.asimov for part in parts]
    if not any(marks):
        return whole
    known = [mark for mark in marks if mark and mark.values is not None]
    values = {name: value for mark in known for name, value in (mark.values or {}).items()}
    chosen = frozenset().union(*(mark.chosen for mark in known))
    asimov = Asimov(values if len(known) == len(parts) else None, chosen, whole.description.started)
    return replace(whole, description=replace(whole.description, asimov=asimov))


def _read(
    source: Any,
    observed: bool,
    measurement: str | None,
    patches: Any = (),
    patchset: Any = None,
    patch_name: str | None = None,
) -> Source | CompiledLikelihood:
    source = getattr(source, "_compiled", source)  # That of a Likelihood.
    source = getattr(source, "untied", source)
    if isinstance(source, CompiledLikelihood) or hasattr(source, "logpdf"):
        if measurement is not None or is_given(patches) or patchset is not None:
            raise InputError(
                "A measurement or patch applies to a workspace, and cannot be applied to a Model "
                "or a Likelihood that is already built."
            )
        if isinstance(source, CompiledLikelihood):
            return source
        if observed:
            raise InputError("A pyhf.Model holds no data. Give data=, or asimov=True.")
        return _adopted(source)
    label = documents.source_label(source)
    with documents.no_garbage_collection():
        workspace, patches = documents.read_workspace(source), documents.read_patches(patches)
        if patchset is not None:
            listed, _ = documents.read_patchset(patchset, workspace)
            patches.insert(0, documents.named_patch(listed, patch_name))
        with naming(label), in_range():
            return read_source(workspace, label, measurement, patches, observed=observed)


def _adopted(model: Any) -> CompiledLikelihood:
    """The likelihood of a `pyhf.Model`, as yet with no events."""
    from profilecov.workspaces.built_model import compilation_of, settings_of

    (description, compiled, _), poi = compilation_of(model), model.config.poi_name
    auxdata = np.array(model.config.auxdata, dtype=float)
    return CompiledLikelihood(
        compiled,
        read_only(compiled.checked_data(np.zeros(compiled.bin_count), auxdata)),
        settings_of(model),
        pois=(poi,) * bool(poi),
        pyhf_model=partial(_itself, model),
        constraints_origin=description.origin,
        description=description,
    )


def _itself(model: Any) -> Any:
    """Unlike a lambda, this can be pickled."""
    return model


def _compiled(start: Source | CompiledLikelihood, data: Any) -> CompiledLikelihood:
    if not isinstance(start, Source):
        return start.with_data(data)
    with documents.no_garbage_collection():
        return CompiledLikelihood.from_description(
            start.description, data, label=start.label, pyhf_model=start.pyhf_model()
        )


def reshaped(
    likelihood: CompiledLikelihood, describe: Callable[[Any], Any], wrap: Callable[[Any], Any]
) -> CompiledLikelihood:
    """The likelihood with its description changed by `describe`, and its pyhf twin by `wrap`."""
    source, build = likelihood.source(), likelihood.pyhf_model
    twin = build and _Wrapped(build, likelihood.settings, wrap)
    return _compiled(replace(source, description=describe(source.description), twin=twin), None)


@dataclass(frozen=True)
class _Wrapped:
    build: Callable[[], Any]
    settings: Any
    wrap: Callable[[Any], Any]

    def __call__(self) -> Any:
        from profilecov.workspaces.built_model import with_settings

        return self.wrap(with_settings(self.build(), self.settings))


def _require_finite_start(likelihood: CompiledLikelihood) -> None:
    description, settings = likelihood.description, likelihood.settings
    for functions in description.functions if description else ():
        position = {name: index for index, name in enumerate(likelihood.model.quantities)}
        inputs = [position[name] for name in functions.inputs]
        with numerics():
            x = likelihood.model.derived.extend(settings.inits[:, None])[inputs]
            values = functions.values(x)[:, 0]
            slopes = functions.slopes(x, np.ones((len(values), 1)))[:, 0]
        if wrong := [name for name, f in zip(functions.names, values, strict=True) if np.isnan(f)]:
            problem = f"The formula for {listing(wrong)} has no finite value"
            start = dict(zip(functions.inputs, x[:, 0], strict=True))
            at = [name for name, value in start.items() if value == 0] or list(start)
        else:
            free = [index < len(settings.fixed) and not settings.fixed[index] for index in inputs]
            at = [
                n
                for n, f, s in zip(functions.inputs, free, slopes, strict=True)
                if f and not np.isfinite(s)
            ]
            problem = "A formula has no finite slope"
        if wrong or at:
            raise InputError(
                f"{problem} at the start. Give {listing(at)} another start with inits (--inits), "
                "and bounds within which the formula holds."
            )


def _require_distinct_data(likelihood: CompiledLikelihood) -> None:
    first_in: dict[str, str] = {}
    for name, digest in likelihood.channel_ids.items():
        if digest in first_in:
            with naming(likelihood.label):
                raise InputError(
                    f"Channel '{name}' holds the same data as {first_in[digest]}, which would "
                    f"count twice. Leave it out, with mask (--mask {name})."
                )
        first_in[digest] = f"channel '{name}'"
