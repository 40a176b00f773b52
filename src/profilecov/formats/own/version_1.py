"""What files of format version 1 need, to open as if they had been saved today.

Their values were the Gaussian's centre, and they had no bounds.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from profilecov.covariances.bounds import slope_of, unbounded
from profilecov.covariances.covariance import Covariance, JointCovariance
from profilecov.errors import InputError, naming
from profilecov.files import converted, parse_json, unprotected
from profilecov.formats.cells import number_at
from profilecov.formats.fields import entry
from profilecov.formats.own.documents import FORMAT
from profilecov.provenance.record import identified
from profilecov.provenance.verdict import CheckSummary

COMMENT = "Values and their covariance, written by profilecov."
_MATRICES = ("Covariance matrix", "Correlation matrix")
_ORIGINAL = "Before regularisation"


def _at_best_fit(joint: JointCovariance) -> JointCovariance:
    """Move the values to the best fit. Of the bounds, only those that B press on can be told."""
    if joint.compatibility is not None:
        parts = {name: name.rpartition("@") for name in (*joint.names, *joint.nuisance_names)}
        apart = {name: base for name, (base, _, end) in parts.items() if base and end.isdecimal()}
        joint = joint._with_origin(kept_apart=apart)
    fit, centre = joint.fit, joint.values
    if fit is None or centre is None or not set(fit.names).issuperset(joint.names):
        return identified(joint)
    best = np.array([fit[name] for name in joint.names])
    on_bound = np.isin(joint.names, fit.at_bound)
    slope = slope_of(joint.profiled.matrix, best - centre, on_bound)
    # Derived quantities may bear the names of fitted ones, which no slope on a bound explains.
    if slope.any() and not slope[~on_bound].any():
        bounds = unbounded(len(best))
        bounds[slope > 0, 0], bounds[slope < 0, 1] = best[slope > 0], best[slope < 0]
        matrix = joint.stat.matrix
        joint = replace(
            joint,
            stat=Covariance(matrix, best, joint.names, centre=best - matrix @ slope, bounds=bounds),
            nuisance_values=joint.nuisance_values + slope @ joint.cross_covariance,
            notes=tuple(note for note in joint.notes if "the Gaussian's centre" not in note),
        )
    return identified(joint)


def migrated_joint(joint: JointCovariance, document: dict[str, Any]) -> JointCovariance:
    """With the best fit as its values, and the verdict of the run that saved it."""
    joint = _at_best_fit(joint)
    check = entry(document, "check", dict, {})
    if not check.get("profiles"):
        return joint
    intervals = {}
    for name, profile in entry(check, "profiles", dict).items():
        ends = ["nan" if end is None else end for end in entry(profile, "interval", list)]
        intervals[name] = ends + entry(profile, "cut", list)
    summary = check | {"reach": None, "intervals68": intervals, "intervals95": {}}
    return joint._with_check(converted(summary, CheckSummary))


def migrated_covariance(covariance: Covariance, joint: JointCovariance) -> Covariance:
    """The regularised covariance of a run, given its migrated joint covariance."""
    return joint.profiled._with_matrix(covariance.matrix, covariance.regularization)


def csv_comments(comments: list[list[str]], table_mark: str) -> Iterator[list[str]]:
    """The comment rows of a CSV, which held only the regularisation."""
    for key, *row in comments:
        if key == "original":
            yield ["regularization", "original:", table_mark, *row]
        elif key == "regularization" and row:
            yield [key, f"{row[0]}:", ",".join(row[1:])]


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
