"""Quantities that formulas define, as parameters of interest."""

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
from scipy import linalg

from profilecov.errors import FitError, InputError, listing
from profilecov.fitting.curvature import roles_at
from profilecov.fitting.preconditioner import Preconditioner
from profilecov.fitting.settings import Settings
from profilecov.gaussian.arrays import Array
from profilecov.gaussian.joint import JointCovariance
from profilecov.gaussian.names import positions
from profilecov.histfactory.derived import Link
from profilecov.histfactory.inversion import Inverse, inverted
from profilecov.histfactory.model import Model

if TYPE_CHECKING:
    from profilecov.inference.likelihoods.compiled import CompiledLikelihood

_DEPENDENT = 1e-6


class DependentQuantitiesError(InputError):
    """The quantities asked for fix each other, so they have a covariance but no joint profile."""


def with_parameters(likelihood: "CompiledLikelihood", wanted: list[str]) -> "CompiledLikelihood":
    """The same likelihood, with every one of the `wanted` quantities a parameter.

    Each defined one takes the place of the parameter that it depends on most at the best fit.
    """
    description, model = likelihood.description, likelihood.model
    assert description is not None
    minimum = likelihood.minimize()
    quantities, settings = model.derived.extend(minimum.x[:, None]), likelihood.settings
    guess = Preconditioner.of(minimum, ~settings.fixed, model.widths)
    roles, taken = roles_at(minimum, ()), np.isin(model.names, wanted)
    inits, lower, upper = minimum.x.copy(), settings.lower.copy(), settings.upper.copy()
    for link in model.derived.links:
        outputs = np.flatnonzero(
            np.isin(link.functions.names, wanted) & (link.outputs < len(model.quantities))
        )
        if not len(outputs):
            continue
        errors = np.sqrt(guess.variances(link.inputs))
        shifts = _clear_of_turns(link, outputs, quantities, errors, settings)
        # A parameter without a prior, and clear of its bounds, is the natural one to replace.
        merits = np.where(np.isinf(model.widths) & ~roles.at_bound, 1.0, 1e-3) * ~taken
        scaled = shifts / np.linalg.norm(shifts, axis=1, keepdims=True)
        solved = linalg.qr(scaled * merits[link.inputs], pivoting=True, mode="r")[1][: len(outputs)]
        square = (scaled * ~taken[link.inputs])[:, solved]
        if len(solved) < len(outputs) or linalg.svdvals(square)[-1] < _DEPENDENT:
            raise DependentQuantitiesError(
                f"{listing(wanted)} cannot vary independently, as they follow from fewer "
                "parameters. Ask for fewer, or for those parameters. from_pyhf gives the singular "
                "covariance of all of them."
            )
        places, anchor = link.inputs[solved], quantities[link.inputs, 0]
        limits = settings.lower[places, None], settings.upper[places, None]
        inverse = Inverse(link.functions, outputs, solved, anchor, *limits)
        ranges = _ranges(link, inverse, shifts)
        description = inverted(description, inverse, ranges)
        inits[places], taken[places] = quantities[link.outputs[outputs], 0], True
        lower[places], upper[places] = ranges.T
    return replace(
        likelihood,
        model=Model.compile(description),
        settings=Settings(inits.clip(lower, upper), lower, upper, settings.fixed),
        description=description,
        pyhf_model=None,
    )


def _clear_of_turns(
    link: Link, outputs: Array, quantities: Array, errors: Array, settings: Settings
) -> Array:
    """∂y/∂x times the error of x. Where a formula turns, `quantities` first move to one side.

    So a best fit on the turn, as that of μ = g² to a deficit, becomes one on a bound of y.
    """
    best, lower, upper = (
        array[link.inputs] for array in (quantities[:, 0], settings.lower, settings.upper)
    )
    for steps in (0.0, 1.0, -1.0):
        x = np.clip(best + steps * np.minimum(errors, 1 + np.abs(best)), lower, upper)
        quantities[link.inputs, 0], quantities[link.outputs] = x, link.functions.values(x[:, None])
        shifts = link.jacobian(quantities)[outputs] * errors
        nearby = link.functions.values((x + 1e-2 * errors)[:, None])[outputs, 0]
        changes = np.abs(nearby - quantities[link.outputs[outputs], 0])
        if not (is_still := ~(np.abs(shifts).sum(axis=1) > changes)).any():
            return shifts
    raise FitError(
        f"'{link.functions.names[outputs[is_still.argmax()]]}' does not vary, as its parameters "
        "are fixed or its formula is flat, so it has no error. Measure something else."
    )


def _ranges(link: Link, inverse: Inverse, shifts: Array) -> Array:
    """The bounds of each y: the extremes that its formula reaches along the c that it replaces."""
    ranges = np.tile([-np.inf, np.inf], (len(inverse.outputs), 1))
    for row, (output, solved) in enumerate(zip(inverse.outputs, inverse.solved, strict=True)):
        here = inverse.anchor[solved]
        for side, bound in ((-1, inverse.lower[row, 0]), (1, inverse.upper[row, 0])):
            # An end counts only if it does not move with the other parameters.
            others = np.flatnonzero(shifts[row] * (np.arange(len(link.inputs)) != solved))
            points = np.repeat(inverse.anchor[:, None], 1 + len(others), 1)
            points[others, 1 + np.arange(len(others))] *= 1.1
            points[others, 1 + np.arange(len(others))] += 0.01
            points[solved] = _turn(inverse, row, here, side, bound)
            ends = link.functions.values(points)[output]
            if np.isfinite(points).all() and np.allclose(ends, ends[0], rtol=1e-9, atol=1e-12):
                ranges[row, int(side * shifts[row, solved] > 0)] = ends[0]
    return ranges


def _turn(inverse: Inverse, row: int, here: float, side: int, bound: float) -> float:
    """Just short of where y first turns as its c moves to one side, or the bound before that."""
    places = here + side * max(abs(here), 1.0) * np.append(0.0, np.geomspace(1e-4, 1e4, 200))
    places = np.minimum(places, bound) if side > 0 else np.maximum(places, bound)
    weights = np.eye(len(inverse.functions.names))[:, [inverse.outputs[row]] * len(places)]
    for _ in range(3):
        points = np.repeat(inverse.anchor[:, None], len(places), 1)
        points[inverse.solved[row]] = places
        slopes = inverse.functions.slopes(points, weights)[inverse.solved[row]]
        turned = ~(slopes * slopes[0] > 0)
        if not turned.any():
            return bound
        last = max(int(turned.argmax()) - 1, 0)
        short = places[last] - side * 1e-4 * abs(places[last] - here)
        places = np.linspace(places[last], places[last + 1], len(places))
    return short


def propagated(likelihood: "CompiledLikelihood", wanted: list[str]) -> JointCovariance:
    """The joint covariance of quantities that fix each other, from that of their parameters."""
    model, minimum = likelihood.model, likelihood.minimize()
    quantities, rows = model.derived.extend(minimum.x[:, None]), positions(wanted, model.quantities)
    jacobian = model.derived.chain(quantities, 1.0 * (np.c_[rows] == np.arange(len(quantities))))
    inputs = np.flatnonzero(jacobian.any(axis=0) & ~likelihood.settings.fixed)
    joint, slopes = likelihood.expand(inputs.tolist(), minimum).joint(), jacobian[:, inputs]
    return joint.propagate(lambda x: quantities[rows, 0] + slopes @ (x - joint.values), wanted)
