"""All that a joint covariance is, as a document for JSON."""

from typing import Any

import numpy as np
from scipy import sparse

from profilecov.errors import InputError, listing
from profilecov.formats.fields import array, entry, indices, number, plain_fields, restored, texts
from profilecov.formats.own.state import bounds_state, from_state, part, restored_bounds, to_state
from profilecov.gaussian.algebra.square_root import SquareRoot
from profilecov.gaussian.joint import JointCovariance
from profilecov.gaussian.names import labels
from profilecov.gaussian.priors import Priors
from profilecov.gaussian.summaries.check import CheckSummary
from profilecov.gaussian.summaries.comparison import Comparison
from profilecov.gaussian.summaries.fit import Fit


def to_joint_state(joint: JointCovariance) -> dict[str, Any]:
    """Every field, exactly."""
    local = joint.nuisance_root.local
    return {
        "stat": to_state(joint.stat),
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
    return JointCovariance(
        stat=stat,
        shifts=array(saved, "shifts", len(stat), len(names)),
        nuisance_names=names,
        nuisance_values=array(saved, "nuisance_values", len(names)),
        nuisance_root=_root(entry(saved, "nuisance_root", dict), len(names)),
        priors=priors,
        fit=None if saved.get("fit") is None else _fit(saved["fit"], stat.asimov),
        notes=texts(saved, "notes"),
        inherited=inherited or None,
        compatibility=_comparison(agreement) if agreement else None,
        nuisance_bounds=restored_bounds(saved, "nuisance_bounds", len(names)),
        check=part(saved, "check_summary", CheckSummary.from_document),
        kept_apart=part(saved, "kept_apart", _text_by_name),
        sources_known=entry(saved, "sources_known", bool, True),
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
