"""The report of what regularising did to a covariance."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import linalg

from profilecov.arrays import Array, numbers, read_only, vector
from profilecov.covariances.bounds import holding
from profilecov.covariances.spectrum import Spectrum, correlation_of, scaled_stability
from profilecov.display import Table
from profilecov.errors import InputError
from profilecov.names import Rows, labels
from profilecov.results import Result

# The choice of Kassabov, Nocera and Wilson for the NNPDF4.0 data, arXiv:2207.00690.
DEFAULT_THRESHOLD = 4.0


@dataclass(frozen=True, eq=False, repr=False)
class Regularization(Result):
    """What regularising did to a covariance. Each figure is computed when first asked for.

    Attributes
    ----------
    original, regularized
        The matrix before and after.
    threshold
        z: eigenvalues of the correlation matrix were raised to 1/z².
    modes_raised
        How many were below that.
    repeat
        Whether the pass was repeated until Z ≤ z.
    blocks
        The rows of each block that was regularised by itself; empty for the matrix as a whole.
    selected_from
        After `select`, how many quantities were regularised together; otherwise 0.
    earlier_threshold
        The threshold at which `original` was itself regularised; 0 if none is on record.
    scales
        The systematic errors D_s, if they took the place of the total errors. The stability
        numbers are then Z_s, that of the systematic errors alone.
    """

    original: Array
    regularized: Array
    threshold: float
    modes_raised: int
    repeat: bool = False
    blocks: tuple[Rows, ...] = ()
    selected_from: int = 0
    earlier_threshold: float = 0.0
    scales: Array | None = None
    asimov: bool = False

    def __post_init__(self) -> None:
        for name in ("original", "regularized"):
            matrix = getattr(self, name)
            if not isinstance(matrix, np.ndarray) or matrix.flags.writeable:
                object.__setattr__(self, name, numbers(matrix, f"The {name} matrix"))
        if self.original.shape != self.regularized.shape:
            raise InputError(
                f"The original matrix has shape {self.original.shape}, but the regularised one "
                f"{self.regularized.shape}. They are not from one regularisation."
            )
        if self.scales is not None:
            scales = vector(self.scales, labels(None, len(self.original)), "The systematic errors")
            object.__setattr__(self, "scales", scales)

    def _covers(self, threshold: float, repeat: bool, blocks: Sequence[Rows]) -> bool:
        """Whether this regularisation already did all that the given one asks for."""
        whole = [range(len(self.original))]
        done = [set(block) for block in self.blocks or whole]
        return (
            threshold >= self.threshold
            and (self.repeat or not repeat)
            and all(any(rows.issuperset(block) for rows in done) for block in blocks or whole)
        )

    def _restricted(self, rows: Sequence[int], held: Sequence[int] = ()) -> "Regularization":
        """The report for the chosen rows, in that order, with some of the others held."""
        cut, size = np.ix_(rows, rows), len(self.original)
        moved = {old: new for new, old in enumerate(rows)}
        return replace(
            self,
            original=read_only(holding(self.original, held)[cut]),
            regularized=read_only(holding(self.regularized, held)[cut]),
            scales=None if self.scales is None else self.scales[list(rows)],
            blocks=tuple(
                tuple(sorted(moved[row] for row in block if row in moved)) for block in self.blocks
            ),
            selected_from=self.selected_from or (size if len(rows) < size else 0),
        )

    @cached_property
    def _spectrum(self) -> Spectrum:
        return Spectrum.of(self.original)

    def _stability(self, matrix: Array, spectrum: Spectrum) -> float:
        if self.scales is None or math.isinf(spectrum.stability):
            return spectrum.stability
        return scaled_stability(matrix, self.scales)

    @cached_property
    def stability_before(self) -> float:
        """Z of the original; infinite if that is singular or indefinite."""
        return self._stability(self.original, self._spectrum)

    @cached_property
    def stability_after(self) -> float:
        """Z of the result. One pass by the total errors leaves it a little above the threshold."""
        if not self.modes_raised:
            return self.stability_before
        return self._stability(self.regularized, Spectrum.of(self.regularized))

    @property
    def rank(self) -> int:
        """The rank of the original."""
        return self._spectrum.rank

    @property
    def smallest_eigenvalue(self) -> float:
        """The lowest eigenvalue of the original's correlation matrix."""
        return self._spectrum.smallest

    @property
    def variance_changes(self) -> Array:
        """The growth of each variance, as a fraction of the original."""
        if not self.modes_raised:
            return np.zeros(len(self.original))
        return np.diag(self.regularized) / np.diag(self.original) - 1

    @property
    def max_variance_change(self) -> float:
        """The largest growth of a variance, as a fraction: 0.04 is 4%."""
        return float(self.variance_changes.max())

    @cached_property
    def max_correlation_change(self) -> float:
        """The largest absolute change of a correlation coefficient."""
        return float(np.abs(correlation_of(self.regularized) - correlation_of(self.original)).max())

    @cached_property
    def worst_growth(self) -> float:
        """The largest factor by which the error of any linear combination grew.

        That is max over u of √(uᵀC′u / uᵀCu), which is Z/z for one pass over the whole matrix.
        It is infinite if a direction with no variance gained some, and NaN if one still has none.
        """
        if not self.modes_raised:
            return 1.0
        if math.isinf(self.stability_before):
            return math.nan if math.isinf(self.stability_after) else math.inf
        if not (self.repeat or self.blocks or self.selected_from):
            return self.stability_before / self.threshold
        ratios = linalg.eigvalsh(self.regularized, self.original)
        return math.sqrt(ratios[-1])

    def headline(self) -> str:
        """What regularising cost, in one sentence."""
        if math.isinf(self.threshold):
            return "Regularisation is switched off."
        if not self.modes_raised:
            return f"Regularisation changed nothing: {self._why_unchanged()}."
        if not math.isfinite(self.worst_growth):
            return "Regularisation gave an error to a direction that had none."
        return f"Regularisation widened the worst direction's error {self.worst_growth:.3g} times."

    def _why_unchanged(self) -> str:
        if len(self.original) == 1:
            return "a single quantity has no correlations"
        if self.blocks:
            return f"each block is within the threshold {self.threshold:g}"
        if self.scales is not None and not self.scales.any():
            return "no systematic error is shared between quantities"
        whose = "the" if self.scales is None else "the systematics'"
        return f"{whose} stability number is {self.stability_before:.3g} ≤ {self.threshold:g}"

    @property
    def _symbol(self) -> str:
        return "Z" if self.scales is None else "Z_s"

    def notes(self) -> list[str]:
        """What a reader needs to know beside the figures."""
        size, notes = len(self.original), []
        if self.selected_from:
            notes.append(
                f"These {size} quantities were selected from {self.selected_from} that were "
                "regularised together. The number of modes raised is for all of them."
            )
        if self.blocks:
            outside = size - sum(map(len, self.blocks))
            notes.append(
                "Each block was regularised by itself and terms between blocks are kept, so Z of "
                "the whole can stay above the threshold."
                + (f" Quantities in no block, and so unchanged: {outside}." if outside else "")
            )
        if not self.modes_raised:
            notes.append("No mode was below the threshold, so the matrix is unchanged.")
        elif self.scales is not None:
            notes.append(
                "Z_s counts only the systematic errors, as statistical correlations are exact."
            )
        elif not (self.repeat or self.blocks or self.selected_from):
            notes.append("One pass raises the variances, which leaves Z just above the threshold.")
        if self.earlier_threshold:
            notes.append(
                f"The input was already regularised, at threshold {self.earlier_threshold:g}. "
                "These changes come on top of that."
            )
        return notes + self._notes_on_defects()

    def _notes_on_defects(self) -> list[str]:
        if math.isinf(self.stability_after):
            return ["The result is still singular or indefinite. Regularise it as a whole."]
        size, notes = len(self.original), []
        if self.rank < size:
            notes.append(
                f"The input is singular, with rank {self.rank} of {size}. The sum rule behind "
                "that is relaxed: what it fixed exactly now has an uncertainty."
            )
        if self._spectrum.indefinite:
            notes.append(
                f"The input is indefinite: its eigenvalue {self.smallest_eigenvalue:.3g} is taken "
                "for rounding. If a sum rule is behind it, that rule is relaxed."
            )
        return notes

    def _figures(self) -> dict[str, Any]:
        figures = (
            "worst_growth", "threshold", "repeat", "blocks", "modes_raised", "stability_before",
            "stability_after", "max_variance_change", "max_correlation_change", "rank",
            "smallest_eigenvalue",
        )  # fmt: skip
        summary = self._attributes(*figures)
        summary["scaled_by"] = "total errors" if self.scales is None else "systematic errors"
        return {**summary, "size": len(self.original), "notes": self.notes()}

    def __repr__(self) -> str:
        return (
            f"<Regularization at threshold {self.threshold:g}, modes raised: {self.modes_raised}>"
        )

    def tables(self) -> list[Table]:
        if not self.modes_raised and not (self.blocks and math.isinf(self.stability_after)):
            return [Table(self.headline())]
        rows = [
            ("growth factor of the error in the worst direction", figure(self.worst_growth, ".3g")),
            ("largest change in variance", f"{self.max_variance_change:.2%}"),
            ("largest change in correlation", figure(self.max_correlation_change, ".4f")),
            ("modes raised", f"{self.modes_raised} of {self.selected_from or len(self.original)}"),
            (f"stability {self._symbol} before", figure(self.stability_before)),
            (f"stability {self._symbol} after", figure(self.stability_after)),
        ]
        title = f"Regularisation at threshold {self.threshold:g}" + ", repeated" * self.repeat
        return [Table(title, ("figure", "value"), rows, self.notes())]


def figure(value: float, style: str = ".4g") -> str:
    """A table cell for a figure that may be infinite or undefined."""
    return "-" if math.isnan(value) else format(value, style)
