"""What our iminuit costs share: how they are called, and how they add."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from iminuit.cost import Cost, CostSum
from iminuit.util import describe

from profilecov.errors import InputError
from profilecov.gaussian.arrays import Array


class _Function(Cost):
    """A plain function as a term of a sum. Its `errordef` and `grad` attributes count."""

    def __init__(self, function: Callable[..., float]) -> None:
        self._function = function
        super().__init__(describe(function, annotations=True), 0)

    def _errordef(self) -> float:
        return getattr(self._function, "errordef", 1.0)

    def _ndata(self) -> float:
        return getattr(self._function, "ndata", np.nan)

    def _value(self, args: Sequence[float]) -> float:
        return self._function(*args)

    def _has_grad(self) -> bool:
        return hasattr(self._function, "grad")

    def _grad(self, args: Sequence[float]) -> Array:
        return np.asarray(self._function.grad(*args))  # type: ignore[attr-defined]


class Term(Cost):
    """A cost on the −2 ln L scale with a gradient, called with numbers or with one array."""

    def __add__(self, other: Any) -> CostSum:
        return CostSum(self, _as_cost(other))

    def __radd__(self, other: Any) -> CostSum:
        return CostSum(_as_cost(other), self)

    def _ndata(self) -> int:
        return self.npar

    def _has_grad(self) -> bool:
        return True

    def _vector(self, args: Sequence[Any]) -> Array:
        single = len(args) == 1
        x = np.array(args[0], float).ravel() if single else np.fromiter(args, float, len(args))
        if len(x) != self.npar:
            raise InputError(f"This cost takes {self.npar} values, but got {len(x)}.")
        return x


def _as_cost(term: Any) -> Any:
    return _Function(term) if callable(term) and not isinstance(term, Cost) else term
