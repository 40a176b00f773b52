"""The report of what regularising did to a covariance."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import linalg

from profilecov.display import Table, Tabular
from profilecov.errors import InputError
from profilecov.gaussian.arrays import Array, numbers, read_only
from profilecov.gaussian.regularization.blocks import Rows
from profilecov.gaussian.spectrum import Spectrum, correlation_of

DEFAULT_THRESHOLD = 4.0


@dataclass(frozen=True, eq=False, repr=False)
class Regularization(Tabular):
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
    looked_regularized
        Whether `original`, with no such record, had the spectrum that one pass at z leaves.
    """

    original: Array
    regularized: Array
    threshold: float
    modes_raised: int
    repeat: bool = False
    blocks: tuple[Rows, ...] = ()
    selected_from: int = 0
    earlier_threshold: float = 0.0
    looked_regularized: bool = False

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

    def __reduce__(self) -> tuple[Any, ...]:
        # Going through the constructor locks the arrays again.
        return type(self), tuple(getattr(self, field.name) for field in fields(self))

    def covers(self, threshold: float, repeat: bool, blocks: Sequence[Rows]) -> bool:
        """Whether this regularisation already did all that the given one asks for."""
        whole = [range(len(self.original))]
        done = [set(block) for block in self.blocks or whole]
        return (
            threshold >= self.threshold
            and (self.repeat or not repeat)
            and all(any(rows.issuperset(block) for rows in done) for block in blocks or whole)
        )

    def restricted(self, rows: Sequence[int]) -> "Regularization":
        """The report for the chosen rows, in that order."""
        cut, size = np.ix_(rows, rows), len(self.original)
        moved = {old: new for new, old in enumerate(rows)}
        return replace(
            self,
            original=read_only(self.original[cut]),
            regularized=read_only(self.regularized[cut]),
            blocks=tuple(
                tuple(sorted(moved[row] for row in block if row in moved)) for block in self.blocks
            ),
            selected_from=self.selected_from or (size if len(rows) < size else 0),
        )

    @cached_property
    def _spectrum(self) -> Spectrum:
        return Spectrum.of(self.original)

    @property
    def stability_before(self) -> float:
        """Z of the original; infinite if that is singular or indefinite."""
        return self._spectrum.stability

    @cached_property
    def stability_after(self) -> float:
        """Z of the result. One pass leaves it a little above the threshold."""
        return (Spectrum.of(self.regularized) if self.modes_raised else self._spectrum).stability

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
        elif not (self.repeat or self.blocks or self.selected_from):
            notes.append("One pass raises the variances, which leaves Z just above the threshold.")
        if self.earlier_threshold:
            notes.append(
                f"The input was already regularised, at threshold {self.earlier_threshold:g}. "
                "These changes come on top of that."
            )
        if self.looked_regularized:
            notes.append(self.doubt())
        return notes + self._notes_on_defects()

    def doubt(self) -> str:
        """The sentence for an input that looked regularised already."""
        return (
            f"The input has the spectrum that one pass at threshold {self.threshold:g} leaves. "
            "If it was regularised before, use it as it was: this pass added up to "
            f"{100 * self.max_variance_change:.2g}% to its variances. If not, all is well."
        )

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

    def to_dict(self) -> dict[str, Any]:
        """The settings and figures, for JSON."""
        figures = (
            "threshold", "repeat", "blocks", "modes_raised", "stability_before", "stability_after",
            "max_variance_change", "max_correlation_change", "worst_growth", "rank",
            "smallest_eigenvalue",
        )  # fmt: skip
        summary = {name: getattr(self, name) for name in figures}
        return {**summary, "size": len(self.original), "notes": self.notes()}

    def __repr__(self) -> str:
        return (
            f"<Regularization at threshold {self.threshold:g}, modes raised: {self.modes_raised}>"
        )

    def tables(self) -> list[Table]:
        rows = [
            ("stability Z before", figure(self.stability_before)),
            ("stability Z after", figure(self.stability_after)),
            ("modes raised", f"{self.modes_raised} of {self.selected_from or len(self.original)}"),
            ("largest change in variance", f"{self.max_variance_change:.2%}"),
            ("largest change in correlation", figure(self.max_correlation_change, ".4f")),
            ("growth factor of the error in the worst direction", figure(self.worst_growth, ".3g")),
        ]
        title = f"Regularisation at threshold {self.threshold:g}" + ", repeated" * self.repeat
        return [Table(title, ("figure", "value"), rows, self.notes())]


def figure(value: float, style: str = ".4g") -> str:
    """A table cell for a figure that may be infinite or undefined."""
    return "-" if math.isnan(value) else format(value, style)
