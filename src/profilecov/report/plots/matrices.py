"""Matrices as coloured cells: the correlations, and what regularising did to each entry."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from profilecov.arrays import Array
from profilecov.errors import InputError, import_extra
from profilecov.gaussian.covariance import Covariance
from profilecov.report.plots.labels import Label, Labels, labelled, name_ticks
from profilecov.report.plots.style import GREY, axes_for, em, inches_of, name_inches, titled
from profilecov.stability.arguments import Subject, covariance_of

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# In units of the font size: the room for a row's name, a cell's number and the colour bar.
_LABEL_EMS, _NUMBER_EMS, _COLOUR_BAR_EMS = 1.15, 2.7, 3.6


@titled
def correlation(cov: Subject, *, labels: Labels = None, ax: Axes | None = None) -> Axes:
    """The correlation matrix. Of a `JointCovariance` it is the profiled one; or pass `.full`."""
    covariance = covariance_of(cov)
    names = labelled(covariance.names, labels)
    ax = axes_for(ax, matrix_inches(names))
    _draw_matrix(ax, covariance.correlation, names, centre=0.0, reach=1.0, digits=2)
    ax.set_title("Correlation", fontsize="large")
    return ax


@titled
def ratio(cov: Covariance, *, labels: Labels = None, ax: Axes | None = None) -> Axes:
    """Each entry of a regularised covariance over the original's; grey where that is zero."""
    report = covariance_of(cov).regularization
    if report is None:
        raise InputError("This covariance was not regularised. Pass the result of .regularize().")
    ratios = np.where(report.regularized == report.original, 1.0, np.nan)
    np.divide(report.regularized, report.original, out=ratios, where=report.original != 0)
    # An entry near zero can have any ratio, so the few largest do not set the colour scale.
    typical = float(np.nanpercentile(np.abs(ratios - 1), 90))
    reach = max(report.max_variance_change, typical) or 0.01
    names = labelled(cov.names, labels)
    ax = axes_for(ax, matrix_inches(names))
    _draw_matrix(ax, ratios, names, centre=1.0, reach=reach, digits=3)
    ax.set_title(
        "Regularised / original" + ("" if report.modes_raised else " (unchanged)"), fontsize="large"
    )
    return ax


def matrix_inches(names: Sequence[Label]) -> tuple[float, float]:
    """The size of a figure that suits a matrix with these names."""
    side = min(max(3.1 * len(names), 22), 47) * em() + name_inches(names)
    return side + 8.6 * em(), side + 4.3 * em()


def _draw_matrix(
    ax: Axes, matrix: Array, names: Sequence[Label], *, centre: float, reach: float, digits: int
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
    bar.ax.tick_params(labelsize="small", which="both", direction="out", length=3)
    bar.ax.minorticks_off()
    ax.grid(False)
    if cell_inches < _NUMBER_EMS * em():
        return
    for (row, column), entry in np.ndenumerate(matrix):
        if np.isfinite(entry):
            text = f"{round(entry, digits) + 0.0:.{digits}f}"
            ax.text(
                column,
                row,
                text if len(text) <= 5 else f"{entry:.2g}",
                color="white" if abs(entry - centre) > 0.6 * reach else "black",
                fontsize="small",
                ha="center",
                va="center",
            )


def _label_rows(ax: Axes, names: Sequence[Label]) -> float:
    """Name as many rows and columns as there is room for. Returns a cell's size in inches."""
    width, height = inches_of(ax)
    room = min(width - _COLOUR_BAR_EMS * em(), height)
    # Until the layout engine runs, the axes have default margins, which hold part of the names.
    side = max(min(room, 1.15 * room - name_inches(names)), 0.3 * min(width, height))
    step = math.ceil(len(names) * _LABEL_EMS * em() / side)
    rows = range(0, len(names), step)
    fits = name_inches(names) < 0.7 * side / len(names)
    name_ticks(ax.xaxis, rows, names[::step], rotation=0 if fits else 90)
    name_ticks(ax.yaxis, rows, names[::step])
    ax.tick_params(direction="out", length=3, top=False, right=False)
    if step > 1:
        ax.set_xlabel(
            f"{len(names)} quantities, of which one in {step} is named", fontsize="medium"
        )
    return side / len(names)
