"""MIGRAD's profile of the likelihood over the parabola of the covariance."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from profilecov.checking.analysis import Analysis
from profilecov.checking.verdict import CrossCheck
from profilecov.errors import InputError
from profilecov.gaussian.names import positions
from profilecov.report.plots.style import (
    BLUE,
    GREY,
    LITERAL,
    PALE,
    RED,
    add_legend,
    axes_for,
    short_names,
)

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def profile(
    check: CrossCheck | Analysis, name: str | None = None, *, ax: Axes | None = None
) -> Axes:
    """The rise of −2 ln L along one B, by default the first: by MIGRAD and by the covariance."""
    found = check.check if isinstance(check, Analysis) else check
    if not isinstance(found, CrossCheck):
        raise InputError(
            "There is no cross-check to draw. Pass the result of crosscheck(), or of a run() "
            "that made one."
        )
    names = found.joint.names
    row = 0 if name is None else positions([name], names, "the measured quantities")[0]
    scan = found.profiles[names[row]]
    best, centre, error = (
        found.best_fit[row],
        found.analytic.values[row],
        found.analytic.errors[row],
    )
    ax = axes_for(ax)

    along = np.linspace(scan.points[0], scan.points[-1], 201)
    parabola = ((along - centre) ** 2 - (best - centre) ** 2) / error**2
    ax.plot(along, parabola, color=BLUE, label="analytic parabola")
    # A wall in the likelihood would otherwise flatten the part that holds the interval.
    ceiling = 3 * max(parabola.max(), 1.0)
    steep = scan.rises > ceiling
    ax.plot(scan.points[~steep], scan.rises[~steep], "o", color=RED, markersize=5, label="MIGRAD")
    ax.axhline(1, color=GREY, linewidth=0.8, linestyle=":")
    if np.isfinite(scan.interval).all():
        ax.plot(scan.interval, (1, 1), "|-", color=GREY, markersize=10, zorder=1, label="interval")
    for chosen, height, marker, label in (
        (np.isnan(scan.rises), 0.0, "x", "MIGRAD failed"),
        (steep, ceiling, "^", "off the scale"),
    ):
        if chosen.any():
            ax.plot(scan.points[chosen], np.full(chosen.sum(), height), marker, c=RED, label=label)
    for number, end in enumerate(np.compress(scan.cut, scan.interval)):
        ax.axvline(end, color=PALE, linewidth=4, zorder=0, label=None if number else "bound")
    ax.set_xlabel(short_names(names, 40)[row], **LITERAL)
    ax.set_ylabel("rise of −2 ln L")
    ax.locator_params(axis="x", nbins=6)
    add_legend(ax, columns=2 if any(scan.cut) or steep.any() else 3)
    return ax
