"""Our own JSON: every number of a result, exactly."""

from typing import Any

import numpy as np
from scipy import sparse

from profilecov.errors import InputError, listing, naming
from profilecov.formats.bare import BareCorrelation, BareMatrix, central_values
from profilecov.formats.fields import (
    array,
    entry,
    indices,
    number,
    plain_fields,
    report_settings,
    restored,
    restored_report,
    texts,
)
from profilecov.formats.own.record import Record
from profilecov.gaussian.comparison import Comparison
from profilecov.gaussian.covariance import Covariance
from profilecov.gaussian.fit import Fit
from profilecov.gaussian.joint import JointCovariance
from profilecov.gaussian.names import labels
from profilecov.gaussian.priors import Priors
from profilecov.gaussian.square_root import SquareRoot

FORMAT, VERSION = "profilecov", 1


def to_document(result: Covariance | JointCovariance | Record) -> dict[str, Any]:
    """What `to_json` writes for a result."""
    header = {"format": FORMAT, "version": VERSION}
    if isinstance(result, Covariance):
        return header | _covariance_document(result)
    if isinstance(result, JointCovariance):
        return header | {"joint": _joint_document(result)}
    return to_document(result.covariance) | {
        "check": None if result.check is None else result.check.to_dict(),
        "settings": result.settings,
        "joint": _joint_document(result.joint),
    }


def is_native(document: Any) -> bool:
    """Whether parsed JSON is ours, or its plain form with no header."""
    return isinstance(document, dict) and (
        document.get("format") == FORMAT or "covariance" in document
    )


def from_document(document: dict[str, Any], *, joint: bool) -> Covariance | JointCovariance:
    """The covariance of B; or the joint covariance, if it is asked for or is all there is."""
    if document.get("format") == FORMAT:
        version = entry(document, "version", int)
        if version != VERSION:
            raise InputError(
                f"has format version {version}, but this profilecov reads version {VERSION}. "
                "Upgrade profilecov."
            )
    if "joint" in document and (joint or "covariance" not in document):
        with naming("'joint'"):
            return _joint(document["joint"])
    return _covariance(document)


def _covariance_document(covariance: Covariance) -> dict[str, Any]:
    document: dict[str, Any] = {
        "names": covariance.names,
        "values": central_values(covariance),
        "covariance": covariance.matrix,
    }
    if isinstance(covariance, BareCorrelation):
        document["is_correlation"] = True
    if report := covariance.regularization:
        document["regularization"] = report_settings(report) | {
            "figures": report.to_dict(),
            "original": report.original,
        }
    return document


def _covariance(document: dict[str, Any]) -> Covariance:
    matrix = array(document, "covariance", None, None)
    names = None if document.get("names") is None else texts(document, "names")
    report = None
    if saved := entry(document, "regularization", dict, {}):
        with naming("'regularization'"):
            report = restored_report(saved, array(saved, "original", None, None), matrix)
    if document.get("values") is None:
        bare = BareCorrelation if entry(document, "is_correlation", bool, False) else BareMatrix
        return bare(matrix, None, names, regularization=report)
    return Covariance(matrix, document["values"], names, regularization=report)


def _joint_document(joint: JointCovariance) -> dict[str, Any]:
    local = joint.nuisance_root.local
    return {
        "stat": _covariance_document(joint.stat),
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
        "fit": None if joint.fit is None else plain_fields(joint.fit),
        "notes": joint.notes,
        "inherited": joint.inherited,
        "compatibility": joint.compatibility and joint.compatibility.to_dict(),
    }


def _joint(saved: Any) -> JointCovariance:
    stat = _covariance(entry(saved, "stat", dict))
    names = _distinct(saved, "nuisance_names")
    earlier = entry(saved, "inherited", dict, {})
    inherited = {name: array(earlier, name, len(stat)) for name in earlier}
    priors = None if saved.get("priors", {}) is None else _priors(entry(saved, "priors", dict))
    agreement = entry(saved, "compatibility", dict, {})
    if priors and (unknown := set(priors.names).difference(stat.names, names, inherited)):
        raise InputError(f"'priors' has {listing(sorted(unknown))}, which are not parameters.")
    return JointCovariance(
        stat=stat,
        shifts=array(saved, "shifts", len(stat.values), len(names)),
        nuisance_names=names,
        nuisance_values=array(saved, "nuisance_values", len(names)),
        nuisance_root=_root(entry(saved, "nuisance_root", dict), len(names)),
        priors=priors,
        fit=None if saved.get("fit") is None else _fit(saved["fit"]),
        notes=texts(saved, "notes"),
        inherited=inherited or None,
        compatibility=_comparison(agreement) if agreement else None,
    )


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
        **{key: array(saved, key, len(names)) for key in ("centres", "widths", "curvatures")},
    )


def _fit(saved: Any) -> Fit:
    names = _distinct(saved, "names")
    values = array(saved, "values", len(names))
    return restored(Fit, saved, twice_nll=number(saved, "twice_nll"), names=names, values=values)
