"""Our results in the form that cabinetry's plots take."""

from types import ModuleType
from typing import Any

import numpy as np

from profilecov.errors import InputError, import_extra
from profilecov.gaussian.joint import JointCovariance
from profilecov.names import positions


def cabinetry_fit() -> ModuleType:
    """The module `cabinetry.fit`, which has the classes of results. It imports matplotlib."""
    return import_extra("cabinetry.fit", "cabinetry")


def to_cabinetry(joint: JointCovariance) -> Any:
    """A `cabinetry.fit.FitResults` over every parameter of the fit behind `joint`.

    Parameters that are in no covariance (fixed, held at a bound or unused) have zero errors and
    correlations, as cabinetry's fixed ones do.
    """
    fit = getattr(joint, "fit", None)
    if fit is None or not set(joint.names) <= set(fit.names):
        raise InputError(
            "to_cabinetry takes the result of from_pyhf, whose quantities are parameters."
        )
    rows = positions(joint.full.names, fit.names)
    errors, correlation = np.zeros(len(fit.names)), np.zeros((len(fit.names),) * 2)
    errors[rows], correlation[np.ix_(rows, rows)] = joint.full.errors, joint.full.correlation
    results = cabinetry_fit().FitResults
    return results(fit.values.copy(), errors, list(fit.names), correlation, fit.twice_nll)
