"""The Gaussian in given splines of B: the map before any correction, and where to test it."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import linalg

from profilecov.arrays import Array
from profilecov.covariances.covariance import Covariance
from profilecov.profiles.minima import ProfilePoints
from profilecov.profiles.profiler import Profiler
from profilecov.surrogates.straightening import Spline, Splines, Straightening
from profilecov.surrogates.triangular import Triangular

# The accuracy is stated for rises up to REACH².
REACH = 3.0
# The triangular map's inputs are 1 at this many σ, which is about where its terms level off.
SATURATION = 5.0
# Points are drawn a little beyond reach, where the profile may be lower than the map.
_MARGIN = 1.1
# In σ. A fit that ends on a bound is this near to it.
_TOUCHING = 1e-6
# Clipping to the bounds can take a point this far beyond reach, where it checks nothing.
_WELL_BEYOND = 1.2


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


def above_best_fit(profile: Profiler, values: Array, held: Array | None = None) -> ProfilePoints:
    """The profile with the B at positions `held` (by default all) set to rows of `values`."""
    found, known = profile.evaluate(values, held), profile.known
    known.learn_from(found)
    if known.are_lower(known.rises).any():
        raise LowerMinimumError
    return found


def as_samples(profile: Profiler, found: ProfilePoints) -> Samples:
    """These points of the profile, with the B wherever the fits left them."""
    points, gradients = found.x[:, profile.pois], 2 * found.gradient[:, profile.pois]
    return Samples(points, np.maximum(found.rises, 0.0), gradients)


def measure(profile: Profiler, values: Array) -> Samples:
    """The profile at rows of all B."""
    return as_samples(profile, above_best_fit(profile, values))._replace(points=values)


@dataclass(frozen=True, eq=False)
class Frame:
    """The best fit with its bounds and Gaussian, and the order in which B are whitened.

    B on a bound come first. The bounds that hold at the best fit then involve only the first
    outputs, and no correction to a later output can move the minimum. Next come those whose own
    profiles bend most, because the map is more flexible in earlier inputs than in an output's own.
    """

    values: Array
    bounds: Array
    gaussian: Covariance
    own_splines: Splines

    @property
    def inwards(self) -> Array:
        """+1 for a B on its lower bound, −1 on its upper one, and otherwise 0."""
        near = np.abs(self.bounds.T - self.values) <= _TOUCHING * self.gaussian.errors
        return near[0] * 1.0 - near[1]

    @cached_property
    def order(self) -> Array:
        """The B that press on a bound, those that touch one, then the rest."""
        splines = self.own_splines.each
        bends = np.array([np.ptp(np.log(s.slopes[np.abs(s.heights) < REACH])) for s in splines])
        # Rounding keeps the given order, which often has neighbours together, among similar ones.
        return np.lexsort([-np.round(2 * bends), self.inwards == 0, self.gaussian.slope == 0])

    @property
    def couplings(self) -> Array:
        """How strongly each whitened B depends on each earlier one."""
        correlation = self.gaussian.correlation[np.ix_(self.order, self.order)]
        return np.abs(np.linalg.inv(np.linalg.cholesky(correlation)))

    def straight_splines(self) -> Splines:
        """Splines that only shift and scale."""
        rows = np.column_stack([self.values, 0 * self.values, 1 / self.gaussian.errors])
        return Splines(Spline(*row[:, None]) for row in rows)

    def uncorrected(self, splines: Splines) -> Straightening:
        """The map that has the Gaussian's slope and curvature at the best fit, and no terms."""
        order, size = self.order, len(self.values)
        root = linalg.cholesky(self.gaussian.matrix[np.ix_(order, order)], lower=True)
        offset = root.T @ self.gaussian.slope[order]
        widths = SATURATION / REACH * (np.hypot(REACH, offset) - np.abs(offset))
        whitening = linalg.solve_triangular(root, np.eye(size)[order], lower=True)
        inner = whitening / splines.slopes(self.values) / widths[:, None]
        return Straightening(splines, inner, Triangular(size), np.diag(widths), offset)

    def draw(self, straightening: Straightening, count: int, rng: np.random.Generator) -> Array:
        """Points within the bounds that cover the region which the map puts within reach."""
        jacobian = straightening.jacobian(self.values)
        directions = self._directions(jacobian, 3 * count, rng)
        # The step along each that brings |offset + step|² − |offset|² to a chosen rise.
        radii = _MARGIN * REACH * rng.random(len(directions)) ** (1 / 3)
        between = np.arange(len(radii)) % 4 == 1
        radii[between] = _MARGIN * REACH
        along = directions @ straightening.offset
        steps = np.hypot(radii, along) - along
        points = straightening.inverse(straightening.offset + steps[:, None] * directions)
        points = np.clip(points, *self.bounds.T)
        # Points spread evenly in B find the flat stretches, which points spread in φ step over.
        if len(self.values) == 1:
            even = count - count // 6
            shares = (np.arange(even) + rng.random(even))[:, None] / even
            return np.vstack([points.min() + shares * np.ptp(points), points[: count - even]])
        shares = rng.random((between.sum(), 1))
        points[between] = self.values + shares * (points[between] - self.values)
        rises = straightening.rise(points)
        return points[np.argsort(rises > (_WELL_BEYOND * REACH) ** 2, kind="stable")[:count]]

    def _directions(self, jacobian: Array, count: int, rng: np.random.Generator) -> Array:
        """Unit vectors in φ that lead into the bounds.

        With many B, a random direction moves each of them little. So half of the directions move
        one or two B, either alone or with the others following.
        """
        size, root = len(self.values), np.linalg.inv(jacobian)
        directions = rng.standard_normal((count, size))
        if size > 2:
            axes = np.vstack([jacobian.T, root, root])
            axes /= np.linalg.norm(axes, axis=1, keepdims=True)
            few = rng.integers(len(axes), size=(2, len(directions[::2])))
            weights = rng.standard_normal((*few.shape, 1)) * [[[1.0]], [[0.5]]]
            directions[::2] = (weights * axes[few]).sum(0) + 0.1 * directions[::2] / size**0.5
        # Turn the B on a bound inwards, and let the others keep their distance from the valley.
        inwards = self.inwards
        on_bound = self.order[: np.count_nonzero(inwards)]
        moves = np.abs(directions @ root[on_bound].T) * inwards[on_bound]
        directions[:, : len(on_bound)] = moves @ jacobian[: len(on_bound), on_bound].T
        return directions / np.linalg.norm(directions, axis=1, keepdims=True)
