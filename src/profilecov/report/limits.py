"""Limits: CLs against the signal strength, and the exclusion over a grid of signals."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from profilecov.arrays import Array
from profilecov.errors import InputError, import_extra, listing
from profilecov.limits.patchsets import LimitTable
from profilecov.limits.results import ClsCurve, UpperLimit, confidence
from profilecov.names import positions
from profilecov.report.labels import Label, Labels, labelled
from profilecov.report.style import (
    GREY,
    add_legend,
    axes_for,
    ink,
    line_width,
    marker_size,
    padded,
    titled,
)

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# Readers know these bands by their colours, whatever the style.
_GREEN, _YELLOW, _RED = "#4DBD5B", "#FFDD44", "#C8102E"


def draw_cls(
    limit: UpperLimit, curve: ClsCurve, labels: Labels = None, *, ax: Axes | None = None
) -> Axes:
    """The observed CLs over the expected bands, with the level and the limit."""
    (label,) = labelled([limit.poi], labels, 40)
    ax = axes_for(ax)
    _draw_bands(ax, curve.values, curve.observed, curve.expected, curve.errors)
    name = f"CLs = {limit.level:g}"
    ax.axhline(limit.level, color=_RED, linewidth=line_width(0.8), label=name)
    sides = [side for each in limit.allowed for side in zip(each[:2], each[2:], strict=True)]
    if ends := [end for end, is_cut in sides if end and np.isfinite(end) and not is_cut]:
        name = f"limit: {ends[0]:.3g}" if len(ends) == 1 else "ends of the allowed ranges"
        ax.plot(ends, [limit.level] * len(ends), "o", color=_RED, label=name)
    ax.set(xlim=padded(curve.values, 0), ylim=(0, 1.02), ylabel="CLs")
    ax.set_yticks(np.linspace(0, 1, 6))
    label.name_axis(ax.xaxis)
    add_legend(ax, columns=3)
    return ax


def _draw_bands(ax: Axes, along: Array, observed: Array, expected: Array, errors: Array) -> None:
    ax.plot(along, observed, color=ink(), label="observed", zorder=2.1)
    if np.any(errors > 0):
        ax.errorbar(along, observed, errors, fmt="none", color=ink(), linewidth=line_width(0.6))
    ax.plot(along, expected[:, 2], color=ink(), linestyle="--", label="expected")
    for sigma, shade in ((1, _GREEN), (2, _YELLOW)):
        low, high = expected[:, 2 - sigma], expected[:, 2 + sigma]
        name = f"expected ±{sigma}σ"
        ax.fill_between(along, low, high, color=shade, linewidth=0, zorder=1 / sigma, label=name)


@titled
def exclusion(
    table: LimitTable,
    *,
    where: Mapping[str, Any] | None = None,
    labels: Labels = None,
    ax: Axes | None = None,
) -> Axes:
    """The observed and expected exclusion contours over a patchset's coordinates.

    Φ⁻¹(1 − CLs) is interpolated linearly between neighbouring patches, and never beyond the
    outermost ones. If the patches lie on a line, their upper limits are drawn along it.

    Parameters
    ----------
    table
        What `upper_limits` returns.
    where
        Values of some coordinates, as {name: value}, to choose a plane from a larger grid.
    labels
        Text to show in place of the coordinates' names, as {name: text}.
    """
    if not isinstance(table, LimitTable):
        raise InputError(
            f"exclusion draws the result of upper_limits(), not {type(table).__name__}."
        )
    rows, names, points = _grid(table, where or {})
    titles = labelled([*names, table.poi], labels, 40)
    fitted = np.isfinite(table.sigmas[rows]).all(axis=1)
    if not fitted.any():
        raise InputError("Every patch failed, so there is nothing to draw. See .problems.")
    ax = axes_for(ax)
    titles[0].name_axis(ax.xaxis)
    spread = (points[fitted] - points[fitted].mean(axis=0)) / np.ptp(points, axis=0)
    if np.linalg.matrix_rank(spread, tol=1e-9) < 2:
        _draw_limits(ax, table, rows, points[:, 0], titles[-1])
        return ax
    _draw_contours(ax, points[fitted], table.sigmas[rows[fitted]], table.threshold)
    excluded = table.excluded[rows]
    for marked, marker, face, name in (
        (excluded, "o", GREY, "excluded"),
        (fitted & ~excluded, "o", "none", "not excluded"),
        (~fitted, "x", GREY, "failed"),
    ):
        if marked.any():
            ax.plot(*points[marked].T, marker, c=GREY, mfc=face, ms=marker_size(0.55), label=name)
    titles[1].name_axis(ax.yaxis)
    title = titles[-1].within(f"Exclusion of {{}} = {table.value:g} at {confidence(table.level)}")
    ax.set_title(title.text, fontsize="medium", **title.properties)
    ax.set(xlim=padded(points[:, 0], 0.03), ylim=padded(points[:, 1], 0.03))
    add_legend(ax, columns=3)
    return ax


def _grid(table: LimitTable, where: Mapping[str, Any]) -> tuple[Array, list[str], Array]:
    """The chosen patches, the coordinates that vary among them, and their values."""
    held = dict(zip(positions(where, table.axes, "the coordinates"), where.values(), strict=True))
    rows = [
        row
        for row, place in enumerate(table.coordinates)
        if all(place[column] == value for column, value in held.items())
    ]
    if len(rows) < 2:
        raise InputError(
            f"A plot needs two patches or more, but there are {len(rows)}"
            + (f" with {dict(where)}. See the table's .coordinates." if where else ".")
        )
    columns = zip(
        table.axes, zip(*(table.coordinates[row] for row in rows), strict=True), strict=True
    )
    varying = {name: values for name, values in columns if len(set(values)) > 1}
    texts = [name for name, values in varying.items() if any(isinstance(v, str) for v in values)]
    if texts or not 0 < len(varying) < 3:
        extra = {name: varying[name][0] for name in texts or list(varying)[2:]}
        raise InputError(
            f"A plot needs one or two numeric coordinates, but the patches differ in "
            f"{listing(varying) or 'none'}. Choose some with plot.exclusion(table, where={extra})."
        )
    return np.array(rows), list(varying), np.array(list(varying.values()), dtype=float).T


def _draw_limits(ax: Axes, table: LimitTable, rows: Array, along: Array, poi: Label) -> None:
    rows, along = rows[np.argsort(along)], np.sort(along)
    ax.set_yscale("log")
    _draw_bands(ax, along, table.observed[rows], table.expected[rows], table.errors[rows])
    ax.plot(along, table.observed[rows], "o", color=ink(), markersize=marker_size(0.7))
    line = ax.axhline(table.value, color=_RED, linewidth=line_width(0.8))
    ax.set_xlim(padded(along, 0.02))
    poi.within(f"{confidence(table.level)} limit on {{}}").name_axis(ax.yaxis)
    add_legend(ax, columns=3, named=[(line, poi.within(f"{{}} = {table.value:g}"))])


def _draw_contours(ax: Axes, points: Array, sigmas: Array, threshold: float) -> None:
    tri = import_extra("matplotlib.tri", "plot")
    # Neighbours are chosen where the grid is round. Units then do not matter, and a narrow wedge
    # is not joined up across its width alone.
    rounded = np.linalg.svd(points - points.mean(axis=0), full_matrices=False)[0]
    triangles = tri.Triangulation(*rounded.T).triangles
    # Patches in a row on the edge make triangles without area, which would break a contour.
    areas = np.abs(np.linalg.det(np.diff(rounded[triangles], axis=1)))
    mesh = tri.Triangulation(*points.T, triangles[areas > 1e-9 * areas.max()])

    def excluded_by(column: int) -> list[Array]:
        top = max(sigmas[:, column].max(), threshold) + 1
        region = ax.tricontourf(mesh, sigmas[:, column], [threshold, top])
        region.remove()
        return [ring for ring in region.allsegs[0] if len(ring) > 2]

    observed, expected = {"color": _RED, "linewidth": line_width(1.4)}, {"color": ink(), "ls": "--"}
    for column, name, style in ((0, "observed", observed), (3, "expected", expected)):
        found = ax.tricontour(mesh, sigmas[:, column], [threshold])
        found.remove()
        parts = [part for piece in found.allsegs[0] for part in (piece, [[np.nan, np.nan]])]
        line = np.vstack([np.empty((0, 2)), *parts])
        ax.plot(*line.T, label=name if np.isfinite(line).any() else f"{name}: no contour", **style)
    # A ring that runs backwards cuts a hole.
    rings = [*excluded_by(2), *(ring[::-1] for ring in excluded_by(4))]
    if rings:
        path = import_extra("matplotlib.path", "plot").Path
        band = path.make_compound_path(*(path(ring, closed=True) for ring in rings))
        patch = import_extra("matplotlib.patches", "plot").PathPatch
        ax.add_patch(patch(band, facecolor=_YELLOW, linewidth=0, zorder=1, label="expected ±1σ"))
    outer, sides = np.nonzero(mesh.neighbors < 0)
    corners = points[mesh.triangles[outer[:, None], (sides[:, None] + [0, 1, 1]) % 3]]
    corners[:, 2] = np.nan
    rim = corners.reshape(-1, 2).T
    ax.plot(*rim, color=GREY, linestyle=":", linewidth=line_width(0.6), label="edge of the grid")
