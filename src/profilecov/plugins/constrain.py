"""An earlier measurement as a constraint in a pyhf model."""

from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any

import pyhf

from profilecov.errors import InputError
from profilecov.gaussian.covariance import Covariance
from profilecov.gaussian.joint import JointCovariance
from profilecov.gaussian.surrogate import Surrogate
from profilecov.histfactory.description import Description
from profilecov.inference.adapters import as_compiled
from profilecov.inference.likelihoods.compiled import CompiledLikelihood
from profilecov.inference.likelihoods.public import Likelihood, transformed
from profilecov.plugins.constraining.matching import Request
from profilecov.plugins.constraining.model import constrained, outline
from profilecov.plugins.constraining.terms import Attachment
from profilecov.provenance.verdict import warn_if_failed


def constrain(
    model: Any,
    covariance: Covariance | JointCovariance | Surrogate,
    *,
    rename: Mapping[str, str] | None = None,
    drop_missing: bool = False,
    shared: str | Iterable[str] = (),
    separate: str | Iterable[str] = (),
) -> Any:
    """A copy of a `pyhf.Model` or a `Likelihood` in which a measurement constrains parameters.

    The constraint replaces the model's own on those parameters, and their bounds narrow to the
    measurement's. It adds auxiliary data, so the data are `observed + model.config.auxdata` of the
    new model, and Asimov data and toys move them.

    A covariance from a fit also constrains those of the fit's nuisance parameters that the model
    has, with their correlations. Their priors then count once.

    Parameters
    ----------
    covariance
        A `Covariance`, a `JointCovariance` or a `Surrogate`. A covariance without values takes the
        centres of the constraints that it replaces.
    rename
        {name in the measurement: name in the model}.
    drop_missing
        Profile the quantities that the model lacks. By default they are an error.
    shared
        Names or patterns of nuisance parameters that really are the model's. This is needed for
        staterror and shapesys parameters, whose names recur in unrelated analyses, and for the
        labels of someone else's table.
    separate
        Names or patterns of nuisance parameters that are not the model's, despite their names.
    """
    if not isinstance(covariance, Covariance | JointCovariance | Surrogate):
        raise InputError("constrain takes a Covariance(matrix, values, names) or a Surrogate.")
    request = Request(covariance, dict(rename or {}), drop_missing, shared, separate)
    if isinstance(model, Likelihood | CompiledLikelihood):
        own = as_compiled(model).origin
        made: list[Attachment] = []

        def describe(description: Description) -> Description:
            made.append(request.attachment(description, own))
            return made[0].applied(description)

        result = transformed(model, describe, partial(_attached, made))  # type: ignore[type-var]
    elif isinstance(model, pyhf.Model) and model.batch_size is None:
        description = outline(model)
        result = _attached([request.attachment(description, description.origin)], model)
    else:
        raise InputError(
            "constrain takes a Likelihood, or a pyhf.Model without batching: use workspace.model()."
        )
    warn_if_failed(covariance.origin.check)
    return result


def _attached(attachments: list[Attachment], model: Any) -> Any:
    return constrained(model, attachments[0].applied(outline(model)))
