"""What the plots share. Sizes and colours come from the caller's matplotlib style."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import wraps
from typing import TYPE_CHECKING, Any, ParamSpec

import numpy as np

from profilecov.errors import InputError, checking_options, import_extra
from profilecov.report.labels import Label
from profilecov.results import headed, is_asimov

if TYPE_CHECKING:
    from matplotlib.axes import Axes

GREY = "#777777"
DASHES = ("-", "--", "-.", ":")
_Arguments = ParamSpec("_Arguments")


def setting(key: str) -> Any:
    """One of matplotlib's rcParams."""
    return import_extra("matplotlib", "plot").rcParams[key]


def ink() -> Any:
    """The colour of text, which is that of data too."""
    return setting("text.color")


def colour(index: int) -> Any:
    """A colour of the style's cycle."""
    cycle = setting("axes.prop_cycle").by_key().get("color", [ink()])
    return cycle[index % len(cycle)]


def tint(of: Any, strength: float) -> tuple[float, ...]:
    """An opaque blend of a colour with the background."""
    to_rgba = import_extra("matplotlib.colors", "plot").to_rgba
    *paper, opacity = to_rgba(setting("axes.facecolor"))
    paper = paper if opacity else [1.0, 1.0, 1.0]
    return tuple(strength * np.array(to_rgba(of)[:3]) + (1 - strength) * np.array(paper))


def line_width(factor: float) -> float:
    """A multiple of the style's width of lines."""
    return factor * setting("lines.linewidth")


def marker_size(factor: float) -> float:
    """A multiple of the style's size of markers."""
    return factor * setting("lines.markersize")


def em() -> float:
    """The style's font size, in inches."""
    return setting("font.size") / 72


def name_inches(labels: Sequence[Label]) -> float:
    """About how much room the longest of these tick labels takes."""
    # About half of the characters of a formula are markup.
    lengths = (len(text) / (2 if is_chosen and "$" in text else 1) for text, is_chosen in labels)
    return 0.52 * em() * max(lengths)


def inches_of(ax: Axes) -> tuple[float, float]:
    """The present width and height of the axes."""
    return ax.bbox.width / ax.figure.dpi, ax.bbox.height / ax.figure.dpi


def axes_for(ax: Axes | None, inches: tuple[float, float] | None = None) -> Axes:
    """The caller's axes, or those of a new pyplot figure, by default of the style's size."""
    if ax is None:
        pyplot = import_extra("matplotlib.pyplot", "plot")
        return pyplot.subplots(figsize=inches, layout="constrained")[1]
    if not isinstance(ax, import_extra("matplotlib.axes", "plot").Axes):
        raise InputError(f"ax must be one matplotlib Axes, or None, not {type(ax).__name__}.")
    return ax


def titled(plot: Callable[_Arguments, Axes]) -> Callable[_Arguments, Axes]:
    """A plot whose title says so if the result that it draws is from Asimov data."""

    @wraps(plot)
    def draw(*arguments: _Arguments.args, **options: _Arguments.kwargs) -> Axes:
        ax = plot(*arguments, **options)
        if results := list(filter(is_asimov, (*arguments, *options.values()))):
            ax.title.set_text(headed(ax.get_title(), results[0]))
        return ax

    return checking_options(draw)


def padded(values: Any, margin: float = 0.05) -> tuple[float, float]:
    """Limits that hold the finite values with a margin, which some styles would not leave."""
    finite = np.extract(np.isfinite(values), values)
    low, high = (finite.min(), finite.max()) if finite.size else (0.0, 0.0)
    room = margin * (high - low or abs(high) or 1.0)
    return low - room, high + room


def add_legend(
    ax: Axes, *twins: Axes, columns: int = 2, named: Sequence[tuple[Any, Label]] = ()
) -> None:
    """A legend for the axes and their twins, in room that is cleared for it above the data.

    It has as many of `columns` as fit. `named` adds artists whose labels come from the user.
    """
    handles = [handle for axes in (ax, *twins) for handle in axes.get_legend_handles_labels()[0]]
    entries = [*((handle, Label(str(handle.get_label()))) for handle in handles), *named]
    engine = ax.figure.get_layout_engine()
    # Laying out costs a pass over the whole figure, which is too much for each of many panels.
    is_settled = engine is not None and len(ax.figure.axes) <= 6
    if engine is not None and is_settled:
        engine.execute(ax.figure.figure)
    sizes = (setting("legend.fontsize"), "small")
    for count, size in [(count, size) for count in range(columns, 0, -1) for size in sizes]:
        legend = ax.legend(
            [handle for handle, _ in entries],
            ["-"] * len(entries),  # Some versions drop a label that starts with an underscore.
            loc="upper right",
            ncols=count,
            fontsize=size,
            edgecolor="none",
            framealpha=1,
            borderpad=0.4,
            borderaxespad=0.5 + _inward_ticks() / setting("font.size"),
            columnspacing=1.2,
        )
        for text, (_, label) in zip(legend.get_texts(), entries, strict=True):
            text.set(text=label.text, **label.properties)
        box = legend.get_window_extent()
        if box.x0 - ax.bbox.x0 > ax.bbox.x1 - box.x1:
            break
    legend.set_in_layout(False)
    share = min((1.0 if is_settled else 1.25) * (ax.bbox.y1 - box.y0) / ax.bbox.height + 0.01, 0.6)
    for axes in (ax, *twins):
        if axes is ax or not axes.get_shared_y_axes().joined(axes, ax):
            scale = axes.yaxis.get_transform()
            bottom, top = scale.transform(axes.get_ylim())
            axes.set_ylim(
                *scale.inverted().transform([bottom, bottom + (top - bottom) / (1 - share)])
            )


def _inward_ticks() -> float:
    """How many points a legend must keep from the frame to clear most of the ticks."""
    return 0.6 * setting("ytick.major.size") * (setting("ytick.direction") != "out")
