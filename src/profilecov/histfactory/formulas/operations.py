"""The operations that are not linear, each with its first and second derivatives."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np


class Operation(NamedTuple):
    """A function f of arrays. Its derivatives take f, then the arguments.

    `first` gives ∂f/∂a_i by i, and `second` gives ∂²f/∂a_i∂a_j by (i, j). Zeros are left out.
    """

    value: Callable[..., Any]
    first: Callable[..., Mapping[int, Any]] = lambda *_: {}
    second: Callable[..., Mapping[tuple[int, int], Any]] = lambda *_: {}


def _power_curvature(f: Any, a: Any, b: Any) -> dict[tuple[int, int], Any]:
    mixed = a ** (b - 1) * (1 + b * np.log(a))
    return {
        (0, 0): b * (b - 1) * a ** (b - 2),
        (0, 1): mixed,
        (1, 0): mixed,
        (1, 1): f * np.log(a) ** 2,
    }


OPERATIONS = {
    "times": Operation(
        np.multiply, lambda f, a, b: {0: b, 1: a}, lambda f, a, b: {(0, 1): 1.0, (1, 0): 1.0}
    ),
    "pow": Operation(
        np.power, lambda f, a, b: {0: b * a ** (b - 1), 1: f * np.log(a)}, _power_curvature
    ),
    # A constant exponent needs no logarithm, and so allows a negative base.
    "constant pow": Operation(
        np.power,
        lambda f, a, b: {0: b * a ** (b - 1)},
        lambda f, a, b: {(0, 0): b * (b - 1) * a ** (b - 2)},
    ),
    "exp": Operation(np.exp, lambda f, a: {0: f}, lambda f, a: {(0, 0): f}),
    "log": Operation(np.log, lambda f, a: {0: 1 / a}, lambda f, a: {(0, 0): -1 / a**2}),
    # At zero it takes the slope on the right, along which a fit that starts there can leave.
    "abs": Operation(np.abs, lambda f, a: {0: np.where(a < 0, -1.0, 1.0)}),
    "select": Operation(
        lambda test, a, b: np.where(test != 0, a, b),
        lambda f, test, a, b: {1: test != 0, 2: test == 0},
    ),
    "quotient": Operation(lambda a, b: np.trunc(np.divide(a, b))),
    "<": Operation(np.less),
    "<=": Operation(np.less_equal),
    ">": Operation(np.greater),
    ">=": Operation(np.greater_equal),
    "==": Operation(np.equal),
    "!=": Operation(np.not_equal),
}
