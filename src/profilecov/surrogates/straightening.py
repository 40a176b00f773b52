"""φ: the one-to-one map in whose coordinates a profile likelihood is a unit Gaussian.

Such a map is called a transport map, or a normalising flow. Its first step is a monotone cubic
Hermite spline for each quantity (Fritsch and Carlson, SIAM J. Numer. Anal. 17 (1980) 238).
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from profilecov.arrays import Array, read_only
from profilecov.surrogates.triangular import Triangular

# A cubic rises throughout if its slope at each end is positive and below three times its mean.
STEEPEST_END = 3.0


class Spline(NamedTuple):
    """The cubic Hermite spline with these heights and slopes. It goes on straight at both ends."""

    knots: Array
    heights: Array
    slopes: Array

    @property
    def rises(self) -> bool:
        """Whether its slope is positive everywhere."""
        widths, steps = np.diff(self.knots), np.diff(self.heights)
        steeper = np.maximum(self.slopes[:-1], self.slopes[1:])
        positive = (widths > 0).all() and (self.slopes > 0).all()
        return bool(positive and (steeper * widths < STEEPEST_END * steps).all())

    def pieces(self) -> Array:
        """A column for each piece: its origin, and the four coefficients of x − origin."""
        widths = np.diff(self.knots)
        mean, first, last = np.diff(self.heights) / widths, self.slopes[:-1], self.slopes[1:]
        higher = [(3 * mean - 2 * first - last) / widths, (first + last - 2 * mean) / widths**2]
        straight = np.array(self)
        return np.vstack([np.hstack([straight[:, :1], straight]), np.pad(higher, ((0, 0), (1, 1)))])


class Splines:
    """u_i(x_i), for arrays whose last axis runs over the quantities."""

    def __init__(self, splines: Iterable[Spline]) -> None:
        self.each = tuple(splines)
        counts = np.array([len(spline.knots) for spline in self.each])
        self._knots = np.full((len(counts), counts.max()), np.inf)
        self._knots[np.arange(counts.max()) < counts[:, None]] = np.concatenate(
            [spline.knots for spline in self.each]
        )
        self._first_piece = np.cumsum(counts + 1) - (counts + 1)
        self._pieces = np.hstack([spline.pieces() for spline in self.each])

    def _pieces_at(self, x: Any, xp: Any) -> Any:
        index = (x[..., None] >= self._knots).sum(-1) + self._first_piece
        return xp.asarray(self._pieces).take(index, axis=1)

    def __call__(self, x: Any, xp: Any = np) -> Any:
        origin, height, slope, square, cube = self._pieces_at(x, xp)
        step = x - origin
        return height + step * (slope + step * (square + step * cube))

    def slopes(self, x: Array) -> Array:
        """du_i/dx_i."""
        origin, _, slope, square, cube = self._pieces_at(x, np)
        step = x - origin
        return slope + step * (2 * square + 3 * step * cube)

    def inverse(self, u: Array) -> Array:
        """The rows of x for rows of u: Newton's method, kept within the right piece."""
        x, low, high = np.empty((3, *u.shape))
        for column, spline in enumerate(self.each):
            piece = np.searchsorted(spline.heights, u[:, column])
            ends = np.concatenate([[-np.inf], spline.knots, [np.inf]])
            low[:, column], high[:, column] = ends[piece], ends[piece + 1]
            x[:, column] = np.interp(u[:, column], spline.heights, spline.knots)
        for _ in range(5):
            x = np.clip(x + (u - self(x)) / self.slopes(x), low, high)
        return x


@dataclass(frozen=True, eq=False)
class Straightening:
    """φ(x) = outer · triangular(inner · splines(x)) + offset.

    Each step is one-to-one and onto, so |φ|² has one stationary point and grows without limit.
    At the best fit φ = offset, which is zero unless the fit presses on a bound. The last axis of
    every argument runs over the quantities.
    """

    splines: Splines
    inner: Array
    triangular: Triangular
    outer: Array
    offset: Array

    def __post_init__(self) -> None:
        # One memory layout gives one order of summation, so a loaded copy agrees to the last bit.
        for name in ("inner", "outer", "offset"):
            object.__setattr__(self, name, read_only(np.array(getattr(self, name), order="C")))

    def _moved(self, x: Any, xp: Any) -> Any:
        return self.triangular(self.splines(x, xp) @ self.inner.T, xp) @ self.outer.T

    def __call__(self, x: Any, xp: Any = np) -> Any:
        """φ(x), with the functions of `xp`: numpy or jax.numpy."""
        return self._moved(x, xp) + self.offset

    def rise(self, x: Array) -> Array:
        """|φ(x)|² − |offset|², without the subtraction."""
        moved = self._moved(x, np)
        return (moved * (moved + 2.0 * self.offset)).sum(-1)

    def pull_back(self, x: Array, weights: Array) -> Array:
        """Σ_k weights_k ∂φ_k/∂x."""
        by_input = self.triangular.pull_back(self.splines(x) @ self.inner.T, weights @ self.outer)
        return by_input @ self.inner * self.splines.slopes(x)

    def jacobian(self, x: Array) -> Array:
        """∂φ/∂x at one point."""
        middle = self.triangular.jacobian(self.inner @ self.splines(x))
        return self.outer @ middle @ self.inner * self.splines.slopes(x)

    def inverse(self, straightened: Array) -> Array:
        """The rows of x for rows of φ, well enough to choose points by."""
        bent = np.linalg.solve(self.outer, (straightened - self.offset).T).T
        return self.splines.inverse(np.linalg.solve(self.inner, self.triangular.inverse(bent).T).T)

    def mixed(self, matrix: Array) -> "Straightening":
        """The map with φ − offset times `matrix`, and the same slope of |φ|² at the best fit."""
        return replace(
            self, outer=matrix @ self.outer, offset=np.linalg.solve(matrix.T, self.offset)
        )
