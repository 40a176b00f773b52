"""The range of a formula within the bounds of its inputs, by a grid search and Newton's method."""

from dataclasses import replace
from functools import partial

import numpy as np

from profilecov.arrays import Array
from profilecov.fitting.nearest import slide_along_kinks
from profilecov.fitting.newton import Newton
from profilecov.fitting.settings import Settings
from profilecov.fitting.surface import PlainObjective
from profilecov.histfactory.coefficients import Coefficients
from profilecov.histfactory.derived import Link

# In units of an input, the sizes that are tried. A formula has no end where the further ones,
# which are as good as zero and infinity, take it further than the others do.
_SIZES, _FURTHER = np.geomspace(1e-12, 1e12, 25), np.array([0.0, 1e-24, 1e24])
# Besides the axes, for a formula that grows only where several inputs do.
_DIRECTIONS = 16
# In errors of the quantity: a change that counts as none, and a distance that counts as endless.
_UNCHANGED, _ENDLESS = 1e-3, 1e9
# In errors too: an end this near zero is zero, and the search goes on until it can tell.
_ZERO, _LEAST_GAIN = 1e-9, 1e-13


def formula_ranges(
    link: Link, outputs: Array, errors: Array, x: Array, settings: Settings, scales: Coefficients
) -> Array:
    """A row (lowest, highest) for each of `outputs`, given their errors and a point x in bounds.

    Each input is moved alone, and all in random directions, over many orders of magnitude. The
    best point is then polished by Newton's method, and from there along any kinks.
    """
    x, lower, upper, units = (
        array[link.inputs, None] for array in (x, settings.lower, settings.upper, scales.units)
    )
    random = np.random.default_rng(0).normal(size=(len(x), _DIRECTIONS))
    directions = np.hstack([np.eye(len(x)), random])

    def tried(sizes: Array) -> tuple[Array, Array]:
        moved = np.kron(np.append(sizes, -sizes), directions) * units
        points = np.where(np.tile(directions != 0, 2 * len(sizes)), moved, x)
        points = np.hstack([x, points.clip(lower, upper)])
        return points, link.functions.values(points)[outputs]

    def extreme(row: int, side: int) -> float:
        weights = -side / errors[row] * np.eye(len(link.outputs))[outputs[row]]
        start, best = points[:, np.nanargmax(side * values[row])], np.nanmax(side * values[row])
        if best - side * values[row, 0] > _ENDLESS * errors[row]:
            return side * np.inf
        finite = partial(np.nan_to_num, posinf=0.0, neginf=0.0)
        objective = PlainObjective(
            lambda c: (
                (best - side * link.functions.values(c[:, None])[outputs[row], 0]) / errors[row]
            ),
            lambda c: finite(link.slopes(c[:, None], weights[:, None])[:, 0]),
            units[:, 0],
            lambda c: finite(link.functions.curvature(c, weights)),
        )
        within = Settings(start, lower[:, 0], upper[:, 0], (lower == upper)[:, 0])
        settled = Newton(within).settled(objective, _LEAST_GAIN)
        # Newton's method can stall on a kink, which SLSQP follows only if it starts off it.
        beside = replace(within, inits=settled.x + random[:, 0] * units[:, 0])
        slid = settled if within.fixed.all() else slide_along_kinks(objective, beside)[0]
        gain = -np.nanmin([0.0, settled.value, slid.value])
        best, outer = best + gain * errors[row], np.nanmax(side * further[row])
        if outer > best + _UNCHANGED * errors[row] or gain > _ENDLESS:
            return side * np.inf
        # An end at zero, which a test of no signal needs, must not be missed by rounding.
        return side * max(best, outer) if abs(best) > _ZERO * errors[row] else 0.0

    (points, values), (_, further) = tried(_SIZES), tried(_FURTHER)
    return np.array([[extreme(row, side) for side in (-1, 1)] for row in range(len(outputs))])
