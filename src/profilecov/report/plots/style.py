"""What the plots share: their axes, colours, labels and legends."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from profilecov.errors import InputError, import_extra

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# From the palette of Okabe and Ito, which stays distinct under colour blindness.
BLUE, SKY, RED, GREEN = "#0072B2", "#56B4E9", "#D55E00", "#009E73"
GREY, PALE = "#666666", "#DDDDDD"

# A name is neither mathtext nor TeX, whatever it holds.
LITERAL: dict[str, Any] = {"parse_math": False, "usetex": False}
NAME_POINTS = 8
CURVE_INCHES = (5.4, 4.2)


def axes_for(ax: Axes | None, inches: tuple[float, float] = CURVE_INCHES) -> Axes:
    """The caller's axes, or those of a new pyplot figure."""
    if ax is None:
        pyplot = import_extra("matplotlib.pyplot", "plot")
        return pyplot.subplots(figsize=inches, layout="constrained")[1]
    if not isinstance(ax, import_extra("matplotlib.axes", "plot").Axes):
        raise InputError(f"ax must be one matplotlib Axes, or None, not {type(ax).__name__}.")
    return ax


def short_names(names: Sequence[str], most: int = 32) -> list[str]:
    """The names on one line each, cut to `most` characters where that keeps them distinct."""
    lines = [" ".join(name.split()) for name in names]

    def cut(head: int) -> list[str]:
        tail = most - 1 - head
        return [line if len(line) <= most else f"{line[:head]}…{line[-tail:]}" for line in lines]

    heads = sorted(range(1, most - 1), key=lambda head: abs(head - most // 2))
    labels = max(map(cut, heads), key=lambda labels: len(set(labels)))
    counts = Counter(labels)
    return [label if counts[label] == 1 else f"{label} #{n}" for n, label in enumerate(labels, 1)]


def name_inches(labels: Sequence[str]) -> float:
    """About how much room the longest of these tick labels takes."""
    return 0.62 * NAME_POINTS * max(map(len, labels)) / 72


def add_legend(ax: Axes, *twins: Axes, columns: int = 2) -> None:
    """A legend for the axes and their twins, in room that is cleared for it above the data."""
    handles = [handle for axes in (ax, *twins) for handle in axes.get_legend_handles_labels()[0]]
    legend = ax.legend(
        handles=handles,
        loc="upper center",
        ncols=columns,
        fontsize=9,
        edgecolor="none",
        framealpha=1,
        columnspacing=1.2,
    )
    # The factor allows for a layout engine that has yet to shrink the axes.
    share = min(1.3 * legend.get_window_extent().height / ax.bbox.height + 0.02, 0.5)
    for axes in (ax, *twins):
        if axes is ax or not axes.get_shared_y_axes().joined(axes, ax):
            scale = axes.yaxis.get_transform()
            bottom, top = scale.transform(axes.get_ylim())
            axes.set_ylim(
                *scale.inverted().transform([bottom, bottom + (top - bottom) / (1 - share)])
            )
