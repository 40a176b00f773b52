"""The natural scales of the parameters in formulas, which come in any unit.

Each coefficient is moved alone over 48 orders of magnitude, on either side of zero. What it does to
the yields is counted in standard deviations, and summed as the length of a path. Its *unit* is
where that length comes to one. Its *reach* is where the path ends, because the yields have become
absurd or have stopped changing.
"""

from dataclasses import dataclass

import numpy as np

from profilecov.arrays import Array
from profilecov.histfactory.derived import Link
from profilecov.histfactory.model import Model
from profilecov.histfactory.rates import Yields

# Three to a decade, over any unit from an attobarn to the Planck mass in GeV.
_MAGNITUDES = np.geomspace(1e-24, 1e24, 145)
# A yield is absurd at this many times the data. Interference can cancel less than that.
_ABSURD = 100.0
# In σ: a path with no more than this to go has ended.
_LEVELLED = 0.1
# In widths of its prior, the values that a constrained parameter can take.
_WITHIN_PRIOR = np.linspace(-5, 5, 21)
# In units of a coefficient: near enough to count as the same place, and far enough from the
# infinite slope of a root at zero.
BESIDE = 0.03
# In σ. A path this short is the rounding of formulas that do not move.
_NO_PATH = 1e-9


@dataclass(frozen=True, eq=False)
class Coefficients:
    """The scales of a model's parameters.

    Attributes
    ----------
    units, reaches
        By parameter. They are 1 and infinite for one that is in no formula.
    searched
        The positions of the parameters through which formulas can make further minima.
    sensitivities
        By quantity, how many σ a change of 1 moves the data, with all others frozen.
    """

    units: Array
    reaches: Array
    searched: Array
    sensitivities: Array

    @classmethod
    def of(cls, model: Model, counts: Array, start: Array) -> "Coefficients | None":
        """Those of a model with formulas, given the counts in its bins and where its fit starts."""
        if (link := model.formulas) is None:
            return None
        sensitivities = _sensitivities(model, link, counts, start)
        ceiling = _ABSURD * np.sqrt(counts.sum() + len(counts))
        units, reaches = np.ones(len(start)), np.full(len(start), np.inf)
        x, widths = start[link.inputs], model.widths[link.inputs]
        rows = [r for r, w in enumerate(widths) if np.isinf(w) or _may_turn(link, x, r, w)]
        searched = link.inputs[rows]
        # A product is moved by one factor only once the other is not zero.
        for _ in range(2):
            for row in rows:
                index = link.inputs[row]
                if np.isinf(reaches[index]):
                    weights = sensitivities[np.append(link.outputs, index)]
                    units[index], reaches[index] = _scales(link, x, row, weights, ceiling)
            x = np.where(x == 0, units[link.inputs], x)
        return cls(units, reaches, searched, sensitivities)

    def curvatures(self, link: Link, quantities: Array, weights: Array) -> Array:
        """Roughly Σ w (∂y/∂c)² over the formulas y, by searched coefficient and point."""
        x, count = quantities[link.inputs], len(self.searched)
        # Outwards, and far enough that a root at zero gives a slope that a step can use.
        steps = BESIDE * (
            quantities[self.searched]
            + np.copysign(self.units[self.searched, None], quantities[self.searched])
        )
        beside = np.repeat(x[:, None], count, 1)
        beside[np.isin(link.inputs, self.searched), np.arange(count)] += steps
        there = link.functions.values(beside.reshape(len(x), -1)).reshape(-1, *steps.shape)
        slopes = np.nan_to_num((there - quantities[link.outputs, None]) / steps)
        return np.einsum("yp,ycp->cp", weights[link.outputs], slopes**2)


def _sensitivities(model: Model, link: Link, counts: Array, start: Array) -> Array:
    quantities = model.derived.extend(start[:, None])
    quantities[link.outputs] = 1.0
    # A factor at zero would hide the others on its samples.
    quantities[model.free_factors[start[model.free_factors] == 0]] = 1.0
    hessian = Yields(model.rates, quantities).hessian(None, 1 / np.maximum(counts, 1.0)[:, None])
    hessian.add_to_diagonal(model.constraints.widths(len(quantities)) ** -2.0)
    for other in reversed(model.derived.links):
        if other is not link:
            other.fold(hessian, other.jacobian(quantities))
    return np.sqrt(np.nan_to_num(hessian.diagonal()).clip(0))


def _along(link: Link, x: Array, row: int, values: Array) -> Array:
    """The formulas, and last the input itself, as one input takes these values."""
    points = np.repeat(x[:, None], len(values), 1)
    points[row] = values
    return np.vstack([link.functions.values(points), values])


def _may_turn(link: Link, x: Array, row: int, width: float) -> bool:
    """Whether a parameter with a prior does more than move each formula one way, as most do."""
    steps = np.diff(_along(link, x, row, x[row] + width * _WITHIN_PRIOR)[:-1])
    return bool(((steps > 0).any(axis=1) & (steps < 0).any(axis=1)).any() or not steps.any())


def _scales(link: Link, x: Array, row: int, weights: Array, ceiling: float) -> tuple[float, float]:
    """The unit and the reach of one input; 1 and infinite if it moves nothing."""
    sigmas = _along(link, x, row, np.append(_MAGNITUDES, -_MAGNITUDES)) * weights[:, None]
    steps = np.diff(sigmas.clip(-ceiling, ceiling).reshape(len(weights), 2, -1))
    path = np.cumsum(np.sqrt(np.nansum(steps**2, axis=0)).max(axis=0))
    if not path[-1] > _NO_PATH:
        return 1.0, np.inf
    first, last = min(1.0, path[-1] / 2), path[-1] - min(_LEVELLED, path[-1] / 4)
    return _MAGNITUDES[np.argmax(path >= first)], _MAGNITUDES[np.argmax(path >= last) + 1]
