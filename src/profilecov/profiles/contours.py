"""The outline of the region of two B in which the profile stays below a level.

Rays from a minimum give a first polygon. The middle of each edge is then moved at right angles
until it meets the level or a bound, so that the outline also follows a region that is bent.
"""

import numpy as np

from profilecov.arrays import Array
from profilecov.profiles.crossings import find_crossings, room_within
from profilecov.profiles.minima import KnownMinima

# The polygon of a circle then misses it by under 1%, so that most edges are divided only once.
_RAYS = 24
# A round halves an edge, or follows a bent region one edge further.
_MOST_ROUNDS = 60
# Each is several fits. An outline with more has no end, or is noise.
_MOST_POINTS = 1000
# An edge is straight enough when its middle moves by less than this share of the region's size,
# which is about a pixel of a plot.
_STRAIGHT = 3e-3
# A region that bounds squeeze to less than this share of its Gaussian is drawn as a line.
_THINNEST = 1e-3
# In σ, what rounding leaves of a distance and of a direction after the change of coordinates.
_TOUCHING, _PARALLEL = 1e-9, 1e-12
# An edge that subtends this angle runs through the point.
_HALF_TURN = np.pi - 1e-6


class Plane:
    """Two B, in coordinates u where they are `root` @ u and their errors are about a circle."""

    def __init__(self, known: KnownMinima, pair: Array, root: Array) -> None:
        self._known, self._pair, self._root = known, pair, root
        settings = known.fittable.settings
        self._bounds = np.column_stack([settings.lower, settings.upper])[pair]

    def contour(self, level: float) -> Array:
        """The closed outline around each minimum below the level, parted by rows of NaN."""
        known = self._known
        outlines: list[Array] = []
        for x, rise in [(known.best.x, 0.0), *zip(known.rivals.x, known.rises, strict=True)]:
            centre = np.linalg.solve(self._root, x[self._pair])
            if rise < level and not any(_holds(o, centre) for o in outlines):
                outlines.append(self._outline(centre, level))
        gap = np.full((1, 2), np.nan)
        joined = np.vstack([part for o in outlines for part in (gap, o, o[:1])][1:])
        return (joined @ self._root.T).clip(*self._bounds.T)

    def _outline(self, centre: Array, level: float) -> Array:
        angles = np.linspace(0, 2 * np.pi, _RAYS, endpoint=False)
        rays, origins = (
            np.column_stack([np.cos(angles), np.sin(angles)]),
            np.tile(centre, (_RAYS, 1)),
        )
        lengths = self._meet(origins, rays, level, np.sqrt(level), np.zeros(_RAYS))
        points = origins + lengths[:, None] * rays
        if np.isnan(lengths).all():
            return points[:1]
        known = points[~np.isnan(lengths)]
        size = np.linalg.svd(known - known.mean(axis=0), compute_uv=False)[-1] / np.sqrt(_RAYS / 2)
        tolerance = _STRAIGHT * np.clip(size, _THINNEST * np.sqrt(level), np.sqrt(level))
        bent = np.ones(_RAYS, dtype=bool)
        for _ in range(_MOST_ROUNDS):
            edges = np.roll(points, -1, axis=0) - points
            lengths = np.hypot(*edges.T)
            # Where the outline meets a bound it has a corner, however straight the edge looks.
            walls = self._on_bounds(points)
            bent |= (walls != np.roll(walls, -1, axis=0)).any(axis=1)
            rows = np.flatnonzero(bent & (lengths > tolerance))
            if not len(rows) or len(points) > _MOST_POINTS:
                break
            normals = edges[rows, ::-1] * (1, -1) / lengths[rows, None]
            middles = points[rows] + edges[rows] / 2
            moves = self._meet(middles, normals, level, 0.0, -lengths[rows])
            bent[:] = False
            bent[rows] = np.abs(moves) > tolerance
            found = ~np.isnan(moves)
            added = (middles + moves[:, None] * normals)[found]
            if not found.any():
                break
            points = np.insert(points, rows[found] + 1, added, axis=0)
            bent = np.insert(bent, rows[found] + 1, bent[rows[found]])
        return points

    def _on_bounds(self, points: Array) -> Array:
        """For each point, whether it lies on each of the four bounds."""
        gaps = np.abs((points @ self._root.T)[:, :, None] - self._bounds)
        return (gaps < _TOUCHING * np.abs(self._root).max(axis=1)[:, None]).reshape(len(points), -1)

    def _meet(
        self, origins: Array, directions: Array, level: float, start: float, least: Array
    ) -> Array:
        """How far along each direction the level or a bound lies; NaN if neither is found."""
        places, steps = origins @ self._root.T, directions @ self._root.T
        # A direction along a bound must not count as leaving it by rounding.
        steps[np.abs(steps) < _PARALLEL * np.abs(self._root).max(axis=1)] = 0.0

        def probe(rows: Array, positions: Array) -> tuple[Array, Array]:
            values = (places[rows] + positions[:, None] * steps[rows]).clip(*self._bounds.T)
            points = self._known.evaluate(self._pair, values)
            return points.rises, (points.slopes * steps[rows]).sum(axis=1)

        ones, rooms = np.ones(len(origins)), room_within(self._bounds, places, steps)
        found = find_crossings(probe, level * ones, start * ones, least, np.inf * ones, rooms)[0]
        return np.where(np.isfinite(found), found, np.nan)


def _holds(outline: Array, point: Array) -> bool:
    """Whether an outline winds around a point, or runs through it as it does on a bound."""
    spokes = (outline - point) @ np.array([1, 1j])
    spokes = spokes[~np.isnan(spokes)]
    if np.any(np.abs(spokes) < _TOUCHING):
        return True
    turns = np.angle(np.roll(spokes, -1) / spokes)
    return bool(abs(turns.sum()) > 1 or np.any(np.abs(turns) > _HALF_TURN))
