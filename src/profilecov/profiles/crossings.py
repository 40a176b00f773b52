"""Newton's method safeguarded by bisection: where a rise q reaches a level, along many lines.

It solves √q(t) = √level, which is nearly straight in t. A step that would leave the bracket halves
it instead, as in Press et al., Numerical Recipes, section 9.4.
"""

from collections.abc import Callable

import numpy as np

from profilecov.arrays import EPSILON, Array

# Given some of the lines and a position on each, the rises there and their slopes along the lines.
Probe = Callable[[Array, Array], tuple[Array, Array]]

# Enough to halve a bracket until nothing of it is left.
_MOST_STEPS = 100
# A last Newton step is added to this, which leaves an error of about its square.
_CLOSE = 1e-3
# A rise that passes the level within this share of the distance jumps there.
_NARROW = 1e-6
# In σ. A profile that is still low this far out has levelled off.
FARTHEST = 1e4
# As a share of the distance, ten times the step that a root which is straight would leave.
_SHORT_STEP = 1e-2


def find_crossings(
    probe: Probe,
    levels: Array,
    starts: Array,
    inside: Array,
    outside: Array,
    rooms: Array,
    *,
    zeros: Array | None = None,
    farthest: float = FARTHEST,
) -> tuple[Array, Array]:
    """Newton's method on the root of the rise, which is nearly straight, kept within brackets.

    Parameters
    ----------
    probe
        Called once a step, with the lines that are not done. Positions are in units of about σ.
    levels, starts
        For each line, the rise that is wanted and the first position to try.
    inside, outside
        Positions at which the rise is below and above the level. `outside` may be infinite. A
        negative `inside` is only a limit to the search.
    rooms
        Where each line meets a bound.
    zeros
        Where the quantity itself is zero. Near there it can matter on a much finer scale.
    farthest
        How far to follow a line that has no bound.

    Returns
    -------
    positions, cut
        A position is infinite if the level is never reached, and NaN if it was not found. `cut`
        marks those where the bound came first.
    """
    at = np.minimum(starts, rooms).astype(float)
    inside, outside = inside.astype(float), outside.astype(float)
    positions, cut = np.full(len(at), np.nan), np.zeros(len(at), dtype=bool)
    sure_inside, sure_outside = inside >= 0, np.ones(len(at), dtype=bool)
    rows, spans = np.arange(len(at)), np.where(np.isinf(outside), 1.0, outside - inside).clip(1)
    for step in range(_MOST_STEPS):
        if not len(rows):
            break
        here, level, room = at[rows], levels[rows], rooms[rows]
        rises, slopes = probe(rows, here)
        below = rises < level
        inside[rows[below]], outside[rows[~below]] = here[below], here[~below]
        sure_inside[rows[below]] = True
        sure_outside[rows[~below]] = ~np.isnan(rises[~below])
        low, high = inside[rows], outside[rows]
        with np.errstate(all="ignore"):
            roots = np.sqrt(rises.clip(0))
            miss = np.sqrt(level) - roots
            # Beside a bound that the fit presses against, it is the rise itself that is straight.
            by_root, by_rise = here + 2 * roots * miss / slopes, here + (level - rises) / slopes
        ceiling = np.minimum(high, np.maximum(4 * np.abs(here) + 1, np.abs(here) ** 1.5))
        following = np.where(np.isfinite(high), (low + high) / 2, ceiling)
        # Newton's steps can creep at a kink, so now and then the bracket is halved regardless.
        if step % 6 < 5:
            for trial in (by_rise, by_root):
                following = np.where((low < trial) & (trial < ceiling), trial, following)

        found = np.abs(miss) < _CLOSE * np.sqrt(level)
        # Where the rise is nearly flat, that last step would be a leap.
        is_short = np.abs(by_root - here) < _SHORT_STEP * np.maximum(spans[rows], np.abs(here))
        polished = np.where(is_short, by_root.clip(low, high), here)
        stopped = below & (here >= room)
        distance = np.abs(low) if zeros is None else np.minimum(low, np.abs(low - zeros[rows]))
        narrow = high - low < _NARROW * distance + 5 * EPSILON * (1 + np.abs(low))
        jump = narrow & sure_inside[rows] & sure_outside[rows]
        endless = below & (here > farthest) & np.isinf(room)
        positions[rows] = np.select(
            [stopped, found, jump, endless], [room, np.minimum(polished, room), low, np.inf], np.nan
        )
        cut[rows], at[rows] = stopped, np.minimum(following, room)
        rows = rows[~(stopped | found | narrow | endless)]
    return positions, cut


def room_within(bounds: Array, origins: Array, directions: Array) -> Array:
    """How many times each direction can be added to its origin before a bound is met."""
    gaps = np.where(directions > 0, bounds[:, 1], bounds[:, 0]) - origins
    rooms = np.divide(gaps, directions, out=np.full(gaps.shape, np.inf), where=directions != 0)
    return rooms.min(axis=1).clip(0)
