"""What a file holds of a surrogate. docs/surrogate.md lists the keys.

A file is read with every promise of the map checked, since a fit relies on them.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from profilecov.arrays import Array, numbers, shaped
from profilecov.covariances.bounds import Pairs, as_pairs, checked_bounds
from profilecov.covariances.regularization import checked_threshold
from profilecov.errors import InputError
from profilecov.files import Finite, Json
from profilecov.names import labels
from profilecov.provenance.record import Provenance
from profilecov.surrogates.straightening import Spline, Splines, Straightening
from profilecov.surrogates.triangular import PARTS, Factor, Term, Triangular

# No term that we fit has half as many. The limit keeps a damaged file from exhausting memory.
_MOST_FACTORS = 16
# Seventeen printed digits leave the χ² at the best fit far below this, and an edit far above.
_NO_RISE = 1e-6


@dataclass
class Regularized:
    """The threshold at which a surrogate was regularised, and its covariance before."""

    threshold: float
    original: Array


@dataclass(kw_only=True)
class SavedSurrogate:
    """A `Surrogate`, with its map spelled out."""

    names: tuple[str, ...]
    values: Array
    bounds: Pairs
    accuracy: Finite
    worst_error: Finite
    checked: int
    splines: list[dict[str, Array]]
    inner: Array
    factors: list[Factor]
    terms: list[list[float]]
    outer: Array
    offset: Array
    origin: Json
    check_summary: Json | None = None
    systematic_errors: Array | None = None
    regularized: Regularized | None = None

    @classmethod
    def of(cls, surrogate: Any) -> "SavedSurrogate":
        """The document of a `Surrogate`."""
        straightening, original = surrogate.straightening, surrogate.original
        triangular, same = straightening.triangular, ("accuracy", "worst_error", "checked")
        terms = zip(triangular.terms, triangular.coefficients.tolist(), strict=True)
        return cls(
            **surrogate._attributes("names", "values", "systematic_errors", *same),
            bounds=as_pairs(surrogate.bounds),
            splines=[spline._asdict() for spline in straightening.splines.each],
            inner=straightening.inner,
            factors=list(triangular.factors),
            terms=[
                [term.output, term.part, coefficient, *map(triangular.factors.index, term.factors)]
                for term, coefficient in terms
            ],
            outer=straightening.outer,
            offset=straightening.offset,
            origin=surrogate.origin.to_document(),
            check_summary=surrogate.check and surrogate.check.to_document(),
            regularized=None if original is None else Regularized(surrogate.threshold, original),
        )

    def arguments(self) -> dict[str, Any]:
        """The fields of the `Surrogate`."""
        size, straightening = len(self.names), self._straightening()
        values = shaped(self.values, "values", size)
        _require(abs(straightening.rise(values)) < _NO_RISE, "values", "where its χ² is zero")
        found = {
            **{key: getattr(self, key) for key in ("accuracy", "worst_error", "checked")},
            "names": labels(self.names, size),
            "values": values,
            "bounds": checked_bounds(self.bounds, self.names, values),
            "straightening": straightening,
            "origin": Provenance.from_document(self.origin, self.check_summary),
        }
        if self.systematic_errors is not None:
            found["systematic_errors"] = shaped(self.systematic_errors, "systematic_errors", size)
        if self.regularized is not None:
            found["threshold"] = checked_threshold(self.regularized.threshold)
            found["original"] = shaped(self.regularized.original, "original", size, size)
        return found

    def _straightening(self) -> Straightening:
        size = len(self.names)
        _require(0 < len(self.splines) == size, "splines", "one for each name")
        for key in ("inner", "outer"):
            rank = np.linalg.matrix_rank(shaped(getattr(self, key), key, size, size))
            _require(rank == size, key, "an invertible matrix")
        is_sound = all(f.input >= 0 and 0 < f.width < np.inf > abs(f.centre) for f in self.factors)
        _require(is_sound, "factors", "rows [input, centre, positive width]")
        terms = [self._term(numbers(row, "Each of 'terms'")) for row in self.terms]
        triangular = Triangular(size, terms, [row[2] for row in self.terms])
        splines, offset = Splines(map(_spline, self.splines)), shaped(self.offset, "offset", size)
        return Straightening(splines, self.inner, triangular, self.outer, offset)

    def _term(self, row: Array) -> Term:
        form = "rows [output, part, coefficient, factors of earlier inputs...]"
        _require(3 <= len(row) <= 3 + _MOST_FACTORS, "terms", form)
        places = np.delete(row, 2)
        ends = [len(self.names), len(PARTS)] + [len(self.factors)] * (len(row) - 3)
        _require(((places % 1 == 0) & (places >= 0) & (places < ends)).all(), "terms", form)
        output, part, *chosen = map(int, places)
        factors = tuple(self.factors[index] for index in chosen)
        _require(all(factor.input < output for factor in factors), "terms", form)
        return Term(output, part, factors)


def _spline(saved: dict[str, Array]) -> Spline:
    _require(saved.keys() >= set(Spline._fields), "splines", "knots, heights and slopes")
    count = len(shaped(saved["knots"], "knots", None))
    spline = Spline(*(shaped(saved[key], key, count) for key in Spline._fields))
    _require(count > 0 and spline.rises, "splines", "rising")
    return spline


def _require(holds: Any, key: str, what: str) -> None:
    if not holds:
        raise InputError(f"'{key}' must be {what}. Save the surrogate again.")
