"""What regularising costs, and what it does to χ², over a range of thresholds."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from profilecov.arrays import Array, read_only
from profilecov.covariances.comparison import Comparison
from profilecov.covariances.regularization import checked_threshold, regularize_matrix
from profilecov.covariances.regularization_report import figure
from profilecov.covariances.spectrum import require_variances
from profilecov.display import Table
from profilecov.errors import InputError, checking_options
from profilecov.names import Blocks, block_rows
from profilecov.results import Result
from profilecov.stability.arguments import (
    Prediction,
    Subject,
    chi2_or_nan,
    covariance_of,
    notes_on_input,
    predicted_values,
    scales_of,
)

# Around the default, from one that hardly changes a matrix to one that weakens all correlations.
DEFAULT_THRESHOLDS = (10.0, 7.0, 5.0, 4.0, 3.0, 2.0)


@dataclass(frozen=True, eq=False, repr=False)
class ThresholdScan(Result):
    """The figures of `Regularization`, as arrays over falling thresholds.

    The first entry, at threshold infinity, is the covariance without regularisation. `stability`
    is Z of each result. `chi2` is None without a prediction, and NaN where there is no inverse.
    """

    ndf: int
    thresholds: Array
    modes_raised: Array
    stability: Array
    max_variance_change: Array
    max_correlation_change: Array
    worst_growth: Array
    chi2: Array | None
    notes: tuple[str, ...] = ()
    asimov: bool = False

    @property
    def n_sigma(self) -> Array | None:
        """(χ² − N)/√(2N) at each threshold."""
        if self.chi2 is None:
            return None
        return np.array([Comparison(chi2, self.ndf).n_sigma for chi2 in self.chi2])

    def _figures(self) -> dict[str, Any]:
        return super()._figures() | {"n_sigma": self.n_sigma}

    def __repr__(self) -> str:
        return f"<ThresholdScan of {len(self.thresholds) - 1} thresholds>"

    def tables(self) -> list[Table]:
        columns = {
            "z": ["none", *(f"{threshold:g}" for threshold in self.thresholds[1:])],
            "worst": [figure(value, ".3g") for value in self.worst_growth],
            "modes": [str(count) for count in self.modes_raised],
            "Z": [figure(value) for value in self.stability],
            "variance": [f"{value:.2%}" for value in self.max_variance_change],
            "corr.": [f"{value:.4f}" for value in self.max_correlation_change],
        }
        notes = [
            "worst is the factor by which the error grows in the worst direction; variance and "
            "corr. are the largest changes."
        ]
        if self.chi2 is not None and self.n_sigma is not None:
            columns["χ²/N"] = [figure(value / self.ndf, ".3f") for value in self.chi2]
            columns["excess"] = [figure(value, "+.2f") for value in self.n_sigma]
            notes.append(f"excess is (χ² - N)/sqrt(2N), with N = {self.ndf}.")
        rows = list(zip(*columns.values(), strict=True))
        return [Table("Scan over thresholds", list(columns), rows, [*notes, *self.notes])]


@checking_options
def scan_thresholds(
    covariance: Subject,
    thresholds: Iterable[float] = DEFAULT_THRESHOLDS,
    *,
    prediction: Prediction | None = None,
    repeat: bool = False,
    blocks: Blocks | None = None,
) -> ThresholdScan:
    """Regularise at each threshold, with `repeat` and `blocks` as in `Covariance.regularize`.

    A joint covariance is regularised by its systematic errors. For a regularised covariance the
    scan starts from its original.
    """
    given = covariance_of(covariance)
    original, predicted = given.unregularized, predicted_values(prediction, given)
    listed = thresholds if isinstance(thresholds, Iterable) else [thresholds]
    falling = sorted({checked_threshold(threshold) for threshold in listed}, reverse=True)
    if not falling:
        raise InputError("The list of thresholds is empty. Give at least one.")
    rows = block_rows(blocks, original.names)
    scales = scales_of(covariance)
    require_variances(original.matrix, original.names, "has no stability number")

    figures = []
    for threshold in dict.fromkeys([math.inf, *falling]):
        report = regularize_matrix(original.matrix, original.names, threshold, repeat, rows, scales)
        result = original._with_matrix(report.regularized)
        figures.append(
            (
                threshold,
                report.modes_raised,
                report.stability_after,
                report.max_variance_change,
                report.max_correlation_change,
                report.worst_growth,
                chi2_or_nan(result, predicted),
            )
        )
    z, modes, stability, variance, correlation, growth, chi2s = (
        read_only(np.array(column)) for column in zip(*figures, strict=True)
    )
    return ThresholdScan(
        ndf=len(original),
        thresholds=z,
        modes_raised=modes,
        stability=stability,
        max_variance_change=variance,
        max_correlation_change=correlation,
        worst_growth=growth,
        chi2=None if predicted is None else chi2s,
        notes=notes_on_input(given, scales),
        asimov=given.asimov,
    )
