"""What files of format version 1 need, to open as if they had been saved today."""

from typing import Any

import numpy as np

from profilecov.errors import InputError, naming
from profilecov.formats.fields import entry
from profilecov.formats.own.state import FORMAT
from profilecov.formats.plain.cells import number_at, unprotected
from profilecov.formats.text import parse_json
from profilecov.gaussian.covariance import Covariance
from profilecov.gaussian.joint import JointCovariance
from profilecov.gaussian.migration import covariance_from_version_1, joint_from_version_1
from profilecov.provenance.verdict import CheckSummary

COMMENT = "Values and their covariance, written by profilecov."
_MATRICES = ("Covariance matrix", "Correlation matrix")
_ORIGINAL = "Before regularisation"


def migrated_joint(joint: JointCovariance, document: dict[str, Any]) -> JointCovariance:
    """With the best fit as its values, and the verdict of the run that saved it."""
    joint = joint_from_version_1(joint)
    check = entry(document, "check", dict, {})
    if not check.get("profiles"):
        return joint
    intervals = {}
    for name, profile in entry(check, "profiles", dict).items():
        ends = ["nan" if end is None else end for end in entry(profile, "interval", list)]
        intervals[name] = ends + entry(profile, "cut", list)
    summary = check | {"reach": None, "intervals68": intervals, "intervals95": {}}
    return joint.with_check(CheckSummary.from_document(summary))


def migrated_covariance(covariance: Covariance, joint: JointCovariance) -> Covariance:
    """The regularised covariance of a run, given its migrated joint covariance."""
    covariance = covariance_from_version_1(covariance, joint)
    return covariance.with_check(joint.check) if joint.check else covariance


def from_hepdata(tables: dict[Any, Any]) -> dict[str, Any] | None:
    """The document that the tables of a submission stand for; None if they were rearranged."""
    title = next((name for name in _MATRICES if name in tables), None)
    if title is None:
        return None
    names, matrix = _matrix(tables[title])
    if matrix is None:
        return None
    document = {"format": FORMAT, "version": 1, "names": names, "covariance": matrix}
    document["is_correlation"] = title == _MATRICES[1]
    if "Values" in tables:
        if _labels(tables["Values"], 0) != names:
            return None
        with naming("Values"):
            document["values"] = first_column(tables["Values"])
            rows = entry(_variable(tables["Values"], "dependent_variables", 0), "values", list)
            errors = [error for row in rows for error in entry(row, "errors", list, [])]
            has_sources = {entry(error, "label", str, "") for error in errors} - {"total", "stat"}
        document["origin"] = {"data_ids": [], "had_nuisances": bool(has_sources)}
    column = _variable(tables[title], "dependent_variables", 0)
    for qualifier in entry(column, "qualifiers", list, []):
        if entry(qualifier, "name", str) == "regularization" and _ORIGINAL in tables:
            before, original = _matrix(tables[_ORIGINAL])
            if before != names or original is None:
                raise InputError(f"'{_ORIGINAL}' has other bins. Remove that table.")
            settings = {"settings": parse_json(entry(qualifier, "value", str).encode())}
            document["regularization"] = entry(settings, "settings", dict) | {"original": original}
    return document


def _matrix(table: Any) -> tuple[list[str], list[list[float]] | None]:
    rows, columns, numbers = _labels(table, 0), _labels(table, 1), first_column(table)
    names = list(dict.fromkeys(rows))
    is_whole = rows == [name for name in names for _ in names] and columns == names * len(names)
    if not (is_whole and names and len(numbers) == len(rows)):
        return names, None
    return names, np.reshape(numbers, (len(names), -1)).tolist()


def _variable(table: Any, kind: str, position: int) -> Any:
    variables = entry(table, kind, list)
    if len(variables) <= position:
        raise InputError(f"'{kind}' has too few entries.")
    return variables[position]


def _cells(table: Any, kind: str, position: int) -> list[str]:
    rows = entry(_variable(table, kind, position), "values", list)
    return [entry(row, "value", str, "") for row in rows]


def _labels(table: Any, position: int) -> list[str]:
    return list(map(unprotected, _cells(table, "independent_variables", position)))


def first_column(table: Any) -> list[float]:
    """The numbers of a parsed table's first dependent variable."""
    cells = _cells(table, "dependent_variables", 0)
    return [number_at(cell, f"row {row}") for row, cell in enumerate(cells, 1)]
