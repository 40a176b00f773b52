"""What a profile finds besides its intervals: other minima, and bounds that hold a fit back."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from profilecov.arrays import Array
from profilecov.errors import listing
from profilecov.fitting.minimum import Minimum
from profilecov.intervals import Interval

RIVAL_WITHIN = 4.0
_MOST_NAMED = 3
# In σ, the least pull on a bound that counts. Without it a result would change by as little.
_FELT = 0.02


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

    def __str__(self) -> str:
        first = dict(list(self.values.items())[:_MOST_NAMED])
        return place_text({**first, **self.moved})


def pressures(
    best: Minimum, held: int, x: Array, gradient: Array, *, changed: bool = False
) -> Array:
    """How hard, in σ, each parameter presses on a bound in a fit that holds one other.

    With `changed`, only what it presses harder or less hard than at the best fit counts.
    """
    settings, sharpness = best.settings, np.sqrt(np.abs(best.hessian.diagonal())).clip(1e-150)
    gaps = np.where(gradient > 0, x - settings.lower, settings.upper - x)
    pressing = ~settings.fixed & (gaps < 1e-6 * np.minimum(1 / sharpness, best.sizes))
    pressing[held] = False
    pulls = np.minimum(np.abs(gradient - changed * best.gradient), np.abs(gradient)) / sharpness
    return np.where(pressing & (pulls > _FELT), pulls, 0.0)


def place_text(values: Mapping[str, float]) -> str:
    """Parameters with their values."""
    return ", ".join(f"{name} = {value:.4g}" for name, value in values.items())


def interval_notes(pieces: Iterable[Interval], rivals: Sequence[Rival]) -> list[str]:
    """What the stars mean, and which other minima there are."""
    bounds = dict.fromkeys(
        str(name) for piece in pieces for name in (piece.lower_bound, piece.upper_bound) if name
    )
    notes = [f"* This end is set by a bound of {listing(bounds)}."] if bounds else []
    for rival in rivals:
        height = f"{abs(rival.rise):.2f} {'lower' if rival.rise < 0 else 'higher'}"
        height = "equally low" if abs(rival.rise) < 0.005 else height
        notes.append(f"Another minimum is {height} in -2 ln L, at {rival}.")
    return notes
