"""An objective as Minuit and finite differences see it."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from profilecov.arrays import Array
from profilecov.fitting.objective import Objective, Point


@dataclass(frozen=True, eq=False)
class Surface:
    """−ln L up to `constant`, which may be evaluated from `lower` to `upper`."""

    value: Callable[[Array], float]
    gradient: Callable[[Array], Array] | None
    lower: Array
    upper: Array
    constant: float = 0.0

    @classmethod
    def of(cls, objective: Objective) -> "Surface":
        """An objective that is finite wherever Minuit may step."""
        latest: list[Point] = []

        def at(x: Array) -> Point:
            # Minuit asks for the gradient where it has just asked for the value.
            if not latest or not np.array_equal(x, latest[0].x):
                with np.errstate(all="ignore"):
                    latest[:] = [objective.at(x.copy())]
            return latest[0]

        everywhere, constant = (
            np.full(len(objective.names), np.inf),
            float(np.sum(objective.constant)),
        )
        return cls(
            lambda x: at(x).value, lambda x: at(x).gradient, -everywhere, everywhere, constant
        )
