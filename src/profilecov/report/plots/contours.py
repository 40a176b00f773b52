"""Two measured quantities: the Gaussian ellipses over the contours of the profile likelihood."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from profilecov.arrays import Array
from profilecov.gaussian.covariance import Covariance
from profilecov.report.plots.labels import Labels, labelled
from profilecov.report.plots.style import (
    GREY,
    add_legend,
    axes_for,
    colour,
    ink,
    line_width,
    padded,
    tint,
)

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# The rises of χ² that hold 68.27% and 95% in two dimensions.
DEFAULT_RISES = (2.2957, 5.9915)
_ELLIPSES = {"statistical": (2, "-."), "profiled": (0, "-"), "regularised": (1, "--")}


@dataclass(frozen=True, eq=False)
class Regions:
    """All that a contour plot shows.

    Attributes
    ----------
    names, best, bounds
        The pair of quantities. `best` is None if they have no values.
    rises
        The rising levels of −2 ln L.
    gaussians
        The covariance of the pair behind each ellipse, by its label.
    outlines
        The exact contour at each level; empty without the model.
    """

    names: Sequence[str]
    best: Array | None
    bounds: Array
    rises: Sequence[float]
    gaussians: Mapping[str, Covariance]
    outlines: Sequence[Array] = ()


def draw_regions(regions: Regions, labels: Labels = None, *, ax: Axes | None = None) -> Axes:
    """The exact regions in shades of grey, and a line for each ellipse that thins outwards."""
    across, up = labelled(regions.names, labels, 36)
    ax = axes_for(ax)
    shares = [f"{-math.expm1(-rise / 2):.1%}".replace(".0%", "%") for rise in regions.rises]
    base = GREY if regions.gaussians else colour(0)
    drawn = [*regions.outlines]
    for step, outline in reversed(list(enumerate(regions.outlines))):
        name = None if step else "profile likelihood"
        shade = tint(base, 0.4 / (step + 1))
        for island in _closed_parts(outline):
            ax.fill(*island.T, color=shade, linewidth=0, zorder=0.4)
        if not regions.gaussians:
            name = None
            ax.fill([], [], facecolor=shade, edgecolor=base, label=f"{shares[step]} CL")
        ax.plot(*outline.T, color=base, linewidth=line_width(0.7), label=name)
    for name, covariance in regions.gaussians.items():
        index, dashes = _ELLIPSES[name.split()[0]]
        for step, rise in enumerate(regions.rises):
            drawn.append(_ellipse(covariance, rise))
            ax.plot(
                *drawn[-1].T,
                color=colour(index),
                linestyle=dashes,
                linewidth=line_width(0.6 if step else 1),
                label=None if step else name,
            )
    best = np.zeros(2) if regions.best is None else regions.best
    ax.plot(*best, "+", color=ink(), label=None if regions.best is None else "best fit")
    points = np.vstack([best, *drawn])
    ax.set(xlim=padded(points[:, 0]), ylim=padded(points[:, 1]))
    for label, axis in ((across, ax.xaxis), (up, ax.yaxis)):
        label.within("shift of {}" if regions.best is None else "{}").name_axis(axis)
    if regions.gaussians:
        rises = " and ".join(f"{rise:.3g}" for rise in regions.rises)
        ax.set_title(f"{' and '.join(shares)} in two dimensions (Δχ² = {rises})", fontsize="medium")
    ax.locator_params(axis="x", nbins=6)
    _shade_beyond(ax, regions.bounds)
    add_legend(ax, columns=3)
    return ax


def _closed_parts(outline: Array) -> list[Array]:
    """The islands of an outline. One with a gap from a failed fit has no known inside."""
    parts = np.split(outline, np.flatnonzero(np.isnan(outline[:, 0])))
    parts = [part[~np.isnan(part[:, 0])] for part in parts]
    return [part for part in parts if len(part) > 3 and np.array_equal(part[0], part[-1])]


def _ellipse(covariance: Covariance, rise: float) -> Array:
    """Where χ² is `rise` above that of the best fit, with NaN beyond the bounds."""
    centre = np.zeros(2)
    if covariance.values is not None and covariance.centre is not None:
        centre = covariance.centre
        rise += float(covariance.slope @ (covariance.values - centre))
    # Unlike a Cholesky factor, this form also holds for a singular matrix.
    phases = math.acos(np.clip(covariance.correlation[0, 1], -1, 1)) / 2 * np.array([1, -1])
    radii, bounds = math.sqrt(rise) * covariance.errors, covariance.bounds
    with np.errstate(divide="ignore", invalid="ignore"):
        turns = np.arccos((bounds - centre[:, None]) / radii[:, None])
    meetings = (np.hstack([turns, -turns]) - phases[:, None]) % (2 * np.pi)
    # Each arc between the bounds gets as many points, since the allowed one can be very short.
    ends = np.unique([0, *meetings[np.isfinite(meetings)], 2 * np.pi])
    angles = np.linspace(ends[:-1], ends[1:], 181).T.reshape(-1, 1)
    points = centre + radii * np.cos(angles + phases)
    inside = points.clip(*bounds.T)
    inside[(np.abs(inside - points) > 1e-9 * radii).any(axis=1)] = np.nan
    return inside


def _shade_beyond(ax: Axes, bounds: Array) -> None:
    """Hatch what is in view but outside the parameters' bounds."""
    view = ax.get_xlim(), ax.get_ylim()
    label: str | None = "out of bounds"
    spans: list[Any] = [ax.axvspan, ax.axhspan]
    for span, (start, end), (lower, upper) in zip(spans, view, bounds, strict=True):
        for outside in ((start, lower), (upper, end)):
            if outside[0] < outside[1]:
                span(*outside, fill=False, hatch="//", color=GREY, alpha=0.4, lw=0, label=label)
                label = None
    ax.set(xlim=view[0], ylim=view[1])
