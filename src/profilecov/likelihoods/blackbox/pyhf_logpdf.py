"""A pyhf model taken through its own `logpdf`, with none of our likelihood."""

from dataclasses import dataclass, replace
from operator import itemgetter
from typing import Any

import numpy as np
import pyhf
from numpy.typing import ArrayLike

from profilecov.arrays import Array, numbers
from profilecov.errors import InputError
from profilecov.histfactory.constraints import Constraints
from profilecov.histfactory.description import Asimov
from profilecov.histfactory.nll import WALL
from profilecov.likelihoods.blackbox.function import BlackBox, function_id
from profilecov.likelihoods.fittable import asimov_point
from profilecov.provenance.merging import with_constraints
from profilecov.provenance.record import Provenance, channel_id
from profilecov.workspaces.built_model import (
    constraints_of,
    describe_parameters,
    pyhf_nll,
    settings_of,
)
from profilecov.workspaces.pyhf_internals import as_array

# Above the rounding of a 32-bit backend, while a term that counts twice is off by all of itself.
_SAME_CHANGE = 1e-3


@dataclass(frozen=True, eq=False, kw_only=True)
class PyhfBlackBox(BlackBox):
    """A black box that also knows its data, and what data to expect."""

    model: Any
    data: Array
    engine = "pyhf"
    has_sign_conventions = False

    def with_data(self, data: ArrayLike) -> "PyhfBlackBox":
        return replace(pyhf_black_box(self.model, data), settings=self.settings)

    def with_asimov(self, asimov: Asimov) -> "PyhfBlackBox":
        box = self.with_data(self.expected_data(asimov_point(self, asimov)))
        return replace(box, asimov=asimov, origin=replace(box.origin, asimov=True))

    def expected_data(self, x: Array) -> Array:
        return as_array(self.model.expected_data(pyhf.tensorlib.astensor(x)))

    def yields(self, x: Array) -> Array:
        return self.expected_data(x)[: self.model.config.nmaindata]


def pyhf_black_box(model: Any, data: Any) -> PyhfBlackBox:
    """The model on the given data, or without any on its Asimov data."""
    if getattr(model, "batch_size", None) is not None:
        raise InputError("This model is batched. Build it without batch_size.")
    config, settings = model.config, settings_of(model)
    if data is None:
        data = as_array(model.expected_data(pyhf.tensorlib.astensor(settings.inits)))
    data = numbers(data, "The data")
    if data.shape == (config.nmaindata,):
        data = np.concatenate([data, config.auxdata])
    if data.shape != (config.nmaindata + len(config.auxdata),):
        raise InputError(
            f"The data have the wrong length, {data.shape}. Give {config.nmaindata} counts, "
            "with or without the auxiliary data."
        )
    empty = np.flatnonzero(data[: config.nmaindata] == 0)

    def sunk(x: Array) -> Array:
        """How far each empty bin's yield is below zero, which pyhf would reward."""
        return as_array(model.expected_actualdata(x))[empty].clip(max=0) if len(empty) else empty

    def edges(x: Array) -> tuple[str, ...]:
        return tuple(
            f"channel '{name}', bin {position - bins.start}"
            for position in empty[sunk(x) < 0]
            for name, bins in config.channel_slices.items()
            if bins.start <= position < bins.stop
        )

    def nll(x: Array) -> float:
        return pyhf_nll(model, x, data) + WALL * float(np.sum(sunk(x) ** 2)) / 2

    constraints = None
    if isinstance(model, pyhf.Model) and (terms := _constraints(model, data)) is not None:
        per_bin = np.array([parameter.per_bin for parameter in describe_parameters(model)])
        constraints = (terms, data[config.nmaindata :], per_bin)
    names, pois = tuple(config.par_names), (config.poi_name,) * bool(config.poi_name)
    is_binned = isinstance(model, pyhf.Model)
    identity = _channel_ids(model, data) if is_binned else function_id(names, settings, nll)
    origin = Provenance(identity)
    if outline := getattr(getattr(model, "constraint_model", None), "outline", None):
        origin = with_constraints(origin, (), outline.origin)
    return PyhfBlackBox(
        names, settings, nll, origin, pois, constraints, edges, model=model, data=data
    )


def _channel_ids(model: Any, data: Array) -> frozenset[str]:
    """The identifiers that the same events have in a compiled model."""
    digests = set()
    for channel in model.spec["channels"]:
        samples = sorted(channel["samples"], key=itemgetter("name"))
        nominal = np.array([as_array(sample["data"]) for sample in samples])
        counts = data[model.config.channel_slices[channel["name"]]]
        digests.add(channel_id(channel["name"], counts, nominal))
    return frozenset(digests)


def _constraints(model: Any, data: Array) -> Constraints | None:
    """The model's constraint terms, if they are on parameters and its `logpdf` counts them once."""
    terms, count = constraints_of(model), model.config.nmaindata
    if not len(terms.measured):
        return terms
    if terms.measured.max() >= model.config.npars:
        return None
    x, moved = settings_of(model).inits, np.concatenate([data[:count], 1.01 * data[count:] + 0.3])
    whole = pyhf_nll(model, x, data) - pyhf_nll(model, x, moved)
    tensor = pyhf.tensorlib.astensor
    before, after = (
        as_array(model.constraint_logpdf(tensor(each[count:]), tensor(x))).item()
        for each in (data, moved)
    )
    return (
        None if abs(whole - (after - before)) > _SAME_CHANGE * (1 + abs(after - before)) else terms
    )
