"""The option `define`: normfactors that are formulas of other parameters."""

import math
import re
import warnings
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from difflib import get_close_matches
from numbers import Real
from typing import Any

from profilecov.errors import InputError, listing, naming, suggestion
from profilecov.histfactory.description import Description, Parameter
from profilecov.histfactory.formulas.functions import Formulas
from profilecov.histfactory.formulas.graph import in_order
from profilecov.histfactory.formulas.parser import Formula, parse
from profilecov.workspaces.source import Source

# Names as alike as this differ by about one letter in five.
_TYPO = 0.8


def defined(source: Source, define: Mapping[str, Any], declared: Collection[str] = ()) -> Source:
    """The source with these formulas. A new name in `declared` is not taken for a typo."""
    description = source.description
    formulas = _parsed(define)
    parameters = {parameter.name: parameter for parameter in description.parameters}
    known = [*parameters, *(name for f in description.functions for name in f.names)]
    _require_replaceable(description, formulas.keys() & set(known))
    used = {name: None for formula in formulas.values() for name in formula.names}
    new = [name for name in used if name not in formulas and name not in known]

    earlier = [f for f in description.functions if isinstance(f, Formulas)]
    merged = Formulas({k: f for old in earlier for k, f in old.definitions.items()} | formulas)
    _check_names(formulas, known, new, declared)
    constraints = dict(description.function_constraints)
    for name in formulas:
        if name in parameters and (constraint := parameters.pop(name).constraint):
            constraints[name] = constraint
    free = [*parameters.values(), *(Parameter(name, 0.0, -math.inf, math.inf) for name in new)]
    if not free:
        raise InputError("define: these formulas leave the model without a parameter.")
    others = [f for f in description.functions if not isinstance(f, Formulas)]
    description = replace(
        description, parameters=free, functions=[merged, *others], function_constraints=constraints
    )
    return replace(source, description=description, twin=None)


def _parsed(define: Any) -> dict[str, Formula]:
    if not isinstance(define, Mapping):
        raise InputError("define must map normfactors to formulas, as in {'mu': '1 + c**2'}.")
    formulas = {}
    for name, text in define.items():
        if not isinstance(name, str) or not isinstance(text, str | Real):
            raise InputError(f"define needs a name and a formula as text, not {name!r}: {text!r}.")
        with naming(f"The formula for '{name}'"):
            formulas[name] = parse(text) if isinstance(text, str) else Formula.of(float(text))
    return formulas


def _require_replaceable(description: Description, names: set[str]) -> None:
    systematic = {parameter.name for parameter in description.parameters if parameter.per_bin}
    for channel in description.channels:
        for sample in channel.samples:
            systematic.update(sample.shifts.quantities, sample.scalings.quantities)
    if wrong := sorted(names & systematic):
        raise InputError(
            f"define: {listing(wrong)} is a systematic uncertainty. Only a normfactor, or a bin of "
            "a shapefactor, can be replaced by a formula."
        )
    for functions in description.functions:
        taken = names.intersection((*functions.inputs, *functions.names))
        if taken and not isinstance(functions, Formulas):
            raise InputError(
                f"define: {listing(sorted(taken))} is constrained by a surrogate. Define it "
                "first, and constrain afterwards."
            )


def _check_names(
    formulas: Mapping[str, Formula], known: list[str], new: list[str], declared: Collection[str]
) -> None:
    """A mistyped name would give another model without a word."""
    effective = formulas.keys() & set(known)
    for name in reversed(in_order(formulas)):
        if name in effective:
            effective.update(formulas[name].names)
    for name, formula in formulas.items():
        if name in effective:
            continue
        if not formula.names or any(
            used in new and used not in effective for used in formula.names
        ):
            raise InputError(
                f"define: '{name}' is no normfactor of the model, and its formula is not one of "
                f"existing parameters, so it would have no effect. {suggestion(name, known)}"
            )
        if near := _nearest(name, known):
            warnings.warn(
                f"define: '{name}' is no normfactor of the model, so its formula changes no yield. "
                f"Is it a typo for '{near}'?",
                stacklevel=2,
            )
    for name in new:
        if name not in declared and (near := _nearest(name, [*known, *formulas])):
            warnings.warn(
                f"define: '{name}' becomes a new free parameter. Is it a typo for '{near}'? If it "
                "is meant, give it a start with inits (--inits).",
                stacklevel=2,
            )


def _nearest(name: str, known: Iterable[str]) -> str | None:
    """The known name that `name` is probably meant to be. `mu` beside `mu1` and `mu2` is none."""
    series = re.compile(re.escape(name) + r"_?\[?\d+\]?")
    by_lower_case = {other.lower(): other for other in known if not series.fullmatch(other)}
    near = get_close_matches(name.lower(), by_lower_case, n=1, cutoff=_TYPO)
    swapped = (name[:i] + name[i + 1] + name[i] + name[i + 2 :] for i in range(len(name) - 1))
    near += [other.lower() for other in swapped if other.lower() in by_lower_case]
    return by_lower_case[near[0]] if near else None
