"""Terms that tie parameters to formulas, so that holding the parameter holds the formula.

They are those of the augmented Lagrangian method: k (y − t + s)²/2 for a formula y and its
parameter t, with the stiffness k and the Lagrange multiplier k s.
"""

from typing import NamedTuple

import numpy as np

from profilecov.arrays import Array
from profilecov.fitting.settings import of_fits


class Ties(NamedTuple):
    """The positions of each y and t, the rough error of y, and by tie and fit its k and s."""

    quantities: Array
    parameters: Array
    errors: Array
    stiffness: Array
    shifts: Array

    @classmethod
    def none(cls) -> "Ties":
        """No ties."""
        nowhere = np.zeros(0, dtype=int)
        return cls(nowhere, nowhere, np.zeros(0), np.zeros((0, 1)), np.zeros((0, 1)))

    def of_fits(self, fits: Array) -> "Ties":
        """Those of some of the fits."""
        stiffness, shifts = of_fits(self.stiffness, fits), of_fits(self.shifts, fits)
        return self._replace(stiffness=stiffness, shifts=shifts)

    def gaps(self, quantities: Array) -> Array:
        """y − t."""
        return quantities[self.quantities] - quantities[self.parameters]
