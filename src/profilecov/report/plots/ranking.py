"""The nuisance parameters that matter most: their impacts, with their pulls on top."""

from __future__ import annotations

from numbers import Integral
from typing import TYPE_CHECKING

import numpy as np

from profilecov.errors import InputError
from profilecov.gaussian.joint import JointCovariance
from profilecov.gaussian.ranking import Ranking
from profilecov.report.plots.style import (
    BLUE,
    GREY,
    LITERAL,
    NAME_POINTS,
    SKY,
    add_legend,
    axes_for,
    short_names,
)

if TYPE_CHECKING:
    from matplotlib.axes import Axes

DEFAULT_TOP = 15


def ranking(
    result: JointCovariance | Ranking,
    poi: str | None = None,
    top: int = DEFAULT_TOP,
    *,
    ax: Axes | None = None,
) -> Axes:
    """The `top` nuisance parameters by impact on `poi`, by default the first B.

    Impacts are bars on `ax`. Pulls ± κ are points on a twin of it, whose scale is at the top.
    """
    ranked = result.ranking() if isinstance(result, JointCovariance) else result
    if not isinstance(ranked, Ranking):
        raise InputError(
            f"A ranking is drawn from a JointCovariance or its .ranking(), not from "
            f"{type(result).__name__}. Of a run() or crosscheck(), pass .joint."
        )
    if not isinstance(top, Integral) or top < 1:
        raise InputError(f"top counts the parameters to show. Give 1 or more, not {top!r}.")
    if not ranked.names:
        raise InputError("There are no nuisance parameters to rank. Draw correlation() instead.")
    measured = ranked.measured.names
    poi = measured[0] if poi is None else poi
    shown, row = ranked.order(poi)[:top], measured.index(poi)
    ax = axes_for(ax, ranking_inches(len(shown)))

    rows = np.arange(len(shown))
    after, before = ranked.impacts[row, shown], ranked.prefit_impacts[row, shown]
    pulls, kappas = ranked.pulls[shown], ranked.kappas[shown]
    free = np.isnan(pulls)
    ax.barh(rows, after, 0.7, color=SKY, label="post-fit impact")
    if not free.all():
        ax.barh(rows[~free], before[~free], 0.7, fill=False, edgecolor=BLUE, label="pre-fit impact")
    reach = 1.1 * np.nanmax(np.abs([after, before])) or 1.0
    ax.set(xlim=(-reach, reach), ylim=(len(rows) - 0.4, -0.6))
    labels = short_names([ranked.names[index] for index in shown], 38)
    ax.set_yticks(rows, labels, fontsize=NAME_POINTS, **LITERAL)
    ax.set_xlabel(f"shift of {short_names(measured, 24)[row]} for +1σ", **LITERAL)
    ax.locator_params(axis="x", nbins=5, symmetric=True)
    for index in rows[free]:
        side = -1 if after[index] > 0 else 1
        ax.text(
            0.03 * side * reach,
            index,
            "unconstrained",
            color=GREY,
            fontsize=NAME_POINTS,
            ha="left" if side > 0 else "right",
            va="center",
        )

    twin = ax.twiny()
    twin.vlines((-1, 0, 1), -0.6, len(rows) - 0.4, color=GREY, linewidth=0.7, linestyle=":")
    twin.errorbar(pulls, rows, xerr=kappas, fmt="ko", markersize=4, label="pull ± κ")
    reach = 1.1 * np.max((np.abs(pulls) + kappas)[~free], initial=2.0)
    twin.set(xlim=(-reach, reach), xlabel="pull, in prior widths")
    add_legend(ax, twin, columns=3)
    return ax


def ranking_inches(rows: int) -> tuple[float, float]:
    """The size of a figure that suits a ranking of this many parameters."""
    return 7.4, 1.8 + 0.23 * rows
