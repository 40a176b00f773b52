"""What a profile finds, as plain records, and how they are worded."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from profilecov.display import rounded
from profilecov.errors import listing

# Where the rise is the square of these, one quantity has its 68.3% and its 95% interval.
SIGMA_68, SIGMA_95 = 1.0, 1.959963984540054
RIVAL_WITHIN = 4.0
_MOST_NAMED = 3


@dataclass(frozen=True)
class Piece:
    """An unbroken stretch of an interval.

    Attributes
    ----------
    lower, upper
        Its ends. An end is infinite if the profile never rises far enough, and NaN if a fit failed.
    lower_bound, upper_bound
        The parameter whose bound sets that end, or None. It is the quantity itself where its own
        bound cuts the interval, and another one where that is pressed against its bound there.
    """

    lower: float
    upper: float
    lower_bound: str | None = None
    upper_bound: str | None = None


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


def piece_around(pieces: Sequence[Piece], value: float) -> Piece:
    """The piece that holds the best fit."""
    return next(piece for piece in pieces if not piece.upper < value)


def place_text(values: Mapping[str, float]) -> str:
    """Parameters with their values."""
    return ", ".join(f"{name} = {value:.4g}" for name, value in values.items())


def pieces_text(pieces: Iterable[Piece], error: float) -> str:
    """An interval in words, with a star on each end that a bound sets."""
    return " and ".join(
        f"{rounded(piece.lower, error)}{'*' * bool(piece.lower_bound)} to "
        f"{rounded(piece.upper, error)}{'*' * bool(piece.upper_bound)}"
        for piece in pieces
    )


def interval_notes(pieces: Iterable[Piece], rivals: Sequence[Rival]) -> list[str]:
    """What the stars mean, and which other minima there are."""
    bounds = dict.fromkeys(
        name for piece in pieces for name in (piece.lower_bound, piece.upper_bound) if name
    )
    notes = [f"* This end is set by a bound of {listing(bounds)}."] if bounds else []
    for rival in rivals:
        height = f"{abs(rival.rise):.2f} {'lower' if rival.rise < 0 else 'higher'}"
        height = "equally low" if abs(rival.rise) < 0.005 else height
        notes.append(f"Another minimum is {height} in -2 ln L, at {rival}.")
    return notes
