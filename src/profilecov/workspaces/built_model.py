"""Compiles a `pyhf.Model` if that gives its own likelihood, and else says why not."""

import threading
from dataclasses import replace
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
import pyhf

from profilecov.arrays import EPSILON, Array
from profilecov.errors import InputError
from profilecov.fitting.settings import Settings
from profilecov.fitting.threads import numerics
from profilecov.histfactory.constraints import Constraints, compile_constraints
from profilecov.histfactory.description import (
    Constraint,
    Description,
    Normal,
    Parameter,
    Poisson,
)
from profilecov.histfactory.model import Model
from profilecov.histfactory.nll import Nll
from profilecov.workspaces.pyhf_internals import (
    as_array,
    build_of,
    constraint_scales,
    fingerprint,
    refusal,
    with_own_config,
)
from profilecov.workspaces.pyhf_json.describing import describe_channels
from profilecov.workspaces.pyhf_json.document import validated
from profilecov.workspaces.pyhf_json.samples import BIN_ERROR_TYPES, read_channels

_EDITED = "This model was changed after it was built: its logpdf does not follow from its spec"
# The relative rounding of a 32-bit backend.
_EPSILON_32 = 1e-7
# The relative error of −ln L from code 4's coefficients, which both programs get by an inversion;
# and how many roundings each of its terms is allowed.
_INTERPOLATED, _ROUNDINGS = 1e-9, 50
# A yield is the product of up to some hundred factors, each rounded, in 64 or in 32 bits.
_SAME_YIELD, _SAME_YIELD_32 = 1e-10, 1e-4


class Compilation(NamedTuple):
    """A model's description and compiled form, and the state that it was in."""

    description: Description
    model: Model
    fingerprint: list[Any]


_compilations: WeakKeyDictionary[Any, Compilation] = WeakKeyDictionary()
_lock = threading.Lock()


def pyhf_nll(model: Any, x: Array, data: Array) -> float:
    """−ln L by pyhf's own `logpdf`."""
    return -as_array(model.logpdf(x, data)).item()


def pyhf_rounding(counts: Array, nll: float) -> float:
    """How far pyhf's value may be off through rounding: it subtracts terms of size n ln n."""
    epsilon = EPSILON if pyhf.tensorlib.precision == "64b" else _EPSILON_32
    return _INTERPOLATED * abs(nll) + _ROUNDINGS * epsilon * float(
        abs(nll) + np.sum(counts * np.log(counts + np.e))
    )


def settings_of(model: Any) -> Settings:
    """The model's start values, bounds and fixed parameters, as they are now."""
    config = model.config
    return Settings.checked(
        tuple(config.par_names),
        config.suggested_init(),
        config.suggested_bounds(),
        config.suggested_fixed(),
    )


def with_settings(model: Any, settings: Settings) -> Any:
    """A `pyhf.Model` that suggests these settings: the model itself if it does, else a copy."""
    own = settings_of(model)
    if all(map(np.array_equal, vars(own).values(), vars(settings).values())):
        return model
    model = with_own_config(model)
    config = model.config
    # pyhf refuses a start outside the bounds, even a fixed one.
    lower = np.minimum(settings.lower, settings.inits).tolist()
    upper = np.maximum(settings.upper, settings.inits).tolist()
    for name in config.par_order:
        members, part = config.param_set(name), config.par_slice(name)
        members.suggested_init = settings.inits[part].tolist()
        members.suggested_bounds = list(zip(lower[part], upper[part], strict=True))
        members.suggested_fixed = settings.fixed[part].tolist()
    return model


def describe_parameters(model: Any) -> list[Parameter]:
    """The parameters of any `pyhf.Model`, with the independent constraints that it uses."""
    config, settings = model.config, settings_of(model)
    names = config.par_names
    constraints: dict[str, Constraint] = {}
    if not _is_constrained(model):
        (widths, factors), data = map(iter, constraint_scales(model)), iter(config.auxdata)
        for name in config.auxdata_order:
            is_normal = config.param_set(name).pdf_type == "normal"
            kind, scales = (Normal, widths) if is_normal else (Poisson, factors)
            for member, datum, scale in zip(
                names[config.par_slice(name)], data, scales, strict=False
            ):
                constraints[member] = kind(float(datum), float(scale))
    per_bin = {
        member
        for name, kind in config.modifiers
        if kind in BIN_ERROR_TYPES
        for member in names[config.par_slice(name)]
    }
    rows = zip(names, *(array.tolist() for array in vars(settings).values()), strict=True)
    return [Parameter(*row, constraints.get(row[0]), row[0] in per_bin) for row in rows]  # type: ignore[call-arg]


