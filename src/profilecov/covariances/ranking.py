"""Pulls, constraints and linear impacts of the nuisance parameters.

The impact of θ on B is cov(B, θ) / σ(θ): the Gaussian's conditional mean with θ one error up.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from profilecov.arrays import Array, read_only
from profilecov.covariances.bounds import bounded_minimum
from profilecov.covariances.gaussian import Gaussian
from profilecov.display import Table, rounded
from profilecov.errors import checking_options
from profilecov.names import positions
from profilecov.results import Result

# More quantities do not fit the terminal beside a long name.
_MOST_COLUMNS = 3
# The share of each variance that keeps a matrix invertible when one source explains all of it.
_KEPT_VARIANCE = 1e-12
# Shifts are printed to three digits, so a bound that changes less needs no note.
_SAME_SHIFT = 1e-6


@dataclass(frozen=True, eq=False, repr=False)
class Ranking(Result):
    """What the fit did to each nuisance parameter, and its impact in the linear approximation.

    `profilecov.impacts` refits instead, and so shows where up and down differ.

    Attributes
    ----------
    measured
        The profiled covariance of the parameters of interest.
    names
        The nuisance parameters, in the order of the joint covariance; `order` sorts them.
    pulls, kappas
        (θ̂ − θ₀)/σ₀ and σ/σ₀, for a prior θ₀ ± σ₀. NaN for an unconstrained parameter.
    impacts
        How far each parameter of interest (a row) moves when a nuisance parameter (a column) is
        fixed one post-fit error up and the rest follows the Gaussian, as in `cross_covariance`.
        `up` and `down` also respect the bounds. Like those of `Impacts`, they have a row for each
        nuisance parameter and a column for each parameter of interest.
    room
        How far each nuisance parameter can move down and up within its bounds, in post-fit errors.
    """

    measured: Gaussian
    names: tuple[str, ...]
    pulls: Array
    kappas: Array
    impacts: Array
    room: Array
    asimov: bool = False

    linear = True

    def _shifts(self, steps: Array | float) -> Array:
        """How far B moves for steps of θ in post-fit errors. Both stop at their bounds."""
        shifts, measured = self.impacts * np.clip(steps, *self.room.T), self.measured
        if measured.values is None:
            return shifts.T
        lower, upper = (measured.bounds - measured.values[:, None]).T
        if not measured.pressing:
            inside = (lower[:, None] <= shifts) & (shifts <= upper[:, None]) | np.isnan(shifts)
            stopped = np.flatnonzero(~inside.all(axis=0))
        else:
            stopped = np.flatnonzero(~np.isnan(shifts).any(axis=0))
        # A B that stops no longer pulls the others along, so find the bounded minimum at that θ.
        for column in stopped:
            matrix = measured.matrix - np.outer(self.impacts[:, column], self.impacts[:, column])
            matrix += _KEPT_VARIANCE * np.diag(np.diag(measured.matrix))
            centre = shifts[:, column] - matrix @ measured.slope
            shifts[:, column] = bounded_minimum(matrix, centre, np.column_stack([lower, upper]))[0]
        return shifts.T

    @cached_property
    def up(self) -> Array:
        """The impact of each nuisance parameter one post-fit error up, or on a nearer bound."""
        return read_only(self._shifts(1.0))

    @cached_property
    def down(self) -> Array:
        """The same for one post-fit error down."""
        return read_only(self._shifts(-1.0))

    @cached_property
    def prefit_up(self) -> Array:
        """The same for one prior width up; NaN for a parameter that has no prior."""
        return read_only(self._shifts(1 / self.kappas))

    @cached_property
    def prefit_down(self) -> Array:
        """The same for one prior width down."""
        return read_only(self._shifts(-1 / self.kappas))

    @property
    def prefit_impacts(self) -> Array:
        """The impact of each nuisance parameter one prior width up; NaN if it has no prior."""
        return self.impacts / self.kappas

    @checking_options
    def order(self, poi: str | None = None) -> Array:
        """Positions of the nuisance parameters by falling impact on `poi`, or on any in σ."""
        errors = self.measured.errors
        relative = np.abs(self.impacts) / np.where(errors > 0, errors, 1.0)[:, None]
        if poi is not None:
            relative = relative[positions([poi], self.measured.names, "the measured quantities")]
        return np.argsort(-relative.max(axis=0), kind="stable")

    def _figures(self) -> dict[str, Any]:
        order = self.order()
        return {
            "linear": self.linear,
            "names": [self.names[index] for index in order],
            "pulls": self.pulls[order],
            "kappas": self.kappas[order],
            **{
                key: dict(zip(self.measured.names, moves[:, order], strict=True))
                for key, moves in (
                    ("impacts", self.impacts),
                    ("up", self.up.T),
                    ("down", self.down.T),
                )
            },
        }

    def __repr__(self) -> str:
        return f"<Ranking of {len(self.names)} nuisance parameters>"

    def _cell(self, row: int, column: int) -> str:
        shift = self.up[column, row]
        if shift == 0 and self.impacts[row, column] != 0:
            return "on bound"
        return rounded(shift, self.measured.errors[row], signed=True)

    def tables(self) -> list[Table]:
        shown, errors = self.measured.names[:_MOST_COLUMNS], self.measured.errors
        rows = [
            (
                self.names[index],
                rounded(self.pulls[index], 1.0, signed=True),
                rounded(self.kappas[index], 1.0),
                *(self._cell(row, index) for row in range(len(shown))),
            )
            for index in self.order()
        ]
        notes = [
            "An impact is the shift when that parameter moves up by its post-fit error, estimated "
            "linearly from the covariance. Refits, which `impacts` makes, can differ."
        ]
        if not np.allclose(self.up.T, self.impacts, rtol=_SAME_SHIFT, atol=0):
            notes.append("Shifts stop at bounds. The order is that of the shifts without bounds.")
        if len(shown) < len(errors):
            notes.append(
                f"The order counts all {len(errors)} quantities; the first {len(shown)} are shown."
            )
        return [Table("Ranking by linear impact", ("parameter", "pull", "κ", *shown), rows, notes)]
