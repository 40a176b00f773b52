"""Quantities that formulas define, as parameters of interest."""

from dataclasses import replace
from typing import Any, TypeVar

import numpy as np
from scipy import linalg

from profilecov.arrays import NOT_ZERO, Array
from profilecov.covariances.covariance import JointCovariance
from profilecov.errors import FitError, InputError, listing, naming
from profilecov.fitting.curvature import roles_at
from profilecov.fitting.objective import Minimum
from profilecov.fitting.preconditioner import Preconditioner
from profilecov.fitting.settings import Settings
from profilecov.fitting.threads import numerics
from profilecov.histfactory.coefficients import Coefficients
from profilecov.histfactory.derived import Link, Ties
from profilecov.histfactory.description import Parameter
from profilecov.histfactory.extremes import formula_ranges
from profilecov.histfactory.inversion import InverseFunctions, inverted
from profilecov.histfactory.model import Model
from profilecov.likelihoods.compiled import CompiledLikelihood
from profilecov.likelihoods.fittable import Fittable
from profilecov.likelihoods.tied import TiedLikelihood
from profilecov.names import Patterns, positions

# Quantities fix each other if their unit gradients span less than this in some direction.
_DEPENDENT = 1e-6
# In errors of a quantity, the width of its tie. Each round of the augmented Lagrangian shrinks the
# gap by the square of this, while a narrower one would slow every fit.
_TIE_WIDTH = 0.02
# In errors of a quantity. At the very end of its range a formula cannot be solved for an input.
_SHORT_OF_TURN = 1e-8

_Fittable = TypeVar("_Fittable", bound=Fittable)
# A linear error of this many times what one step does means a flat direction, and no scale.
_MOST_STEPPED = 1e3
# Another parameter is replaced only if the formula depends on it a thousand times more.
_UNNATURAL = 1e-3


class DependentQuantitiesError(InputError):
    """The quantities asked for fix each other, so they have a covariance but no joint profile."""


def measuring(fittable: _Fittable, pois: Patterns | None) -> _Fittable | CompiledLikelihood:
    """The same likelihood, in which any of `pois` that a formula defines is a parameter."""
    plain: Any = fittable.untied
    if (link := plain.formulas) is None:
        return plain
    wanted = plain.wanted(pois)
    if not (outputs := np.flatnonzero(np.isin(link.functions.names, wanted))).size:
        return plain
    with naming(plain.label), numerics():
        minimum = plain.minimize()
        tied = _tied(plain, link, outputs, minimum)
        return _with_chart(tied, link, outputs, minimum, wanted)


def _errors(likelihood: CompiledLikelihood, link: Link, outputs: Array, best: Minimum) -> Array:
    """The rough error of each quantity, also where its formula turns or has levelled off."""
    scales, free = likelihood.coefficients, ~best.settings.fixed
    assert scales is not None
    slopes = link.jacobian(best.x[:, None], scales.units)[outputs]
    covariance = Preconditioner.of(best, free).columns(link.inputs)[link.inputs]
    linear = np.sqrt(np.einsum("ij,jk,ik->i", slopes, covariance, slopes))

    # Where the slope vanishes, a step of one σ still moves the formula.
    has_run = likelihood.reported(best.x[None])[0] != best.x
    steps = np.fmin(scales.units, np.abs(best.hessian.diagonal()) ** -0.5)
    x = np.where(has_run, np.sign(best.x) * scales.reaches, best.x)[link.inputs, None]
    steps = np.diag(np.where(has_run, scales.reaches / 2, steps * free)[link.inputs])
    values = link.functions.values(np.hstack([x, x + steps, x - steps]))[outputs]
    stepped = np.nan_to_num(np.abs(values - values[:, :1])).max(axis=1)
    if not stepped.all():
        raise FitError(
            f"'{link.functions.names[outputs[stepped.argmin()]]}' does not vary, as its parameters "
            "are fixed or its formula is flat, so it has no error. Measure something else."
        )
    # Along a flat direction the linear error is merely large.
    return linear.clip(stepped, _MOST_STEPPED * stepped)


