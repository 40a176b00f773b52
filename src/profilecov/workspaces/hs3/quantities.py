"""The parameters and functions that an HS3 likelihood uses, gathered as they are met."""

import math
import re
import warnings
from typing import NamedTuple

import numpy as np

from profilecov.errors import InputError, naming, suggestion
from profilecov.files import Json
from profilecov.histfactory.description import Parameter
from profilecov.histfactory.formulas.functions import Formulas
from profilecov.histfactory.formulas.parser import Formula, parse
from profilecov.workspaces.hs3.document import Document

_DEFAULT_POINT, _DEFAULT_DOMAIN = "default_values", "default_domain"
_FLOATING_POINT = "SnSh_AllVars_Nominal"  # ATLAS's name for the point before any fit.


class Default(NamedTuple):
    """The settings of a parameter that the file does not list."""

    init: float = 0.0
    lower: float = -math.inf
    upper: float = math.inf
    fixed: bool = False


class Quantities:
    """Every parameter and function that an analysis uses. The point `point` is applied last."""

    def __init__(self, document: Document, analysis: Json, point: str | None) -> None:
        self.document, self._point = document, point
        self.parameters: dict[str, Parameter] = {}
        self.formulas: dict[str, Formula] = {}
        self.observables: set[str] = set()

        self.values: dict[str, float] = {}
        self._fixed: dict[str, bool] = {}
        self._bounds: dict[str, tuple[float, float]] = {}
        self._free_in: dict[str, set[str]] = {}
        points = sorted(document.sections["parameter point"], key=_DEFAULT_POINT.__eq__)
        if "init" in analysis:  # The other points are then those of other analyses.
            points = [*filter(_DEFAULT_POINT.__eq__, points), analysis["init"]]
        for name in [*points, point] if point else points:
            self._apply_point(name)
        # ROOT lists domains to say what is a nuisance parameter, so those only fill gaps.
        for name in analysis.get("domains", ()):
            if document.sections["domain"].get(name, {}).get("type") == "product_domain":
                self._apply_domain(name, fills_gaps=True)
        own = analysis.get("domain", ())
        defaults = filter(_DEFAULT_DOMAIN.__eq__, document.sections["domain"])
        for name in [*defaults, *([own] if isinstance(own, str) else own)]:
            self._apply_domain(name)

    def _apply_domain(self, domain: str, *, fills_gaps: bool = False) -> None:
        for axis in self.document.get("domain", domain, ["product_domain"]).get("axes", ()):
            name, lower, upper = axis["name"], axis.get("min"), axis.get("max")
            is_open = lower is None and upper is None
            if is_open and "value" in axis:
                self.values[name], self._fixed[name] = float(axis["value"]), True
            elif not (fills_gaps and (is_open or self._fixed.get(name))):
                self._bounds[name] = (
                    -math.inf if lower is None else lower,
                    math.inf if upper is None else upper,
                )

    def _apply_point(self, point: str) -> None:
        free = self._free_in[point] = set()
        for entry in self.document.get("parameter point", point)["parameters"]:
            name = entry["name"]
            self._fixed[name] = bool(entry.get("const"))
            if not self._fixed[name]:
                free.add(name)
            if "value" in entry:
                self.values[name] = float(entry["value"])
            if point == _DEFAULT_POINT:
                self._bounds[name] = -math.inf, math.inf

    def __contains__(self, name: str) -> bool:
        return name in self.parameters or name in self.formulas

    def is_function(self, name: str) -> bool:
        """Whether the file defines `name` as a function."""
        return name in self.document.sections["function"]

    def use(self, name: str, default: Default | None = None) -> str:
        """Add a function, or a parameter. Without a default, the file must list it."""
        if name not in self:
            if self.is_function(name):
                self.formulas[name] = self._formula(name)
            else:
                self.parameters[name] = self._parameter(name, default)
        return name

    def add(self, name: str, formula: Formula) -> str:
        """Add a formula that the file does not name, under `name` or one like it."""
        while name in self or name in self._fixed or name in self._bounds or self.is_function(name):
            name += "'"
        self.formulas[name] = formula
        return name

    def complete(self) -> None:
        """Add whatever the formulas use. This comes after the modifiers, which give defaults."""
        waiting = list(self.formulas)
        for function in waiting:
            with naming(f"Function '{function}'"):
                new = [name for name in self.formulas[function].names if name not in self]
                waiting += [name for name in new if self.use(name) in self.formulas]

    def constant(self, operand: str | float) -> float | None:
        """The value of a number, a fixed parameter or a function of such; else None."""
        if not isinstance(operand, str):
            return float(operand)
        if not self.is_function(operand):
            parameter = self.parameters.get(operand) or self._parameter(operand, None)
            return parameter.init if parameter.fixed else None
        definitions, waiting = {}, [operand]
        for name in waiting:
            if name not in definitions and self.is_function(name):
                definitions[name] = self._formula(name)
                waiting += definitions[name].names
        if not all(self._fixed.get(name) for name in waiting if name not in definitions):
            return None
        formulas = Formulas(definitions)
        inputs = np.array([self.constant(name) for name in formulas.inputs], dtype=float)
        value = float(formulas.values(inputs[:, None])[0, 0])
        if math.isnan(value):
            raise InputError(f"Function '{operand}' is not a finite number. Correct it.")
        return value

    def warn_if_conditional(self, analysis: str) -> None:
        """Some publications store a fit with nearly everything fixed as their default values."""
        floating = self._free_in.get(_FLOATING_POINT, set()) & self.parameters.keys()
        held = sum(self.parameters[name].fixed for name in floating)
        if self._point is None and 2 * held > len(floating):
            warnings.warn(
                f"This file's {_DEFAULT_POINT} fix {held} of the {len(floating)} parameters that "
                f"its point {_FLOATING_POINT} leaves free, so their uncertainties are left out. To "
                f"free them, give the measurement '{analysis}@{_FLOATING_POINT}'.",
                stacklevel=2,
            )

    def _parameter(self, name: str, default: Default | None) -> Parameter:
        if name in self.observables:
            raise InputError(
                f"'{name}' is an observable. Factors that vary with it are not supported."
            )
        if default is None and name not in self.values and name not in self._bounds:
            known = [*self.values, *self.document.sections["function"]]
            raise InputError(
                f"'{name}' is neither a function nor a parameter of the file. "
                + suggestion(name, known)
            )
        init, lower, upper, fixed = default or Default()
        if name in self._bounds:
            lower, upper = self._bounds[name]
            middle = (lower + upper) / 2
            init = middle if math.isfinite(middle) else min(max(init, lower), upper)
        init = self.values.get(name, init)
        if not lower <= init <= upper:
            raise InputError(
                f"Parameter '{name}' has the value {init}, outside its bounds [{lower}, {upper}]. "
                "Correct the value, or its domain."
            )
        return Parameter(name, init, lower, upper, self._fixed.get(name, fixed))

    def _formula(self, name: str) -> Formula:
        if re.search(r"_part\d+$", name) and self.document.splits_formulas():
            raise InputError(
                f"Function '{name}' is a piece of a formula that ROOT's export cut apart at each "
                "'*', which changes its meaning. Put the whole formula back as one function, under "
                "another name."
            )
        entry = self.document.get("function", name, ["generic_function", "product", "sum"])
        if entry["type"] == "generic_function":
            with naming(f"Function '{name}'"):
                return parse(entry["expression"], cpp=True)
        operands = entry.get("summands", entry.get("factors")) or [float(entry["type"] != "sum")]
        return Formula.applying(entry["type"], *map(Formula.of, operands))
