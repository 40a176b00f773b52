"""The known minima of a likelihood, and the lowest of the conditional fits that continue them."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from profilecov.arrays import NOT_ZERO, Array
from profilecov.errors import FitError, listing
from profilecov.fitting.objective import OFF_MIDDLE, Minima, Minimum
from profilecov.fitting.threads import numerics
from profilecov.intervals import Interval
from profilecov.likelihoods.fittable import Fittable
from profilecov.provenance.verdict import Wording, as_text, place_wording

# Enough for every solution of three quadratic formulas. Each one costs fits at every point.
_MOST_RIVALS = 16
# A minimum that lies this much higher, at 7σ, cannot come out lowest anywhere of interest.
_HOPELESS = 50.0
# Two values are one up to their sign if they differ by less than this share of the larger.
_SAME_SIZE = 0.01
# In −2 ln L. A minimum within 2σ can add a piece to the 95% interval.
RIVAL_WITHIN = 4.0
# More parameters would not leave a rival's sentence on two lines.
_MOST_NAMED = 3
# In σ, the least pull on a bound that counts. Without it a result would change by as little.
_FELT = 0.02
# A mirror image is a fit of its own in every parameter, and so gets this many times the slack.
_IMAGE_SLACK = 10
# In σ. A fit that presses on a bound ends on it, but for rounding.
_ON_BOUND = 1e-6
# A rise is printed with two decimals.
_PRINTS_AS_ZERO = 0.005


@dataclass(frozen=True, eq=False)
class ProfilePoints:
    """The profile at several points, a row for each.

    Attributes
    ----------
    rises
        The rise of −2 ln L. It is NaN where the fit failed, and infinite where no parameters can
        explain the data.
    slopes
        Its exact derivatives by the values that were held.
    x, gradient
        Every parameter at the conditional minimum, and the gradient of −ln L there.
    problems
        Why a row failed.
    """

    rises: Array
    slopes: Array
    x: Array
    gradient: Array
    problems: Mapping[int, str]

    @classmethod
    def of(cls, found: Minima, parameters: Array, least: float) -> "ProfilePoints":
        """Fits with `parameters` held, above a minimum whose −ln L is `least`."""
        held = np.broadcast_to(parameters, (len(found), parameters.shape[-1]))
        slopes = 2 * np.take_along_axis(found.gradient, held, 1)
        problems = {row: text for row, text in found.problems.items() if np.isnan(found.nll[row])}
        return cls(2 * (found.nll - least), slopes, found.x, found.gradient, problems)


class KnownMinima:
    """The best fit and its rival minima. Each is continued to wherever the profile is wanted.

    An evaluation leaves nothing behind, so its result cannot depend on earlier ones.

    Attributes
    ----------
    rivals
        The other minima, lowest first.
    """

    def __init__(self, fittable: Fittable, best: Minimum) -> None:
        self.fittable, self.best, self.rivals = fittable, best, best.as_row().rows(np.arange(0))
        self._keep(best.rivals)

    @property
    def rises(self) -> Array:
        """How far each rival's −2 ln L lies above the best fit's."""
        return 2 * (self.rivals.nll - self.best.nll)

    def are_lower(self, rises: Array) -> Array:
        """Which of these rises lie below the best fit by more than a fit can be off."""
        return rises < -2 * self.best.tolerance

    def descend_from(self, starts: Iterable[Array]) -> None:
        """Fit from each start, and keep the minima that are new."""
        for start in starts:
            with suppress(FitError):
                self._keep(self._descent(start).as_row())

    def learn_from(self, points: ProfilePoints) -> None:
        """Descend from the lowest of these points, if it lies below the best fit."""
        if self.are_lower(points.rises).any():
            self.descend_from(points.x[[np.nanargmin(points.rises)]])

    def at_lowest(self) -> "KnownMinima":
        """These minima with the lowest as the best fit; the same object if that is so already."""
        if not self.are_lower(self.rises).any():
            return self
        moved = KnownMinima(self.fittable, self._descent(self.rivals.x[0], search=True))
        moved._keep(Minima.joined([self.best.as_row(), self.rivals]))
        return moved

    def _descent(self, start: Array, *, search: bool = False) -> Minimum:
        settings = self.fittable.settings
        inits = np.where(settings.fixed, settings.inits, settings.clip(start))
        return self.fittable.minimize(replace(settings, inits=inits), search=search)

    def _keep(self, found: Minima) -> None:
        for row in np.flatnonzero(2 * (found.nll - self.best.nll) < _HOPELESS):
            x, nll = found.x[row], found.nll[row]
            known = [
                (self.best.x, self.best.nll),
                *zip(self.rivals.x, self.rivals.nll, strict=True),
            ]
            if all(self._are_distinct(x, nll, *other) for other in known):
                both = Minima.joined([self.rivals, found.rows(np.array([row]))])
                self.rivals = both.rows(np.argsort(both.nll, kind="stable")[:_MOST_RIVALS])

    def _are_distinct(self, x: Array, nll: float, other: Array, other_nll: float) -> bool:
        """Two fits of one minimum agree in value, and have no ridge between them."""
        if abs(nll - other_nll) > self.best.tolerance:
            return True
        value = self.fittable.surface().value
        with numerics():
            # Beyond a pole the likelihood is the same again, so try the point nearest zero too.
            flips = x * other < 0
            shares = [OFF_MIDDLE, *(x / (x - other))[flips][:1]]
            ridge = max(np.fmin(value(x + share * (other - x)), np.inf) for share in shares)
            return not ridge - max(value(x), value(other)) < self.best.tolerance

    def forget_mirrors(self, pois: Array) -> None:
        """Drop the rivals that are the best fit over again, as far as these parameters go.

        One that puts them where the best fit does, and is no lower, adds nothing to their profile.
        In a function that we can only call, the sign of a nuisance parameter such as a width may
        be a convention, which the signs of others make up for. That is the same fit too.
        """
        best, x = self.best, self.rivals.x
        errors = np.abs(best.hessian.diagonal()).clip(NOT_ZERO) ** -0.5
        slack = np.minimum(_SAME_SIZE * errors, best.sizes)
        is_mirror = (np.abs(x - best.x) < slack)[:, pois].all(axis=1)
        if self.fittable.has_sign_conventions:
            is_image = np.isclose(np.abs(x), np.abs(best.x), _SAME_SIZE, _IMAGE_SLACK * slack).all(
                axis=1
            )
            flipped = np.abs(x - best.x) > np.maximum(np.abs(best.x), _IMAGE_SLACK * slack)
            is_mirror |= is_image & np.delete(flipped, pois, 1).any(axis=1)
        is_equal = np.abs(self.rises) < 2 * best.tolerance
        self.rivals = self.rivals.rows(np.flatnonzero(~(is_mirror & is_equal)))

    def evaluate(
        self, parameters: Array, values: Array, *, search: bool = True, starts: Array | None = None
    ) -> ProfilePoints:
        """Hold `parameters`, the same for all rows or a row of them for each, at `values`."""
        found = self.fittable.refit(self.best, parameters, values, starts=starts, search=search)
        return ProfilePoints.of(
            self.continued(found, parameters, values), parameters, self.best.nll
        )

    def continued(self, found: Minima, parameters: Array, values: Array) -> Minima:
        """These fits, each replaced by one that continues a rival, where that ends lower."""
        # A conditional fit lies no lower than the minimum that it continues.
        rows, rivals = np.nonzero(~(found.nll[:, None] < self.rivals.nll + self.best.tolerance))
        if len(rows):
            held = parameters if parameters.ndim == 1 else parameters[rows]
            starts = self.rivals.x[rivals]
            other = self.fittable.refit(self.best, held, values[rows], starts=starts, search=False)
            found = found.lowered(other, rows)
        return found


@dataclass(frozen=True, eq=False)
class Rival:
    """Another local minimum of the likelihood.

    Attributes
    ----------
    rise
        How far its −2 ln L lies above the best fit's.
    values
        Where it puts the parameters of interest.
    moved
        The parameters, of interest or not, that differ most from the best fit, with their values.
    """

    rise: float
    values: Mapping[str, float]
    moved: Mapping[str, float]

    @property
    def _wording(self) -> Wording:
        first = dict(list(self.values.items())[:_MOST_NAMED])
        return place_wording({**first, **self.moved})

    def __str__(self) -> str:
        return as_text(self._wording)


def pressures(
    best: Minimum, held: int, x: Array, gradient: Array, *, changed: bool = False
) -> Array:
    """How hard, in σ, each parameter presses on a bound in a fit that holds one other.

    With `changed`, only what it presses harder or less hard than at the best fit counts.
    """
    settings, sharpness = (
        best.settings,
        np.sqrt(np.abs(best.hessian.diagonal())).clip(NOT_ZERO**0.5),
    )
    gaps = np.where(gradient > 0, x - settings.lower, settings.upper - x)
    pressing = ~settings.fixed & (gaps < _ON_BOUND * np.minimum(1 / sharpness, best.sizes))
    pressing[held] = False
    pulls = np.minimum(np.abs(gradient - changed * best.gradient), np.abs(gradient)) / sharpness
    return np.where(pressing & (pulls > _FELT), pulls, 0.0)


def interval_notes(pieces: Iterable[Interval], rivals: Sequence[Rival]) -> list[str]:
    """What the stars mean, and which other minima there are."""
    bounds = dict.fromkeys(
        str(name) for piece in pieces for name in (piece.lower_bound, piece.upper_bound) if name
    )
    notes = [f"* This end is set by a bound of {listing(bounds)}."] if bounds else []
    for rival in rivals:
        height = f"{abs(rival.rise):.2f} {'lower' if rival.rise < 0 else 'higher'}"
        height = "equally low" if abs(rival.rise) < _PRINTS_AS_ZERO else height
        notes.append(f"Another minimum is {height} in -2 ln L, at {rival}.")
    return notes
