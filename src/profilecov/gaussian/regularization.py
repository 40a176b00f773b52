"""Regularising a covariance: raising the small eigenvalues of its correlation matrix."""

from dataclasses import dataclass

import numpy as np

from profilecov.display import Table, Tabular
from profilecov.gaussian.arrays import Array

DEFAULT_THRESHOLD = 4.0


@dataclass(frozen=True, eq=False)
class Regularization(Tabular):
    """What regularising did to a covariance."""

    original: Array
    regularized: Array
    threshold: float
    modes_raised: int

    def tables(self) -> list[Table]:
        return [Table(f"Regularisation at threshold {self.threshold:g}")]


def regularize_matrix(matrix: Array, threshold: float) -> Regularization:
    errors = np.sqrt(np.diag(matrix))
    eigenvalues, vectors = np.linalg.eigh(matrix / np.outer(errors, errors))
    low = eigenvalues < threshold**-2
    lift = errors[:, None] * vectors[:, low] * np.sqrt(threshold**-2 - eigenvalues[low])
    return Regularization(matrix, matrix + lift @ lift.T, threshold, int(low.sum()))
