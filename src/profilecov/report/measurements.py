"""Fitted values: one to a row, as a spectrum against predictions, and with errors by source."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from profilecov.arrays import Array
from profilecov.covariances.breakdown import STAT, Breakdown
from profilecov.display import rounded
from profilecov.errors import InputError
from profilecov.formats.presentation import Presentation
from profilecov.report.labels import Label, Labels, chosen, labelled, name_ticks
from profilecov.report.style import (
    DASHES,
    GREY,
    add_legend,
    axes_for,
    colour,
    em,
    inches_of,
    ink,
    line_width,
    marker_size,
    name_inches,
    padded,
    setting,
    tint,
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


class _BinAxis:
    """Where each quantity lies along the horizontal axis: in its bin, or else above its name."""

    def __init__(self, names: Sequence[str], presentation: Presentation) -> None:
        self.title, edges = chosen(presentation.observable_title), presentation.bins(names)
        self.ticks: list[Label] | None = None
        if edges is None:
            self.ticks = labelled(names, presentation, 24)
        elif np.any(edges[1:, 0] < edges[:-1, 1]):
            # The bins of several slices would lie on top of each other.
            ranges = {n: f"{a:g} to {b:g}" for n, (a, b) in zip(names, edges, strict=True)}
            self.ticks = labelled(names, {**ranges, **presentation.labels})
        if edges is None or self.ticks is not None:
            edges = np.arange(len(names))[:, None] + np.array([-0.5, 0.5])
        self.open_ends = np.isinf(edges[0, 0]), np.isinf(edges[-1, 1])
        widths = np.diff(edges).ravel()
        width = widths[np.isfinite(widths)].max(initial=0.0) or 1.0
        self.edges = np.where(np.isinf(edges), edges[:, ::-1] + [-width, width], edges)

    def steps(self, heights: Array) -> tuple[Array, Array]:
        """A line that is level across each bin, and broken where bins do not touch."""
        gaps = 2 * np.flatnonzero(self.edges[1:, 0] != self.edges[:-1, 1]) + 2
        along, up = self.edges.ravel(), np.repeat(heights, 2)
        return np.insert(along, gaps, np.nan), np.insert(up, gaps, np.nan)

    def shade(self, ax: Axes, ends: Array, **style: Any) -> None:
        """A box in each bin between the two ends."""
        along, low = self.steps(ends[:, 0])
        ax.fill_between(along, low, self.steps(ends[:, 1])[1], linewidth=0, **style)

    def describe(self, ax: Axes) -> None:
        """Set the limits, the title and the ticks."""
        low, high = self.edges[0, 0], self.edges[-1, 1]
        ax.set_xlim(low, high)
        self.title.name_axis(ax.xaxis)
        if self.ticks is not None:
            room = inches_of(ax)[0] / len(self.ticks)
            step = math.ceil(1.3 * em() / room)
            rotation = 0 if name_inches(self.ticks) < 0.85 * room else 90
            name_ticks(
                ax.xaxis, range(0, len(self.ticks), step), self.ticks[::step], rotation=rotation
            )
        elif any(self.open_ends):
            # An open bin has no scale, so its far end is named for what it is.
            first = self.edges[0, 1] if self.open_ends[0] else low
            last = self.edges[-1, 0] if self.open_ends[1] else high
            ticks = {tick: f"{tick:g}" for tick in ax.get_xticks() if first <= tick <= last}
            far = zip((low, high), ("−∞", "∞"), self.open_ends, strict=True)
            ticks |= {end: text for end, text, is_open in far if is_open}
            ax.set_xticks(list(ticks), list(ticks.values()))
            ax.set_xlim(low, high)


def draw_measurement(
    estimates: Estimates,
    predictions: Mapping[str, tuple[Array, Array | None]],
    presentation: Presentation,
    *,
    ratio: bool,
    log: bool,
    ax: Axes | None = None,
) -> Axes:
    """The scaled values with their errors, over each prediction's values and errors."""
    axis, factors = _BinAxis(estimates.names, presentation), presentation.factors(estimates.names)
    title = chosen(presentation.quantity_title or "measured value")
    names = [chosen(name) for name in predictions]
    if log and not np.any(estimates.values > 0):
        raise InputError("No value is positive, so they cannot be drawn with log=True.")
    ax = axes_for(ax)

    def draw(panel: Axes, by: Array) -> list[Any]:
        """Everything multiplied by `by`. Returns the predictions' lines."""
        lines, scale = [], factors * by
        values, total = estimates.values * scale, estimates.total * scale[:, None]
        heights = [total.ravel()]
        bars = np.abs(np.sort(total) - values[:, None]).T
        style = {"fmt": "o", "color": ink(), "ms": marker_size(0.75 if len(by) <= 40 else 0.35)}
        middles = axis.edges.mean(axis=1)
        name = "data" if estimates.stat is None else "data, total error"
        panel.errorbar(middles, values, bars, lw=line_width(0.8), zorder=3, label=name, **style)
        if estimates.stat is not None:
            stat = estimates.stat * scale[:, None]
            heights.append(stat.ravel())
            widths, name = 0.3 * np.diff(axis.edges).ravel(), "statistical error"
            box: dict[str, Any] = {"color": tint(GREY, 0.6), "lw": 0, "zorder": 1.5, "label": name}
            panel.bar(middles, stat[:, 1] - stat[:, 0], widths, stat[:, 0], **box)
        if estimates.at_bound.any():
            rows = np.nonzero(estimates.at_bound)[0]
            ends = total[estimates.at_bound]
            panel.plot(middles[rows], ends, "s", c=ink(), mfc="none", label="set by a bound")
        for index, (predicted, errors) in enumerate(predictions.values()):
            dashes = DASHES[index % len(DASHES)]
            lines += panel.plot(*axis.steps(predicted * by), color=colour(index), linestyle=dashes)
            heights.append(predicted * by)
            if errors is not None:
                band = (predicted[:, None] + errors[:, None] * [-1, 1]) * by[:, None]
                heights.append(band.ravel())
                axis.shade(panel, band, color=colour(index), alpha=0.2)
        shown = np.concatenate([values, *heights])
        if log and panel is ax:
            panel.set(yscale="log", ylim=np.exp(padded(np.log(shown[shown > 0]), 0.08)))
        else:
            panel.set_ylim(padded(shown, 0.08))
        return lines

    lines, lowest = draw(ax, np.ones(len(factors))), ax
    title.name_axis(ax.yaxis)
    if ratio and predictions:
        lowest, (first, _) = _panel_below(ax), next(iter(predictions.values()))
        draw(lowest, np.divide(1, first, out=np.full(len(first), np.nan), where=first != 0))
        lowest.set_ylabel(f"ratio to\n{names[0].text}", fontsize="medium", loc="center")
        lowest.locator_params(axis="y", nbins=4)
    axis.describe(lowest)
    add_legend(ax, named=list(zip(lines, names, strict=True)))
    return ax


