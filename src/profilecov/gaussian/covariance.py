"""An immutable, labelled covariance matrix with its central values."""

from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import linalg

from profilecov.display import Table, Tabular, rounded
from profilecov.errors import InputError
from profilecov.gaussian.arrays import Array, numbers, read_only, vector
from profilecov.gaussian.derived import Transform, linearize
from profilecov.gaussian.names import labels, matching, positions
from profilecov.gaussian.regularization import (
    DEFAULT_THRESHOLD,
    Regularization,
    regularize_matrix,
)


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
    """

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
        self._names = labels(names, len(square))
        self._matrix = read_only((square + square.T) / 2)
        centre = np.zeros(len(square)) if values is None else values
        self._values = vector(centre, self._names, "The values")
        self._regularization = regularization

    @classmethod
    def _computed(cls, matrix: Array, values: Array, names: tuple[str, ...]) -> "Covariance":
        """Adopt, without checks or copies, an exactly symmetric matrix that we computed."""
        covariance = cls.__new__(cls)
        covariance._matrix, covariance._values = read_only(matrix), read_only(values)
        covariance._names, covariance._regularization = names, None
        return covariance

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
    def errors(self) -> Array:
        """The square roots of the diagonal."""
        return np.sqrt(np.diag(self._matrix))

    @property
    def correlation(self) -> Array:
        """The matrix scaled to a unit diagonal."""
        return self._matrix / np.outer(self.errors, self.errors)

    @cached_property
    def _cholesky(self) -> Array:
        return read_only(self.errors[:, None] * linalg.cholesky(self.correlation, lower=True))

    def cholesky(self) -> Array:
        """The lower-triangular L with L Lᵀ = C. A singular or indefinite C is an error."""
        return self._cholesky

    def whiten(self, residuals: ArrayLike) -> Array:
        """L⁻¹ r, for a vector or for each column: unit variance, no correlation."""
        return linalg.solve_triangular(self.cholesky(), residuals, lower=True)

    def chi2(self, prediction: ArrayLike | Mapping[str, float]) -> float:
        """(x − p)ᵀ C⁻¹ (x − p), for a prediction p in the order of the rows or by name."""
        whitened = self.whiten(self._values - vector(prediction, self._names, "The prediction"))
        return float(whitened @ whitened)

    def select(self, names: str | Iterable[str]) -> "Covariance":
        """The marginal covariance of the given names or patterns, in that order."""
        rows = matching(names, self._names, "quantity")
        chosen = tuple(self._names[row] for row in rows)
        return Covariance._computed(self._matrix[np.ix_(rows, rows)], self._values[rows], chosen)

    def rename(self, mapping: Mapping[str, str]) -> "Covariance":
        """The same covariance with some names replaced, as {old: new}."""
        positions(mapping, self._names, "the covariance")
        names = [mapping.get(name, name) for name in self._names]
        return Covariance(self._matrix, self._values, names, regularization=self._regularization)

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

    def regularize(self, threshold: float = DEFAULT_THRESHOLD) -> "Covariance":
        report = regularize_matrix(self._matrix, threshold)
        return Covariance(report.regularized, self._values, self._names, regularization=report)

    def __getitem__(self, pair: tuple[str, str]) -> float:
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
        report = self._regularization.tables() if self._regularization else []
        return [Table("Covariance", ("name", "value", "error"), rows), *report]
