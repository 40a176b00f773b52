"""The linear map that carries uncertainties over to derived quantities."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from profilecov.errors import InputError
from profilecov.gaussian.arrays import Array, numbers
from profilecov.gaussian.names import labels

Transform: TypeAlias = ArrayLike | Callable[[Array], Any]

_TOLERANCE = 1e-6


def linearize(
    transform: Transform, values: Array, errors: Array, names: Iterable[str] | None
) -> tuple[Array, Array, tuple[str, ...]]:
    """The derived values f(x), the Jacobian ∂f/∂x and the derived quantities' names."""
    if callable(transform):
        outcome = transform(values.copy())
        if names is None and isinstance(outcome, Mapping):
            names = list(outcome)
        derived = _as_vector(outcome)
        jacobian = _jacobian(transform, values, errors, derived)
    else:
        jacobian = np.atleast_2d(numbers(transform, "The matrix"))
        if jacobian.ndim != 2 or jacobian.shape[1] != len(values):
            raise InputError(
                f"The matrix needs one column for each of {len(values)} quantities, "
                f"but its shape is {jacobian.shape}."
            )
        derived = jacobian @ values
    return derived, jacobian, labels(names, len(derived), "f")


def _as_vector(outcome: Any) -> Array:
    listed = list(outcome.values()) if isinstance(outcome, Mapping) else outcome
    return numbers(listed, "The function's values at and near the central values").ravel()


def _jacobian(
    function: Callable[[Array], Any], values: Array, errors: Array, derived: Array
) -> Array:
    """Central differences at steps h and h/2, extrapolated; h shrinks until they agree."""

    def slope(index: int, step: float) -> Array:
        up, down = values.copy(), values.copy()
        up[index] += step
        down[index] -= step
        width = up[index] - down[index]
        return (_as_vector(function(up)) - _as_vector(function(down))) / width

    jacobian = np.zeros((len(derived), len(values)))
    for index in np.flatnonzero(errors).tolist():
        size = abs(values[index])
        # Stay well short of zero, where ratios and logarithms end, and above rounding.
        short_of_zero = size if size > 1e-6 * errors[index] else np.inf
        first = max(1e-2 * min(errors[index], short_of_zero), 1e-9 * size)
        for step in first / 10.0 ** np.arange(4):
            coarse, fine = slope(index, step), slope(index, step / 2)
            rounding = 1e-14 * np.abs(derived) / step
            if np.all(np.abs(fine - coarse) <= _TOLERANCE * np.abs(fine) + rounding):
                break
        jacobian[:, index] = (4 * fine - coarse) / 3
    return jacobian
