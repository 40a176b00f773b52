"""The nuisance parameters that matter most: their impacts, with their pulls on top."""

from __future__ import annotations

from numbers import Integral
from typing import TYPE_CHECKING

import numpy as np

from profilecov.arrays import Array
from profilecov.covariances.ranking import Ranking
from profilecov.errors import InputError
from profilecov.profiles.impacts import Impacts
from profilecov.report.labels import Label, Labels, labelled, name_ticks
from profilecov.report.style import (
    GREY,
    add_legend,
    axes_for,
    colour,
    em,
    ink,
    line_width,
    marker_size,
    tint,
)

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# As many rows as stay legible in one column of a paper.
DEFAULT_TOP = 15


def draw_ranking(
    ranked: Ranking | Impacts,
    poi: str | None = None,
    top: int = DEFAULT_TOP,
    labels: Labels = None,
    *,
    ax: Axes | None = None,
) -> Axes:
    """Impacts as bars on `ax`, and pulls ± κ as points on a twin with its scale at the top."""
    if not isinstance(top, Integral) or top < 1:
        raise InputError(f"top counts the parameters to show. Give 1 or more, not {top!r}.")
    if not ranked.names:
        raise InputError("There are no nuisance parameters to rank. Draw correlation() instead.")
    measured = ranked.pois if isinstance(ranked, Impacts) else ranked.measured.names
    poi = measured[0] if poi is None else poi
    shown = ranked.order(poi)[:top]
    moves, stopped = _moves(ranked, measured.index(poi), shown)
    names = labelled([ranked.names[index] for index in shown], labels, 38)
    (quantity,) = labelled([poi], labels, 24)
    ax = axes_for(ax, ranking_inches(len(shown)))

    rows, free = np.arange(len(shown)), np.isnan(ranked.pulls[shown])
    _draw_bars(ax, moves)
    reach = 1.1 * np.nanmax(np.abs(moves), initial=0.0) or 1.0
    ax.set(xlim=(-reach, reach), ylim=(len(rows) - 0.4, -0.6))
    starred = [
        name.within("{}*" if cut else "{}") for name, cut in zip(names, stopped, strict=True)
    ]
    name_ticks(ax.yaxis, rows, starred)
    ax.tick_params(axis="y", length=0)
    method = "by refits" if isinstance(ranked, Impacts) else "linear estimate"
    quantity.within(f"shift of {{}} ({method})").name_axis(ax.xaxis)
    ax.locator_params(axis="x", nbins=5, symmetric=True)
    failed = np.isnan(moves[:2]).any(axis=0) | np.isnan(moves[2:]).any(axis=0) & ~free
    for row in rows[free | failed]:
        note = "a refit failed" if failed[row] else "unconstrained"
        ax.text(0.02 * reach, row, note, color=ink(), fontsize="x-small", va="center")
    notes = [(ax.plot([], [], " ")[0], Label("* stops at a bound"))] if stopped.any() else []

    twin = ax.twiny()
    pulls, kappas = ranked.pulls[shown], ranked.kappas[shown]
    twin.vlines((-1, 0, 1), -0.6, len(rows) - 0.4, GREY, ":", linewidth=line_width(0.5))
    twin.errorbar(
        pulls,
        rows,
        xerr=kappas,
        fmt="o",
        color=ink(),
        markersize=marker_size(0.7),
        linewidth=line_width(0.8),
        label="pull ± κ",
    )
    reach = 1.1 * np.max((np.abs(pulls) + kappas)[~free], initial=2.0)
    twin.set(xlim=(-reach, reach), xlabel="pull, in prior widths")
    twin.grid(False)
    add_legend(ax, twin, columns=3, named=notes)
    return ax


def _moves(ranked: Ranking | Impacts, poi: int, shown: Array) -> tuple[Array, Array]:
    """Rows for up and down, then any pre-fit ones; and which parameters stopped at a bound."""
    kinds = [ranked.up, ranked.down, ranked.prefit_up, ranked.prefit_down]
    moves = np.array([kind for kind in kinds if kind is not None])
    if isinstance(ranked, Impacts):
        stopped = np.isin(ranked.names, ranked.stopped)
    else:
        stopped = np.abs(ranked.room).min(axis=1) < np.fmax(1, 1 / ranked.kappas)
    return moves[:, shown, poi], stopped[shown]


def _draw_bars(ax: Axes, moves: Array) -> None:
    # Where up and down go the same way they share the row, so that neither hides the other.
    shared = (moves[::2, None] * moves[None, 1::2] > 0).any(axis=(0, 1))
    heights = np.where(shared, 0.36, 0.72)
    for kind, widths in enumerate(moves):
        is_prefit, is_down = divmod(kind, 2)
        middles = np.arange(len(widths)) + shared * (0.18 if is_down else -0.18)
        if (known := np.isfinite(widths)).any():
            ax.barh(
                middles[known],
                widths[known],
                heights[known],
                facecolor="none" if is_prefit else tint(colour(is_down), 0.6),
                edgecolor=colour(is_down) if is_prefit else "none",
                linewidth=line_width(0.7),
                label=f"{'pre' if is_prefit else 'post'}-fit {'−' if is_down else '+'}1σ",
            )


def ranking_inches(rows: int) -> tuple[float, float]:
    """The size of a figure that suits a ranking of this many parameters."""
    return 53 * em(), (14 + 1.7 * rows) * em()
