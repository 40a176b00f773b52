"""Why a covariance is unstable, and what each threshold costs."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np

from profilecov.errors import InputError, import_extra
from profilecov.gaussian.arrays import Array
from profilecov.gaussian.covariance import Covariance
from profilecov.gaussian.regularization.eigenvalues import checked_threshold
from profilecov.gaussian.regularization.report import DEFAULT_THRESHOLD
from profilecov.gaussian.spectrum import Spectrum, require_variances
from profilecov.report.plots.style import BLUE, GREEN, GREY, RED, add_legend, axes_for
from profilecov.stability.arguments import Subject, covariance_of
from profilecov.stability.thresholds import ThresholdScan

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_TICKS = 8


def spectrum(cov: Subject, threshold: float | None = None, *, ax: Axes | None = None) -> Axes:
    """The singular values √λ, for the eigenvalues λ of the correlation matrix, and 1/threshold.

    A regularised covariance is shown before and after. The threshold is by default the one that
    it was regularised at, or else 4.
    """
    covariance = covariance_of(cov)
    report = covariance.regularization
    if threshold is None:
        threshold = report.threshold if report else DEFAULT_THRESHOLD
    floor = 1 / checked_threshold(threshold)
    require_variances(covariance.matrix, covariance.names, "has no singular values to draw")
    values = _singular_values(covariance.unregularized)
    modes, size = np.arange(1, len(values) + 1), 6 if len(values) <= 40 else 3
    ax = axes_for(ax)

    ax.set_yscale("log")
    zero = values == 0
    bottom = min(floor, values[~zero].min()) / 3
    kinds = (
        (values >= floor, values, "o", BLUE, "stable"),
        ((values < floor) & ~zero, values, "s", RED, "below the threshold"),
        (zero, np.full(len(values), bottom), "v", RED, "λ ≤ 0 (off the scale)"),
    )
    for chosen, heights, marker, colour, label in kinds:
        if chosen.any():
            ax.plot(modes[chosen], heights[chosen], marker, color=colour, ms=size, label=label)
    if report and report.modes_raised:
        after = _singular_values(covariance)
        after[after == 0] = bottom
        ax.plot(modes, after, "D", c=GREEN, ms=size + 2, mfc="none", zorder=1, label="regularised")
    ax.axhline(floor, color=GREY, linestyle="--", linewidth=1, label=f"threshold 1/{threshold:g}")
    ax.set(xlabel="mode", ylabel="singular value √λ of the correlations")
    margin = max(0.5, 0.03 * len(values))
    ax.set_xlim(1 - margin, len(values) + margin)
    ax.locator_params(axis="x", integer=True, min_n_ticks=1, nbins=_MOST_TICKS)
    add_legend(ax)
    _plain_decades(ax)
    return ax


def _singular_values(covariance: Covariance) -> Array:
    """Falling, with zero for an eigenvalue that is negative or only noise."""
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


def threshold_scan(scan: ThresholdScan, *, ax: Axes | None = None) -> Axes:
    """The largest changes at each threshold; on a twin of `ax`, χ²/N if there is a prediction."""
    if not isinstance(scan, ThresholdScan):
        raise InputError(
            f"Expected a ThresholdScan, not {type(scan).__name__}. Make one with "
            "stability.scan_thresholds()."
        )
    ax = axes_for(ax)
    steps = np.arange(len(scan.thresholds))
    ax.plot(steps, scan.max_variance_change, "o-", color=BLUE, label="variance (relative)")
    ax.plot(steps, scan.max_correlation_change, "s--", color=GREEN, label="correlation")
    labels = ["none", *(f"{threshold:.3g}" for threshold in scan.thresholds[1:])]
    stride = math.ceil(len(steps) / _MOST_TICKS)
    ax.set_xticks(steps[::stride], labels[::stride])
    ax.set(xlabel="threshold z", ylabel="largest change")
    if not scan.modes_raised.any():
        ax.set_ylim(-0.0005, 0.01)
    if scan.chi2 is None:
        add_legend(ax)
        return ax
    twin = ax.twinx()
    twin.plot(steps, scan.chi2 / scan.ndf, "^-.", color=RED, label="χ²/N (right)")
    twin.set_ylabel(f"χ²/N, with N = {scan.ndf}")
    add_legend(ax, twin)
    return ax
