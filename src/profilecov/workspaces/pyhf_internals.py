"""All that is read from inside a built `pyhf.Model`, past pyhf's public interface."""

import copy
import os
from collections.abc import Iterator
from types import FunctionType
from typing import Any, NamedTuple

import numpy as np
import pyhf

from profilecov.arrays import Array
from profilecov.errors import UnsupportedModelError, listing

_CODES = {"histosys": ("code0", "code2", "code4p"), "normsys": ("code1", "code4")}
# What `logpdf` does not read, or reads only through arrays that are derived from it.
_NOT_STATE = {"spec", "config", "parsets", "allpar_viewer", "selected_viewer", "stitched"}
_PYHF_FOLDER = os.path.dirname(pyhf.__file__) + os.sep
# Unequal weights make a checksum notice swapped entries. So many suit a BLAS product.
_ROW_WEIGHTS = np.random.default_rng(0).uniform(1, 2, 512)


class Build(NamedTuple):
    """The options that a model was built with."""

    histosys_code: Any
    normsys_code: Any
    sample_floor: float | None
    bin_floor: float | None


def as_array(tensor: Any) -> Array:
    """A tensor of pyhf's current backend, or a list, as a NumPy array."""
    if not isinstance(tensor, np.ndarray | list | tuple):
        tensor = pyhf.tensorlib.tolist(tensor)
    return np.asarray(tensor, dtype=float)


def refusal(reason: str) -> UnsupportedModelError:
    """The error for a model that only its own `logpdf` can evaluate."""
    return UnsupportedModelError(
        reason,
        ", so it cannot be compiled. from_pyhf, crosscheck, Profile and the asymptotic "
        "limits take such a model, with numeric derivatives. Toys and Likelihood do not.",
    )


def constraint_scales(model: Any) -> tuple[Array, Array]:
    """The normal widths and Poisson factors in use. Editing a parameter set changes neither."""
    built = model.constraint_model
    widths = getattr(getattr(built, "constraints_gaussian", None), "sigmas", [])
    factors = getattr(getattr(built, "constraints_poisson", None), "batched_factors", [])
    return as_array(widths).ravel(), as_array(factors).ravel()


def with_own_config(model: Any) -> Any:
    """A copy of a model whose parameter sets can be edited. It shares all else."""
    twin = copy.copy(model)
    twin._config = copy.copy(model.config)
    twin._config.par_map = copy.deepcopy(model.config.par_map)
    return twin


def build_of(model: Any) -> Build:
    """The interpolation codes and floors of a model."""
    main = model.main_model

    def code(kind: str) -> str:
        interpolator = getattr(main.modifiers_appliers.get(kind), "interpolator", None)
        name = _CODES[kind][-1] if interpolator is None else type(interpolator).__name__
        if name not in _CODES[kind]:
            raise refusal(f"This model has the {kind} interpolation '{name}'")
        return _installed_code2() if name == "code2" else name

    return Build(code("histosys"), code("normsys"), main.clip_sample_data, main.clip_bin_data)


def _installed_code2() -> str:
    """With a = 0 and b = 1, code2 at α = −2 is −2 in pyhf 0.7, and −1 in later versions."""
    interpolator = pyhf.interpolators.code2([[[[0.0], [1.0], [2.0]]]], subscribe=False)
    shift = as_array(interpolator(pyhf.tensorlib.astensor([[-2.0]]))).item()
    return "code2" if shift < -1.5 else "code2-offset"


def fingerprint(model: Any) -> list[Any]:
    """A summary of the code and the arrays that `logpdf` uses, which any edit to them changes.

    It raises an `UnsupportedModelError` if any of that code is not pyhf's own.
    """
    if not isinstance(model, pyhf.Model):
        raise UnsupportedModelError(f"A {type(model).__name__} is not a pyhf.Model.")
    if model.batch_size is not None:
        raise UnsupportedModelError("This model is batched. Build it without batch_size.")
    inherited = {name for name in vars(pyhf.Model) if name[:2] != "__"} | {"__getattribute__"}
    for kind in type(model).__mro__[: type(model).__mro__.index(pyhf.Model)]:
        if overridden := inherited.intersection(vars(kind)):
            raise refusal(
                f"The model's class {kind.__name__} overrides {listing(sorted(overridden))}"
            )
    _require_own_methods(model, pyhf.Model)

    standard = pyhf.modifiers.histfactory_set
    appliers = model.main_model.modifiers_appliers
    if custom := [
        kind
        for kind, applier in appliers.items()
        if kind not in standard or type(applier) is not standard[kind][1]
    ]:
        raise refusal(f"This model has the custom modifier type {listing(custom)}")
    parts = (model.main_model, model.constraint_model, model.fullpdf_tv, *appliers.values())
    return [tuple(appliers), *(item for part in parts for item in _state(part))]


def _require_own_methods(part: Any, kind: type) -> None:
    replaced = [name for name in vars(part) if isinstance(vars(kind).get(name), FunctionType)]
    # code2 differs between pyhf's versions anyway, and is probed.
    if kind.__name__ != "code2":
        replaced += [
            name
            for name, member in vars(kind).items()
            if callable(member) and not _is_pyhfs(member)
        ]
    if replaced:
        raise refusal(f"In this model, {listing(replaced)} of {kind.__name__} has been replaced")


def _is_pyhfs(method: Any) -> bool:
    code = getattr(getattr(method, "__func__", method), "__code__", None)
    return code is not None and code.co_filename.startswith(_PYHF_FOLDER)


def _state(part: Any) -> Iterator[Any]:
    kind = type(part)
    package = kind.__module__.partition(".")[0]
    if package == "profilecov":  # A constrained model's terms, which cannot be edited.
        yield id(part)
        return
    if package != "pyhf":
        raise refusal(f"This model has a part of its own, of the class {kind.__name__}")
    _require_own_methods(part, kind)
    yield kind, vars(kind).get("__call__")
    for name, value in vars(part).items():
        if name in ("_delta_mods", "_factor_mods"):
            yield tuple(value)
        elif name.startswith("_") or name in _NOT_STATE:
            # A private array is only the original from which a public one is made.
            yield value if isinstance(value, int | float) else None
        elif value is None or isinstance(value, str | int | float):
            yield value
        elif hasattr(value, "shape"):
            yield _checksum(value)
        elif name == "partition_indices":
            yield from map(_checksum, value)
        elif isinstance(value, list | dict):
            yield len(value)
        elif hasattr(value, "__dict__"):
            yield from _state(value)


def _checksum(tensor: Any) -> tuple[Any, ...]:
    """Large arrays are read once, as weighted sums: a small part of the cost of one `logpdf`."""
    array = np.asarray(tensor).ravel("K")
    whole = len(array) - len(array) % len(_ROW_WEIGHTS) if array.dtype == float else 0
    sums = array[:whole].reshape(-1, len(_ROW_WEIGHTS)) @ _ROW_WEIGHTS
    return tuple(tensor.shape), sums.tobytes(), array[whole:].tobytes()
