"""Correlations: the matrix, its unstable directions, and what regularising changes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from profilecov.arrays import Array
from profilecov.covariances.covariance import Covariance
from profilecov.covariances.regularization import checked_threshold
from profilecov.covariances.regularization_report import DEFAULT_THRESHOLD
from profilecov.covariances.spectrum import Spectrum, require_variances
from profilecov.errors import InputError, import_extra
from profilecov.report.labels import Label, Labels, labelled, name_ticks
from profilecov.report.style import (
    GREY,
    add_legend,
    axes_for,
    colour,
    em,
    inches_of,
    line_width,
    marker_size,
    name_inches,
    padded,
    titled,
)
from profilecov.stability.arguments import Subject, covariance_of, scales_of
from profilecov.stability.thresholds import ThresholdScan

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# In units of the font size: the room for a row's name, a cell's number and the colour bar.
_LABEL_EMS, _NUMBER_EMS, _COLOUR_BAR_EMS = 1.15, 2.7, 3.6
# More labels would overlap along the axis.
_MOST_TICKS = 8
# Modes with next to no systematic error would stretch the scale without limit.
_HIGHEST = 100.0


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


@titled
def spectrum(cov: Subject, threshold: float | None = None, *, ax: Axes | None = None) -> Axes:
    """The singular values √λ, for the eigenvalues λ of the correlation matrix, and 1/threshold.

    Where the sources are known, the covariance is divided by its systematic errors instead of its
    total ones, as in `JointCovariance.regularize`. A regularised covariance is shown before and
    after. The threshold is by default the one that it was regularised at, or else 4.
    """
    covariance = covariance_of(cov)
    report = covariance.regularization
    if threshold is None:
        threshold = report.threshold if report else DEFAULT_THRESHOLD
    floor = 1 / checked_threshold(threshold)
    require_variances(covariance.matrix, covariance.names, "has no singular values to draw")
    scales = scales_of(cov)
    values = _singular_values(covariance.unregularized, scales)
    modes, size = np.arange(1, len(values) + 1), marker_size(1 if len(values) <= 40 else 0.5)
    ax = axes_for(ax)

    ax.set_yscale("log")
    zero, high = values == 0, values > _HIGHEST
    bottom = min(floor or 1.0, values[~zero].min()) / 3
    heights = np.where(zero, bottom, values.clip(max=_HIGHEST))
    kinds = (
        ((values >= floor) & ~zero & ~high, "o", 0, "stable"),
        (high, "^", 0, "stable (off the scale)"),
        ((values < floor) & ~zero, "s", 1, "below the threshold"),
        (zero, "v", 1, "λ ≤ 0 (off the scale)"),
    )
    for chosen, marker, index, label in kinds:
        if chosen.any():
            ax.plot(modes[chosen], heights[chosen], marker, c=colour(index), ms=size, label=label)
    if report and report.modes_raised:
        after = _singular_values(covariance, scales).clip(max=_HIGHEST)
        after[after == 0] = bottom
        heights = np.append(heights, after)
        style = {"color": colour(2), "ms": 1.4 * size, "mfc": "none", "zorder": 1}
        ax.plot(modes, after, "D", label="regularised", **style)
    if floor:
        label = f"threshold 1/{threshold:g}"
        ax.axhline(floor, color=GREY, linestyle="--", linewidth=line_width(0.7), label=label)
    ax.set_ylim(*np.exp(padded(np.log([*heights, floor or 1.0, 1.0]), 0.07)))
    ax.set(xlabel="mode", ylabel="singular value √λ")
    divisor = "total" if scales is None else "systematic"
    ax.set_title(f"Modes in units of the {divisor} errors", fontsize="medium")
    ax.tick_params(axis="x", which="minor", length=0)
    margin = max(0.5, 0.03 * len(values))
    ax.set_xlim(1 - margin, len(values) + margin)
    ax.locator_params(axis="x", integer=True, min_n_ticks=1, nbins=_MOST_TICKS)
    _plain_decades(ax)
    add_legend(ax)
    return ax


def _singular_values(covariance: Covariance, scales: Array | None) -> Array:
    """Falling, with zero for an eigenvalue that is negative or only noise."""
    if scales is not None:
        inverses = np.linalg.svd(covariance.whiten(np.diag(scales)), compute_uv=False)
        return 1 / inverses[::-1].clip(min=0.1 / _HIGHEST)
    found = Spectrum.of(covariance.matrix)
    return np.sqrt(np.where(found.eigenvalues > found.noise, found.eigenvalues, 0.0))[::-1]


def _plain_decades(ax: Axes) -> None:
    """Ticks such as 0.2 and 0.5, as a spectrum often spans too little for powers of ten."""
    bottom, top = ax.get_ylim()
    if top < 1e3 * bottom:
        ticker = import_extra("matplotlib.ticker", "plot")
        ax.yaxis.set_major_locator(ticker.LogLocator(subs=(1, 2, 5)))
        ax.yaxis.set_major_formatter("{x:g}")
        ax.yaxis.set_minor_formatter(ticker.NullFormatter())


@titled
def threshold_scan(scan: ThresholdScan, *, ax: Axes | None = None) -> Axes:
    """The largest changes at each threshold; on a twin of `ax`, χ²/N if there is a prediction."""
    if not isinstance(scan, ThresholdScan):
        raise InputError(
            f"Expected a ThresholdScan, not {type(scan).__name__}. Make one with "
            "stability.scan_thresholds()."
        )
    ax = axes_for(ax)
    steps = np.arange(len(scan.thresholds))
    ax.plot(steps, scan.max_variance_change, "o-", color=colour(0), label="variance (relative)")
    ax.plot(steps, scan.max_correlation_change, "s--", color=colour(2), label="correlation")
    labels = ["none", *(f"{threshold:.3g}" for threshold in scan.thresholds[1:])]
    stride = math.ceil(len(steps) / _MOST_TICKS)
    ax.set_xticks(steps[::stride], labels[::stride])
    ax.set_xticks([], minor=True)
    ax.set(xlabel="threshold z", ylabel="largest change", xlim=padded(steps))
    if not scan.modes_raised.any():
        ax.set_ylim(-0.0005, 0.01)
    if scan.chi2 is None:
        add_legend(ax)
        return ax
    twin = ax.twinx()
    twin.plot(steps, scan.chi2 / scan.ndf, "^-.", color=colour(1), label="χ²/N (right)")
    twin.set_ylabel(f"χ²/N, with N = {scan.ndf}")
    add_legend(ax, twin)
    return ax