def _panel_below(ax: Axes) -> Axes:
    """New axes in the lowest part of the room that `ax` had."""
    if (place := ax.get_subplotspec()) is not None:
        grid = place.subgridspec(2, 1, height_ratios=(5, 2), hspace=0.05)
        ax.set_subplotspec(grid[0])
        panel = ax.figure.add_subplot(grid[1], sharex=ax)
    else:
        left, bottom, width, height = ax.get_position().bounds
        ax.set_position((left, bottom + 0.3 * height, width, 0.7 * height))
        panel = ax.figure.add_axes((left, bottom, width, 0.27 * height), sharex=ax)
    ax.tick_params(labelbottom=False)
    return panel


def draw_breakdown(
    split: Breakdown,
    presentation: Presentation,
    *,
    relative: bool | None,
    top: int,
    ax: Axes | None = None,
) -> Axes:
    """The total, the statistical error and the `top` largest groups, as steps over the bins."""
    names, totals, errors = split.total.names, split.total.errors, split.errors
    sizes = np.zeros(len(names)) if split.total.values is None else np.abs(split.total.values)
    if relative is None:
        relative = bool(np.all(sizes > totals))
    if relative and not sizes.all():
        raise InputError(
            f"'{names[sizes.argmin()]}' has no value other than zero, so it has no relative error. "
            "Pass relative=False."
        )
    scale = 100 / sizes if relative else presentation.factors(names)
    groups = [name for name in errors if name != split.remainder and name not in split.in_stat]
    groups.sort(key=lambda name: -np.max(errors[name] / np.where(totals > 0, totals, 1.0)))
    shown, rest = (groups, []) if len(groups) <= top + 1 else (groups[:top], groups[top:])
    axis, texts = (
        _BinAxis(names, presentation),
        labelled([*shown, *split.in_stat], presentation, 28),
    )
    units = ("\\%" if setting("text.usetex") else "%") if relative else presentation.units
    title = chosen("relative " * relative + "uncertainty" + f" [{units}]" * bool(units))
    ax = axes_for(ax)

    ax.plot(*axis.steps(scale * totals), color=ink(), linewidth=line_width(1.3), label="total")
    stat = np.column_stack([np.zeros(len(names)), scale * errors[split.remainder]])
    label = "statistical" if split.remainder == STAT else split.remainder
    axis.shade(ax, stat, color=tint(GREY, 0.3), zorder=0.4, label=label)
    lines = [
        ax.plot(*axis.steps(scale * errors[name]), c=colour(index), ls=DASHES[index % 3])[0]
        for index, name in enumerate(shown)
    ]
    named = list(zip(lines, texts, strict=False))
    if rest:
        together = scale * np.linalg.norm([errors[name] for name in rest], axis=0)
        (line,) = ax.plot(*axis.steps(together), color=GREY, linestyle=":")
        named.append((line, Label(f"{len(rest)} more")))
    named += [(ax.plot([], [], " ")[0], text.within("{}: in stat")) for text in texts[len(shown) :]]
    ax.set_ylim(0, 1.05 * np.max(scale * totals) or 1.0)
    title.name_axis(ax.yaxis)
    axis.describe(ax)
    add_legend(ax, columns=3, named=named)
    return ax
