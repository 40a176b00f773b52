"""What our files hold of a covariance and a joint covariance. docs/saving.md lists the keys.

msgspec checks the types of these dataclasses, which leaves only the shapes of arrays to be checked
here. JSON, CSV and HEPData files all carry the same documents.
"""

import math
from dataclasses import dataclass, fields, replace
from itertools import zip_longest
from typing import Annotated, Any

import msgspec
import numpy as np
from scipy import sparse

from profilecov.analysis import Analysis
from profilecov.arrays import Array, indices, shaped
from profilecov.covariances.bounds import Pairs, as_pairs, checked_bounds
from profilecov.covariances.comparison import Comparison
from profilecov.covariances.covariance import Covariance, JointCovariance
from profilecov.covariances.fit import Fit
from profilecov.covariances.regularization import checked_threshold
from profilecov.covariances.regularization_report import Regularization
from profilecov.covariances.square_root import SquareRoot
from profilecov.errors import InputError, listing, naming
from profilecov.files import Finite, Json, as_document, converted
from profilecov.names import Rows, labels
from profilecov.provenance.priors import NO_PRIORS, Priors
from profilecov.provenance.record import Provenance
from profilecov.results import HEADER
from profilecov.surrogates.result import Surrogate

FORMAT, VERSION = HEADER["format"], HEADER["version"]
# What a covariance has besides names, values and the matrix. Each is left out if it says nothing.
EXTRA_KEYS = ("is_correlation", "centre", "bounds", "origin", "check_summary", "regularization")
# What the record of a joint covariance has under keys of their own.
_SAVED_APART = ("priors", "per_bin", "kept_apart", "is_statistical")


@dataclass(kw_only=True)
class SavedRegularization:
    """A `Regularization`. None is an infinite threshold, or an original that was not changed."""

    threshold: float | None
    modes_raised: int
    repeat: bool = False
    blocks: tuple[Rows, ...] = ()
    selected_from: int = 0
    earlier_threshold: Finite = 0.0
    scales: Array | None = None
    original: Array | None

    @classmethod
    def of(cls, report: Regularization) -> "SavedRegularization":
        saved = cls(**{field.name: getattr(report, field.name) for field in fields(cls)})
        return replace(
            saved,
            threshold=report.threshold if math.isfinite(report.threshold) else None,
            original=None if np.array_equal(saved.original, report.regularized) else saved.original,  # type: ignore[arg-type]
        )

    def restored(self, matrix: Array, asimov: bool) -> Regularization:
        size, original = len(matrix), matrix
        indices(np.array([row for block in self.blocks for row in block], float), size, "blocks")
        if self.original is not None:
            original = Covariance(shaped(self.original, "original", size, size)).matrix
        threshold = math.inf if self.threshold is None else checked_threshold(self.threshold)
        own: dict[str, Any] = vars(self) | {"threshold": threshold, "original": original}
        return Regularization(regularized=matrix, asimov=asimov, **own)


@dataclass(kw_only=True)
class SavedCovariance:
    """A `Covariance`, without any joint covariance that it came from."""

    names: tuple[str, ...] | None = None
    values: Any = None
    covariance: Array
    is_correlation: bool | None = None
    centre: Array | None = None
    bounds: Pairs | None = None
    origin: Json | None = None
    check_summary: Json | None = None
    regularization: SavedRegularization | None = None

    @classmethod
    def of(cls, covariance: Covariance) -> "SavedCovariance":
        has_centre = not np.array_equal(covariance.centre, covariance.values)  # type: ignore[arg-type]
        report = covariance.regularization
        return cls(
            names=covariance.names,
            values=covariance.values,
            covariance=covariance.matrix,
            is_correlation=None if covariance.errors_known else True,
            centre=covariance.centre if has_centre else None,
            bounds=_saved_bounds(covariance.bounds),
            origin=covariance.origin.to_document(),
            check_summary=covariance.check.to_document() if covariance.check else None,
            regularization=SavedRegularization.of(report) if report else None,
        )

    def restored(self) -> Covariance:
        matrix, report = Covariance(self.covariance).matrix, self.regularization
        origin = Provenance.from_document(self.origin, self.check_summary)
        return Covariance(
            matrix,
            self.values,
            self.names,
            centre=self.centre,
            bounds=self.bounds,
            errors_known=not self.is_correlation,
            regularization=report.restored(matrix, origin.asimov) if report else None,
            origin=origin,
        )


@dataclass
class SavedSparse:
    """A matrix in SciPy's compressed rows."""

    columns: Annotated[int, msgspec.Meta(ge=0, lt=2**31)]
    indptr: Array
    indices: Array
    data: Array

    def restored(self, rows: int) -> sparse.csr_array:
        count = len(shaped(self.data, "data", None))
        places = indices(shaped(self.indices, "indices", count), self.columns, "indices")
        starts = indices(shaped(self.indptr, "indptr", rows + 1), count + 1, "indptr")
        if starts[0] != 0 or starts[-1] != count or np.any(np.diff(starts) < 0):
            raise InputError(f"'indptr' must rise from 0 to {count}.")
        # SciPy sorts a sparse matrix in place, so its arrays must be writable.
        return sparse.csr_array((self.data.copy(), places, starts), (rows, self.columns))


