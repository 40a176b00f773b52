"""A labelled Gaussian within bounds: all of a `Covariance` that needs no nuisance parameters.

−2 ln L = (x − c)ᵀ C⁻¹ (x − c), for x within the bounds. The centre c is the best fit, unless that
presses on a bound.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike
from scipy import linalg

from profilecov.arrays import Array, numbers, read_only, vector
from profilecov.covariances.bounds import pressing_rows, slope_of, unbounded
from profilecov.covariances.regularization import regularization_of
from profilecov.covariances.regularization_report import Regularization
from profilecov.covariances.spectrum import (
    Spectrum,
    cholesky_factor,
    correlation_of,
    require_variances,
)
from profilecov.display import Table, rounded
from profilecov.errors import InputError, checking_options, listing
from profilecov.names import Blocks, positions
from profilecov.provenance.record import NO_ORIGIN, Provenance, Recorded

_Self = TypeVar("_Self", bound="Gaussian")
# A numbered table of more correlations than this is wider than the terminal.
_MOST_CORRELATIONS = 8


@dataclass(init=False, eq=False, repr=False)
class Gaussian(Recorded):
    """The base of `Covariance`, which describes its fields."""

    matrix: Array
    values: Array | None
    names: tuple[str, ...]
    centre: Array | None
    bounds: Array
    origin: Provenance = NO_ORIGIN
    errors_known: bool = True
    regularization: Regularization | None = None

    @classmethod
    def _computed(
        cls: type[_Self], matrix: Array, values: Array | None, names: tuple[str, ...], **rest: Any
    ) -> _Self:
        """Adopt, without checks or copies, an exactly symmetric matrix that we computed."""
        gaussian, state = cls.__new__(cls), {"matrix": matrix, "values": values, "names": names}
        if rest.get("centre") is None:
            rest["centre"] = values
        if rest.get("bounds") is None:
            rest["bounds"] = unbounded(len(names))
        gaussian.__setstate__(state | rest)
        return gaussian

    def _changed(self: _Self, **changes: Any) -> _Self:
        return self._computed(**self.__getstate__() | changes)

    def __setattr__(self, name: str, value: object = None) -> None:
        raise AttributeError(f"A Covariance is immutable. Make a new one to change '{name}'.")

    __delattr__ = __setattr__

    @cached_property
    def slope(self) -> Array:
        """g = C⁻¹(values − centre): the gradient of −ln L at the best fit."""
        values, centre = self.values, self.centre
        if values is None or centre is None or np.array_equal(values, centre):
            return read_only(np.zeros(len(self)))
        on_bound = (values[:, None] == self.bounds).any(axis=1)
        return read_only(slope_of(self.matrix, values - centre, on_bound))

    @property
    def pressing(self) -> tuple[str, ...]:
        """The quantities whose best fit presses against a bound."""
        if self.values is None or not self.slope.any():
            return ()
        mask = pressing_rows(self.values, self.slope, self.bounds)
        return tuple(compress(self.names, mask))

    def _with_origin(self: _Self, **fields: Any) -> _Self:
        return self._changed(origin=replace(self.origin, **fields))

    def _with_slope(self: _Self, slope: Array) -> _Self:
        """The same best fit and matrix, with the centre that gives this slope."""
        return self._changed(centre=self.values - self.matrix @ slope if slope.any() else None)

    def _widened(self: _Self, matrix: Array) -> _Self:
        """With a larger matrix, and the slope that keeps the centre of each quantity on a bound.

        The old slope would keep limits as tight as they were, however much uncertainty is added.
        """
        slope, rows = np.zeros(len(self)), np.flatnonzero(self.slope)
        if rows.size:
            offset = (self.matrix @ self.slope)[rows]
            slope[rows] = slope_of(matrix[np.ix_(rows, rows)], offset, np.ones(len(rows), bool))
            slope[np.isin(self.names, self.pressing) & (slope * self.slope < 0)] = 0.0
        return self._changed(matrix=matrix, regularization=None)._with_slope(slope)

    def _with_matrix(self: _Self, matrix: Array, report: Regularization | None = None) -> _Self:
        """The same measurement with a matrix computed from this one, and the same best fit.

        The slope g at a bound is kept, so the centre becomes x − C g for the new C.
        """
        values, centre = self.values, None
        if values is not None and self.slope.any():
            centre = self.centre if matrix is self.matrix else values - matrix @ self.slope
        return self._changed(matrix=matrix, centre=centre, regularization=report)

    def _require_errors(self, purpose: str) -> None:
        """Refuse `purpose` for a correlation matrix with unknown errors."""
        if not self.errors_known:
            raise InputError(
                f"This correlation matrix came without central values or errors, which {purpose} "
                "needs. Give `values` and `errors` when loading it."
            )

    def _require_values(self, purpose: str) -> Array:
        """The values, or an error that says how to supply them for `purpose`."""
        self._require_errors(purpose)
        if self.values is None:
            raise InputError(
                f"This covariance matrix came without central values, which {purpose} needs. "
                "Give `values` when making or loading it."
            )
        return self.values

    def _require_constraint(self) -> Array:
        """The centre, if the Gaussian around it has its minimum within `bounds` at `values`."""
        values = self._require_values("a constraint")
        if np.count_nonzero(self.slope) > len(self.pressing):
            raise InputError(
                "The best fit presses on a bound that is no limit on any one of these quantities, "
                "so a fit to them would pass it. Use the quantities that they were derived from."
            )
        return values if self.centre is None else self.centre

    @property
    def unregularized(self: _Self) -> _Self:
        """The covariance that `regularize` made this one from; itself if there is none."""
        report = self.regularization
        return self if report is None else self._with_matrix(report.original)

    @property
    def errors(self) -> Array:
        """The square roots of the diagonal."""
        return np.sqrt(np.diag(self.matrix))

    @property
    def correlation(self) -> Array:
        """The matrix scaled to a unit diagonal. What has no variance is uncorrelated."""
        correlation, exact = correlation_of(self.matrix), np.flatnonzero(self.errors == 0)
        correlation[exact, :] = correlation[:, exact] = 0.0
        correlation[exact, exact] = 1.0
        return correlation

    @cached_property
    def stability(self) -> float:
        """Z = 1/√(smallest eigenvalue of the correlation matrix).

        It is 1 without correlations, and infinite for a singular or indefinite matrix. The
        larger it is, the more χ² depends on small errors in the correlations.
        """
        require_variances(self.matrix, self.names, "has no stability number")
        return Spectrum.of(self.matrix).stability

    @cached_property
    def _cholesky(self) -> Array:
        return read_only(cholesky_factor(self.matrix, self.names))

    def cholesky(self) -> Array:
        """The lower-triangular L with L Lᵀ = C. A singular or indefinite C is an error."""
        return self._cholesky

    def whiten(self, residuals: ArrayLike) -> Array:
        """L⁻¹ r, for a vector or for each column: unit variance, no correlation."""
        factor, columns = self.cholesky(), numbers(residuals, "The residuals")
        if columns.ndim not in (1, 2) or len(columns) != len(self):
            raise InputError(
                f"The residuals need a row for each of {len(self)} quantities, but their shape "
                f"is {columns.shape}."
            )
        if not columns.size:
            return columns.copy()
        return linalg.solve_triangular(factor, columns, lower=True, check_finite=False)

    def chi2(self, prediction: ArrayLike | Mapping[str, float]) -> float:
        """(c − p)ᵀ C⁻¹ (c − p), for the `centre` c and a prediction p in order or by name.

        For the true p it follows the χ² distribution, also where the best fit presses on a bound.
        There it is not zero at `values`: subtract `chi2(values)` to get the rise of −2 ln L.
        """
        self._require_values("a χ²")
        whitened = self.whiten(self.centre - vector(prediction, self.names, "The prediction"))
        return float(whitened @ whitened)

    @checking_options
    def regularize(
        self: _Self,
        threshold: float | None = None,
        *,
        repeat: bool = False,
        blocks: Blocks | None = None,
        max_variance_change: float | None = None,
    ) -> _Self:
        """Raise the eigenvalues of the correlation matrix to at least 1/threshold².

        No direction's variance falls, and a matrix with Z ≤ threshold is unchanged. The result
        carries its report in `.regularization`. A covariance whose report shows that it has had
        this regularisation, or a stronger one, is returned as it is.

        Parameters
        ----------
        threshold
            The largest stability number to accept: 4 by default. `math.inf` changes nothing.
        repeat
            Repeat until Z ≤ threshold. One pass leaves Z a little above it.
        blocks
            Regularise each of these by itself and keep all other terms. A block is a name, a
            pattern or a list of them.
        max_variance_change
            In place of a threshold: take the strongest single pass that raises no variance by
            more than this fraction.

        Examples
        --------
        >>> covariance = pc.Covariance([[1, 0.99], [0.99, 1]])
        >>> round(covariance.stability, 2), round(covariance.regularize(4).stability, 2)
        (10.0, 4.05)
        """
        return self._regularized(threshold, repeat, blocks, max_variance_change)

    def _regularized(self: _Self, *arguments: Any, scales: Array | None = None) -> _Self:
        report = regularization_of(self.matrix, self.names, self.regularization, scales, *arguments)
        if report is None:
            return self
        return self._with_matrix(report.regularized, replace(report, asimov=self.asimov))

    def __getitem__(self, pair: tuple[str, str]) -> float:
        is_pair = isinstance(pair, tuple) and len(pair) == 2
        if not is_pair or not all(isinstance(name, str) for name in pair):
            raise InputError(
                f"An entry is chosen by two names, as in cov['{self.names[0]}', "
                f"'{self.names[-1]}'], not by {pair!r}. Use .matrix for positions, .select() "
                "for a part and .names for the names."
            )
        row, column = positions(pair, self.names, "the covariance")
        return float(self.matrix[row, column])

    def __len__(self) -> int:
        return len(self.names)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self.matrix, dtype) if copy else np.asarray(self.matrix, dtype)

    def __repr__(self) -> str:
        kind = "Covariance" if self.errors_known else "Correlation matrix"
        lacking = ", without central values" * (self.values is None)
        return f"<{kind} of {len(self)} quantities{lacking}>"

    def _figures(self) -> dict[str, Any]:
        errors = {"errors": self.errors if self.errors_known else None}
        own = self._attributes("names", "values", "centre", "bounds")
        return own | errors | self._attributes("matrix", "check", "regularization")

    def notes(self) -> list[str]:
        """What a reader must know about the values."""
        values, centre = self.values, self.centre
        if values is None or centre is None:
            return ["There are no central values."]
        if not self.slope.any():
            return []
        rows = positions(self.pressing, self.names)
        return [
            f"'{self.names[row]}' is best fitted on its bound, {values[row]:.4g}. As a "
            f"constraint, the Gaussian is centred at {centre[row]:.4g} and limited by that bound, "
            "so that it follows the likelihood on the allowed side."
            for row in rows
        ] or [f"A bound keeps {listing(compress(self.names, self.slope))} from the centre."]

    def tables(self) -> list[Table]:
        """The values and errors, and what else is short enough to show."""
        values = np.full(len(self), np.nan) if self.values is None else self.values
        rows = [
            (name, rounded(value, error), rounded(error, error))
            for name, value, error in zip(self.names, values, self.errors, strict=True)
        ]
        tables = [Table("Covariance", ("name", "value", "error"), rows, self.notes())]
        if not self.errors_known:
            note = f"It has {len(self)} rows, and no central values or errors."
            tables = [Table("Correlation matrix", notes=[note])]
        if 1 < len(self) <= _MOST_CORRELATIONS:
            tables.append(self._correlation_table())
        for part in (self.check, self.regularization):
            tables += part.tables() if part else []
        return tables

    def _correlation_table(self) -> Table:
        # Numbered columns keep the table narrow whatever the names are.
        numbered = [str(number) for number in range(1, len(self) + 1)]
        digits = 3 if len(self) <= 5 else 2
        rows = [
            (f"{number} {name}", *(rounded(entry, 0.1, digits=digits) for entry in row))
            for number, name, row in zip(numbered, self.names, self.correlation, strict=True)
        ]
        return Table("Correlations", ("name", *numbered), rows)
