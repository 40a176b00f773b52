"""All that a covariance is, as a document that JSON, CSV and HEPData files each carry."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from profilecov.arrays import Array
from profilecov.errors import InputError, naming
from profilecov.formats.fields import array, entry, indices, number, plain_fields, restored, texts
from profilecov.gaussian.covariance import Covariance
from profilecov.gaussian.regularization.eigenvalues import checked_threshold
from profilecov.gaussian.regularization.report import Regularization
from profilecov.provenance import document as provenance

FORMAT, VERSION = "profilecov", 3
HEADER: dict[str, Any] = {"format": FORMAT, "version": VERSION}
# What a covariance has besides names, values and the matrix. Each is left out if it says nothing.
EXTRA_KEYS = ("is_correlation", "centre", "bounds", "origin", "check_summary", "regularization")


def to_state(covariance: Covariance) -> dict[str, Any]:
    """Everything but the joint covariance that it may have come from."""
    has_centre = not np.array_equal(covariance.centre, covariance.values)  # type: ignore[arg-type]
    report = covariance.regularization
    extras = {
        "is_correlation": None if covariance.errors_known else True,
        "centre": covariance.centre if has_centre else None,
        "bounds": bounds_state(covariance.bounds),
        "origin": provenance.written(covariance.origin),
        "check_summary": covariance.check and covariance.check.to_document(),
        "regularization": report and _report_state(report),
    }
    return {
        "names": covariance.names,
        "values": covariance.values,
        "covariance": covariance.matrix,
        **{key: extras[key] for key in EXTRA_KEYS if extras[key] is not None},
    }


def from_state(state: dict[str, Any]) -> Covariance:
    """The inverse of `to_state`. Only the matrix is required."""
    matrix = Covariance(array(state, "covariance", None, None)).matrix
    origin = provenance.read(state)
    return Covariance(
        matrix,
        state.get("values"),
        None if state.get("names") is None else texts(state, "names"),
        centre=None if state.get("centre") is None else array(state, "centre", len(matrix)),
        bounds=restored_bounds(state, "bounds", len(matrix)),
        errors_known=not entry(state, "is_correlation", bool, False),
        regularization=part(
            state, "regularization", lambda saved: _report(saved, matrix, origin.asimov)
        ),
        origin=origin,
    )


def part(state: dict[str, Any], key: str, restore: Any) -> Any:
    """What `restore` makes of the mapping at `key`; None if there is none."""
    if state.get(key) is None:
        return None
    saved = entry(state, key, dict)
    with naming(f"'{key}'"):
        return restore(saved)


def bounds_state(bounds: Array | None) -> list[list[float | None]] | None:
    """A pair for each parameter, with None for an open end; None if all are open."""
    if bounds is None or np.isinf(bounds).all():
        return None
    return [[end if math.isfinite(end) else None for end in pair] for pair in bounds.tolist()]


def restored_bounds(state: dict[str, Any], key: str, count: int) -> Array | None:
    """The inverse of `bounds_state`."""
    if state.get(key) is None:
        return None
    pairs = entry(state, key, list)
    if not all(isinstance(pair, list) and len(pair) == 2 for pair in pairs):
        raise InputError(f"'{key}' must hold pairs [low, high], with null for an open end.")
    ends = array({key: [[0 if end is None else end for end in p] for p in pairs]}, key, count, 2)
    return np.where([[end is None for end in pair] for pair in pairs], [-np.inf, np.inf], ends)


def _report_state(report: Regularization) -> dict[str, Any]:
    is_unchanged = np.array_equal(report.original, report.regularized)
    return plain_fields(report, without=("original", "regularized", "asimov")) | {
        "threshold": report.threshold if math.isfinite(report.threshold) else None,
        "blocks": [list(block) for block in report.blocks],
        "original": None if is_unchanged else report.original,
    }


def _report(saved: dict[str, Any], matrix: Array, asimov: bool) -> Regularization:
    size, blocks = len(matrix), entry(saved, "blocks", list, [])
    for block in blocks:
        indices(array({"blocks": block}, "blocks", None), size, "blocks")
    is_unchanged, is_off = (saved.get(key, "missing") is None for key in ("original", "threshold"))
    original = matrix if is_unchanged else Covariance(array(saved, "original", size, size)).matrix
    return restored(
        Regularization,
        saved,
        original=original,
        regularized=matrix,
        asimov=asimov,
        threshold=math.inf if is_off else checked_threshold(number(saved, "threshold")),
        blocks=tuple(tuple(map(int, block)) for block in blocks),
        modes_raised=entry(saved, "modes_raised", int),
        scales=None if saved.get("scales") is None else array(saved, "scales", size),
    )


def scaled(covariance: Covariance, factors: Array, **changed: Any) -> Covariance:
    """The same covariance in other units, with its report and its intervals, but no joint one."""
    rescaled = [name for name, factor in zip(covariance.names, factors, strict=True) if factor != 1]
    squares = np.outer(factors, factors)
    matrix, report, check = covariance.matrix * squares, covariance.regularization, covariance.check
    if report:
        report = replace(
            report,
            original=report.original * squares,
            regularized=matrix,
            scales=None if report.scales is None else report.scales * np.abs(factors),
        )
    if check:
        factor = dict(zip(covariance.names, factors.tolist(), strict=True))
        intervals68, intervals95 = (
            {
                name: ends._replace(
                    lower=ends.lower * factor[name], upper=ends.upper * factor[name]
                )
                for name, ends in intervals.items()
            }
            for intervals in (check.intervals68, check.intervals95)
        )
        reason = check.scaled_reason(dict(zip(covariance.names, factors.tolist(), strict=True)))
        check = replace(check, reason=reason, intervals68=intervals68, intervals95=intervals95)
    parts: dict[str, Any] = {
        "values": None if covariance.values is None else covariance.values * factors,
        "centre": None if covariance.centre is None else covariance.centre * factors,
        "bounds": covariance.bounds * np.where(factors > 0, factors, 1.0)[:, None],
        "errors_known": covariance.errors_known,
        "origin": replace(covariance.origin.folded(rescaled), check=check),
    }
    return Covariance(matrix, names=covariance.names, regularization=report, **parts | changed)
