"""Between objectives and plain functions of one point, as Minuit and finite differences need."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar

import numpy as np

from profilecov.arrays import Array
from profilecov.fitting.hessian import Hessian
from profilecov.fitting.objective import Objective, Point
from profilecov.fitting.rivals import batches

_T = TypeVar("_T")


def remembering(function: Callable[[Array], _T]) -> Callable[[Array], _T]:
    """A function of one point that does not repeat its work if it is asked twice in a row."""
    latest: list[Any] = []

    def remembered(x: Array) -> _T:
        if not latest or not np.array_equal(x, latest[0]):
            latest[:] = (x := x.copy()), function(x)
        return latest[1]

    return remembered


@dataclass(frozen=True, eq=False)
class Surface:
    """−ln L up to `constant`, which may be evaluated from `lower` to `upper`.

    `gradients` takes many rows at once, where that is quicker.
    """

    value: Callable[[Array], float]
    gradient: Callable[[Array], Array] | None
    lower: Array
    upper: Array
    constant: float = 0.0
    gradients: Callable[[Array], Array] | None = None

    @classmethod
    def of(cls, objective: Objective) -> "Surface":
        """An objective that is finite wherever Minuit may step."""

        # Minuit asks for the gradient where it has just asked for the value.
        @remembering
        def at(x: Array) -> Point:
            with np.errstate(all="ignore"):
                return objective.at(x)

        def gradients(rows: Array) -> Array:
            parts = (rows[part].T.copy() for part in batches(objective, len(rows)))
            return np.vstack([objective.at_many(columns).gradients.T for columns in parts])

        far, constant = np.full(len(objective.names), np.inf), float(np.sum(objective.constant))
        return cls(lambda x: at(x).value, lambda x: at(x).gradient, -far, far, constant, gradients)


@dataclass(frozen=True, eq=False)
class PlainObjective(Objective):
    """The objective of a single fit, from functions of one point. Only `Newton` needs `hessian`."""

    value: Callable[[Array], Any]
    gradient: Callable[[Array], Array]
    scales: Array
    hessian: Callable[[Array], Array] | None = None

    @property
    def names(self) -> tuple[str, ...]:
        return ("",) * len(self.scales)

    @property
    def units(self) -> Array:
        return self.scales

    def at(self, x: Array) -> Point:
        return _PlainPoint(self, x)

    def at_many(self, x: Array) -> Point:
        return self.at(x[:, 0])


class _PlainPoint(Point):
    def __init__(self, objective: PlainObjective, x: Array) -> None:
        self._objective, self.x, self.value = objective, x, float(objective.value(x))
        self.values = np.array([self.value])

    @cached_property
    def gradient(self) -> Array:
        return self._objective.gradient(self.x) if np.isfinite(self.value) else 0 * self.x

    @property
    def gradients(self) -> Array:
        return self.gradient[:, None]

    def hessian(self, *, exact: bool = True) -> Hessian:
        assert self._objective.hessian is not None
        return Hessian.from_dense(self._objective.hessian(self.x))

    def moved(self, x: Array) -> Point:
        return _PlainPoint(self._objective, x)
