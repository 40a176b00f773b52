"""What the stability functions take, and the χ² that they tabulate."""

import math
from collections.abc import Mapping
from typing import TypeAlias

from numpy.typing import ArrayLike

from profilecov.arrays import Array, vector
from profilecov.covariances.covariance import Covariance, JointCovariance
from profilecov.covariances.regularization import usable_scales
from profilecov.errors import InputError

Subject: TypeAlias = Covariance | JointCovariance
Prediction: TypeAlias = ArrayLike | Mapping[str, float]


def covariance_of(subject: object) -> Covariance:
    """A covariance as it is, or the profiled one of a joint covariance."""
    if isinstance(subject, JointCovariance):
        return subject.profiled
    if isinstance(subject, Covariance):
        return subject
    # A bare square array could be a covariance or its root, and a wrong guess would not show.
    raise InputError(
        f"Expected a Covariance or a JointCovariance, not {type(subject).__name__}. Wrap a "
        "covariance matrix in Covariance(), or a square-root matrix in Covariance.from_root()."
    )


def scales_of(subject: Subject) -> Array | None:
    """The systematic errors that regularising `subject` goes by; None for the total errors."""
    if isinstance(subject, JointCovariance):
        return usable_scales(subject.profiled.matrix, subject.systematic_errors)
    return subject.regularization.scales if subject.regularization else None


def notes_on_input(covariance: Covariance, scales: Array | None) -> tuple[str, ...]:
    """The notes for figures that are computed from `covariance.unregularized`."""
    notes, report = [], covariance.regularization
    if scales is not None:
        notes.append("Z here is Z_s, which counts only the systematic errors.")
    if report and report.modes_raised:
        notes.append(
            f"This is for the matrix as it was before regularising at {report.threshold:g}."
        )
    return tuple(notes)


def predicted_values(prediction: Prediction | None, covariance: Covariance) -> Array | None:
    """The prediction in the order of the rows, if there is one."""
    if prediction is None:
        return None
    covariance._require_values("a χ²")
    return vector(prediction, covariance.names, "The prediction")


def chi2_or_nan(covariance: Covariance, predicted: Array | None) -> float:
    """χ² for a row of a table; NaN with no prediction, or if the covariance has no inverse."""
    if predicted is None:
        return math.nan
    try:
        covariance.cholesky()
    except InputError:
        return math.nan
    return covariance.chi2(predicted)
