"""A covariance as a constraint in a pyhf model."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pyhf

from profilecov.errors import InputError, listing, suggestion
from profilecov.gaussian.covariance import Covariance
from profilecov.gaussian.joint import JointCovariance
from profilecov.gaussian.names import positions
from profilecov.plugins.constrained_model import ConstrainedModel


def constrain(
    model: Any,
    covariance: Covariance | JointCovariance,
    *,
    rename: Mapping[str, str] | None = None,
    drop_missing: bool = False,
) -> Any:
    """A copy of a `pyhf.Model` in which the named parameters have a multivariate normal constraint.

    It replaces the model's own constraint on them. Its centre is part of `config.auxdata`, so the
    data are `observed + model.config.auxdata` of the new model, and toys move it.

    Parameters
    ----------
    covariance
        A `Covariance`, or a `JointCovariance`, of which B and θ are both taken.
    rename
        {name in the covariance: name in the model}.
    drop_missing
        Marginalise the quantities that the model lacks. By default they are an error.
    """
    if not isinstance(model, pyhf.Model) or model.batch_size is not None:
        raise InputError("constrain takes a pyhf.Model without batching: use workspace.model().")
    if isinstance(covariance, JointCovariance):
        covariance = covariance.full
    if not isinstance(covariance, Covariance):
        raise InputError("constrain takes a Covariance(matrix, values, names).")
    if rename:
        covariance = covariance.rename(rename)
    known = model.config.par_names
    missing = sorted(set(covariance.names).difference(known), key=covariance.names.index)
    if missing and (not drop_missing or len(missing) == len(covariance)):
        raise InputError(
            f"The model has no parameter {listing(missing)}. {suggestion(missing[0], known)} "
            "Map names with rename (--rename), or drop them with drop_missing (--drop-missing)."
        )
    if missing:
        covariance = covariance.select(
            sorted(set(covariance.names) - set(missing), key=known.index)
        )
    parameters = np.array(positions(covariance.names, known))
    return ConstrainedModel(model, parameters, covariance.values, covariance.cholesky())
