"""A `histfactory_dist` with its data and its modifiers, as a channel."""

import math
import warnings
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cache
from typing import Any

import numpy as np

from profilecov.errors import InputError, listing, naming
from profilecov.files import Json
from profilecov.histfactory.description import Channel, Normal, Poisson, Sample, Scalings, Shifts
from profilecov.histfactory.formulas.parser import Formula, parse
from profilecov.histfactory.interpolation import code4_coefficients
from profilecov.workspaces.hs3.constraints import ConstraintReader
from profilecov.workspaces.hs3.document import KINDS
from profilecov.workspaces.hs3.quantities import Default, Quantities

ADDITIVE_CODES = (0, 2)

_EXPONENTIAL = "x > 0 ? hi^x : lo^-x"
_POLYNOMIAL = " + ".join(f"c{power}*x^{power}" for power in range(7))
_TERMS = {
    0: "x < 0 ? x*(1 - lo) : x*(hi - 1)",
    1: _EXPONENTIAL,
    2: "x > 1 ? hi - 1 + (x - 1)*(b + 2*a) : x < -1 ? lo - 1 + (x + 1)*(b - 2*a) : a*x^2 + b*x",
    4: f"abs(x) < 1 ? {_POLYNOMIAL} : {_EXPONENTIAL}",
}
# By the type, the function within ±1 and that beyond: ROOT's code, or for a histosys pyhf's.
_SCHEMES: dict[str, dict[tuple[str, str, str | None], Any]] = {
    "normsys": {
        ("add", "poly1", None): 0,
        ("mult", "exp", None): 1,
        ("add", "poly2", "poly1"): 2,
        ("mult", "poly6", "exp"): 4,
    },
    "histosys": {("add", "poly1", None): "code0", ("add", "poly6", "poly1"): "code4p"},
}
# ROOT's start and range for each kind of parameter that a file leaves out.
_NORMFACTOR = Default(1.0, -3.0, 5.0)
_ALPHA = Default(0.0, -5.0, 5.0)
_SHAPEFACTOR = Default(1.0, 0.0, 1000.0)
_IDLE_GAMMA = Default(1.0, 0.0, 10.0, fixed=True)
_EPSILON = float(np.finfo(float).eps)
# Widths that were computed from errors with five digits agree to this.
_SAME_CONSTRAINT = 1e-4


@cache
def _template(text: str) -> Formula:
    return parse(text, cpp=True)


def running_factor(modifiers: Iterable[tuple[str, float, float, int]]) -> Formula:
    """The factor of modifiers (quantity, hi, lo, code), which act in turn on a total from 1.

    The total cannot fall below zero.
    """
    total = Formula.of(1.0)
    for quantity, hi, lo, code in modifiers:
        operands = {"x": quantity, "hi": hi, "lo": lo, "a": (hi + lo) / 2 - 1, "b": (hi - lo) / 2}
        if code == 4:
            coefficients = code4_coefficients(np.array([hi], float), np.array([lo], float))
            operands |= {f"c{power}": c for power, c in enumerate(coefficients[0])}
        term = _template(_TERMS[code]).substituted(
            {name: Formula.of(operand) for name, operand in operands.items()}  # type: ignore[arg-type]
        )
        total = Formula.applying("sum" if code in ADDITIVE_CODES else "product", total, term)
    return _template("total > 0 ? total : 0").substituted({"total": total})


def interpolation(modifier: Json, default: Json | None) -> Any:
    """The code of a normsys or histosys, which may be its channel's `default`."""
    given, known = modifier.get("interpolation", default), _SCHEMES[modifier["type"]]
    if not isinstance(given, dict):
        # The ROOT versions that write numbers ignore those of a histosys. Their code 5 is 4.
        return "code4p" if modifier["type"] == "histosys" else min(4 if given is None else given, 4)
    within, beyond = given["in"], given["out"]
    scheme = given["type"], within, None if beyond == within else beyond
    if scheme not in known:
        raise InputError(
            f"The {modifier['type']} '{modifier.get('name')}' has the interpolation {scheme}, "
            f"which is not supported. Its type, in and out can be {', '.join(map(str, known))}."
        )
    return known[scheme]


