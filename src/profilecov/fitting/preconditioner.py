"""The inverse Hessian C of a known minimum, as the preconditioner of each fit near it.

It is the first H⁻¹ of BFGS (Nocedal and Wright, Numerical Optimization, section 6.1). It also
predicts how the other parameters follow a move d of those in a set A: by C_·A (C_AA)⁻¹ d.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

import numpy as np

from profilecov.arrays import Array
from profilecov.fitting.hessian import Factorization, Hessian
from profilecov.fitting.objective import Minimum, Points

# In errors, a move that is too small to matter, and large enough for a fit to notice a saddle.
NUDGE = 1e-3
# The whole matrix of so many parameters takes 4 MB. A larger one leaves the cache, and is no
# quicker.
_LARGEST_DENSE = 700
# In the sizes on which the model bends, so that no second minimum fits in between.
_CLOSE = 0.1
# In the model's own scales. It keeps the first step along a flat direction finite.
_LEAST_CURVATURE = 1e-6
# The overhead of one solve, counted in columns.
_COLUMNS_PER_CALL = 20
# No estimate of the diagonal may lengthen a step more than a hundredfold.
_MOST_SOFTENING = 1e-2


class Preconditioner:
    """C ≈ H⁻¹ over the `free` parameters, positive definite whatever the Hessian H is."""

    def __init__(self, near: Minimum, free: Array) -> None:
        self.free, self.near = free, near
        self._columns_solved = 0

    @classmethod
    def of(cls, near: Minimum, free: Array) -> "Preconditioner":
        """The preconditioner of a minimum, which keeps the last few."""
        known, key = near.preconditioners, free.tobytes()
        if (found := known.get(key)) is None:
            if len(known) > 3:
                known.clear()
            # A copy has no preconditioners, so no cycle keeps the model alive.
            found = known[key] = cls(replace(near), free)
        return found

    @cached_property
    def _metric(self) -> Array:
        return self.near.sizes**-2.0

    @cached_property
    def _diagonal(self) -> Array:
        return np.abs(self.near.hessian.diagonal()) + _LEAST_CURVATURE * self._metric

    @cached_property
    def nudge(self) -> Array:
        """A column of moves, each a thousandth of an error or less."""
        return NUDGE * np.maximum(self._diagonal, self._metric)[:, None] ** -0.5

    @cached_property
    def factorization(self) -> Factorization:
        """That of H, with as little added to its diagonal as makes it positive definite."""
        near, free, metric = self.near, self.free, self._metric
        if near.factorization is not None and np.array_equal(near.factorization.free, free):
            return near.factorization
        for shift in self._shifts():
            if (
                found := near.hessian.factorize(free, shift + _LEAST_CURVATURE * metric)
            ) is not None:
                return found
        found = Hessian.from_dense(np.diag(metric)).factorize(free)
        assert found is not None
        return found

    def _shifts(self) -> Iterator[Array | float]:
        """Ever larger additions to the diagonal. One that is too large hides a flat valley."""
        near, shift = self.near, np.zeros(len(self.free))
        yield shift
        known = near.factorization
        if known is not None and len(stuck := np.flatnonzero(self.free & ~known.free)):
            # Only along what could not move may a minimum curve downwards: mirror that curvature.
            rows, units = near.hessian.rows(stuck), np.sqrt(self._diagonal[stuck])
            profiled = (rows[:, stuck] - rows @ known.solve(rows.T)) / np.outer(units, units)
            if np.isfinite(profiled).all():
                shift[stuck] = 2 * abs(np.linalg.eigvalsh(profiled)[0]) * units**2
                yield shift
        yield from (shift + 10.0**power * self._metric for power in range(-4, 24))

    @cached_property
    def _matrix(self) -> Array:
        return np.ascontiguousarray(self.factorization.solve(np.eye(len(self.free))))

    def _is_dense(self, columns: int) -> bool:
        """Whether enough has been asked of C for the whole matrix to pay."""
        self._columns_solved += columns + _COLUMNS_PER_CALL
        return len(self.free) <= min(self._columns_solved, _LARGEST_DENSE)

    def times(self, vectors: Array) -> Array:
        """C v for each column."""
        if self._is_dense(vectors.shape[1]):
            return self._matrix @ vectors
        return self.factorization.solve(vectors)

    def columns(self, parameters: Array) -> Array:
        """Some columns of C."""
        if self._is_dense(len(parameters)):
            return self._matrix.take(parameters, 1)
        units = np.zeros((len(self.free), len(parameters)))
        units[parameters, np.arange(len(parameters))] = 1.0
        return self.factorization.solve(units)

    def variances(self, parameters: Array) -> Array:
        """Some of the diagonal of C."""
        return self.columns(parameters)[parameters].diagonal() if len(parameters) else np.zeros(0)

    def response(self, held: Array, moves: Array) -> Array:
        """The shortest step in the metric H that has the given `moves` along the `held` parameters.

        For the held set A of each column this is C_·A (C_AA)⁻¹ moves_A.
        """
        involved = (np.logical_or.reduce(held, axis=1) & self.free).nonzero()[0]
        if not len(involved):
            return np.zeros(moves.shape)
        held, columns = held[involved], self.columns(involved)
        inner, wanted = columns[involved], np.where(held, moves[involved], 0.0)
        if len(involved) == 1 or (most := held.sum(axis=0).max()) == 1:
            return columns @ (wanted / inner.diagonal()[:, None])
        # Each fit's system is padded to one size with the unit matrix.
        chosen = np.argsort(~held.T, axis=1, kind="stable")[:, :most]
        fits = np.arange(len(chosen))[:, None]
        is_real = held[chosen, fits]
        systems = inner[chosen[:, :, None], chosen[:, None, :]]
        systems = np.where(is_real[:, :, None] & is_real[:, None, :], systems, np.eye(most))
        wanted[chosen, fits] = np.linalg.solve(systems, wanted[chosen, fits][:, :, None])[:, :, 0]
        return columns @ wanted

    def are_close(self, x: Array, other: Array) -> Array:
        """For each column, whether two points differ by little beside the model's own scales."""
        return np.maximum.reduce((x - other) ** 2 * self._metric[:, None]) < _CLOSE**2

    @cached_property
    def _own_curvatures(self) -> Array | None:
        return None if self.near.point is None else self.near.point.own_curvatures()

    def scales(self, points: Points) -> Array:
        """The s for which diag(s) C diag(s) suits the fits at `points` better than C does."""
        own = points.own_curvatures()
        if own is None or (there := self._own_curvatures) is None:
            return np.ones((1, len(points.values)))
        diagonal = self._diagonal[:, None]
        return np.sqrt(diagonal / np.maximum(diagonal - there + own, _MOST_SOFTENING * diagonal))
