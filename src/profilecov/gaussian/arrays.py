"""Checks at the boundary: users' numbers become finite, read-only arrays."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from profilecov.errors import InputError
from profilecov.gaussian.names import positions

Array: TypeAlias = NDArray[Any]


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
