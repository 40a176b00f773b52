"""Fitted values with their intervals, one to a row."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from profilecov.arrays import Array
from profilecov.display import rounded
from profilecov.report.plots.labels import Label, Labels, labelled, name_ticks
from profilecov.report.plots.style import (
    GREY,
    add_legend,
    axes_for,
    em,
    ink,
    line_width,
    marker_size,
    padded,
)

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True, eq=False)
class Estimates:
    """Best-fit values with their 68% intervals.

    Attributes
    ----------
    names, values
        The quantities and their best fit.
    total, at_bound
        A row (low, high) for each, and whether a bound sets each of those ends.
    stat
        The intervals with the nuisance parameters frozen, if they are known.
    """

    names: Sequence[str]
    values: Array
    total: Array
    at_bound: Array
    stat: Array | None = None


def draw_factors(estimates: Estimates, labels: Labels = None, *, ax: Axes | None = None) -> Axes:
    """A point with its interval for each factor, around a line at 1, and the figures beside it."""
    names, rows = labelled(estimates.names, labels), np.arange(len(estimates.names))
    ax = axes_for(ax, (46 * em(), (7 + 2.2 * len(rows)) * em()))
    errors = np.abs(estimates.total - estimates.values[:, None])
    ax.vlines(1, -0.6, len(rows) - 0.4, GREY, "--", linewidth=line_width(0.6))
    ax.errorbar(estimates.values, rows, xerr=errors.T, fmt="o", color=ink(), ms=marker_size(0.8))
    ax.set(xlim=padded(np.append(estimates.total, 1.0), 0.08), ylim=(len(rows) - 0.4, -0.6))
    ax.set_xlabel("normalisation factor")
    ax.locator_params(axis="x", nbins=6)
    name_ticks(ax.yaxis, rows, names)
    ax.tick_params(axis="y", length=0)
    right = ax.secondary_yaxis("right")
    figures = map(_figures, estimates.values, errors, estimates.at_bound)
    name_ticks(right.yaxis, rows, list(figures))
    right.tick_params(length=0)
    if estimates.at_bound.any():
        ends, marked = estimates.total[estimates.at_bound], np.nonzero(estimates.at_bound)[0]
        ax.plot(
            ends, marked, "s", c=ink(), mfc="none", ms=marker_size(1.5), label="* set by a bound"
        )
        add_legend(ax)
    return ax


def _figures(value: float, errors: Array, at_bound: Array) -> Label:
    down, up = (
        rounded(error, errors.max(), digits=2) + "*" * bool(cut)
        for error, cut in zip(errors, at_bound, strict=True)
    )
    spread = f"± {up}" if up == down else f"+{up} −{down}"
    return Label(f"{rounded(value, errors.max(), digits=2)} {spread}")
