"""A covariance or a surrogate as terms in the description of a model."""

import re
from dataclasses import dataclass, replace

import numpy as np

from profilecov.arrays import Array
from profilecov.covariances.covariance import Covariance
from profilecov.errors import InputError
from profilecov.histfactory.description import (
    Constraint,
    Datum,
    Description,
    MultivariateNormal,
    Normal,
    Parameter,
)
from profilecov.provenance.merging import with_constraints
from profilecov.provenance.record import Provenance
from profilecov.surrogates.result import Surrogate

# In units of the error with all else held. Central differences of exact slopes then keep 9 digits.
_STEP = 1e-5


@dataclass(frozen=True, eq=False)
class Straightened:
    """A surrogate's φ as `Functions`, with one output named after each of its parameters."""

    surrogate: Surrogate

    @property
    def inputs(self) -> tuple[str, ...]:
        return self.surrogate.names

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(f"{name} (straightened)" for name in self.inputs)

    def values(self, x: Array) -> Array:
        return self.surrogate.straightening(x.T).T

    def slopes(self, x: Array, weights: Array) -> Array:
        return self.surrogate.straightening.pull_back(x.T, weights.T).T

    def curvature(self, x: Array, weights: Array) -> Array:
        straightening = self.surrogate.straightening
        steps = _STEP / np.linalg.norm(straightening.jacobian(x), axis=0)
        above, below = straightening.pull_back(x + np.diag(steps) * [[[1]], [[-1]]], weights)
        curvature = (above - below) / (2 * steps[:, None])
        return (curvature + curvature.T) / 2


def constraints_by_name(model: Description) -> dict[str, Constraint | None]:
    """The constraint, if any, of each parameter and each derived quantity."""
    derived = dict.fromkeys(name for functions in model.functions for name in functions.names)
    return (
        {p.name: p.constraint for p in model.parameters} | derived | {**model.function_constraints}
    )


def measured_names(model: Description) -> set[str]:
    """The quantities that an earlier measurement constrains."""
    names = {name for term in model.multivariate for name in term.quantities}
    return names.union(_straightened_names(model))


def _straightened_names(model: Description) -> dict[str, str]:
    surrogates = [functions for functions in model.functions if isinstance(functions, Straightened)]
    return {old: new for s in surrogates for old, new in zip(s.inputs, s.names, strict=True)}


@dataclass(frozen=True, eq=False)
class Attachment:
    """A measurement under a model's names, and the record of what it contains."""

    measurement: Covariance | Surrogate
    origin: Provenance

    def applied(self, model: Description) -> Description:
        """The model with this constraint in place of its own on the same quantities."""
        measurement, names = self.measurement, self.measurement.names
        parameters = {parameter.name: parameter for parameter in model.parameters}
        derived = {n: c for n, c in model.function_constraints.items() if n not in names}
        known = constraints_by_name(model)
        constraints: list[Constraint | None] = [None] * len(names)
        if isinstance(measurement, Surrogate):
            functions = Straightened(measurement)
            derived.update(dict.fromkeys(functions.names, Normal(0.0, 1.0)))
            model = replace(model, functions=[*model.functions, functions])
            # The parameters that the model lacks are profiled by fitting them along with its own.
            for name, value in zip(names, measurement.values.tolist(), strict=True):
                if name not in known:
                    parameters[name] = Parameter(name, value, -np.inf, np.inf)
        else:
            constraints = list(map(Datum, measurement._require_constraint().tolist()))
            term = MultivariateNormal("", names, measurement.cholesky())
            model = replace(model, multivariate=[*model.multivariate, term])
        rows = zip(names, constraints, measurement.values, measurement.bounds, strict=True)  # type: ignore[arg-type]
        for name, constraint, value, bounds in rows:
            if name in parameters:
                parameters[name] = _within(parameters[name], bounds, value)._replace(
                    constraint=constraint
                )
            elif value in bounds:
                raise InputError(
                    f"The constraint has '{name}' on a bound, but the model derives it from "
                    "other parameters, so that no bound can hold it. Constrain a model in which it "
                    "is a parameter."
                )
            elif constraint is not None:
                derived[name] = constraint
        return _ordered(
            replace(
                model,
                parameters=list(parameters.values()),
                function_constraints=derived,
                origin=with_constraints(model.origin, (), self.origin),
            )
        )


def _within(parameter: Parameter, bounds: Array, best: float) -> Parameter:
    """The parameter with its bounds narrowed to a measurement's, and a start within them."""
    name, init = parameter.name, parameter.init
    lower, upper = max(parameter.lower, float(bounds[0])), min(parameter.upper, float(bounds[1]))
    inside = lower <= init <= upper
    if lower > upper or (parameter.fixed and not inside):
        own = f"fixed at {init:g}" if parameter.fixed else f"within {parameter[2:4]}"
        raise InputError(
            f"'{name}' is {own} in the model, but the constraint holds only from {bounds[0]:g} to "
            f"{bounds[1]:g}. Change the model's setting, or measure it again with wider bounds."
        )
    start = init if inside else float(np.clip(best, lower, upper))
    return parameter._replace(init=start, lower=lower, upper=upper)


def _ordered(model: Description) -> Description:
    """The model with its auxiliary data laid out as pyhf's clients expect.

    Each constrained set of parameters has one datum for each of its members, in the parameters'
    order. Where a set is constrained only in part, the other data are placeholders with no effect.
    """
    straightened, own = _straightened_names(model), constraints_by_name(model)
    sets = {p.name: re.sub(r"\[\d+\]$", "[]", p.name) for p in model.parameters}
    covered = {sets[name] for name in sets if own[name] is not None or name in straightened}
    parameters = [
        p._replace(constraint=Datum(p.init))
        if p.constraint is None and p.name not in straightened and sets[p.name] in covered
        else p
        for p in model.parameters
    ]
    order = [straightened.get(name, name) for name in sets if sets[name] in covered]
    order = list(dict.fromkeys([*order, *model.function_constraints]))
    return replace(model, parameters=parameters, auxdata_order=order)
