"""A record of provenance in JSON's types, and back."""

from dataclasses import replace
from typing import Any

import msgspec
import numpy as np

from profilecov.arrays import numbers
from profilecov.errors import InputError
from profilecov.provenance.priors import NO_PRIORS
from profilecov.provenance.record import Provenance
from profilecov.provenance.verdict import CheckSummary


def written(origin: Provenance) -> dict[str, Any]:
    """The fields that say something. The verdict and the inputs' covariances are saved apart."""
    inputs = tuple(replace(entry, joint=None) for entry in origin.inputs)
    every, defaults = (
        msgspec.to_builtins(each, enc_hook=np.ndarray.tolist, order="deterministic")
        for each in (replace(origin, inputs=inputs, check=None), Provenance())
    )
    return {key: item for key, item in every.items() if item != defaults[key]}


def read(saved: Any) -> Provenance:
    """The record in the keys `origin` and `check_summary` of a document."""
    try:
        origin = msgspec.convert(
            saved.get("origin") or {}, Provenance, dec_hook=lambda _, it: numbers(it, "A list")
        )
        priors = origin.priors
        if priors is not None:
            links = priors.links.reshape(-1, 3)
            priors = replace(priors, per_bin=priors.per_bin.astype(bool), links=links)
            priors = priors if priors.by_name() else NO_PRIORS
    except (ValueError, IndexError, TypeError, msgspec.ValidationError) as error:
        raise InputError(f"'origin' is damaged: {error}. Save the result again.") from error
    check = saved.get("check_summary")
    return replace(
        origin, priors=priors, check=CheckSummary.from_document(check) if check else None
    )