def kind(entry: Json) -> str | None:
    """The kind of constraint that is asked for: "Gauss", "Poisson" or "Const"."""
    given = entry.get("constraint_type", entry.get("constraint"))
    return "Gauss" if given == "Gaussian" else given if given in KINDS else None


def parameter(modifier: Json) -> str | None:
    """The one parameter of a normfactor, normsys or histosys, if the modifier names it."""
    listed = modifier.get("parameters") or [modifier.get("parameter")]
    if len(listed) > 1:
        raise InputError(f"A {modifier['type']} has the parameters {listing(listed)}. Give it one.")
    return listed[0]


def named_constraints(modifier: Json) -> list[str | None] | None:
    """The distribution that constrains each of its parameters, if the modifier lists them."""
    if "constraints" in modifier:
        return modifier["constraints"]
    if "constraint_name" in modifier:
        return [modifier["constraint_name"]]
    return None if modifier.get("constraint", KINDS[0]) in KINDS else [modifier["constraint"]]


def _bin_counts(axes: Sequence[Json]) -> list[int]:
    return [
        len(axis["edges"]) - 1 if "edges" in axis else int(axis.get("nbins", 0)) for axis in axes
    ]


class ChannelReader:
    """Reads one distribution, and adds the parameters and constraints that it calls for."""

    def __init__(self, distribution: Json, quantities: Quantities, constraints: ConstraintReader):
        self._distribution = distribution
        self._quantities, self._constraints = quantities, constraints
        self._name = distribution["name"].removeprefix("model_")
        self._shape = _bin_counts(distribution["axes"])
        self._size = math.prod(self._shape)
        self._interpolation = distribution.get("default_interpolation")
        self._staterror_carriers: list[tuple[Json, Json, list[str]]] = []

    def read(self, data: Json) -> Channel:
        """The channel, with `data` as its observation."""
        if min(self._shape) < 1:
            raise InputError("An axis has no bins. Give each one its edges, or nbins.")
        self._sized(data["contents"], f"Data set '{data['name']}'")
        if len(self._shape) > 1 and "axes" in data:
            own, theirs = ([a["name"] for a in e["axes"]] for e in (self._distribution, data))
            if own != theirs or self._shape != _bin_counts(data["axes"]):
                raise InputError(f"Data set '{data['name']}' has other axes. Give both the same.")
        samples = []
        for sample in self._distribution["samples"]:
            with naming(f"sample '{sample['name']}'"):
                samples.append(self._sample(sample))
        if self._staterror_carriers:
            self._staterror()
        return Channel(self._name, samples, data["contents"])

    def _sized(self, entries: list[Any], what: str) -> list[Any]:
        if len(entries) != self._size:
            raise InputError(
                f"{what} has {len(entries)} entries, but the axes have {self._size} bins. "
                "Give one for each bin."
            )
        return entries

    def _sample(self, sample: Json) -> Sample:
        nominal = self._sized(sample["data"]["contents"], "It")
        by_type: dict[str, list[Json]] = defaultdict(list)
        for modifier in sample.get("modifiers", ()):
            by_type[modifier["type"]].append(modifier)

        factors = [self._normfactor(modifier) for modifier in by_type["normfactor"]]
        factors += [self._quantities.use(modifier["name"]) for modifier in by_type["custom"]]
        scalings, additive = self._scalings(by_type["normsys"], sample["name"])
        bin_factors = [self._shapesys(modifier) for modifier in by_type["shapesys"]]
        for modifier in by_type["shapefactor"]:
            names = self._gammas(modifier, modifier["name"])
            bin_factors.append([self._quantities.use(name, _SHAPEFACTOR) for name in names])
            self._listed_gammas(modifier, names, [0.0] * self._size)
        for modifier in by_type["staterror"][:1]:
            bin_factors.append(self._gammas(modifier, f"stat_{self._name}"))
            self._staterror_carriers.append((modifier, sample["data"], bin_factors[-1]))
        shifts = self._shifts(by_type["histosys"])
        clipped = bool(shifts.quantities)
        return Sample(
            sample["name"], nominal, shifts, scalings, factors + additive, bin_factors, clipped
        )

    def _has_named(self, modifier: Json) -> bool:
        """Add the distributions that a modifier names as its constraints, if it lists any."""
        if (named := named_constraints(modifier)) is None:
            return False
        for name in filter(None, named):
            self._constraints.named[name] = None
        return True

    def _require_implied(self, modifier: Json) -> None:
        if kind(modifier) is None and not self._quantities.document.implies_constraints:
            raise InputError(
                f"The {modifier['type']} '{modifier.get('name')}' has no constraint, which in HS3 "
                "0.3 may mean none or the usual one. List `constraints`, with null for none."
            )

    def _normfactor(self, modifier: Json) -> str:
        if not self._has_named(modifier) and kind(modifier) not in (None, "Const"):
            raise InputError("A normfactor's constraint needs a width. Name a distribution for it.")
        name = (
            parameter(modifier)
            if "parameters" in modifier
            else modifier.get("name") or parameter(modifier)
        )
        if name is None:
            raise InputError("A normfactor has no name. Give it one.")
        return self._quantities.use(name, _NORMFACTOR)

    def _alphas(self, modifiers: list[Json]) -> list[str]:
        """The parameters of normsys or histosys modifiers, of which a file has many thousands."""
        quantities, constraints = self._quantities, self._constraints
        try:
            names = [parameter(m) or f"alpha_{m['name']}" for m in modifiers]
        except KeyError:
            raise InputError("A modifier has neither a name nor a parameter. Add one.") from None
        for name in [name for name in names if name not in quantities.parameters]:
            quantities.use(name, _ALPHA)
        for name, modifier in zip(names, modifiers, strict=True):
            if (
                not self._has_named(modifier)
                and (key := name + "Constraint") not in constraints.implied
            ):
                if kind(modifier) not in (None, "Gauss"):
                    raise InputError(
                        f"'{name}' asks for the constraint {kind(modifier)}, which a "
                        f"{modifier['type']} cannot have. Name a distribution, or mark it const."
                    )
                self._require_implied(modifier)
                constraints.implied[key] = name, Normal(quantities.values.get(f"nom_{name}", 0), 1)
        return names

    def _shifts(self, modifiers: list[Json]) -> Shifts:
        names = self._alphas(modifiers)
        hi, lo = ([m["data"][side]["contents"] for m in modifiers] for side in ("hi", "lo"))
        if not {*map(len, hi), *map(len, lo)} <= {self._size}:
            for name, template in zip(names * 2, hi + lo, strict=True):
                self._sized(template, f"A template of '{name}'")
        return Shifts(names, hi, lo, [interpolation(m, self._interpolation) for m in modifiers])

    def _scalings(self, modifiers: list[Json], sample: str) -> tuple[Scalings, list[str]]:
        """The modifiers that only multiply, and the name of a formula for any others."""
        names = self._alphas(modifiers)
        codes = [interpolation(modifier, self._interpolation) for modifier in modifiers]
        hi, lo = ([modifier["data"][side] for modifier in modifiers] for side in ("hi", "lo"))
        if min(hi + lo, default=1) <= 0:
            for index, code in enumerate(codes):
                if code == 4:
                    hi[index], lo[index] = (
                        v if v > 0 else _EPSILON for v in (hi[index], lo[index])
                    )
                elif code == 1 and min(hi[index], lo[index]) <= 0:
                    raise InputError(
                        f"The normsys of '{names[index]}' is exponential, but its hi or lo is not "
                        "positive. Correct it."
                    )
        additive, count = [], 0
        if not set(codes).isdisjoint(ADDITIVE_CODES):
            count = 1 + max(index for index, code in enumerate(codes) if code in ADDITIVE_CODES)
            formula = running_factor(zip(names[:count], hi, lo, codes, strict=False))
            additive.append(self._quantities.add(f"normsys_{self._name}_{sample}", formula))
        pyhf_codes: Any = ["code4" if code == 4 else "code1" for code in codes[count:]]
        return Scalings(names[count:], hi[count:], lo[count:], pyhf_codes), additive

    def _gammas(self, modifier: Json, stem: str) -> list[str]:
        names = modifier.get("parameters") or [f"gamma_{stem}_bin_{i}" for i in range(self._size)]
        return self._sized(names, f"The list of parameters of '{modifier.get('name', stem)}'")

    def _shapesys(self, modifier: Json) -> list[str]:
        names = self._gammas(modifier, modifier["name"])
        if "data" not in modifier and "constraints" not in modifier:
            raise InputError(f"The shapesys '{modifier['name']}' needs `data` or `constraints`.")
        given = modifier["data"]["vals"] if "data" in modifier else [0.0] * self._size
        widths = self._sized(given, f"The shapesys '{modifier['name']}'")
        if not self._listed_gammas(modifier, names, widths):
            self._require_implied(modifier)
            self._constrain_gammas(names, widths, kind(modifier) or "Gauss", 0.0)
        for name, width in zip(names, widths, strict=True):
            own = self._quantities.parameters.get(name)
            # ROOT puts the bound five widths up, so one within a single width is far off.
            if own and not own.fixed and 1 < own.upper < 1 + width:
                warnings.warn(
                    f"The shapesys '{modifier['name']}' gives '{name}' a relative error of "
                    f"{width:g}, but its upper bound is {own.upper:g}. Its vals are probably "
                    "absolute. If so, divide them by the sample's contents.",
                    stacklevel=2,
                )
                break
        return names

    def _listed_gammas(self, modifier: Json, names: list[str], widths: list[float]) -> bool:
        """Add a set of parameters whose constraints are distributions of the file, if it is one."""
        if (named := named_constraints(modifier)) is None:
            return False
        self._sized(named, f"The list of constraints of '{modifier.get('name')}'")
        self._has_named(modifier)
        for name, width, constraint in zip(names, widths, named, strict=True):
            default = Default(1.0, 0.0, 1 + 5 * width) if width > 0 else _SHAPEFACTOR
            self._use_gamma(name, default if constraint else _IDLE_GAMMA, bool(constraint))
        return True

    def _use_gamma(self, name: str, default: Default, has_term: bool) -> None:
        own = self._quantities.parameters.get(self._quantities.use(name, default))
        if own and (has_term or own.fixed):  # Else it is a shapefactor.
            self._quantities.parameters[name] = own._replace(per_bin=True)

    def _staterror(self) -> None:
        """One set for the channel, of width √Σ error² / Σ content over the samples that have it."""
        modifiers, histograms, names = zip(*self._staterror_carriers, strict=True)
        settings = self._distribution.get("staterror", {})
        kinds = {own for modifier in modifiers if (own := kind(settings) or kind(modifier))}
        if len(kinds) > 1 or len(set(map(tuple, names))) > 1:
            differing = f"constraints, {listing(sorted(kinds))}" if len(kinds) > 1 else "parameters"
            raise InputError(
                f"Its samples give the staterror different {differing}. A channel has only one."
            )
        contents = np.array([histogram["contents"] for histogram in histograms], dtype=float)
        errors = [
            self._sized(histogram["errors"], "A sample's list of errors")
            if "errors" in histogram
            else np.sqrt(np.abs(row))
            for histogram, row in zip(histograms, contents, strict=True)
        ]
        total = contents.sum(axis=0)
        summed = np.hypot.reduce(np.abs(np.array(errors, dtype=float)))
        widths = (summed / np.where(total > 0, total, np.inf)).tolist()
        are_listed = [self._listed_gammas(modifier, names[0], widths) for modifier in modifiers]
        if not any(are_listed):
            self._require_implied(modifiers[0] | settings)
            threshold = settings.get("relThreshold", 0.0)
            self._constrain_gammas(names[0], widths, kinds.pop() if kinds else "Poisson", threshold)

    def _constrain_gammas(
        self, names: list[str], widths: list[float], family: str, threshold: float
    ) -> None:
        quantities = self._quantities
        for name, width in zip(names, widths, strict=True):
            has_term = width > 0 and family != "Const"
            default = Default(1.0, 0.0, 1 + 5 * width, width < threshold)
            self._use_gamma(name, default if has_term else _IDLE_GAMMA, has_term)
            if not has_term:
                continue
            datum = quantities.values.get(f"nom_{name}", width**-2 if family == "Poisson" else 1.0)
            term = Poisson(datum, width**-2) if family == "Poisson" else Normal(datum, width)
            _, first = self._constraints.implied.setdefault(f"{name}_constraint", (name, term))
            # ROOT rounds the errors that it exports.
            if first is not term and not (
                type(first) is type(term) and np.allclose(first, term, _SAME_CONSTRAINT)
            ):
                raise InputError(
                    f"'{name}' is shared by modifiers that constrain it differently. "
                    "Give them the same errors, or parameters of their own."
                )
