"""Exact points of the profile likelihood, and how far a map is from them."""

from typing import NamedTuple

import numpy as np

from profilecov.arrays import Array
from profilecov.gaussian.surrogate.straightening import Straightening
from profilecov.inference.profile import Profile
from profilecov.inference.profile.minima import Points

# The accuracy is stated for rises up to REACH².
REACH = 3.0


class LowerMinimumError(Exception):
    """The profile fell below its best fit. Its known minima now include a lower one."""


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


def above_best_fit(profile: Profile, values: Array, held: Array | None = None) -> Points:
    """The profile with the B at positions `held` (by default all) set to rows of `values`."""
    found, known = profile.evaluate(values, held), profile.known
    known.learn_from(found)
    if known.are_lower(known.rises).any():
        raise LowerMinimumError
    return found


def as_samples(profile: Profile, found: Points) -> Samples:
    """These points of the profile, with the B wherever the fits left them."""
    points, gradients = found.x[:, profile.pois], 2 * found.gradient[:, profile.pois]
    return Samples(points, np.maximum(found.rises, 0.0), gradients)


def measure(profile: Profile, values: Array) -> Samples:
    """The profile at rows of all B."""
    return as_samples(profile, above_best_fit(profile, values))._replace(points=values)
