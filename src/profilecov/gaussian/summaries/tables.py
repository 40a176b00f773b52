"""How a covariance and a joint covariance print."""

from itertools import compress
from typing import TYPE_CHECKING

import numpy as np

from profilecov.display import Table, rounded
from profilecov.errors import listing
from profilecov.names import positions

if TYPE_CHECKING:
    from profilecov.gaussian.covariance import Covariance
    from profilecov.gaussian.joint import JointCovariance

_MOST_CORRELATIONS = 8


def value_notes(covariance: "Covariance") -> list[str]:
    """What a reader must know about the values."""
    values, centre = covariance.values, covariance.centre
    if values is None or centre is None:
        return ["There are no central values."]
    if not covariance.slope.any():
        return []
    rows = positions(covariance.pressing, covariance.names)
    return [
        f"'{covariance.names[row]}' is best fitted on its bound, {values[row]:.4g}. As a "
        f"constraint, the Gaussian is centred at {centre[row]:.4g} and limited by that bound, so "
        "that it follows the likelihood on the allowed side."
        for row in rows
    ] or [f"A bound keeps {listing(compress(covariance.names, covariance.slope))} from the centre."]


def covariance_tables(covariance: "Covariance") -> list[Table]:
    """The values and errors, and what else is short enough to show."""
    values = np.full(len(covariance), np.nan) if covariance.values is None else covariance.values
    rows = [
        (name, rounded(value, error), rounded(error, error))
        for name, value, error in zip(covariance.names, values, covariance.errors, strict=True)
    ]
    tables = [Table("Covariance", ("name", "value", "error"), rows, covariance.notes())]
    if not covariance.errors_known:
        note = f"It has {len(covariance)} rows, and no central values or errors."
        tables = [Table("Correlation matrix", notes=[note])]
    if 1 < len(covariance) <= _MOST_CORRELATIONS:
        tables.append(_correlation_table(covariance))
    for part in (covariance.check, covariance.regularization):
        tables += part.tables() if part else []
    return tables


def _correlation_table(covariance: "Covariance") -> Table:
    # Numbered columns keep the table narrow whatever the names are.
    numbered = [str(number) for number in range(1, len(covariance) + 1)]
    digits = 3 if len(covariance) <= 5 else 2
    rows = [
        (f"{number} {name}", *(rounded(entry, 0.1, digits=digits) for entry in row))
        for number, name, row in zip(
            numbered, covariance.names, covariance.correlation, strict=True
        )
    ]
    return Table("Correlations", ("name", *numbered), rows)


def _stat_note(count: int) -> str:
    return {
        0: "There are no nuisance parameters, so stat is the total.",
        1: "stat freezes the nuisance parameter; total frees it.",
        2: "stat freezes both nuisance parameters; total frees them.",
    }.get(count, f"stat freezes all {count} nuisance parameters; total frees them.")


def joint_tables(joint: "JointCovariance") -> list[Table]:
    """The values with their statistical and total errors."""
    values = np.full(len(joint.names), np.nan) if joint.values is None else joint.values
    rows = [
        (name, rounded(value, total), rounded(stat, total), rounded(total, total))
        for name, value, stat, total in zip(
            joint.names, values, joint.stat.errors, joint.profiled.errors, strict=True
        )
    ]
    notes = [
        _stat_note(len(joint.nuisance_names)),
        *(joint.fit.notes() if joint.fit else ()),
        *joint.profiled.notes(),
        *joint.notes,
    ]
    if not joint.sources_known:
        notes.insert(1, "Here stat includes systematic errors that have no nuisance parameter.")
    if joint.check and not joint.check.intervals68:
        notes.append(joint.check.sentence())
    if joint.compatibility is not None and joint.compatibility.ndf:
        notes.append(f"Compatibility: {joint.compatibility.sentence()}")
    return [Table("Measured quantities", ("name", "value", "stat", "total"), rows, notes)]
