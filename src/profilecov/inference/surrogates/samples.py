"""Exact points of the profile likelihood, and how far a map is from them."""

from typing import NamedTuple

import numpy as np

from profilecov.gaussian.arrays import Array
from profilecov.gaussian.surrogate.straightening import Straightening
from profilecov.inference.profile import Profile

# The accuracy is stated for rises up to REACH².
REACH = 3.0
# A rise further below zero than this is a lower minimum, not rounding.
_LOWER_MINIMUM = -1e-2


class LowerMinimumError(Exception):
    """The profile fell below its best fit. The argument is every parameter at that point."""


class Samples(NamedTuple):
    """Rows of B, with the rise of −2 ln L (NaN if its fit failed) and the rise's gradient."""

    points: Array
    rises: Array
    gradients: Array

    def rows(self, chosen: Array) -> "Samples":
        """Some of the rows."""
        return Samples(*(column[chosen] for column in self))

    def __add__(self, other: "Samples") -> "Samples":  # type: ignore[override]
        return Samples(*map(np.concatenate, zip(self, other, strict=True)))

    def errors_of(self, straightening: Straightening) -> Array:
        """|√χ² − √q| wherever either is within reach. An impossible point counts as at reach."""
        mapped = np.sqrt(np.maximum(straightening.rise(self.points), 0.0))
        exact = np.where(np.isinf(self.rises), np.maximum(mapped, REACH), np.sqrt(self.rises))
        return np.abs(mapped - exact)[np.minimum(mapped, exact) <= REACH]


def measure(profile: Profile, values: Array, held: Array | None = None) -> Samples:
    """The profile with the B at positions `held` (by default all) set to rows of `values`."""
    found = profile.evaluate(values, held)
    points = found.x[:, profile.pois] if held is not None else values
    if (found.rises < _LOWER_MINIMUM).any():
        raise LowerMinimumError(found.x[np.nanargmin(found.rises)])
    return Samples(points, np.maximum(found.rises, 0.0), 2 * found.gradient[:, profile.pois])
