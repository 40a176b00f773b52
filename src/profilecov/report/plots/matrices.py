"""Matrices as coloured cells: the correlations, and what regularising did to each entry."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from profilecov.errors import InputError, import_extra
from profilecov.gaussian.arrays import Array
from profilecov.gaussian.covariance import Covariance
from profilecov.report.plots.style import (
    GREY,
    LITERAL,
    NAME_POINTS,
    axes_for,
    name_inches,
    short_names,
)
from profilecov.stability.arguments import Subject, covariance_of

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_LABEL_INCHES = 1.4 * NAME_POINTS / 72
_NUMBER_INCHES = 0.37
_COLOUR_BAR_INCHES = 0.5


def correlation(cov: Subject, *, ax: Axes | None = None) -> Axes:
    """The correlation matrix. Of a `JointCovariance` it is the profiled one; or pass `.full`."""
    covariance = covariance_of(cov)
    ax = axes_for(ax, matrix_inches(covariance.names))
    _draw_matrix(ax, covariance.correlation, covariance.names, centre=0.0, reach=1.0, digits=2)
    ax.set_title("Correlation")
    return ax


def ratio(cov: Covariance, *, ax: Axes | None = None) -> Axes:
    """Each entry of a regularised covariance over the original's; grey where that is zero."""
    report = covariance_of(cov).regularization
    if report is None:
        raise InputError("This covariance was not regularised. Pass the result of .regularize().")
    ratios = np.where(report.regularized == report.original, 1.0, np.nan)
    np.divide(report.regularized, report.original, out=ratios, where=report.original != 0)
    # An entry near zero can have any ratio, so the few largest do not set the colour scale.
    typical = float(np.nanpercentile(np.abs(ratios - 1), 90))
    reach = max(report.max_variance_change, typical) or 0.01
    ax = axes_for(ax, matrix_inches(cov.names))
    _draw_matrix(ax, ratios, cov.names, centre=1.0, reach=reach, digits=3)
    ax.set_title("Regularised / original" + ("" if report.modes_raised else " (unchanged)"))
    return ax


def matrix_inches(names: Sequence[str]) -> tuple[float, float]:
    """The size of a figure that suits a matrix with these names."""
    side = min(max(0.42 * len(names), 3.0), 6.5) + name_inches(short_names(names))
    return side + 1.2, side + 0.6


def _draw_matrix(
    ax: Axes, matrix: Array, names: Sequence[str], *, centre: float, reach: float, digits: int
) -> None:
    colours = import_extra("matplotlib", "plot").colormaps["RdBu_r"].with_extremes(bad=GREY)
    cell_inches = _label_rows(ax, names)
    image = ax.imshow(
        matrix,
        cmap=colours,
        vmin=centre - reach,
        vmax=centre + reach,
        origin="upper",
        interpolation="nearest" if cell_inches > 0.01 else "antialiased",
    )
    clipped = np.nanmax(np.abs(matrix - centre)) > 1.001 * reach
    bar = ax.figure.colorbar(
        image, cax=ax.inset_axes((1.03, 0, 0.04, 1)), extend="both" if clipped else "neither"
    )
    bar.ax.ticklabel_format(useOffset=False)
    bar.ax.tick_params(labelsize=NAME_POINTS)
    ax.grid(False)
    if cell_inches < _NUMBER_INCHES:
        return
    for (row, column), entry in np.ndenumerate(matrix):
        if np.isfinite(entry):
            text = f"{round(entry, digits) + 0.0:.{digits}f}"
            ax.text(
                column,
                row,
                text if len(text) <= 5 else f"{entry:.2g}",
                color="white" if abs(entry - centre) > 0.6 * reach else "black",
                fontsize=NAME_POINTS,
                ha="center",
                va="center",
            )


def _label_rows(ax: Axes, names: Sequence[str]) -> float:
    """Name as many rows and columns as there is room for. Returns a cell's size in inches."""
    labels = short_names(names)
    width, height = np.divide(ax.bbox.size, ax.figure.dpi)
    room = min(width - _COLOUR_BAR_INCHES, height)
    # Until the layout engine runs, the axes have default margins, which hold part of the names.
    side = max(min(room, 1.15 * room - name_inches(labels)), 0.3 * min(width, height))
    step = math.ceil(len(names) * _LABEL_INCHES / side)
    rows = range(0, len(names), step)
    ax.set_xticks(rows, labels[::step], rotation=90, fontsize=NAME_POINTS, **LITERAL)
    ax.set_yticks(rows, labels[::step], fontsize=NAME_POINTS, **LITERAL)
    ax.minorticks_off()
    if step > 1:
        ax.set_xlabel(f"{len(names)} quantities, of which one in {step} is named")
    return side / len(names)
