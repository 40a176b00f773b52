"""The constraint terms of an HS3 likelihood. Each counts once, however often it is named."""

import math

import numpy as np

from profilecov.arrays import ASYMMETRY
from profilecov.errors import InputError, naming
from profilecov.files import Json
from profilecov.histfactory.description import (
    Constraint,
    Datum,
    MultivariateNormal,
    Normal,
    Poisson,
)
from profilecov.histfactory.formulas.parser import Formula, parse
from profilecov.workspaces.hs3.quantities import Quantities


class ConstraintReader:
    """Collects the terms that the modifiers ask for, and `finish` puts each on a quantity.

    `named` lists distributions of the file. `implied` has the terms that the file leaves out, by
    the name that ROOT would give them.
    """

    def __init__(self, quantities: Quantities) -> None:
        self._quantities = quantities
        self.named: dict[str, None] = {}
        self.implied: dict[str, tuple[str, Constraint]] = {}
        self.by_quantity: dict[str, Constraint] = {}
        self.multivariate: list[MultivariateNormal] = []

    def finish(self) -> None:
        """Read every term. Until now it was not known which parameters the yields depend on."""
        self._quantities.complete()
        self._in_yields = set(self._quantities.parameters)
        for name, (quantity, constraint) in self.implied.items():
            if name not in self.named:
                self._attach(name, quantity, constraint)
        readers = {
            "gaussian_dist": self._normal,
            "normal_dist": self._normal,
            "poisson_dist": self._poisson,
            "poisson_continuous_dist": self._poisson,
            "multivariate_normal_dist": self._multivariate,
        }
        for name in self.named:
            entry = self._quantities.document.get("distribution", name, list(readers))
            with naming(f"Distribution '{name}'"):
                readers[entry["type"]](entry)
        self._quantities.complete()

    def _attach(self, label: str, target: str | Formula, constraint: Constraint) -> str:
        """A quantity has one constraint, so a second goes on a formula that repeats it."""
        if isinstance(target, str):
            self._quantities.use(target)
            if target in self.by_quantity:
                target = Formula.of(target)
        name = target if isinstance(target, str) else self._quantities.add(label, target)
        self.by_quantity[name] = constraint
        return name

    def _datum(self, operand: str | float) -> float | None:
        """The value of a global observable: a constant that is no part of the yields."""
        return None if operand in self._in_yields else self._quantities.constant(operand)

    def _measured(self, x: str | float, mean: str | float) -> tuple[str | Formula, float]:
        """The quantity and the datum of a normal term, which is symmetric in the two."""
        for quantity, other in ((x, mean), (mean, x)):
            if isinstance(quantity, str) and (datum := self._datum(other)) is not None:
                return quantity, datum
        return parse("x - mean").substituted({"x": Formula.of(x), "mean": Formula.of(mean)}), 0.0

    def _constant(self, entry: Json, key: str) -> float:
        value = self._quantities.constant(entry[key])
        if value is None:
            raise InputError(
                f"Its {key} '{entry[key]}' floats, which is not supported. Mark it as const."
            )
        return value

    def _normal(self, entry: Json) -> None:
        width = self._constant(entry, "sigma")
        if width <= 0:
            raise InputError(f"Its sigma is {width}. Give a positive one.")
        quantity, datum = self._measured(entry["x"], entry["mean"])
        self._attach(entry["name"], quantity, Normal(datum, width))

    def _poisson(self, entry: Json) -> None:
        count = self._constant(entry, "x")
        if count < 0:
            raise InputError(f"Its x is {count}. Give a count that is not negative.")
        is_whole = entry.get("integer", entry["type"] == "poisson_dist")
        count = float(math.floor(count)) if is_whole else count
        mean, scale = self._scaled(entry["mean"])
        target = mean if isinstance(mean, str) else Formula.of(mean)
        self._attach(entry["name"], target, Poisson(count, scale))

    def _scaled(self, mean: str | float) -> tuple[str | float, float]:
        """A mean γ τ with constant τ constrains γ itself, which then has a pull."""
        document = self._quantities.document
        if isinstance(mean, str) and document.sections["function"].get(mean, {}).get("factors"):
            factors = document.get("function", mean, ["product"])["factors"]
            values = [self._datum(factor) for factor in factors]
            scale = math.prod(value for value in values if value is not None)
            if values.count(None) == 1 and 0 < scale < math.inf:
                return factors[values.index(None)], scale
        return mean, 1.0

    def _multivariate(self, entry: Json) -> None:
        name, size, rows = entry["name"], len(entry["x"]), entry["covariances"]
        if {len(entry["mean"]), len(rows), *map(len, rows)} != {size}:
            raise InputError(
                f"It has {size} x. Give {size} means, and {size} × {size} covariances."
            )
        matrix = np.array(rows, dtype=float)
        errors = np.sqrt(np.abs(matrix.diagonal()))
        if (np.abs(matrix - matrix.T) > ASYMMETRY / 10 * np.outer(errors, errors)).any():
            raise InputError("Its covariances are not symmetric. Correct them.")
        try:
            cholesky = np.linalg.cholesky((matrix + matrix.T) / 2)
        except np.linalg.LinAlgError:
            raise InputError("Its covariances are not positive definite. Correct them.") from None
        pairs = map(self._measured, entry["x"], entry["mean"])
        quantities = [
            self._attach(f"{name}[{index}]", quantity, Datum(datum))
            for index, (quantity, datum) in enumerate(pairs)
        ]
        self.multivariate.append(MultivariateNormal(name, quantities, cholesky))
