"""What MIGRAD's profile of the likelihood looks like: its curvature, its course, its interval."""

from dataclasses import dataclass

import numpy as np

from profilecov.checking.migrad import Profiler
from profilecov.gaussian.arrays import Array
from profilecov.inference.blackbox.differences import clearance, extrapolated
from profilecov.inference.expansion import Expansion

_STEPS_PER_SIGMA = 2
_RISE_TOLERANCE = 2e-4
_MOST_FITS = 30


@dataclass(frozen=True, eq=False)
class Profile:
    """The profile likelihood of one B, with every other parameter refitted.

    Attributes
    ----------
    points, rises, parabola
        Values of B, with the rise of −2 ln L there by MIGRAD and by the analytic Gaussian.
    interval
        Where the rise is 1. An end is NaN if MIGRAD failed, and infinite if it is never reached.
    cut
        Whether each end is a bound of the parameter instead.
    """

    points: Array
    rises: Array
    parabola: Array
    interval: tuple[float, float]
    cut: tuple[bool, bool]


def profile_covariance(profiler: Profiler, solution: Expansion, step: float) -> Array | None:
    """The inverse of the profile's Hessian in B, from 4 fits per B; None if any of them fails.

    MIGRAD profiles θ on both sides of the best fit, along each principal axis of B. The change in
    the profile's slope between the two sides is one column of its Hessian.
    """
    surface, x, pois = profiler.surface, solution.roles.x, solution.pois
    nuisances = solution.roles.varying.copy()
    nuisances[pois] = False
    basis = profiler.basis(solution.roles.varying)
    valley = basis @ np.linalg.qr(basis[pois].T)[0]
    offset, step = clearance(surface, x, valley, step)
    # Only B is moved: finding where θ goes is left to MIGRAD.
    axes = np.zeros_like(valley)
    axes[pois] = valley[pois]

    levels = []
    for width in (step, step / 2):
        starts = x + width * (axes @ offset + np.vstack([axes.T, -axes.T]))
        fits = [profiler.minimize(at, nuisances, surface.lower, surface.upper) for at in starts]
        if not all(fit.valid for fit in fits):
            return None
        ups, downs = np.split(np.array([fit.x for fit in fits]), 2)
        tangents = (ups - downs) / (2 * width)
        change = [
            _slopes(profiler, up, tangents, width) - _slopes(profiler, down, tangents, width)
            for up, down in zip(ups, downs, strict=True)
        ]
        levels.append(np.array(change) / (2 * width))
    hessian = extrapolated(levels, bool(offset.any()))
    try:
        root = np.linalg.solve(np.linalg.cholesky((hessian + hessian.T) / 2), axes[pois].T)
    except np.linalg.LinAlgError:
        return None
    return root.T @ root if np.isfinite(root).all() else None


def _slopes(profiler: Profiler, x: Array, tangents: Array, width: float) -> Array:
    """The profile's slopes at x. Along the valley, what MIGRAD left unconverged drops out."""
    surface = profiler.surface
    if surface.gradient is not None:
        return tangents @ surface.gradient(x)
    sides = (x + np.array([0.5, -0.5])[:, None, None] * width * tangents).clip(
        surface.lower, surface.upper
    )
    up, down = (np.array([surface.value(point) for point in side]) for side in sides)
    return (up - down) / width


class _Walk:
    """MIGRAD's profile on one side of the best fit, each fit starting from its neighbours."""

    def __init__(self, profiler: Profiler, solution: Expansion, index: int, sign: int) -> None:
        self._profiler, self._index, self._sign = profiler, index, sign
        self._settings, self._best = solution.settings, solution.roles.x
        self._free = solution.roles.movable
        self._free[index] = False
        self._floor = profiler.surface.value(self._best)
        bound = (self._settings.upper if sign > 0 else self._settings.lower)[index]
        self.room = abs(bound - self._best[index])
        self.rises, self._points = {0.0: 0.0}, {0.0: self._best}
        basis = profiler.basis(solution.roles.varying)
        self._tangent = sign * basis @ basis[index] / (basis[index] @ basis[index])

    def value_at(self, distance: float) -> float:
        """The value of B at a distance from the best fit."""
        value = self._best[self._index] + self._sign * distance
        bounds = self._settings.lower[self._index], self._settings.upper[self._index]
        return float(np.clip(value, *bounds))

    def rise(self, distance: float) -> float:
        """The rise of −2 ln L, or NaN if MIGRAD fails."""
        if distance not in self.rises:
            nearest, *others = sorted(self._points, key=lambda known: abs(known - distance))
            slope = self._tangent
            if others:
                slope = (self._points[others[0]] - self._points[nearest]) / (others[0] - nearest)
            self.rises[distance] = np.nan
            for start in (self._points[nearest] + (distance - nearest) * slope, self._best.copy()):
                start[self._index] = self.value_at(distance)
                fit = self._profiler.minimize(
                    start, self._free, self._settings.lower, self._settings.upper
                )
                if fit.valid:
                    self.rises[distance] = 2 * (fit.value - self._floor)
                    self._points[distance] = fit.x
                    break
        return self.rises[distance]

    def crossing(self, sigma: float) -> tuple[float, bool]:
        """The distance at which the rise first reaches 1, and whether a bound came before it."""
        for attempt in range(_MOST_FITS):
            distances = sorted(self.rises)
            beyond = [distance for distance in distances if not self.rises[distance] < 1]
            if not beyond:
                if distances[-1] >= self.room:
                    return self.room, True
                self.rise(min(max(2 * distances[-1], sigma), self.room))
                continue
            far = beyond[0]
            near = distances[distances.index(far) - 1]
            # The root of the rise is close to linear in B. Where it is not, halving is sure.
            low, high = np.sqrt(max(self.rises[near], 0.0)), np.sqrt(self.rises[far])
            guess = near + (far - near) * (1 - low) / (high - low)
            if min(1 - low, high - 1) < _RISE_TOLERANCE or far - near < _RISE_TOLERANCE * far:
                return float(guess), False
            self.rise(float(guess if np.isfinite(guess) and attempt % 3 < 2 else (near + far) / 2))
        return (np.nan if beyond else np.inf), False


def scan_profile(profiler: Profiler, solution: Expansion, index: int, span: float) -> Profile:
    """Scan one B to ± `span` analytic errors, and find where −2 ln L has risen by 1."""
    sigma = float(np.sqrt(solution.inverse.variances[index]))
    rises, ends, cuts = {}, [], []
    for sign in (-1, 1):
        walk = _Walk(profiler, solution, index, sign)
        for distance in np.linspace(0, span, 1 + int(np.ceil(_STEPS_PER_SIGMA * span))) * sigma:
            walk.rise(min(float(distance), walk.room))
        distance, cut = walk.crossing(sigma)
        ends.append(walk.value_at(distance))
        cuts.append(cut)
        rises.update({walk.value_at(at): rise for at, rise in walk.rises.items()})
    points = np.array(sorted(rises))
    centre, best = solution.inverse.centre[index], solution.roles.x[index]
    parabola = ((points - centre) ** 2 - (best - centre) ** 2) / sigma**2
    along = np.array([rises[point] for point in points])
    return Profile(points, along, parabola, (ends[0], ends[1]), (cuts[0], cuts[1]))