@dataclass
class SavedRoot:
    """A `SquareRoot`."""

    local: SavedSparse
    shared: Array


@dataclass(kw_only=True)
class SavedJoint:
    """A `JointCovariance`. `inputs` are those of the earlier measurements in its record."""

    stat: Json
    shifts: Array
    nuisance_names: tuple[str, ...]
    nuisance_values: Array
    nuisance_root: SavedRoot
    priors: Priors | None
    fit: Json | None = None
    notes: tuple[str, ...]
    inherited: dict[str, Array] | None = None
    compatibility: Json | None = None
    nuisance_bounds: Pairs | None = None
    check_summary: Json | None = None
    origin: Json | None = None
    inputs: "tuple[SavedJoint | None, ...]" = ()
    kept_apart: dict[str, str] | None = None
    sources_known: bool = True

    @classmethod
    def of(cls, joint: JointCovariance) -> "SavedJoint":
        root, local = joint.nuisance_root, joint.nuisance_root.local
        origin = replace(joint.origin, nuisances=joint.stat.origin.nuisances).to_document()
        compressed = SavedSparse(local.shape[1], local.indptr, local.indices, local.data)
        own = {
            "stat": _without(covariance_document(joint.stat), "origin"),
            "fit": joint.fit and _without(as_document(joint.fit), "asimov"),
            "nuisance_root": SavedRoot(compressed, root.shared),
            "compatibility": joint.compatibility and joint.compatibility.to_dict(),
            "nuisance_bounds": _saved_bounds(joint.nuisance_bounds),
            "check_summary": joint.check and joint.check.to_document(),
            "origin": _without(origin, *_SAVED_APART),
            "inputs": tuple(each.joint and cls.of(each.joint) for each in joint.origin.inputs),
        }
        others = (field.name for field in fields(cls) if field.name not in own)
        return cls(**own, **joint._attributes(*others))  # type: ignore[arg-type]

    def restored(self) -> JointCovariance:
        with naming("'stat'"):
            stat, names = converted(self.stat, SavedCovariance).restored(), self.nuisance_names
        with naming("'fit'"):
            fit = None if self.fit is None else converted(self.fit, Fit)
        count, root = len(labels(names, len(names))), self.nuisance_root
        inherited = {n: shaped(own, n, len(stat)) for n, own in (self.inherited or {}).items()}
        origin, bounds = self._origin(), self.nuisance_bounds
        if unknown := set((origin.priors or NO_PRIORS).names) - {*stat.names, *names, *inherited}:
            raise InputError(f"'priors' has {listing(sorted(unknown))}, which are not parameters.")
        if fit is not None:
            labels(fit.names, len(shaped(fit.values, "values", len(fit.names))))
        agreement = {key: (self.compatibility or {}).get(key) for key in ("chi2", "ndf")}
        return JointCovariance(
            stat,
            shaped(self.shifts, "shifts", len(stat), count),
            names,
            shaped(self.nuisance_values, "nuisance_values", count),
            SquareRoot(root.local.restored(count), shaped(root.shared, "shared", count, None)),
            origin,
            fit and replace(fit, asimov=origin.asimov),
            self.notes,
            inherited or None,
            converted(agreement, Comparison) if self.compatibility else None,
            None if bounds is None else checked_bounds(bounds, names, None),
        )

    def _origin(self) -> Provenance:
        origin = Provenance.from_document(self.origin, self.check_summary)
        inputs = zip_longest(origin.inputs, self.inputs[: len(origin.inputs)])
        return replace(
            origin,
            priors=self.priors and self.priors.checked(),
            inputs=tuple(replace(each, joint=inner and inner.restored()) for each, inner in inputs),
            kept_apart=self.kept_apart or {},
            is_statistical=self.sources_known,
        )


def _without(document: Json, *keys: str) -> Json:
    return {key: item for key, item in document.items() if key not in keys}


def _saved_bounds(bounds: Array | None) -> Pairs | None:
    return None if bounds is None or np.isinf(bounds).all() else as_pairs(bounds)


def covariance_document(covariance: Covariance) -> Json:
    """What every format keeps of a covariance."""
    document = as_document(SavedCovariance.of(covariance))
    return _without(document, *(key for key in EXTRA_KEYS if document[key] is None))


def whole_document(result: Analysis | Covariance | JointCovariance | Surrogate) -> Json:
    """What a JSON file keeps of a result that can be read back."""
    if isinstance(result, Surrogate):
        return {"surrogate": result.to_document()}
    if isinstance(result, JointCovariance):
        return {"joint": as_document(SavedJoint.of(result))}
    covariance = result.covariance if isinstance(result, Analysis) else result
    document = covariance_document(covariance)
    if report := covariance.regularization:
        document["regularization"]["figures"] = report.to_dict()
    if result.joint is not None:
        document |= whole_document(result.joint)
    if isinstance(result, Analysis):
        document["check"] = result.check and result.check.to_dict()
        document["settings"] = result.settings
        document["surrogate"] = result.surrogate and result.surrogate.to_document()
    return document
