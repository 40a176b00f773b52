"""The profile likelihood of one quantity, beside the parabola and the surrogate."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from profilecov.arrays import Array
from profilecov.intervals import SIGMA_68, SIGMA_95, Interval
from profilecov.report.plots.labels import Labels, labelled
from profilecov.report.plots.style import (
    GREY,
    add_legend,
    axes_for,
    colour,
    ink,
    line_width,
    marker_size,
    padded,
    tint,
)

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True, eq=False)
class Curves:
    """All that a profile plot shows.

    Attributes
    ----------
    name, values
        The quantity, and the values that the curves are known at.
    exact, parabola, surrogate
        The rises of −2 ln L there, as far as they are known.
    pieces
        Those of the 68% and of the 95% interval.
    confirmed
        Rows that start with a value and MIGRAD's rise there, which is NaN if it failed.
    """

    name: str
    values: Array
    exact: Array
    pieces: Sequence[Sequence[Interval]]
    parabola: Array | None = None
    surrogate: Array | None = None
    confirmed: Array | None = None


def draw_curves(curves: Curves, labels: Labels = None, *, ax: Axes | None = None) -> Axes:
    """The curves as lines, the intervals as bars at their levels, and MIGRAD's fits as dots."""
    (label,) = labelled([curves.name], labels, 40)
    ax = axes_for(ax)
    lines = [
        (rises, name, style)
        for rises, name, style in (
            (curves.exact, "profile likelihood", {"color": ink()}),
            (curves.parabola, "analytic parabola", {"color": colour(0), "linestyle": "-."}),
            (curves.surrogate, "surrogate", {"color": colour(1), "linestyle": (0, (3, 3))}),
        )
        if rises is not None
    ]
    # A wall on one side would otherwise flatten the part that holds the intervals.
    lower_end = np.nan_to_num(curves.exact[[0, -1]], posinf=0.0).min()
    highest = max(np.nanmax(rises, initial=SIGMA_95**2) for rises, _, _ in lines)
    ceiling = min(highest, 2 * max(lower_end, SIGMA_95**2))
    shown = []
    for rises, name, style in lines:
        values, heights = _below(ceiling, curves.values, rises)
        ax.plot(values, heights, label=name, **style)
        shown += [*values[np.isfinite(heights)]]
    ends = [(piece.lower, piece.upper) for piece in curves.pieces[-1]]
    ax.set_xlim(padded(np.append(shown, ends)))
    floor = np.nanmin(curves.exact, initial=0.0)
    ax.set_ylim(floor - 0.02 * (ceiling - floor), 1.06 * ceiling)
    if curves.confirmed is not None:
        _draw_confirmations(ax, *curves.confirmed.T[:2])
    _draw_intervals(ax, curves)
    label.name_axis(ax.xaxis)
    ax.set_ylabel("−2 Δ ln L")
    ax.locator_params(axis="x", nbins=6)
    add_legend(ax, columns=3)
    return ax


def _below(ceiling: float, values: Array, rises: Array) -> tuple[Array, Array]:
    """A curve that stops where it passes `ceiling`."""
    rises = np.minimum(rises, 1e6 * ceiling)
    at = np.flatnonzero((rises[:-1] - ceiling) * (rises[1:] - ceiling) < 0)
    meetings = values[at] + np.diff(values)[at] * (ceiling - rises[at]) / np.diff(rises)[at]
    shown = np.where(rises > ceiling, np.nan, rises)
    return np.insert(values, at + 1, meetings), np.insert(shown, at + 1, ceiling)


def _draw_confirmations(ax: Axes, values: Array, rises: Array) -> None:
    found = np.isfinite(rises)
    if found.any():
        ax.plot(values[found], rises[found], "o", c=ink(), ms=marker_size(0.8), label="MIGRAD")
    if not found.all():
        ax.plot(values[~found], np.zeros((~found).sum()), "x", c=ink(), label="MIGRAD failed")


def _draw_intervals(ax: Axes, curves: Curves) -> None:
    view, walls, pressed = ax.get_xlim(), set(), []
    for pieces, sigma, share in zip(curves.pieces, (SIGMA_68, SIGMA_95), (68, 95), strict=True):
        height = sigma**2
        ends = np.array([(piece.lower, piece.upper, np.nan) for piece in pieces]).clip(*view)
        ax.axhline(height, color=GREY, linewidth=line_width(0.5), linestyle=":", zorder=1)
        ax.plot(
            ends.ravel()[:-1],
            np.full(ends.size - 1, height),
            color=GREY,
            zorder=1,
            label="interval" if share == 68 else None,
        )
        if np.isfinite(ends).any():
            widest = ends[np.argmax(np.nan_to_num(ends[:, 1] - ends[:, 0]))]
            ax.annotate(
                f"{share}%",
                (np.nanmean(widest), height),
                (0, 3),
                textcoords="offset points",
                color=GREY,
                fontsize="small",
                ha="center",
                usetex=False,
            )
        for piece in pieces:
            for end, bound in ((piece.lower, piece.lower_bound), (piece.upper, piece.upper_bound)):
                if bound == curves.name:
                    walls.add(end)
                elif bound:
                    pressed.append((end, height))
    for number, wall in enumerate(sorted(walls)):
        name = None if number else "bound"
        ax.axvline(wall, color=tint(GREY, 0.3), linewidth=line_width(3), zorder=0, label=name)
    if pressed:
        name = "set by another's bound"
        ax.plot(*np.transpose(pressed), "s", c=ink(), mfc="none", ms=marker_size(1.7), label=name)
