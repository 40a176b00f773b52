"""Numerical continuation of profiles: outwards until they are high, and where they are rough.

Each conditional fit starts on the path through the known ones (the predictor), and the minimiser
corrects it. See Allgower and Georg, Introduction to Numerical Continuation Methods.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import TypeAlias

import numpy as np

from profilecov.arrays import Array
from profilecov.fitting.preconditioner import Preconditioner
from profilecov.fitting.threads import numerics
from profilecov.profiles.crossings import FARTHEST
from profilecov.profiles.curve import Curve
from profilecov.profiles.minima import KnownMinima, ProfilePoints

# Given for each row the number of a curve and a value on it, the profile there.
Fitter: TypeAlias = Callable[[Array, Array], ProfilePoints]

# Distances in σ: of the first batch of fits, and of those around a rival minimum.
_NEAR = np.array([0.5, 1.0, 1.5, 2.0, 3.0, 5.0])
# Fewer, since a rival's stretches are short, and the walk divides them if it must.
_NEAR_RIVAL = np.array([0.0, 1.0, 3.0])
# The roots of the rises to which a profile is followed, and to which an unsearched one is scouted.
_FAR, _FAR_UNSEARCHED = 4.0, 32.0
# In σ. Intervals need only that no crossing hides between two points.
_ROUGHNESS = 0.5
# Each round divides a rough stretch, or makes the walk some nine times longer.
_MOST_ROUNDS = 12
# A walk that finds new minima is made again, since they may lower its points.
_MOST_PASSES = 3
# From the lowest dips. Each is a whole fit, and a rough profile has a dip at every point.
_MOST_DESCENTS = 12
# A rival within 5σ gets points of its own.
_WORTH_MAPPING = 25.0
# In σ, factors of 1.5 apart. Each costs one call of the function.
_UNFITTED = np.geomspace(5.0, FARTHEST, 20)
# In σ. A rival this near along one parameter is covered by the same points.
_SAME_PLACE = 0.1
# In σ, from beyond the walk outwards, in factors of about two. Each costs two fits.
_SCOUTED = np.geomspace(8, 1000, 9)


def extended(curves: Sequence[Curve], wanted: Sequence[Array], fit: Fitter) -> list[Curve]:
    """The curves with further values, from one batch of fits."""
    new = [curve.unknown(values) for curve, values in zip(curves, wanted, strict=True)]
    columns = np.repeat(np.arange(len(new)), [len(values) for values in new])
    if not len(columns):
        return list(curves)
    points = fit(columns, np.concatenate(new))
    found = points.rises, points.slopes[:, 0], points.x
    return [
        curve.merged(values, *(each[columns == column] for each in found)) if len(values) else curve
        for column, (curve, values) in enumerate(zip(curves, new, strict=True))
    ]


def around(curve: Curve, distances: Array, centre: float | None = None) -> Array:
    """The values at these distances in σ on both sides of the best fit, or of another centre."""
    return (curve.centre if centre is None else centre) + curve.scale * np.append(
        -distances, distances
    )


def rough_scales(known: KnownMinima, pois: Sequence[int], *, bounded: bool = True) -> Array:
    """A first guess at each parameter's error, for a minimum that need not have a Gaussian.

    Where the likelihood is flat the guess is merely large, unless it is `bounded` by the scale on
    which the model bends.
    """
    best = known.best
    with numerics():
        variances = Preconditioner.of(best, ~best.settings.fixed).variances(np.array(pois))
    errors = np.sqrt(
        np.where((variances > 0) & (variances < np.inf), variances, best.sizes[pois] ** 2)
    )
    return np.minimum(errors, best.sizes[pois]) if bounded else errors


class Walk:
    """The profile of each parameter of interest, around every minimum.

    New minima are added to `known`. `scales` are the rough sizes of one σ.
    """

    def __init__(self, known: KnownMinima, pois: Sequence[int], scales: Array) -> None:
        self.known, self.pois = known, np.array(pois)
        centres = [Curve.at(known.best, *own) for own in zip(pois, scales.tolist(), strict=True)]
        known.forget_mirrors(self.pois)
        for _ in range(_MOST_PASSES):
            count, self.curves = len(known.rivals), centres
            with numerics():
                self._follow(self._first_values(centres))
                self._seek_minima()
            known.forget_mirrors(self.pois)
            if len(known.rivals) == count:
                break

    def fit(self, columns: Array, values: Array, *, search: bool = True) -> ProfilePoints:
        """The profile with one parameter held in each row, starting on the path that is known."""
        starts = None
        if not len(self.known.rivals) and all(len(curve.finite.x) > 1 for curve in self.curves):
            starts = np.empty((len(values), len(self.known.best.x)))
            for column in np.unique(columns):
                starts[columns == column] = self.curves[column].path(values[columns == column])
        # A single parameter is named once, which makes fits cheaper.
        held = self.pois if len(self.pois) == 1 else self.pois[columns, None]
        return self.known.evaluate(held, values[:, None], search=search, starts=starts)

    def _follow(self, wanted: list[Array]) -> None:
        for _ in range(_MOST_ROUNDS):
            before, self.curves = self.curves, extended(self.curves, wanted, self.fit)
            if self.curves == before:
                return
            wanted = [curve.next_values(_FAR, _ROUGHNESS) for curve in self.curves]

    def _first_values(self, curves: Sequence[Curve]) -> list[Array]:
        """Around each minimum. One at infinity has no σ, and the model says where to look."""
        known = self.known
        x = np.vstack([known.best.x, known.rivals.x[known.rises < _WORTH_MAPPING]])
        is_finite, wanted = known.fittable.reported(x) == x, []
        for index, curve in zip(self.pois, curves, strict=True):
            values = [around(curve, _NEAR)] if is_finite[0, index] else []
            places = [curve.centre]
            for place in x[is_finite[:, index], index]:
                if np.abs(place - np.array(places)).min() > _SAME_PLACE * curve.scale:
                    places.append(place)
                    values.append(around(curve, _NEAR_RIVAL, place))
            if not is_finite[:, index].all():
                values += [x[:, index], known.fittable.landmarks(index)]
            wanted.append(np.concatenate(values))
        return wanted

    def _seek_minima(self) -> None:
        known, curves = self.known, self.curves
        is_unsearched = not known.fittable.seeks_rivals
        if is_unsearched:
            curves = self._scouted(curves)
        dips = [curve.rows(curve.dips(2 * known.best.tolerance)) for curve in curves]
        rises = np.concatenate([dip.rises for dip in dips])
        known.descend_from(np.vstack([dip.x for dip in dips])[np.argsort(rises)[:_MOST_DESCENTS]])
        if is_unsearched:
            known.descend_from(self._axis_dips()[:_MOST_DESCENTS])

    def _scouted(self, curves: list[Curve]) -> list[Curve]:
        """The curves with quick fits ever further out, for as long as the rise is moderate."""

        def fit(columns: Array, values: Array) -> ProfilePoints:
            return self.known.evaluate(self.pois[columns, None], values[:, None], search=False)

        for distance in _SCOUTED:
            ends = [(around(curve, distance), curve.rises[[0, -1]]) for curve in curves]
            wanted = [values[rises < _FAR_UNSEARCHED**2] for values, rises in ends]
            curves = extended(curves, wanted, fit)
        return curves

    def _axis_dips(self) -> list[Array]:
        """Much further out, where the likelihood dips when one B alone moves. It takes no fits."""
        value, best = self.known.fittable.surface().value, self.known.best
        dips: list[tuple[float, Array]] = []
        for index, curve in zip(self.pois, self.curves, strict=True):
            for side in (-1, 1):
                places = (curve.centre + side * curve.scale * _UNFITTED).clip(*curve.bounds)
                points = np.tile(best.x, (len(places := np.unique(places)[::side]), 1))
                points[:, index] = places
                heights = np.full(len(places) + 1, np.inf)
                for row, point in enumerate(points):
                    # A user's function may not be defined this far out.
                    with suppress(ArithmeticError, ValueError):
                        heights[row] = np.nan_to_num(value(point), nan=np.inf, posinf=np.inf)
                middle = heights[1:-1]
                lowest = (middle < heights[:-2] - best.tolerance) & (middle <= heights[2:])
                dips += zip(middle[lowest], points[1:][lowest], strict=True)
        return [x for _, x in sorted(dips, key=lambda dip: dip[0])]
