"""Compiles a `pyhf.Model` as its user built it, or refuses it by name."""

import threading
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
import pyhf

from profilecov.errors import UnsupportedModelError, listing
from profilecov.fitting.settings import Settings
from profilecov.fitting.threads import numerics
from profilecov.gaussian.arrays import Array
from profilecov.histfactory.constraints import Constraints
from profilecov.histfactory.description import (
    Datum,
    Description,
    MultivariateNormal,
    Normal,
    Parameter,
    Poisson,
)
from profilecov.histfactory.model import Model
from profilecov.histfactory.nll import Nll
from profilecov.workspaces.pyhf_json.describing import describe_channels
from profilecov.workspaces.pyhf_json.samples import BIN_ERROR_TYPES, read_channels
from profilecov.workspaces.pyhf_json.schema import validated

HISTOSYS_CODES = ("code0", "code2", "code4p")
NORMSYS_CODES = ("code1", "code4")


class _Build(NamedTuple):
    """What a `pyhf.Model` was built with."""

    histosys_code: Any
    normsys_code: Any
    sample_floor: float | None
    bin_floor: float | None


_compiled: WeakKeyDictionary[Any, tuple[tuple[Any, ...], Model]] = WeakKeyDictionary()
_lock = threading.Lock()


def as_array(tensor: Any) -> Array:
    """A tensor of pyhf's current backend, or a list, as a NumPy array."""
    if not isinstance(tensor, np.ndarray | list | tuple):
        tensor = pyhf.tensorlib.tolist(tensor)
    return np.asarray(tensor, dtype=float)


def pyhf_nll(model: Any, x: Array, data: Array) -> float:
    """−ln L by pyhf's own `logpdf`."""
    return -as_array(model.logpdf(x, data)).item()


def pyhf_rounding(counts: Array, nll: float) -> float:
    """How far pyhf's value may be off through rounding: it subtracts terms of size n ln n."""
    epsilon = 2e-16 if pyhf.tensorlib.precision == "64b" else 1e-7
    return 1e-9 * abs(nll) + 50 * epsilon * float(abs(nll) + np.sum(counts * np.log(counts + np.e)))


def settings_of(model: Any) -> Settings:
    """The model's start values, bounds and fixed parameters, as they are now."""
    config = model.config
    return Settings.checked(
        tuple(config.par_names),
        config.suggested_init(),
        config.suggested_bounds(),
        config.suggested_fixed(),
    )


def constraints_of(model: Any) -> Constraints:
    """The constraint terms that the model's `logpdf` uses."""
    built, config = model.constraint_model, model.config
    if isinstance(getattr(built, "terms", None), Constraints):
        return built.terms
    parameters: dict[str, list[int]] = {"normal": [], "poisson": []}
    for name in config.auxdata_order:
        part = config.par_slice(name)
        parameters[config.param_set(name).pdf_type] += range(part.start, part.stop)
    sigmas, factors = _constraint_scales(built)
    return Constraints.independent(
        config.par_names, parameters["normal"], sigmas, parameters["poisson"], factors
    )


def _constraint_scales(built: Any) -> tuple[Array, Array]:
    # The parameter sets can be edited after the build, but `logpdf` goes on using these.
    return (
        as_array(getattr(getattr(built, "constraints_gaussian", None), "sigmas", [])),
        as_array(getattr(getattr(built, "constraints_poisson", None), "batched_factors", [])),
    )


def describe_built(model: Any) -> Description:
    """The description of a model, with the constraints that its `logpdf` uses."""
    config, options, settings = model.config, _options(model), settings_of(model)
    names, terms = config.par_names, constraints_of(model)
    data = dict(zip(terms.measured.tolist(), config.auxdata, strict=True))
    constraints: dict[int, Any] = {index: Datum(datum) for index, datum in data.items()}
    for kind, own in ((Normal, terms.normal), (Poisson, terms.poisson)):
        for index, scale in zip(own.parameters.tolist(), own.scales.tolist(), strict=True):
            constraints[index] = kind(data[index], scale)
    sets = {name: names[config.par_slice(name)] for name in config.par_order}
    per_bin = {p for name, kind in config.modifiers if kind in BIN_ERROR_TYPES for p in sets[name]}
    columns = zip(names, *(array.tolist() for array in vars(settings).values()), strict=True)
    channels = read_channels(validated({"channels": model.spec["channels"]}, "model")["channels"])
    return Description(
        describe_channels(channels, sets, options.histosys_code, options.normsys_code),
        [Parameter(*row, constraints.get(i), row[0] in per_bin) for i, row in enumerate(columns)],
        (config.poi_name,) * bool(config.poi_name),
        multivariate=[
            MultivariateNormal(term.label, [names[i] for i in term.parameters], term.cholesky)
            for term in terms.multivariate
        ],
        sample_floor=options.sample_floor,
        bin_floor=options.bin_floor,
    )


