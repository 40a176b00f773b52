"""Pulls, constraints and impacts of the nuisance parameters."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from profilecov.display import Table, Tabular, rounded
from profilecov.gaussian.arrays import Array
from profilecov.gaussian.covariance import Covariance
from profilecov.gaussian.names import positions

_MOST_COLUMNS = 3


@dataclass(frozen=True, eq=False, repr=False)
class Ranking(Tabular):
    """What the fit did to each θ, and what each θ does to B.

    Attributes
    ----------
    measured
        The profiled covariance of B.
    names
        θ, in the order of the joint covariance; `order` sorts them.
    pulls, kappas
        (θ̂ − θ₀)/σ₀ and σ/σ₀, for a prior θ₀ ± σ₀. NaN for an unconstrained parameter.
    impacts
        Cov(B, θ)/σ, with a row for each B: how far B moves when θ is fixed one post-fit error up
        and the rest is refitted.
    """

    measured: Covariance
    names: tuple[str, ...]
    pulls: Array
    kappas: Array
    impacts: Array

    @property
    def prefit_impacts(self) -> Array:
        """How far B moves when θ is fixed one prior width up; NaN if it has no prior."""
        return self.impacts / self.kappas

    def order(self, poi: str | None = None) -> Array:
        """Positions of θ by falling impact on `poi`, or on any B relative to its error."""
        errors = self.measured.errors
        relative = np.abs(self.impacts) / np.where(errors > 0, errors, 1.0)[:, None]
        if poi is not None:
            relative = relative[positions([poi], self.measured.names, "the measured quantities")]
        return np.argsort(-relative.max(axis=0), kind="stable")

    def to_dict(self) -> dict[str, Any]:
        """The ranking, largest impact first, for JSON."""
        order = self.order()
        return {
            "names": [self.names[index] for index in order],
            "pulls": self.pulls[order],
            "kappas": self.kappas[order],
            "impacts": dict(zip(self.measured.names, self.impacts[:, order], strict=True)),
        }

    def __repr__(self) -> str:
        return f"<Ranking of {len(self.names)} nuisance parameters>"

    def tables(self) -> list[Table]:
        shown, errors = self.measured.names[:_MOST_COLUMNS], self.measured.errors
        rows = [
            (
                self.names[index],
                rounded(self.pulls[index], 1.0, signed=True),
                rounded(self.kappas[index], 1.0),
                *(
                    rounded(self.impacts[row, index], errors[row], signed=True)
                    for row in range(len(shown))
                ),
            )
            for index in self.order()
        ]
        notes = ["An impact is the shift when that parameter moves up by its post-fit error."]
        if len(shown) < len(errors):
            notes.append(
                f"The order counts all {len(errors)} quantities; the first {len(shown)} are shown."
            )
        return [Table("Ranking by impact", ("parameter", "pull", "κ", *shown), rows, notes)]
