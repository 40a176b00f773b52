"""A surrogate in JSON's types, and back with every promise checked. See docs/surrogate.md."""

import math
from typing import Any

import numpy as np

from profilecov.arrays import Array, numbers
from profilecov.errors import InputError, naming
from profilecov.gaussian.surrogate.splines import Spline, Splines
from profilecov.gaussian.surrogate.straightening import Straightening
from profilecov.gaussian.surrogate.triangular import PARTS, Factor, Term, Triangular
from profilecov.names import labels
from profilecov.provenance import document as provenance

_MOST_FACTORS = 16


def written(surrogate: Any) -> dict[str, Any]:
    """The document of a `Surrogate`."""
    straightening, systematic = surrogate.straightening, surrogate.systematic_errors
    terms, coefficients = straightening.triangular.terms, straightening.triangular.coefficients
    factors, check = straightening.triangular.factors, surrogate.origin.check
    return {
        "names": list(surrogate.names),
        "values": surrogate.values.tolist(),
        "bounds": [
            [None if math.isinf(end) else end for end in pair] for pair in surrogate.bounds.tolist()
        ],
        "accuracy": surrogate.accuracy,
        "worst_error": surrogate.worst_error,
        "checked": surrogate.checked,
        "splines": [
            {key: array.tolist() for key, array in spline._asdict().items()}
            for spline in straightening.splines.each
        ],
        "inner": straightening.inner.tolist(),
        "factors": [list(factor) for factor in factors],
        "terms": [
            [term.output, term.part, coefficient, *map(factors.index, term.factors)]
            for term, coefficient in zip(terms, coefficients.tolist(), strict=True)
        ],
        "outer": straightening.outer.tolist(),
        "offset": straightening.offset.tolist(),
        "origin": provenance.written(surrogate.origin),
        "check_summary": check and check.to_document(),
        "systematic_errors": None if systematic is None else systematic.tolist(),
        "regularized": None
        if surrogate.original is None
        else {"threshold": surrogate.threshold, "original": surrogate.original.tolist()},
    }


def read(saved: Any) -> dict[str, Any]:
    """The fields of a `Surrogate`."""
    with naming("The surrogate is damaged"):
        texts = _texts(saved, "names")
        names, size = labels(texts, len(texts)), len(texts)
        values, straightening = _array(saved, "values", size), _straightening(saved, size)
        bounds = _bounds(saved, size)
        _require(((bounds[:, 0] <= values) & (values <= bounds[:, 1])).all(), "values", "in bounds")
        _require(abs(straightening.rise(values)) < 1e-6, "values", "where its χ² is zero")
        _require(isinstance(saved.get("origin"), dict), "origin", "present")
        fields = {
            "names": names,
            "values": values,
            "bounds": bounds,
            "straightening": straightening,
            "accuracy": float(_array(saved, "accuracy")),
            "worst_error": float(_array(saved, "worst_error")),
            "checked": int(_array(saved, "checked")),
            "origin": provenance.read(saved),
        }
        if saved.get("systematic_errors") is not None:
            fields["systematic_errors"] = _array(saved, "systematic_errors", size)
        if (regularized := saved.get("regularized")) is not None:
            fields["threshold"] = float(_array(regularized, "threshold"))
            fields["original"] = _array(regularized, "original", size, size)
        return fields


def _straightening(saved: Any, size: int) -> Straightening:
    splines = [_spline(entry) for entry in _list(saved, "splines")]
    _require(0 < len(splines) == size, "splines", "one for each name")
    inner, outer = (_array(saved, key, size, size) for key in ("inner", "outer"))
    for key, matrix in (("inner", inner), ("outer", outer)):
        _require(np.linalg.matrix_rank(matrix) == size, key, "an invertible matrix")
    rows = [numbers(row, "Each of 'terms'") for row in _list(saved, "terms")]
    factors = [_factor(numbers(row, "Each of 'factors'")) for row in _list(saved, "factors")]
    terms = [_term(row, factors, size) for row in rows]
    triangular = Triangular(size, terms, [row[2] for row in rows])
    return Straightening(Splines(splines), inner, triangular, outer, _array(saved, "offset", size))


def _spline(saved: Any) -> Spline:
    count = len(_list(saved, "knots"))
    spline = Spline(*(_array(saved, key, count) for key in Spline._fields))
    _require(count > 0 and spline.rises, "splines", "rising")
    return spline


def _factor(row: Array) -> Factor:
    sound = row.shape == (3,) and row[0] >= 0 and row[0] % 1 == 0 and row[2] > 0
    _require(sound, "factors", "rows [input, centre, positive width]")
    return Factor(int(row[0]), float(row[1]), float(row[2]))


def _term(row: Array, factors: list[Factor], size: int) -> Term:
    form = "rows [output, part, coefficient, factors of earlier inputs...]"
    _require(row.ndim == 1 and 3 <= len(row) <= 3 + _MOST_FACTORS, "terms", form)
    indices = np.delete(row, 2)
    ends = [size, len(PARTS)] + [len(factors)] * (len(row) - 3)
    _require(((indices % 1 == 0) & (indices >= 0) & (indices < ends)).all(), "terms", form)
    output, part, *chosen = map(int, indices)
    _require(all(factors[index].input < output for index in chosen), "terms", form)
    return Term(output, part, tuple(factors[index] for index in chosen))


def _bounds(saved: Any, size: int) -> Array:
    pairs = _list(saved, "bounds")
    paired = len(pairs) == size and all(isinstance(p, list) and len(p) == 2 for p in pairs)
    _require(paired, "bounds", "a pair for each name")
    given = {"bounds": [[0.0 if end is None else end for end in pair] for pair in pairs]}
    absent = [[end is None for end in pair] for pair in pairs]
    return np.where(absent, [-math.inf, math.inf], _array(given, "bounds", size, 2))


def _require(holds: Any, key: str, what: str) -> None:
    if not holds:
        raise InputError(f"'{key}' must be {what}. Save the surrogate again.")


def _entry(saved: Any, key: str) -> Any:
    _require(isinstance(saved, dict) and saved.get(key) is not None, key, "present")
    return saved[key]


def _list(saved: Any, key: str) -> list[Any]:
    _require(isinstance(_entry(saved, key), list), key, "a list")
    return saved[key]


def _texts(saved: Any, key: str) -> list[str]:
    _require(all(isinstance(item, str) for item in _list(saved, key)), key, "a list of texts")
    return saved[key]


def _array(saved: Any, key: str, *shape: int) -> Array:
    array = numbers(_entry(saved, key), f"'{key}'")
    wanted = " × ".join(map(str, shape)) + " numbers" if shape else "a number"
    _require(array.shape == shape, key, wanted)
    return array
