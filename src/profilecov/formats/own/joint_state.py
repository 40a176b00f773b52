"""All that a joint covariance is, as a document for JSON."""

from dataclasses import replace
from itertools import zip_longest
from typing import Any

import numpy as np
from scipy import sparse

from profilecov.errors import InputError, listing
from profilecov.formats.fields import array, entry, indices, number, plain_fields, restored, texts
from profilecov.formats.own.state import bounds_state, from_state, part, restored_bounds, to_state
from profilecov.gaussian.algebra.square_root import SquareRoot
from profilecov.gaussian.joint import JointCovariance
from profilecov.gaussian.summaries.comparison import Comparison
from profilecov.gaussian.summaries.fit import Fit
from profilecov.names import labels
from profilecov.provenance import document as provenance
from profilecov.provenance.priors import Priors

# What the record of a joint covariance has under keys of their own.
_SAVED_APART = ("priors", "per_bin", "kept_apart", "is_statistical")


def to_joint_state(joint: JointCovariance) -> dict[str, Any]:
    """Every field, exactly."""
    local, stat = joint.nuisance_root.local, to_state(joint.stat)
    origin = provenance.written(replace(joint.origin, nuisances=joint.stat.origin.nuisances))
    return {
        "stat": {key: item for key, item in stat.items() if key != "origin"},
        "shifts": joint.shifts,
        "nuisance_names": joint.nuisance_names,
        "nuisance_values": joint.nuisance_values,
        "nuisance_root": {
            "local": {
                "columns": local.shape[1],
                "indptr": local.indptr,
                "indices": local.indices,
                "data": local.data,
            },
            "shared": joint.nuisance_root.shared,
        },
        "priors": None if joint.priors is None else plain_fields(joint.priors),
        "fit": None if joint.fit is None else plain_fields(joint.fit, without=("asimov",)),
        "notes": joint.notes,
        "inherited": joint.inherited,
        "compatibility": joint.compatibility and joint.compatibility.to_dict(),
        "nuisance_bounds": bounds_state(joint.nuisance_bounds),
        "check_summary": joint.check and joint.check.to_document(),
        "origin": {key: item for key, item in origin.items() if key not in _SAVED_APART},
        "inputs": [entry.joint and to_joint_state(entry.joint) for entry in joint.origin.inputs],
        "kept_apart": joint.kept_apart,
        "sources_known": joint.sources_known,
    }


def from_joint_state(saved: Any) -> JointCovariance:
    """The inverse of `to_joint_state`."""
    stat = from_state(entry(saved, "stat", dict))
    names = _distinct(saved, "nuisance_names")
    earlier = entry(saved, "inherited", dict, {})
    inherited = {name: array(earlier, name, len(stat)) for name in earlier}
    priors = None if saved.get("priors", {}) is None else _priors(entry(saved, "priors", dict))
    agreement = entry(saved, "compatibility", dict, {})
    if priors and (unknown := set(priors.names).difference(stat.names, names, inherited)):
        raise InputError(f"'priors' has {listing(sorted(unknown))}, which are not parameters.")
    origin = provenance.read(saved)
    joints = [inner and from_joint_state(inner) for inner in entry(saved, "inputs", list, [])]
    inputs = zip_longest(origin.inputs, joints[: len(origin.inputs)])
    origin = replace(
        origin,
        priors=priors,
        inputs=tuple(replace(each, joint=inner or None) for each, inner in inputs),
        kept_apart=part(saved, "kept_apart", _text_by_name) or {},
        is_statistical=entry(saved, "sources_known", bool, True),
    )
    return JointCovariance(
        stat=stat,
        shifts=array(saved, "shifts", len(stat), len(names)),
        nuisance_names=names,
        nuisance_values=array(saved, "nuisance_values", len(names)),
        nuisance_root=_root(entry(saved, "nuisance_root", dict), len(names)),
        origin=origin,
        fit=None if saved.get("fit") is None else _fit(saved["fit"], origin.asimov),
        notes=texts(saved, "notes"),
        inherited=inherited or None,
        compatibility=_comparison(agreement) if agreement else None,
        nuisance_bounds=restored_bounds(saved, "nuisance_bounds", len(names)),
    )


def _text_by_name(saved: dict[str, Any]) -> dict[str, str]:
    return {name: entry(saved, name, str) for name in saved}


def _comparison(saved: Any) -> Comparison:
    return Comparison(number(saved, "chi2"), entry(saved, "ndf", int))


def _distinct(saved: Any, key: str) -> tuple[str, ...]:
    names = texts(saved, key)
    return labels(names, len(names))


def _root(saved: Any, count: int) -> SquareRoot:
    local = entry(saved, "local", dict)
    data, columns = array(local, "data", None), entry(local, "columns", int)
    if not 0 <= columns < 2**31:
        raise InputError(f"'columns' cannot be {columns}.")
    places = indices(array(local, "indices", len(data)), columns, "indices")
    starts = indices(array(local, "indptr", count + 1), len(data) + 1, "indptr")
    if starts[0] != 0 or starts[-1] != len(data) or np.any(np.diff(starts) < 0):
        raise InputError(f"'indptr' must rise from 0 to {len(data)}.")
    # SciPy sorts a sparse matrix in place, so its arrays must be writable.
    matrix = sparse.csr_array((data.copy(), places, starts), (count, columns))
    return SquareRoot(matrix, array(saved, "shared", count, None))


def _priors(saved: Any) -> Priors:
    names = _distinct(saved, "names")
    links = array(saved, "links", None, 3)
    indices(links[:, :2], len(names), "links")
    return restored(
        Priors,
        saved,
        names=names,
        per_bin=array(saved, "per_bin", len(names)).astype(bool),
        links=links,
        groups=part(saved, "groups", _text_by_name) or {},
        **{key: array(saved, key, len(names)) for key in ("centres", "widths", "curvatures")},
    )


def _fit(saved: Any, asimov: bool) -> Fit:
    names = _distinct(saved, "names")
    values = array(saved, "values", len(names))
    twice_nll = number(saved, "twice_nll")
    return restored(Fit, saved, twice_nll=twice_nll, names=names, values=values, asimov=asimov)
