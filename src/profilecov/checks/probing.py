"""How far the profile lies from the Gaussian, in the direction where that is worst.

The measure is the gap |√q − √q_G| in σ, on shells where the Gaussian's rise q_G is constant. Many
directions are tried, and the worst few then climb along their shell, by projected gradient ascent.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from profilecov.arrays import NOT_ZERO, Array
from profilecov.checks.parabola import Parabola
from profilecov.profiles.curve import OVERSHOOT
from profilecov.profiles.profiler import Profiler

# In σ: the 68% and 95% intervals are what a covariance is used for.
JUDGED_SHELLS = (1.0, 2.0)
# In σ. The reach ends where the default verdict would, and no claim needs more than 5σ.
REACH_GAP, LONGEST_REACH = 0.1, 5.0
# A few besides the axes, for a fault that no axis shows. The climb does the rest.
_RANDOM_DIRECTIONS = 8
# Each direction costs a fit on every shell. Beyond these, one shell picks the worst half.
_MOST_DIRECTIONS = 40
# The gap has a peak on each side of each bent axis, so the worst few are followed.
_CLIMBERS = 4
# A step turns by up to a radian, so that these can cross the whole shell.
_MOST_CLIMBS = 10
# Points on the way to a failing shell. Between them the gap is nearly a parabola.
_RUNGS = 6
# The cosine of 18°. Directions closer than that climb to the same peak.
_SAME_DIRECTION = 0.95
# A gap or a rise that is as good as zero, but safe to divide by. Its inverse is as good as endless.
_NEGLIGIBLE = 1e-6
# A climb ends when a step promises less than this share of the gap, plus so many σ. The verdict
# prints two decimals.
_WORTH_A_STEP, _LEAST_GAIN = 0.02, 2e-4


@dataclass(frozen=True, eq=False)
class Deviation:
    """A point of B, with the rise of −2 ln L there: the `exact` one, and the `gaussian` one.

    `is_minimum` says that the point is a rival minimum.
    """

    values: Mapping[str, float]
    exact: float
    gaussian: float
    is_minimum: bool = False

    @property
    def gap(self) -> float:
        """The difference between the roots of the two, in σ."""
        return float(abs(np.sqrt(max(self.exact, 0.0)) - np.sqrt(max(self.gaussian, 0.0))))


@dataclass(frozen=True, eq=False)
class _Probes:
    """Points on the shells `radii`. `uphill` is the gradient of the gap by z, along the shell."""

    radii: Array
    points: Array
    z: Array
    exact: Array
    gaussian: Array
    gaps: Array
    uphill: Array

    def __getitem__(self, rows: Array) -> "_Probes":
        return _Probes(*(column[rows] for column in vars(self).values()))

    def __add__(self, other: "_Probes") -> "_Probes":
        pairs = zip(vars(self).values(), vars(other).values(), strict=True)
        return _Probes(*(np.concatenate(pair) for pair in pairs))

    def worst_apart(self, radius: float, count: int) -> list[int]:
        """The rows with the largest gaps on one shell, no two in nearly one direction."""
        rows: list[int] = []
        units = self.z / np.linalg.norm(self.z, axis=1, keepdims=True).clip(NOT_ZERO)
        for row in np.argsort(-self.gaps):
            if self.radii[row] == radius and np.all(units[rows] @ units[row] < _SAME_DIRECTION):
                rows.append(row)
            if len(rows) == count:
                break
        return rows


class Probing:
    """The `worst` deviation within 2σ, the `reach`, and how many of the fits within 2σ `failed`."""

    def __init__(self, profile: Profiler, parabola: Parabola) -> None:
        self._profile, self._parabola = profile, parabola
        # The walk comes first, so that the minima it finds are followed here too.
        known = profile.walk.known
        directions = self._directions()
        if len(directions) > _MOST_DIRECTIONS:
            # With many B, one shell picks the directions that are followed on all of them.
            shell = JUDGED_SHELLS[-1]
            screened = self._probe(directions * shell, np.full(len(directions), shell))
            directions = directions[screened.worst_apart(shell, _MOST_DIRECTIONS // 2)]
        probes = self._search(JUDGED_SHELLS, directions)
        self.failed = int(np.isnan(probes.exact).sum())
        row = probes.gaps.argmax()
        on_shells = self._deviation(probes.points[row], probes.exact[row], probes.gaussian[row])
        shell = JUDGED_SHELLS[-1]
        while (gap := probes.gaps.max()) <= REACH_GAP and shell < LONGEST_REACH:
            # Aim a little beyond the reach, as the gap grows about as the square of the distance.
            shell = min(
                OVERSHOOT * shell * (REACH_GAP / max(gap, _NEGLIGIBLE)) ** 0.5, LONGEST_REACH
            )
            probes += self._search((shell,), directions)
        self.reach = self._reach(probes)

        # A rival minimum can make a hollow that lies on no shell.
        self.worst = on_shells
        for point, rise in zip(known.rivals.x[:, profile.pois], known.rises, strict=True):
            hollow = self._deviation(point, rise, parabola.rises(parabola.whitened(point)))
            if hollow.exact < hollow.gaussian:
                if hollow.gap > REACH_GAP:
                    self.reach = min(self.reach, float(np.sqrt(max(hollow.exact, 0.0))))
                if hollow.exact < JUDGED_SHELLS[-1] ** 2 and not hollow.gap <= self.worst.gap:
                    self.worst = replace(hollow, is_minimum=True)

    def _deviation(self, point: Array, exact: float, gaussian: Array | float) -> Deviation:
        values = dict(zip(self._profile.names, point.tolist(), strict=True))
        return Deviation(values, float(exact), float(gaussian))

    def _exact(self, points: Array) -> tuple[Array, Array]:
        """The profile's rises and slopes."""
        walk = self._profile.walk
        # For one B the walk has fitted the shells already, and is smooth between them.
        if len(walk.curves) == 1 and not len(walk.known.rivals):
            (curve,) = walk.curves
            if np.isfinite(curve.rises).all():
                rises, slopes = curve(points[:, 0].clip(*curve.values[[0, -1]]))
                return rises, slopes[:, None]
        found = self._profile.evaluate(points)
        walk.known.learn_from(found)
        return found.rises, found.slopes

    def _probe(self, directions: Array, radii: Array) -> _Probes:
        parabola = self._parabola
        points = parabola.on_shell(directions, radii)
        (exact, slopes), z = self._exact(points), parabola.whitened(points)
        gaussian = parabola.rises(z)
        signed = np.sqrt(exact.clip(0)) - np.sqrt(gaussian.clip(0))
        slopes = slopes @ parabola.root / (2 * np.sqrt(exact.clip(_NEGLIGIBLE)))[:, None]
        normals = z + parabola.pull
        normals /= np.linalg.norm(normals, axis=1, keepdims=True).clip(NOT_ZERO)
        uphill = np.sign(signed)[:, None] * (slopes - normals * (slopes * normals).sum(1)[:, None])
        uphill[~np.isfinite(uphill).all(axis=1)] = 0.0
        gaps = np.where(np.isnan(signed), 0.0, np.abs(signed))
        return _Probes(radii, points, z, exact, gaussian, gaps, uphill)

    def _directions(self) -> Array:
        """Each B with the others following it, and alone; the extreme axes; some at random."""
        parabola, count = self._parabola, len(self._profile)
        if count == 1:
            return np.array([[-1.0], [1.0]])
        axes = np.linalg.svd(parabola.root / parabola.errors[:, None])[2][[0, -1]]
        random = np.random.default_rng(0).normal(size=(_RANDOM_DIRECTIONS, count))
        half = np.vstack([parabola.root, parabola.whitening.T, axes, random])
        return np.vstack([half, -half]) / np.tile(np.linalg.norm(half, axis=1), 2)[:, None]

    def _search(self, shells: tuple[float, ...], directions: Array) -> _Probes:
        radii = np.repeat(shells, len(directions))
        probes = self._probe(np.tile(directions, (len(shells), 1)) * radii[:, None], radii)
        rows = np.array([row for shell in shells for row in probes.worst_apart(shell, _CLIMBERS)])
        climbers, angles = probes[rows], np.full(len(rows), 0.5)
        for _ in range(_MOST_CLIMBS):
            steepness = np.linalg.norm(climbers.uphill, axis=1)
            strides = angles * np.linalg.norm(climbers.z, axis=1)
            going = np.flatnonzero(
                steepness * strides > _WORTH_A_STEP * climbers.gaps + _LEAST_GAIN
            )
            if not len(going):
                break
            climbers, angles = climbers[going], angles[going]
            steps = climbers.uphill * (strides[going] / steepness[going])[:, None]
            trials = np.vstack([climbers.z + steps, climbers.z + steps / 3])
            tried = self._probe(trials, np.tile(climbers.radii, 2))
            probes, choices = probes + tried, tried + climbers
            # The long step, the short one, or neither.
            choice = choices.gaps.reshape(3, -1).argmax(axis=0)
            climbers = choices[choice * len(going) + np.arange(len(going))]
            angles = np.minimum(angles * np.array([1.5, 0.5, 0.1])[choice], 1.0)
        return probes

    def _reach(self, probes: _Probes) -> float:
        """Where the gap first passes its limit, on the way to the worst of the innermost shell."""
        failing = probes[probes.gaps > REACH_GAP]
        if not len(failing.radii):
            return LONGEST_REACH
        shell = failing.radii.min()
        ends = failing[np.array(failing.worst_apart(shell, 2))]
        shares = np.arange(1, _RUNGS + 1) / _RUNGS
        radii = np.outer(np.sqrt(ends.gaussian.clip(0)), shares)
        directions = (ends.z[:, None] * shares[:, None]).reshape(radii.size, -1)
        ladders = self._probe(directions, radii.ravel()).gaps.reshape(radii.shape)
        reach = float(np.sqrt(failing.gaussian.min().clip(0)))
        for rungs, gaps in zip(radii, ladders, strict=True):
            if (beyond := np.flatnonzero(gaps > REACH_GAP)).size:
                # The gap grows about as the square of the distance.
                pair = slice(beyond[0], beyond[0] + 2)
                roots = np.sqrt(np.array([0.0, *gaps.clip(max=1 / _NEGLIGIBLE)])[pair])
                reach = min(
                    reach, float(np.interp(REACH_GAP**0.5, roots, np.array([0.0, *rungs])[pair]))
                )
        return reach