def compile_built(model: Any) -> Model:
    """The compiled form of a model. It is kept for as long as the model lives unchanged."""
    options = _options(model)
    parts = (model.main_model.nominal_rates, *_constraint_scales(model.constraint_model))
    fingerprint = (
        options,
        id(model.constraint_model),
        id(vars(model).get("logpdf")),
        *(id(applier) for applier in model.main_model.modifiers_appliers.values()),
        *(as_array(part).tobytes() for part in parts),
    )
    with _lock:
        known = _compiled.get(model)
    if known is not None and known[0] == fingerprint:
        return known[1]

    try:
        compiled = Model.compile(describe_built(model))
    except (LookupError, TypeError) as error:
        raise _changed() from error
    _compare(compiled, model)
    with _lock:
        _compiled[model] = (fingerprint, compiled)
    return compiled


def _options(model: Any) -> _Build:
    if not isinstance(model, pyhf.Model):
        raise UnsupportedModelError(f"A {type(model).__name__} is not a pyhf.Model.")
    if model.batch_size is not None:
        raise UnsupportedModelError("This model is batched. Build it without batch_size.")
    main, standard = model.main_model, pyhf.modifiers.histfactory_set
    custom = [
        kind
        for kind, applier in main.modifiers_appliers.items()
        if (kind not in standard or type(applier) is not standard[kind][1])
        and any(used == kind for _, used in model.config.modifiers)
    ]
    if custom:
        raise UnsupportedModelError(
            f"The custom modifier type {listing(custom)} cannot be compiled. from_pyhf and "
            "crosscheck take such a model, with a numeric Hessian."
        )

    def code(kind: str, known: tuple[str, ...]) -> str:
        interpolator = getattr(main.modifiers_appliers.get(kind), "interpolator", None)
        name = known[-1] if interpolator is None else type(interpolator).__name__
        if name not in known:
            raise UnsupportedModelError(f"The {kind} interpolation '{name}' cannot be compiled.")
        return name

    return _Build(
        code("histosys", HISTOSYS_CODES),
        code("normsys", NORMSYS_CODES),
        main.clip_sample_data,
        main.clip_bin_data,
    )


def _changed() -> UnsupportedModelError:
    return UnsupportedModelError(
        "This model's logpdf does not follow from its specification: one of them was changed "
        "after the model was built. from_pyhf and crosscheck take it, with a numeric Hessian."
    )


def _compare(compiled: Model, model: Any) -> None:
    """Hold our value against `logpdf` at a point that moves every parameter, some beyond ±1."""
    if compiled.bin_count != model.config.nmaindata:
        raise _changed()
    rng = np.random.default_rng(0)
    count = len(compiled.names)
    is_alpha = np.zeros(count, dtype=bool)
    for name, kind in model.config.modifiers:
        is_alpha[model.config.par_slice(name)] = kind in ("histosys", "normsys")
    x = np.where(is_alpha, rng.uniform(-1.3, 1.3, count), rng.uniform(0.8, 1.2, count))
    with numerics():
        data = compiled.expected_data(x)
        data = 0.7 * np.where(np.arange(len(data)) < compiled.bin_count, data.clip(0), data)
        objective = Nll.on(compiled, data).exact
        ours, theirs = objective.at(x).value + objective.constant[0], pyhf_nll(model, x, data)
    if not abs(ours - theirs) <= pyhf_rounding(objective.counts, ours):
        raise _changed()
