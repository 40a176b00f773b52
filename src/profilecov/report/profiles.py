"""The profile likelihood of one quantity or of two, beside the Gaussian and the surrogate."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from profilecov.arrays import Array
from profilecov.covariances.covariance import Covariance
from profilecov.intervals import SIGMA_68, SIGMA_95, Interval
from profilecov.report.labels import Labels, labelled
from profilecov.report.style import (
    GREY,
    add_legend,
    axes_for,
    colour,
    ink,
    line_width,
    marker_size,
    padded,
    tint,
)

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# The rises of χ² that hold 68.27% and 95% in two dimensions.
DEFAULT_RISES = (2.2957, 5.9915)
_ELLIPSES = {"statistical": (2, "-."), "profiled": (0, "-"), "regularised": (1, "--")}


@dataclass(frozen=True, eq=False)
class Curves:
    """All that a profile plot shows.

    Attributes
    ----------
    name, values
        The quantity, and the values that the curves are known at.
    exact, parabola, surrogate
        The rises of −2 ln L there, as far as they are known.
    pieces
        Those of the 68% and of the 95% interval.
    confirmed
        Rows that start with a value and MIGRAD's rise there, which is NaN if it failed.
    """

    name: str
    values: Array
    exact: Array
    pieces: Sequence[Sequence[Interval]]
    parabola: Array | None = None
    surrogate: Array | None = None
    confirmed: Array | None = None


def draw_curves(curves: Curves, labels: Labels = None, *, ax: Axes | None = None) -> Axes:
    """The curves as lines, the intervals as bars at their levels, and MIGRAD's fits as dots."""
    (label,) = labelled([curves.name], labels, 40)
    ax = axes_for(ax)
    lines = [
        (rises, name, style)
        for rises, name, style in (
            (curves.exact, "profile likelihood", {"color": ink()}),
            (curves.parabola, "analytic parabola", {"color": colour(0), "linestyle": "-."}),
            (curves.surrogate, "surrogate", {"color": colour(1), "linestyle": (0, (3, 3))}),
        )
        if rises is not None
    ]
    # A wall on one side would otherwise flatten the part that holds the intervals.
    lower_end = np.nan_to_num(curves.exact[[0, -1]], posinf=0.0).min()
    highest = max(np.nanmax(rises, initial=SIGMA_95**2) for rises, _, _ in lines)
    ceiling = min(highest, 2 * max(lower_end, SIGMA_95**2))
    shown = []
    for rises, name, style in lines:
        values, heights = _below(ceiling, curves.values, rises)
        ax.plot(values, heights, label=name, **style)
        shown += [*values[np.isfinite(heights)]]
    ends = [(piece.lower, piece.upper) for piece in curves.pieces[-1]]
    ax.set_xlim(padded(np.append(shown, ends)))
    floor = np.nanmin(curves.exact, initial=0.0)
    ax.set_ylim(floor - 0.02 * (ceiling - floor), 1.06 * ceiling)
    if curves.confirmed is not None:
        _draw_confirmations(ax, *curves.confirmed.T[:2])
    _draw_intervals(ax, curves)
    label.name_axis(ax.xaxis)
    ax.set_ylabel("−2 Δ ln L")
    ax.locator_params(axis="x", nbins=6)
    add_legend(ax, columns=3)
    return ax


def _below(ceiling: float, values: Array, rises: Array) -> tuple[Array, Array]:
    """A curve that stops where it passes `ceiling`."""
    rises = np.minimum(rises, 1e6 * ceiling)
    at = np.flatnonzero((rises[:-1] - ceiling) * (rises[1:] - ceiling) < 0)
    meetings = values[at] + np.diff(values)[at] * (ceiling - rises[at]) / np.diff(rises)[at]
    shown = np.where(rises > ceiling, np.nan, rises)
    return np.insert(values, at + 1, meetings), np.insert(shown, at + 1, ceiling)


def _draw_confirmations(ax: Axes, values: Array, rises: Array) -> None:
    found = np.isfinite(rises)
    if found.any():
        ax.plot(values[found], rises[found], "o", c=ink(), ms=marker_size(0.8), label="MIGRAD")
    if not found.all():
        ax.plot(values[~found], np.zeros((~found).sum()), "x", c=ink(), label="MIGRAD failed")


def _draw_intervals(ax: Axes, curves: Curves) -> None:
    view, walls, pressed = ax.get_xlim(), set(), []
    for pieces, sigma, share in zip(curves.pieces, (SIGMA_68, SIGMA_95), (68, 95), strict=True):
        height = sigma**2
        ends = np.array([(piece.lower, piece.upper, np.nan) for piece in pieces]).clip(*view)
        ax.axhline(height, color=GREY, linewidth=line_width(0.5), linestyle=":", zorder=1)
        ax.plot(
            ends.ravel()[:-1],
            np.full(ends.size - 1, height),
            color=GREY,
            zorder=1,
            label="interval" if share == 68 else None,
        )
        if np.isfinite(ends).any():
            widest = ends[np.argmax(np.nan_to_num(ends[:, 1] - ends[:, 0]))]
            ax.annotate(
                f"{share}%",
                (np.nanmean(widest), height),
                (0, 3),
                textcoords="offset points",
                color=GREY,
                fontsize="small",
                ha="center",
                usetex=False,
            )
        for piece in pieces:
            for end, bound in ((piece.lower, piece.lower_bound), (piece.upper, piece.upper_bound)):
                if bound == curves.name:
                    walls.add(end)
                elif bound:
                    pressed.append((end, height))
    for number, wall in enumerate(sorted(walls)):
        name = None if number else "bound"
        ax.axvline(wall, color=tint(GREY, 0.3), linewidth=line_width(3), zorder=0, label=name)
    if pressed:
        name = "set by another's bound"
        ax.plot(*np.transpose(pressed), "s", c=ink(), mfc="none", ms=marker_size(1.7), label=name)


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
