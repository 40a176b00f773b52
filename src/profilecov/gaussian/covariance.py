"""An immutable, labelled covariance matrix with its central values."""

import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import linalg

from profilecov.display import Table, Tabular, rounded
from profilecov.errors import InputError
from profilecov.gaussian.arrays import Array, numbers, read_only, vector
from profilecov.gaussian.names import labels, matching, positions, renamed
from profilecov.gaussian.propagation import Transform, linearize
from profilecov.gaussian.regularization import eigenvalues
from profilecov.gaussian.regularization.blocks import Blocks, block_rows
from profilecov.gaussian.regularization.report import DEFAULT_THRESHOLD, Regularization
from profilecov.gaussian.spectrum import (
    Spectrum,
    cholesky_factor,
    correlation_of,
    require_variances,
)

# The asymmetry, as a difference of correlations, that six printed digits can leave.
_ASYMMETRY = 1e-5
_MOST_CORRELATIONS = 8


class Covariance(Tabular):
    """A covariance matrix, the central values it belongs to, and their names.

    Parameters
    ----------
    matrix
        Square, and symmetric up to rounding. It may be singular or slightly indefinite;
        what needs its inverse then says so.
    values
        In the order of the rows, or by name. Zero by default.
    names
        By default x0, x1 and so on.
    regularization
        The report of the regularisation that made `matrix`, when restoring one.
    """

    _matrix: Array
    _values: Array
    _names: tuple[str, ...]
    _regularization: Regularization | None
    # Straight from a fit, and so certain not to have been regularised.
    _fitted = False

    def __init__(
        self,
        matrix: ArrayLike,
        values: ArrayLike | Mapping[str, float] | None = None,
        names: Iterable[str] | None = None,
        *,
        regularization: Regularization | None = None,
    ) -> None:
        square = numbers(matrix, "The covariance")
        if square.ndim != 2 or square.shape[0] != square.shape[1] or not square.size:
            raise InputError(f"A covariance is a square matrix, but the shape is {square.shape}.")
        names = labels(names, len(square))
        square = _symmetric(square, names)
        centre = vector(np.zeros(len(square)) if values is None else values, names, "The values")
        if regularization is not None and not np.array_equal(regularization.regularized, square):
            raise InputError("The regularisation report is for another matrix. Leave it out.")
        self.__setstate__((square, centre, names, regularization))

    @classmethod
    def _computed(
        cls,
        matrix: Array,
        values: Array,
        names: tuple[str, ...],
        regularization: Regularization | None = None,
        *,
        fitted: bool = False,
    ) -> "Covariance":
        """Adopt, without checks or copies, an exactly symmetric matrix that we computed."""
        covariance = cls.__new__(cls)
        covariance.__setstate__((matrix, values, names, regularization))
        vars(covariance)["_fitted"] = fitted
        return covariance

    @classmethod
    def from_root(
        cls,
        root: ArrayLike,
        values: ArrayLike | Mapping[str, float] | None = None,
        names: Iterable[str] | None = None,
    ) -> "Covariance":
        """The covariance A Aᵀ, from a matrix A whose columns are one-sigma shifts."""
        shifts = eigenvalues.checked_root(root)
        return cls(shifts @ shifts.T, values, names)

    def __getstate__(self) -> tuple[Any, ...]:
        return self._matrix, self._values, self._names, self._regularization

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        matrix, values, names, report = state
        vars(self).update(
            _matrix=read_only(matrix),
            _values=read_only(values),
            _names=names,
            _regularization=report,
        )

    def __setattr__(self, name: str, value: object = None) -> None:
        raise AttributeError(f"A Covariance is immutable. Make a new one to change '{name}'.")

    __delattr__ = __setattr__

    @property
    def matrix(self) -> Array:
        """The covariance, exactly symmetric."""
        return self._matrix

    @property
    def values(self) -> Array:
        """The central values."""
        return self._values

    @property
    def names(self) -> tuple[str, ...]:
        """The name of each row."""
        return self._names

    @property
    def regularization(self) -> Regularization | None:
        """What `regularize` did to make this covariance, if it did."""
        return self._regularization

    @property
    def unregularized(self) -> "Covariance":
        """The covariance that `regularize` made this one from; itself if there is none."""
        if self._regularization is None:
            return self
        return Covariance._computed(self._regularization.original, self._values, self._names)

    @property
    def errors(self) -> Array:
        """The square roots of the diagonal."""
        return np.sqrt(np.diag(self._matrix))

    @property
    def correlation(self) -> Array:
        """The matrix scaled to a unit diagonal. What has no variance is uncorrelated."""
        correlation, exact = correlation_of(self._matrix), np.flatnonzero(self.errors == 0)
        correlation[exact, :] = correlation[:, exact] = 0.0
        correlation[exact, exact] = 1.0
        return correlation

    @cached_property
    def stability(self) -> float:
        """Z = 1/√(smallest eigenvalue of the correlation matrix).

        It is 1 without correlations, and infinite for a singular or indefinite matrix. The
        larger it is, the more χ² depends on small errors in the correlations.
        """
        require_variances(self._matrix, self._names, "has no stability number")
        return Spectrum.of(self._matrix).stability

    @cached_property
    def _cholesky(self) -> Array:
        return read_only(cholesky_factor(self._matrix, self._names))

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
        """(x − p)ᵀ C⁻¹ (x − p), for a prediction p in the order of the rows or by name."""
        whitened = self.whiten(self._values - vector(prediction, self._names, "The prediction"))
        return float(whitened @ whitened)

    def select(self, names: str | Iterable[str]) -> "Covariance":
        """The marginal covariance of the given names or patterns, in that order."""
        rows = matching(names, self._names, "quantity")
        if not rows:
            raise InputError("Nothing is selected. Give at least one name or pattern.")
        chosen = tuple(self._names[row] for row in rows)
        report = self._regularization.restricted(rows) if self._regularization else None
        matrix = report.regularized if report else self._matrix[np.ix_(rows, rows)]
        return Covariance._computed(matrix, self._values[rows], chosen, report, fitted=self._fitted)

    def rename(self, mapping: Mapping[str, str]) -> "Covariance":
        """The same covariance with some names replaced, as {old: new}."""
        names = renamed(self._names, mapping)
        return Covariance._computed(self._matrix, self._values, names, self._regularization)

    def propagate(self, transform: Transform, names: Iterable[str] | None = None) -> "Covariance":
        """The covariance J C Jᵀ of derived quantities.

        `transform` is the matrix J, or a function of the array of values that returns a number,
        an array or a dict by name.
        """
        values, jacobian, names = linearize(transform, self._values, self.errors, names)
        matrix = jacobian @ self._matrix @ jacobian.T
        matrix = (matrix + matrix.T) / 2
        # A quantity that a sum rule fixes has zero variance, which rounding can push below zero.
        variances = np.diag(matrix)
        rounding = np.abs(variances) < 1e-14 * (np.abs(jacobian) @ self.errors) ** 2
        matrix[rounding, :] = matrix[:, rounding] = 0.0
        return Covariance(matrix, values, names)

    def regularize(
        self,
        threshold: float | None = None,
        *,
        repeat: bool = False,
        blocks: Blocks | None = None,
        max_variance_change: float | None = None,
    ) -> "Covariance":
        """Raise the eigenvalues of the correlation matrix to at least 1/threshold².

        No direction's variance falls, and a matrix with Z ≤ threshold is unchanged. The result
        carries its report in `.regularization`. A covariance whose report shows that it has had
        this regularisation, or a stronger one, is returned as it is.

        Parameters
        ----------
        threshold
            The largest stability number to accept: 4 by default.
        repeat
            Repeat until Z ≤ threshold. One pass leaves Z a little above it.
        blocks
            Regularise each of these by itself and keep all other terms. A block is a name, a
            pattern or a list of them.
        max_variance_change
            In place of a threshold: take the strongest single pass that raises no variance by
            more than this fraction.
        """
        require_variances(self._matrix, self._names, "cannot be regularised")
        rows, repeat = block_rows(blocks, self._names), bool(repeat)
        earlier = self._regularization
        if earlier and not earlier.modes_raised:
            earlier = None
        if max_variance_change is not None:
            if threshold is not None or repeat:
                raise InputError(
                    "A cap on the change in variance chooses the threshold of a single pass. "
                    "Give it without a threshold and without repeat."
                )
            spent = earlier.variance_changes if earlier else np.zeros(len(self))
            threshold = eigenvalues.threshold_within(
                self._matrix, self._names, max_variance_change, spent, rows
            )
            if threshold is None:
                return self
        threshold = eigenvalues.checked_threshold(
            DEFAULT_THRESHOLD if threshold is None else threshold
        )
        if earlier and earlier.covers(threshold, repeat, rows):
            return self
        report = eigenvalues.regularize_matrix(self._matrix, self._names, threshold, repeat, rows)
        if earlier:
            if not report.modes_raised:
                return self
            report = replace(report, earlier_threshold=earlier.threshold)
        if max_variance_change is not None or self._fitted:
            # The spectrum tells of an earlier pass only at a threshold that the caller chose.
            report = replace(report, looked_regularized=False)
        if report.looked_regularized:
            warnings.warn(report.doubt(), eigenvalues.RegularizedTwiceWarning, stacklevel=2)
        return Covariance._computed(report.regularized, self._values, self._names, report)

    def __getitem__(self, pair: tuple[str, str]) -> float:
        is_pair = isinstance(pair, tuple) and len(pair) == 2
        if not is_pair or not all(isinstance(name, str) for name in pair):
            raise InputError(
                f"An entry is chosen by two names, as in cov['{self._names[0]}', "
                f"'{self._names[-1]}'], not by {pair!r}. Use .matrix for positions, .select() "
                "for a part and .names for the names."
            )
        row, column = positions(pair, self._names, "the covariance")
        return float(self._matrix[row, column])

    def __len__(self) -> int:
        return len(self._names)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self._matrix, dtype) if copy else np.asarray(self._matrix, dtype)

    def __repr__(self) -> str:
        return f"<Covariance of {len(self)} quantities>"

    def tables(self) -> list[Table]:
        rows = [
            (name, rounded(value, error), rounded(error, error))
            for name, value, error in zip(self._names, self._values, self.errors, strict=True)
        ]
        tables = [Table("Covariance", ("name", "value", "error"), rows)]
        if 1 < len(self) <= _MOST_CORRELATIONS:
            tables.append(self._correlation_table())
        return tables + (self._regularization.tables() if self._regularization else [])

    def _correlation_table(self) -> Table:
        # Numbered columns keep the table narrow whatever the names are.
        numbered = [str(number) for number in range(1, len(self) + 1)]
        digits = 3 if len(self) <= 5 else 2
        rows = [
            (f"{number} {name}", *(rounded(entry, 0.1, digits=digits) for entry in row))
            for number, name, row in zip(numbered, self._names, self.correlation, strict=True)
        ]
        return Table("Correlations", ("name", *numbered), rows)


def _symmetric(square: Array, names: Sequence[str]) -> Array:
    """`square` made exactly symmetric, if its variances and its asymmetry allow."""
    variances = np.diag(square)
    for row in np.flatnonzero(variances < 0)[:1]:
        raise InputError(
            f"The variance of '{names[row]}' is {variances[row]:g}, but a variance cannot be "
            "negative. Correct that entry."
        )
    if np.array_equal(square, square.T):
        return square
    scales = np.maximum(np.outer(np.sqrt(variances), np.sqrt(variances)), np.abs(square))
    asymmetry = np.abs(square - square.T) / np.where(scales > 0, scales, np.inf)
    if asymmetry.max() > _ASYMMETRY:
        row, column = sorted(np.unravel_index(asymmetry.argmax(), asymmetry.shape))
        raise InputError(
            f"The covariance is not symmetric: entry ('{names[row]}', '{names[column]}') is "
            f"{square[row, column]:.8g}, but ('{names[column]}', '{names[row]}') is "
            f"{square[column, row]:.8g}. Correct it, or fill in the other half of a triangle."
        )
    return (square + square.T) / 2
