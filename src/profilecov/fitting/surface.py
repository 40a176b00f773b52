"""A likelihood as Minuit and finite differences see it."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from profilecov.fitting.minimum import KNEE
from profilecov.gaussian.arrays import Array
from profilecov.histfactory.nll import Objective, Point

# Minuit knows no limits on yields. This wall keeps those of empty bins above about −1e-5.
WALL = 1e5


@dataclass(frozen=True, eq=False)
class Surface:
    """−ln L up to a constant, which may be evaluated from `lower` to `upper`."""

    value: Callable[[Array], float]
    gradient: Callable[[Array], Array] | None
    lower: Array
    upper: Array

    @classmethod
    def of(cls, objective: Objective) -> "Surface":
        """A compiled objective, continued to wherever Minuit may step."""
        objective = replace(objective, knee=KNEE, wall=WALL)
        latest: list[Point] = []

        def at(x: Array) -> Point:
            # Minuit asks for the gradient where it has just asked for the value.
            if not latest or not np.array_equal(x, latest[0].x):
                with np.errstate(all="ignore"):
                    latest[:] = [Point(objective, x.copy())]
            return latest[0]

        everywhere = np.full(len(objective.model.names), np.inf)
        return cls(lambda x: at(x).value, lambda x: at(x).gradient, -everywhere, everywhere)