def outline(model: Any) -> Description:
    """The parameters and constraints of a pyhf model, constrained or not, without its channels."""
    poi = model.config.poi_name
    description = Description([], describe_parameters(model), (poi,) * bool(poi))
    return model.describe(description) if _is_constrained(model) else description


def _is_constrained(model: Any) -> bool:
    """Whether `constrain` made the model. It then tells its constraints through `describe`."""
    return type(model.constraint_model).__module__.startswith("profilecov.")


def constraints_of(model: Any) -> Constraints:
    """The constraint terms that the model's `logpdf` uses."""
    description = outline(model)
    names = [*model.config.par_names, *(name for f in description.functions for name in f.names)]
    return compile_constraints(description, {name: i for i, name in enumerate(names)})[0]


def describe_built(model: Any) -> Description:
    """The description of a model, by its specification and the options that it was built with."""
    config, build = model.config, build_of(model)
    names = config.par_names
    sets = {name: names[config.par_slice(name)] for name in config.par_order}
    try:
        listed = validated({"channels": model.spec["channels"]}, "model")["channels"]
    except InputError as error:
        raise refusal(f"This model's spec is not valid ({str(error).rstrip('.')})") from error
    channels = describe_channels(
        read_channels(listed), sets, build.histosys_code, build.normsys_code
    )
    return replace(
        outline(model),
        channels=channels,
        sample_floor=build.sample_floor,
        bin_floor=build.bin_floor,
    )


def compilation_of(model: Any) -> Compilation:
    """The compiled form of a model. It is kept for as long as the model lives unchanged."""
    with numerics():
        state = fingerprint(model)
        with _lock:
            known = _compilations.get(model)
        if known is not None and known.fingerprint == state:
            return known
        try:
            description = describe_built(model)
            compiled = Model.compile(description)
        except (LookupError, TypeError) as error:
            raise refusal(_EDITED) from error
        if not _agrees(compiled, model):
            raise refusal(_EDITED)
        # Evaluating a model can reshape its work arrays.
        compilation = Compilation(description.with_own_numbers(), compiled, fingerprint(model))
    with _lock:
        _compilations[model] = compilation
    return compilation


def compile_built(model: Any) -> Model:
    """The compiled form of a model."""
    return compilation_of(model).model


def _agrees(compiled: Model, model: Any) -> bool:
    """Whether every yield is pyhf's on each branch of every interpolation, and so is −ln L.

    The code is known to be pyhf's, so only its arrays can differ, and an edit to any of them
    shows at random points.
    """
    config, count = model.config, len(compiled.names)
    if compiled.bin_count != config.nmaindata or len(compiled.auxdata) != len(config.auxdata):
        return False
    is_alpha = np.zeros(count, dtype=bool)
    for name, kind in config.modifiers:
        is_alpha[config.par_slice(name)] = kind in ("histosys", "normsys")
    rng = np.random.default_rng(0)
    signs = rng.choice([-1.0, 1.0], count)
    outer, inner = signs * rng.uniform(1.05, 2.5, count), signs * rng.uniform(0.2, 0.9, count)
    tolerance = _SAME_YIELD if pyhf.tensorlib.precision == "64b" else _SAME_YIELD_32
    sizes = compiled.rate_sizes[: compiled.bin_count, 0]
    for alphas in (outer, -outer, inner, -inner) if is_alpha.any() else (inner,):
        x = np.where(is_alpha, alphas, rng.uniform(0.8, 1.2, count))
        data = compiled.expected_data(x)
        ours, theirs = data[: compiled.bin_count], as_array(model.main_model.expected_data(x))
        if not (np.abs(ours - theirs) <= tolerance * (np.abs(ours) + sizes)).all():
            return False
    data = rng.uniform(0.6, 0.8, len(data)) * np.concatenate([ours.clip(0), data[len(ours) :]])
    objective = Nll.on(compiled, data).exact
    nll = objective.at(x).value + objective.constant[0]
    return bool(abs(nll - pyhf_nll(model, x, data)) <= pyhf_rounding(objective.counts, nll))
