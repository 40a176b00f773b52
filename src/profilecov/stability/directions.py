"""The directions in which a covariance is unstable, named by the points that make them up."""

from dataclasses import dataclass, field
from textwrap import shorten
from typing import Any

import numpy as np

from profilecov.arrays import Array, read_only
from profilecov.covariances.regularization import checked_threshold, leading_rows, unstable_modes
from profilecov.covariances.regularization_report import DEFAULT_THRESHOLD, figure
from profilecov.covariances.spectrum import Spectrum, require_variances
from profilecov.display import Table
from profilecov.errors import checking_options
from profilecov.results import Result
from profilecov.stability.arguments import (
    Prediction,
    Subject,
    covariance_of,
    notes_on_input,
    predicted_values,
    scales_of,
)

# Far above the noise of any spectrum, so that a larger eigenvalue is surely positive.
_NEAR_ZERO = 1e-6


@dataclass(frozen=True, eq=False)
class UnstableDirections(Result):
    """The modes of the correlation matrix that regularising at `threshold` raises, worst first.

    Attributes
    ----------
    eigenvalues
        λ of each mode. With known sources, the matrix is scaled by the systematic errors.
    stability
        Its 1/√λ; infinite if λ is zero or negative.
    vectors
        A unit column v for each mode, with a row for each of `names`. The mode is the
        combination Σ v_i x_i/σ_i. Modes of equal λ are defined only up to mixing.
    chi2
        With a prediction, each mode's part of χ², whose mean is 1; NaN if λ is not positive.
    """

    names: tuple[str, ...] = field(repr=False)
    threshold: float
    eigenvalues: Array
    stability: Array = field(repr=False)
    vectors: Array = field(repr=False)
    chi2: Array | None = field(repr=False)
    notes: tuple[str, ...] = field(default=(), repr=False)
    asimov: bool = False

    def __len__(self) -> int:
        return len(self.eigenvalues)

    @checking_options
    def points(self, mode: int = 0, share: float = 0.9) -> dict[str, float]:
        """The coefficients of the fewest points that make up `share` of a mode, largest first."""
        vector = self.vectors[:, mode]
        return {self.names[row]: float(vector[row]) for row in leading_rows(vector, share)}

    def _figures(self) -> dict[str, Any]:
        directions = [
            {
                "eigenvalue": self.eigenvalues[mode],
                "stability": self.stability[mode],
                "chi2": None if self.chi2 is None else self.chi2[mode],
                "points": self.points(mode),
            }
            for mode in range(len(self))
        ]
        return {"threshold": self.threshold, "directions": directions, "notes": list(self.notes)}

    def _combination(self, mode: int) -> str:
        # Joined by a character that is no space, a coefficient and its name are cut together.
        terms = (f"{weight:+.2f}*{name}" for name, weight in self.points(mode).items())
        first = next(terms)
        width = max(42, len(first) + 4)
        return shorten(" ".join([first, *terms]), width, placeholder=" ...", break_on_hyphens=False)

    def tables(self) -> list[Table]:
        title = f"Unstable directions at threshold {self.threshold:g}"
        if not len(self):
            return [Table(title, notes=["There are none.", *self.notes])]
        rows = [
            (
                f"{self.eigenvalues[mode]:.3g}",
                figure(self.stability[mode], ".3g"),
                *(() if self.chi2 is None else (figure(self.chi2[mode], ".1f"),)),
                self._combination(mode),
            )
            for mode in range(len(self))
        ]
        columns = ("eigenvalue", "Z", *(() if self.chi2 is None else ("χ²",)), "leading points")
        notes = ["Each point counts in units of its own error.", *self.notes]
        return [Table(title, columns, rows, notes)]


@checking_options
def unstable_directions(
    covariance: Subject,
    threshold: float = DEFAULT_THRESHOLD,
    *,
    prediction: Prediction | None = None,
) -> UnstableDirections:
    """Find the eigenvectors of the correlation matrix with eigenvalue below 1/threshold².

    A joint covariance is scaled by its systematic errors, as when regularising it. For a
    regularised covariance these are the directions of its original.
    """
    given, threshold = covariance_of(covariance), checked_threshold(threshold)
    original, predicted = given.unregularized, predicted_values(prediction, given)
    require_variances(original.matrix, original.names, "has no stability number")
    scales = scales_of(covariance)
    eigenvalues, vectors = unstable_modes(original.matrix, threshold, scales)
    if scales is not None:
        # The combination is u = (C + D²)⁻¹ D v (1 + λ), for which C u = λ D v and uᵀ C u = λ.
        shares = scales / original.errors
        raised = original.correlation + np.diag(shares**2)
        vectors = np.linalg.solve(raised, shares[:, None] * vectors) * (1 + eigenvalues)
    lengths = np.linalg.norm(vectors, axis=0)
    vectors = vectors * np.sign(vectors[np.abs(vectors).argmax(axis=0), range(len(eigenvalues))])
    # Only a mode near zero is worth the whole spectrum, which tells what counts as zero.
    noise = Spectrum.of(original.matrix).noise if np.any(eigenvalues < _NEAR_ZERO) else 0.0
    positive = np.where(eigenvalues > noise, eigenvalues, np.nan)
    chi2 = None
    if predicted is not None:
        pulls = (original.centre - predicted) / original.errors
        chi2 = read_only((pulls @ vectors) ** 2 / positive)
    return UnstableDirections(
        original.names,
        threshold,
        read_only(eigenvalues),
        read_only(np.nan_to_num(positive**-0.5, nan=np.inf)),
        read_only(vectors / lengths),
        chi2,
        notes_on_input(given, scales),
        given.asimov,
    )
