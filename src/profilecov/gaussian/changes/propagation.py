"""The linear map that carries uncertainties over to derived quantities."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from profilecov.arrays import Array, numbers
from profilecov.errors import InputError
from profilecov.gaussian.algebra.bounds import unbounded
from profilecov.names import labels, positions

if TYPE_CHECKING:
    from profilecov.gaussian.covariance import Covariance

Transform: TypeAlias = ArrayLike | Callable[[Array], Any]

_TOLERANCE = 1e-6


class Derivation(NamedTuple):
    """Derived quantities f(x): their values, ∂f/∂x, names and bounds, and the x to hold."""

    values: Array | None
    jacobian: Array
    names: tuple[str, ...]
    bounds: Array
    held: list[int]


def derive(source: "Covariance", transform: Transform, names: Iterable[str] | None) -> Derivation:
    """Linearise a matrix or a function at the best fit of `source`."""
    source.require_errors("propagating")
    derived: Array | None
    if callable(transform):
        values = source.require_values("propagating through a function")
        outcome = transform(values.copy())
        if names is None and isinstance(outcome, Mapping):
            names = list(outcome)
        derived = _as_vector(outcome)
        jacobian = _jacobian(transform, values, source.errors, derived)
    else:
        jacobian = np.atleast_2d(numbers(transform, "The matrix"))
        if jacobian.ndim != 2 or jacobian.shape[1] != len(source):
            raise InputError(
                f"The matrix needs one column for each of {len(source)} quantities, "
                f"but its shape is {jacobian.shape}."
            )
        derived = None if source.values is None else jacobian @ source.values
    held = _lost_bounds(source, jacobian)
    bounds = _derived_bounds(source, transform, derived, jacobian, held)
    return Derivation(derived, jacobian, labels(names, len(jacobian), "f"), bounds, held)


def _lost_bounds(source: "Covariance", jacobian: Array) -> list[int]:
    """The quantities that press on a bound and cannot be recovered from the derived ones.

    They are dropped in effect, and so are held. The steepest goes first.
    """
    held: list[int] = []
    rows = positions(source.pressing, source.names)
    for row in sorted(rows, key=lambda row: -abs(source.slope[row]) * source.errors[row]):
        scaled = np.delete(jacobian * source.errors, held, axis=1)
        lengths = np.linalg.norm(scaled, axis=1, keepdims=True)
        scaled = scaled / np.where(lengths > 0, lengths, 1.0)
        unit = np.delete(np.arange(len(source)) == row, held)
        nearest = scaled.T @ np.linalg.lstsq(scaled.T, unit, rcond=1e-8)[0]
        if np.abs(nearest - unit).max() > _TOLERANCE:
            held.append(row)
    return held


def _derived_bounds(
    source: "Covariance",
    transform: Transform,
    derived: Array | None,
    jacobian: Array,
    held: list[int],
) -> Array:
    """The bounds of what follows one quantity alone, where the linear map reaches them exactly."""
    bounds, moving = unbounded(len(jacobian)), jacobian != 0
    moving[:, held] = False
    values = np.zeros(len(source)) if source.values is None else source.values
    for row in np.flatnonzero(moving.sum(axis=1) == 1).tolist():
        column = moving[row].argmax()
        slope = jacobian[row, column]
        for side in np.flatnonzero(np.isfinite(source.bounds[column])):
            point = values.copy()
            point[column] = source.bounds[column, side]
            step = slope * (point[column] - values[column])
            end = step + (0.0 if derived is None else derived[row])
            if callable(transform) and step:
                end, linear = _value_or_nan(transform, point, row), end
                if not abs(end - linear) <= _TOLERANCE * abs(step):
                    continue
            bounds[row, side if slope > 0 else 1 - side] = end
    return bounds


def _value_or_nan(function: Callable[[Array], Any], point: Array, row: int) -> float:
    # Ratios and logarithms often end on the bound.
    with np.errstate(all="ignore"), suppress(ArithmeticError, ValueError):
        return float(_as_vector(function(point))[row])
    return np.nan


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
