"""A χ² and what to make of it."""

import math
from dataclasses import dataclass, field
from typing import Annotated, Any

import msgspec
import numpy as np
from scipy.special import chdtrc

from profilecov.arrays import Array
from profilecov.display import Table, rounded
from profilecov.files import Finite
from profilecov.results import Result


@dataclass(frozen=True, eq=False)
class Comparison(Result):
    """A χ² with `ndf` degrees of freedom.

    `pulls` and `kappas` are the profiled value and error of each nuisance parameter, in units of
    its prior, when the parameters of interest are set to the prediction.
    """

    chi2: Finite
    ndf: Annotated[int, msgspec.Meta(ge=0)]
    nuisance_names: tuple[str, ...] = field(default=(), repr=False)
    pulls: Array = field(default_factory=lambda: np.zeros(0), repr=False)
    kappas: Array = field(default_factory=lambda: np.zeros(0), repr=False)
    asimov: bool = False

    @property
    def p_value(self) -> float:
        """The chance of a χ² at least this large."""
        return float(chdtrc(self.ndf, self.chi2)) if self.ndf else 1.0

    @property
    def n_sigma(self) -> float:
        """(χ² − N)/√(2N): the excess over the mean, in standard deviations of χ²."""
        return (self.chi2 - self.ndf) / math.sqrt(2 * self.ndf) if self.ndf else 0.0

    def _sentence(self) -> str:
        """The figures in one line."""
        return (
            f"χ² = {self.chi2:.2f} for N = {self.ndf}; p = {self.p_value:.3g}; "
            f"(χ² - N)/sqrt(2N) = {self.n_sigma:+.2f}."
        )

    def _figures(self) -> dict[str, Any]:
        pulls = dict(zip(self.nuisance_names, self.pulls, strict=True))
        return self._attributes("chi2", "ndf", "p_value", "n_sigma") | {"pulls": pulls}

    def tables(self) -> list[Table]:
        rows = [
            (
                self.nuisance_names[index],
                rounded(self.pulls[index], 1.0, signed=True),
                rounded(self.kappas[index], 1.0),
            )
            for index in np.argsort(-np.abs(self.pulls), kind="stable")
        ]
        return [
            Table("Against the prediction", ("systematic", "pull", "κ"), rows, [self._sentence()])
        ]