def _tied(plain: CompiledLikelihood, link: Link, outputs: Array, best: Minimum) -> TiedLikelihood:
    description, scales, count = plain.description, plain.coefficients, len(plain.names)
    assert description is not None
    assert scales is not None
    names = [link.functions.names[output] for output in outputs]
    errors = _errors(plain, link, outputs, best)
    values = link.functions.values(best.x[link.inputs, None])[outputs, 0]
    lower, upper = formula_ranges(link, outputs, errors, best.x, plain.settings.pinned(), scales).T

    added = [Parameter(f"{name} (tied)", 0.0, -np.inf, np.inf) for name in names]
    model = Model.compile(replace(description, parameters=[*description.parameters, *added]))
    formulas = [f"{name} (formula)" if name in names else name for name in plain.model.quantities]
    model = replace(model, quantities=(*plain.names, *names, *formulas[count:]))
    own = values.clip(lower, upper), lower, upper, np.zeros(len(names), dtype=bool)
    before = vars(replace(plain.settings, inits=best.x)).values()
    stiffness = (_TIE_WIDTH * errors[:, None]) ** -2
    tied = link.outputs[outputs] + len(names), count + np.arange(len(names))
    scales = Coefficients(
        np.append(scales.units, errors),
        np.append(scales.reaches, np.inf * errors),
        scales.searched,
        np.insert(scales.sensitivities, count, 0 * errors),
    )
    return TiedLikelihood(
        model,
        plain.data,
        Settings(*map(np.append, before, own)),
        plain.pois,
        plain.label,
        constraints_origin=plain.constraints_origin,
        asimov=plain.asimov,
        scaled_as=scales,
        plain=plain,
        ties=Ties(*tied, errors, stiffness, 0 * stiffness),
    )


def _with_chart(
    tied: TiedLikelihood, link: Link, outputs: Array, best: Minimum, wanted: list[str]
) -> TiedLikelihood:
    """Each quantity takes the place of the parameter that it depends on most at the best fit."""
    plain, errors, own = tied.plain, tied.ties.errors, tied.ties.parameters
    assert plain.description is not None
    assert plain.coefficients is not None
    x, settings = tied.settings.inits.copy(), plain.settings
    ends = np.array([tied.settings.lower[own], tied.settings.upper[own]])
    for end in ends:
        x[own] = np.where(np.abs(x[own] - end) < 10 * _SHORT_OF_TURN * errors, end, x[own])
    x = tied.clear_of_turns(x)
    spreads = np.sqrt(Preconditioner.of(best, ~settings.fixed).variances(link.inputs))
    sizes = plain.objective.sizes(x[: len(plain.names)])[link.inputs]
    shifts = link.jacobian(x[:, None], plain.objective.units)[outputs] * np.minimum(spreads, sizes)
    # A parameter without a prior, and clear of its bounds, is the natural one to replace.
    available = ~np.isin(plain.names, wanted)[link.inputs]
    is_natural = np.isinf(plain.model.widths) & ~roles_at(best, ()).at_bound
    scaled = shifts / np.linalg.norm(shifts, axis=1, keepdims=True).clip(NOT_ZERO) * available
    merits = np.where(is_natural, 1.0, _UNNATURAL)[link.inputs]
    solved = linalg.qr(scaled * merits, pivoting=True, mode="r")[1][: len(outputs)]
    if len(solved) < len(outputs) or linalg.svdvals(scaled[:, solved])[-1] < _DEPENDENT:
        raise DependentQuantitiesError(
            f"{listing(wanted)} cannot vary independently, as they follow from fewer "
            "parameters. Ask for fewer, or for those parameters. from_pyhf gives the singular "
            "covariance of all of them."
        )
    places, ranges = link.inputs[solved], ends + [[_SHORT_OF_TURN], [-_SHORT_OF_TURN]] * errors
    limits = settings.lower[places, None], settings.upper[places, None]
    inverse = InverseFunctions(
        link.functions, outputs, solved, x[link.inputs], *limits, errors[:, None]
    )
    lower, upper, units = settings.lower.copy(), settings.upper.copy(), plain.objective.units.copy()
    (lower[places], upper[places]), units[places] = ranges, errors
    chart = replace(
        plain.detached(),
        model=Model.compile(inverted(plain.description, inverse, ranges.T)),
        settings=replace(settings, lower=lower, upper=upper),
        scaled_as=replace(plain.coefficients, units=units, reaches=np.inf * units),
    )
    return replace(tied, chart=chart, places=places)


def propagated(likelihood: CompiledLikelihood, pois: Patterns | None) -> JointCovariance:
    """The joint covariance of quantities that fix each other, from that of their parameters."""
    model, wanted, minimum = likelihood.model, likelihood.wanted(pois), likelihood.minimize()
    quantities, rows = model.derived.extend(minimum.x[:, None]), positions(wanted, model.quantities)
    jacobian = model.derived.chain(quantities, 1.0 * (np.c_[rows] == np.arange(len(quantities))))
    inputs = np.flatnonzero(jacobian.any(axis=0) & ~likelihood.settings.fixed)
    joint, slopes = likelihood.expand(inputs.tolist(), minimum).joint(), jacobian[:, inputs]
    return joint.propagate(lambda x: quantities[rows, 0] + slopes @ (x - joint.values), wanted)
