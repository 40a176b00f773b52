"""The lowest and the highest value that a formula takes within the bounds of its inputs."""

import numpy as np

from profilecov.arrays import Array
from profilecov.fitting.settings import Settings
from profilecov.histfactory.coefficients import Coefficients
from profilecov.histfactory.derived import Link

# In units of an input, the sizes that are tried. A formula has no end where the further ones,
# which are as good as zero and infinity, take it further than the others do.
_SIZES, _FURTHER = np.geomspace(1e-12, 1e12, 25), np.array([0.0, 1e-24, 1e24])
_DIRECTIONS = 16
# In errors of the quantity: a change that counts as none, and a distance that counts as endless.
_UNCHANGED, _ENDLESS = 1e-3, 1e9


def formula_ranges(
    link: Link, outputs: Array, errors: Array, x: Array, settings: Settings, scales: Coefficients
) -> Array:
    """A row (lowest, highest) for each of `outputs`, given their errors and a point x in bounds.

    Each input is moved alone, and all in random directions, over many orders of magnitude. The
    best point is then polished by L-BFGS-B.
    """
    from scipy.optimize import Bounds, minimize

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
        weights = side / errors[row] * np.eye(len(link.outputs))[:, outputs[[row]]]
        start = points[:, [np.nanargmax(side * values[row])]]
        sizes, best = np.maximum(np.abs(start), units), np.nanmax(side * values[row])
        if best - side * values[row, 0] > _ENDLESS * errors[row]:
            return side * np.inf

        def cost(steps: Array) -> tuple[float, Array]:
            there = (start + steps[:, None] * sizes).clip(lower, upper)
            gain = float(weights[:, 0] @ np.nan_to_num(link.functions.values(there)[:, 0], nan=0.0))
            is_defined = np.isfinite(link.functions.values(there)[outputs[row], 0])
            slopes = np.nan_to_num(link.slopes(there, weights) * sizes, posinf=0.0, neginf=0.0)
            return (best / errors[row] - gain if is_defined else _ENDLESS), -slopes[:, 0]

        rooms = Bounds(*((end - start)[:, 0] / sizes[:, 0] for end in (lower, upper)))
        options = {"ftol": 1e-16, "gtol": 1e-12, "maxiter": 200}
        found = minimize(
            cost, 0 * x[:, 0], jac=True, method="L-BFGS-B", bounds=rooms, options=options
        )
        best, outer = best - min(found.fun, 0.0) * errors[row], np.nanmax(side * further[row])
        if outer > best + _UNCHANGED * errors[row] or -found.fun > _ENDLESS:
            return side * np.inf
        # An end at zero, which a test of no signal needs, must not be missed by rounding.
        return side * max(best, outer) if abs(best) > 1e-9 * errors[row] else 0.0

    (points, values), (_, further) = tried(_SIZES), tried(_FURTHER)
    return np.array([[extreme(row, side) for side in (-1, 1)] for row in range(len(outputs))])
