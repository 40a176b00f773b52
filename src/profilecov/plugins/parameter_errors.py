"""An error for every parameter of a fit, as the clients of pyhf expect one."""

from typing import NamedTuple

import numpy as np

from profilecov.arrays import Array
from profilecov.errors import FitError
from profilecov.fitting.curvature import InverseHessian
from profilecov.fitting.objective import Minimum
from profilecov.likelihoods.fittable import Fittable


class ParameterErrors(NamedTuple):
    """The errors: zero if fixed, infinite if unused, and NaN for the reason `problem`."""

    errors: Array
    free: Array
    inverse: InverseHessian | None
    problem: str | None

    def correlation(self) -> Array:
        """The correlations, with rows of zeros for the fixed parameters."""
        if self.inverse is None:
            return np.where(np.outer(self.free, self.free), np.nan, 0.0)
        scales = np.sqrt(np.where(self.inverse.variances > 0, self.inverse.variances, 1.0))
        correlation = self.inverse.matrix() / np.outer(scales, scales)
        np.fill_diagonal(correlation, self.free)
        return correlation


def parameter_errors(fittable: Fittable, minimum: Minimum) -> ParameterErrors:
    """The errors at a minimum.

    A parameter pressed against a bound is held there for the errors of the others. Its own error
    is that of the Gaussian which its profile follows.
    """
    free = ~minimum.settings.fixed
    errors, problem = np.where(free, np.nan, 0.0), None
    try:
        expansion = fittable.expand([], minimum)
    except FitError as error:
        return ParameterErrors(errors, free, None, str(error))
    roles, inverse = expansion.roles, expansion.inverse
    errors[roles.varying] = np.sqrt(inverse.variances[roles.varying])
    errors[roles.unused] = np.inf
    for index in np.flatnonzero(roles.held).tolist():
        try:
            errors[index] = np.sqrt(fittable.expand([index], minimum).inverse.variances[index])
        except FitError as error:
            problem = str(error)
    return ParameterErrors(errors, free, inverse, problem)
