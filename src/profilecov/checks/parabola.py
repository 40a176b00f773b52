"""The Gaussian under test, as a constraint would use it: with its centre, and within its bounds."""

import numpy as np
from scipy.linalg import solve_triangular

from profilecov.arrays import Array
from profilecov.covariances.bounds import bounded_minimum, holding
from profilecov.covariances.covariance import Covariance
from profilecov.profiles.crossings import find_crossings, room_within


class Parabola:
    """The rise |z + z₀|² − |z₀|², where B = best fit + L z and L Lᵀ is the covariance.

    z₀ is zero unless the best fit presses against a bound.
    """

    def __init__(self, covariance: Covariance) -> None:
        self.values, self.bounds = covariance._require_values("a cross-check"), covariance.bounds
        self.root, self.errors = np.linalg.cholesky(covariance.matrix), covariance.errors
        self.whitening = solve_triangular(self.root, np.eye(len(covariance)), lower=True)
        self._matrix = covariance.matrix
        self.pull = self.whitening @ (self.values - covariance.centre)

    def whitened(self, points: Array) -> Array:
        """z for each row of B."""
        return (points - self.values) @ self.whitening.T

    def rises(self, z: Array) -> Array:
        """The rise for each row of z."""
        return (z * (z + 2 * self.pull)).sum(axis=-1)

    def on_shell(self, z: Array, radii: Array) -> Array:
        """Points near the directions z, with rises of radii² or as high as the bounds allow."""
        points = self.values + z @ self.root.T
        # A point that is pushed back within the bounds slides along them on the next round.
        for _ in range(4):
            steps = points.clip(*self.bounds.T) - self.values
            z = steps @ self.whitening.T
            linear = z @ self.pull
            divisor = linear + np.sqrt(linear**2 + (z * z).sum(axis=1) * radii**2)
            lengths = np.divide(radii**2, divisor, out=np.zeros(len(z)), where=divisor > 0)
            points = self.values + lengths[:, None] * steps
        lengths = np.minimum(lengths, room_within(self.bounds, self.values, steps))
        return (self.values + lengths[:, None] * steps).clip(*self.bounds.T)

    def profile(self, columns: Array, values: Array) -> tuple[Array, Array]:
        """Rises and slopes with one B held in each row, and the others fitted within bounds."""
        axes = self.root[columns] / self.errors[columns, None]
        lengths = (values - self.values[columns]) / self.errors[columns] + axes @ self.pull
        points = self.values + (axes * lengths[:, None] - self.pull) @ self.root.T
        is_outside = points != points.clip(*self.bounds.T)
        is_outside[np.arange(len(points)), columns] = False
        for row in np.flatnonzero(is_outside.any(axis=1)):
            others = np.delete(np.arange(len(self.values)), columns[row])
            held = holding(self._matrix, [columns[row]])[np.ix_(others, others)]
            points[row, others] = bounded_minimum(held, points[row, others], self.bounds[others])[0]
        z = self.whitened(points)
        return self.rises(z), 2 * ((z + self.pull) * self.whitening.T[columns]).sum(axis=1)

    def intervals(self, sigma: float) -> Array:
        """A row (lower, upper) for each B: where `profile` reaches sigma², or the bound."""
        columns = np.repeat(np.arange(len(self.values)), 2)
        origins, walls = self.values[columns], self.bounds.ravel()
        steps = np.tile((-1, 1), len(self.values)) * self.errors[columns]

        def probe(rows: Array, positions: Array) -> tuple[Array, Array]:
            rises, slopes = self.profile(columns[rows], origins[rows] + positions * steps[rows])
            return rises, slopes * steps[rows]

        ones, rooms = np.ones(len(columns)), (walls - origins) / steps
        found, cut = find_crossings(
            probe, sigma**2 * ones, sigma * ones, 0 * ones, np.inf * ones, rooms
        )
        return np.where(cut, walls, origins + found * steps).reshape(-1, 2)
