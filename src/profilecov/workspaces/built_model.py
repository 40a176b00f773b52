"""Compiles a `pyhf.Model` as its user built it, or refuses it by name."""

import threading
from dataclasses import astuple
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import pyhf

from profilecov.errors import UnsupportedModelError, listing
from profilecov.fitting.threads import numerics
from profilecov.gaussian.arrays import Array
from profilecov.histfactory.compiler import Options
from profilecov.histfactory.constraints import Constraints
from profilecov.histfactory.interpolation import HISTOSYS_CODES, NORMSYS_CODES
from profilecov.histfactory.model import Model
from profilecov.histfactory.nll import Objective, Point
from profilecov.workspaces.pyhf_json.parameters import Settings
from profilecov.workspaces.pyhf_json.samples import read_channels
from profilecov.workspaces.pyhf_json.schema import validated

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
    return 1e-9 * abs(nll) + 50 * epsilon * float(abs(nll) + counts @ np.log(counts + np.e))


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


def compile_built(model: Any) -> Model:
    """The compiled form of a model. It is kept for as long as the model lives unchanged."""
    options = _options(model)
    parts = (model.main_model.nominal_rates, *_constraint_scales(model.constraint_model))
    fingerprint = (
        astuple(options),
        id(model.constraint_model),
        id(vars(model).get("logpdf")),
        *(id(applier) for applier in model.main_model.modifiers_appliers.values()),
        *(as_array(part).tobytes() for part in parts),
    )
    with _lock:
        known = _compiled.get(model)
    if known is not None and known[0] == fingerprint:
        return known[1]

    config = model.config
    channels = read_channels(validated({"channels": model.spec["channels"]}, "model")["channels"])
    slices = {name: config.par_slice(name) for name in config.par_order}
    names = tuple(config.par_names)
    try:
        compiled = Model.compile(channels, names, slices, constraints_of(model), options)
    except (LookupError, TypeError) as error:
        raise _changed() from error
    _compare(compiled, model)
    with _lock:
        _compiled[model] = (fingerprint, compiled)
    return compiled


def _options(model: Any) -> Options:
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

    return Options(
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
        objective = Objective.on(compiled, data)
        ours, theirs = Point(objective, x).value + objective.constant, pyhf_nll(model, x, data)
    if not abs(ours - theirs) <= pyhf_rounding(objective.counts, ours):
        raise _changed()
