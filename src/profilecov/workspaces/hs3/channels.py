"""A `histfactory_dist` with its data, as a channel."""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from profilecov.errors import InputError, listing, naming
from profilecov.formats.text import Json
from profilecov.histfactory.description import Channel, Normal, Poisson, Sample, Scalings, Shifts
from profilecov.workspaces.hs3.additive import ADDITIVE_CODES, running_factor
from profilecov.workspaces.hs3.constraints import Constraints
from profilecov.workspaces.hs3.quantities import Default, Quantities

_NORMFACTOR = Default(1.0, -3.0, 5.0)
_ALPHA = Default(0.0, -5.0, 5.0)
_SHAPEFACTOR = Default(1.0, 0.0, 1000.0)
_IDLE_GAMMA = Default(1.0, 0.0, 10.0, fixed=True)
_EPSILON = float(np.finfo(float).eps)


def _bin_counts(axes: Sequence[Json]) -> list[int]:
    return [
        len(axis["edges"]) - 1 if "edges" in axis else int(axis.get("nbins", 0)) for axis in axes
    ]


def _kind(entry: Json) -> str | None:
    """The kind of a per-bin constraint: "Gauss", "Poisson" or "Const"."""
    kind = entry.get("constraint_type", entry.get("constraint"))
    return "Gauss" if kind == "Gaussian" else kind


class ChannelReader:
    """Reads one distribution, and adds the parameters and constraints that it calls for."""

    def __init__(self, distribution: Json, quantities: Quantities, constraints: Constraints):
        self._distribution = distribution
        self._quantities, self._constraints = quantities, constraints
        self._name = distribution["name"].removeprefix("model_")
        self._shape = _bin_counts(distribution["axes"])
        self._size = math.prod(self._shape)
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
        for modifier in by_type["staterror"][:1]:
            bin_factors.append(self._gammas(modifier, f"stat_{self._name}"))
            self._staterror_carriers.append((modifier, sample["data"], bin_factors[-1]))
        shifts = self._shifts(by_type["histosys"])
        clipped = bool(shifts.quantities)
        return Sample(
            sample["name"], nominal, shifts, scalings, factors + additive, bin_factors, clipped
        )

    def _normfactor(self, modifier: Json) -> str:
        if "constraint_name" in modifier:
            self._constraints.named[modifier["constraint_name"]] = None
        name = modifier.get("name") or modifier.get("parameter")
        if name is None:
            raise InputError("A normfactor has no name. Give it one.")
        return self._quantities.use(name, _NORMFACTOR)

    def _alphas(self, modifiers: list[Json]) -> list[str]:
        """The parameters of normsys or histosys modifiers, of which a file has many thousands."""
        quantities, constraints = self._quantities, self._constraints
        try:
            names = [m.get("parameter") or f"alpha_{m['name']}" for m in modifiers]
        except KeyError:
            raise InputError("A modifier has neither a name nor a parameter. Add one.") from None
        for name in [name for name in names if name not in quantities.parameters]:
            quantities.use(name, _ALPHA)
        for name, modifier in zip(names, modifiers, strict=True):
            if "constraint_name" in modifier:
                constraints.named[modifier["constraint_name"]] = None
            elif (key := name + "Constraint") not in constraints.implied:
                constraints.implied[key] = name, Normal(quantities.values.get(f"nom_{name}", 0), 1)
        return names

    def _shifts(self, modifiers: list[Json]) -> Shifts:
        names = self._alphas(modifiers)
        hi, lo = ([m["data"][side]["contents"] for m in modifiers] for side in ("hi", "lo"))
        if not {*map(len, hi), *map(len, lo)} <= {self._size}:
            for name, template in zip(names * 2, hi + lo, strict=True):
                self._sized(template, f"A template of '{name}'")
        return Shifts(names, hi, lo, ["code4p"] * len(names))

    def _scalings(self, modifiers: list[Json], sample: str) -> tuple[Scalings, list[str]]:
        """The modifiers that only multiply, and the name of a formula for any others."""
        names = self._alphas(modifiers)
        codes = [min(modifier.get("interpolation", 4), 4) for modifier in modifiers]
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
        widths = self._sized(modifier["data"]["vals"], f"The shapesys '{modifier['name']}'")
        self._constrain_gammas(names, widths, _kind(modifier) or "Gauss", 0.0)
        return names

    def _staterror(self) -> None:
        """One set for the channel, of width √Σ error² / Σ content over the samples that have it."""
        modifiers, histograms, names = zip(*self._staterror_carriers, strict=True)
        settings = self._distribution.get("staterror", {})
        kinds = {kind for modifier in modifiers if (kind := _kind(settings) or _kind(modifier))}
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
        kind = kinds.pop() if kinds else "Poisson"
        self._constrain_gammas(names[0], widths, kind, settings.get("relThreshold", 0.0))

    def _constrain_gammas(
        self, names: list[str], widths: list[float], kind: str, threshold: float
    ) -> None:
        quantities = self._quantities
        for name, width in zip(names, widths, strict=True):
            has_term = width > 0 and kind != "Const"
            default = Default(1.0, 0.0, 1 + 5 * width, width < threshold)
            quantities.use(name, default if has_term else _IDLE_GAMMA)
            parameter = quantities.parameters.get(name)
            if parameter and (has_term or parameter.fixed):  # Else it is a shapefactor.
                quantities.parameters[name] = parameter._replace(per_bin=True)
            if not has_term:
                continue
            datum = quantities.values.get(f"nom_{name}", width**-2 if kind == "Poisson" else 1.0)
            term = Poisson(datum, width**-2) if kind == "Poisson" else Normal(datum, width)
            _, first = self._constraints.implied.setdefault(f"{name}_constraint", (name, term))
            # ROOT rounds the errors that it exports.
            if first is not term and not (
                type(first) is type(term) and np.allclose(first, term, 1e-4)
            ):
                raise InputError(
                    f"'{name}' is shared by modifiers that constrain it differently. "
                    "Give them the same errors, or parameters of their own."
                )
