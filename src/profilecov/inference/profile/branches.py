"""The minima of a likelihood, and the lowest of the conditional fits that continue them."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from profilecov.errors import FitError
from profilecov.fitting.minimum import Minimum
from profilecov.gaussian.arrays import Array
from profilecov.inference.fittable import Fittable

# Smaller differences of −2 ln L are within what a fit leaves unconverged.
LOWER_BY = 1e-3
_MOST_RIVALS = 8
# A minimum that lies this much higher cannot come out lowest anywhere of interest.
_HOPELESS = 50.0


@dataclass(frozen=True, eq=False)
class Points:
    """The profile at several points, a row for each.

    Attributes
    ----------
    rises
        The rise of −2 ln L. It is NaN where the fit failed, and infinite where no parameters can
        explain the data.
    slopes
        Its exact derivatives by the values that were held.
    x, gradient
        Every parameter at the conditional minimum, and the gradient of −ln L there.
    problems
        Why a row failed.
    """

    rises: Array
    slopes: Array
    x: Array
    gradient: Array
    problems: Mapping[int, str]


class Branches:
    """The best fit and its rival minima. Each is continued to wherever the profile is wanted.

    An evaluation leaves nothing behind, so its result cannot depend on earlier ones.
    """

    def __init__(self, fittable: Fittable, best: Minimum) -> None:
        self.fittable, self.best = fittable, best
        self.rivals: list[Minimum] = []
        self.descend_from(best.rivals.x)

    def rise(self, minimum: Minimum) -> float:
        """How far a minimum's −2 ln L lies above the best fit's."""
        return 2 * (minimum.nll - self.best.nll)

    @property
    def lower(self) -> Minimum | None:
        """The lowest rival, if it is below the best fit."""
        return self.rivals[0] if self.rivals and self.rise(self.rivals[0]) < -LOWER_BY else None

    def descend_from(self, starts: Iterable[Array]) -> None:
        """Fit from each start, and keep the minima that are new."""
        settings = self.fittable.settings
        for start in starts:
            inits = np.where(settings.fixed, start, start.clip(settings.lower, settings.upper))
            with suppress(FitError):
                self._keep(self.fittable.minimize(replace(settings, inits=inits), search=False))

    def moved_to(self, minimum: Minimum) -> "Branches":
        """The same minima, with another as the best fit."""
        moved = Branches(self.fittable, minimum)
        for other in (self.best, *self.rivals):
            moved._keep(other)
        return moved

    def _keep(self, found: Minimum) -> None:
        if self.rise(found) < _HOPELESS and all(
            self._are_distinct(found, known) for known in (self.best, *self.rivals)
        ):
            self.rivals = sorted([*self.rivals, found], key=self.rise)[:_MOST_RIVALS]

    def _are_distinct(self, one: Minimum, other: Minimum) -> bool:
        """Two fits of one minimum agree in value, and have no ridge between them."""
        if 2 * abs(one.nll - other.nll) > LOWER_BY:
            return True
        value = self.fittable.surface().value
        between = value(0.618 * one.x + 0.382 * other.x)
        return not 2 * (between - max(value(one.x), value(other.x))) < LOWER_BY

    def evaluate(
        self, parameters: Array, values: Array, *, search: bool = True, starts: Array | None = None
    ) -> Points:
        """Hold `parameters`, the same for all rows or a row of them for each, at `values`."""
        found = self.fittable.refit(self.best, parameters, values, starts=starts, search=search)
        x, nll, gradient = found.x.copy(), found.nll.copy(), found.gradient.copy()
        for rival in self.rivals:
            other = self.fittable.refit(rival, parameters, values, search=False)
            lower = (other.nll < nll) | (np.isnan(nll) & np.isfinite(other.nll))
            x[lower], gradient[lower] = other.x[lower], other.gradient[lower]
            nll[lower] = other.nll[lower]
        slopes = 2 * np.take_along_axis(gradient, np.broadcast_to(parameters, values.shape), 1)
        problems = {row: text for row, text in found.problems.items() if np.isnan(nll[row])}
        return Points(2 * (nll - self.best.nll), slopes, x, gradient, problems)
