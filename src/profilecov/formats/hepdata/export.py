"""A result as a HEPData submission, with every digit kept."""

import io
import json
import zipfile
from collections.abc import Sequence
from typing import Any

import numpy as np
import yaml

from profilecov.formats.bare import central_values, title
from profilecov.formats.fields import report_settings
from profilecov.formats.hepdata.contents import NAME_AXIS, ORIGINAL_TABLE, REPORT_QUALIFIER
from profilecov.formats.hepdata.submission import INDEX
from profilecov.formats.plain.cells import protected
from profilecov.gaussian.arrays import Array
from profilecov.gaussian.breakdown import Groups
from profilecov.gaussian.covariance import Covariance
from profilecov.gaussian.joint import JointCovariance

_DUMPER = getattr(yaml, "CSafeDumper", yaml.SafeDumper)
_COMMENT = {"comment": "Values and their covariance, written by profilecov."}
_DATA = ("independent_variables", "dependent_variables")


def to_tables(
    covariance: Covariance, joint: JointCovariance | None, groups: Groups | None
) -> list[dict[str, Any]]:
    """The values with their errors by source, the matrix, and the matrix before regularising."""
    names, report = list(map(protected, covariance.names)), covariance.regularization
    tables = []
    if values := central_values(covariance):
        errors = _errors(covariance, joint, groups)
        items = [
            _item(value, {k: e[row] for k, e in errors.items()}) for row, value in enumerate(values)
        ]
        description = (
            "Central values. The errors add in quadrature to the total; how the rows vary "
            "together is given by the matrix."
        )
        tables.append(_table("Values", description, [names], "Value", items))
    name = title(covariance)
    tables.append(_matrix_table(name, f"{name}, with all sources.", names, covariance.matrix))
    if report:
        settings = {"name": REPORT_QUALIFIER, "value": json.dumps(report_settings(report))}
        tables[-1]["dependent_variables"][0]["qualifiers"] = [settings]
        tables[-1]["description"] += f" Regularised at threshold {report.threshold:g}."
        description = f"{name} before regularisation."
        tables.append(_matrix_table(ORIGINAL_TABLE, description, names, report.original, name))
    return tables


def _errors(
    covariance: Covariance, joint: JointCovariance | None, groups: Groups | None
) -> dict[str, Array]:
    if joint is None or (joint.priors is None and groups is None):
        return {"total": covariance.errors}
    errors = joint.breakdown(groups).errors
    added = np.diag(covariance.matrix) - np.diag(joint.profiled.matrix)
    if covariance.regularization and added.any():
        label = "regularisation (added)" if "regularisation" in errors else "regularisation"
        errors[label] = np.sqrt(np.maximum(added, 0.0))
    return errors


def _item(value: float, errors: dict[str, float]) -> dict[str, Any]:
    if not any(errors.values()):  # The validator rejects a row whose errors are all zero.
        return {"value": value}
    listed = [{"symerror": float(size), "label": label} for label, size in errors.items()]
    return {"value": value, "errors": listed}


def _matrix_table(
    name: str, description: str, names: Sequence[str], matrix: Array, header: str | None = None
) -> dict[str, Any]:
    axes = [[row for row in names for _ in names], [*names] * len(names)]
    items = [{"value": number} for number in matrix.ravel().tolist()]
    return _table(name, description, axes, header or name, items)


def _table(
    name: str, description: str, axes: list[list[str]], header: str, items: list[dict[str, Any]]
) -> dict[str, Any]:
    return {
        "name": name,
        "description": description,
        "keywords": [{"name": "phrases", "values": [header]}],
        "independent_variables": [
            {"header": {"name": NAME_AXIS}, "values": [{"value": label} for label in axis]}
            for axis in axes
        ],
        "dependent_variables": [{"header": {"name": header}, "values": items}],
    }


def _yaml(documents: Sequence[Any]) -> str:
    return yaml.dump_all(documents, Dumper=_DUMPER, default_flow_style=None, sort_keys=False)


def to_single_file(tables: list[dict[str, Any]]) -> str:
    """The submission as one YAML file."""
    return _yaml([_COMMENT, *tables])


def to_zip(tables: list[dict[str, Any]]) -> bytes:
    """The submission as an archive, ready to upload."""
    index: list[dict[str, Any]] = [_COMMENT]
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w", zipfile.ZIP_DEFLATED) as archive:
        for table in tables:
            file_name = table["name"].lower().replace(" ", "_") + ".yaml"
            archive.writestr(file_name, _yaml([{key: table[key] for key in _DATA}]))
            about = {key: item for key, item in table.items() if key not in _DATA}
            index.append(about | {"data_file": file_name})
        archive.writestr(INDEX, _yaml(index))
    return content.getvalue()
