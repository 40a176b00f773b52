"""Checks at the boundary: users' numbers become finite, read-only arrays."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from profilecov.errors import InputError
from profilecov.names import positions

Array: TypeAlias = NDArray[Any]

# The relative rounding error of a float.
EPSILON = 2e-16
# Stands in for zero in a divisor. Its inverse, and so the root of its inverse, is still a float.
NOT_ZERO = 1e-300
# The asymmetry, as a difference of correlations, that six printed digits can leave.
ASYMMETRY = 1e-5


def read_only(array: Array) -> Array:
    """Lock an array that nothing else refers to."""
    array.setflags(write=False)
    return array


def numbers(given: Any, what: str) -> Array:
    """A read-only copy of `given` as floats, all of them finite."""
    try:
        if np.iscomplexobj(given):
            raise TypeError("complex numbers")
        array = np.array(given, dtype=float, order="C")
    except (TypeError, ValueError, OverflowError) as error:
        raise InputError(f"{what} must be real numbers, in rows of equal length.") from error
    if not np.isfinite(array).all():
        place = np.argwhere(~np.isfinite(np.atleast_1d(array)))[0]
        raise InputError(
            f"{what} must be finite, but entry {place.tolist()} is "
            f"{np.atleast_1d(array)[tuple(place)]}. Correct or remove it."
        )
    return read_only(array)


def vector(given: Any, names: Sequence[str], what: str) -> Array:
    """One number for each of `names`, from a sequence in that order or a mapping by name."""
    if hasattr(given, "keys"):
        keys = list(given.keys())
        given = [given[keys[index]] for index in positions(names, keys, where=what.lower())]
    array = np.atleast_1d(numbers(given, what))
    if array.shape != (len(names),):
        raise InputError(
            f"{what} must hold one number for each of {len(names)} names, "
            f"but the shape is {array.shape}."
        )
    return array


def shaped(array: Array, key: str, *shape: int | None) -> Array:
    """An entry of a file, if it has this shape. None is a length that is free."""
    if array.shape == (0,) and shape[0] in (0, None):
        array = array.reshape(0, *(length or 0 for length in shape[1:]))
    if array.ndim != len(shape) or any(
        wanted not in (None, length) for wanted, length in zip(shape, array.shape, strict=True)
    ):
        expected = " × ".join("any" if length is None else str(length) for length in shape)
        raise InputError(f"'{key}' must hold {expected} numbers, but its shape is {array.shape}.")
    return array


def indices(array: Array, end: int, key: str) -> Array:
    """An entry of a file, as positions in something of length `end`."""
    if np.any((array < 0) | (array >= end) | (array != np.round(array))):
        raise InputError(f"'{key}' must hold whole numbers from 0 to {end - 1}.")
    return array.astype(np.int64)


def symmetric(square: Array, names: Sequence[str]) -> Array:
    """`square` made exactly symmetric, if its variances and its asymmetry allow."""
    variances = np.diag(square)
    for row in np.flatnonzero(variances < 0)[:1]:
        raise InputError(
            f"The variance of '{names[row]}' is {variances[row]:g}, but a variance cannot be "
            "negative. Correct that entry."
        )
    if np.array_equal(square, square.T):
        return square
    scales = np.maximum(np.outer(np.sqrt(variances), np.sqrt(variances)), np.abs(square))
    asymmetry = np.abs(square - square.T) / np.where(scales > 0, scales, np.inf)
    if asymmetry.max() > ASYMMETRY:
        row, column = sorted(np.unravel_index(asymmetry.argmax(), asymmetry.shape))
        raise InputError(
            f"The covariance is not symmetric: entry ('{names[row]}', '{names[column]}') is "
            f"{square[row, column]:.8g}, but ('{names[column]}', '{names[row]}') is "
            f"{square[column, row]:.8g}. Correct it, or fill in the other half of a triangle."
        )
    return (square + square.T) / 2
