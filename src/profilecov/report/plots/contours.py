"""Two measured quantities: the Gaussian ellipses over the contour of the profile likelihood."""

from __future__ import annotations

import math
from collections.abc import Sequence
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np

from profilecov.errors import InputError, listing
from profilecov.formats.own.record import Record
from profilecov.gaussian.arrays import Array
from profilecov.gaussian.covariance import Covariance
from profilecov.gaussian.joint import JointCovariance
from profilecov.gaussian.names import positions
from profilecov.inference.profile import Profile
from profilecov.report.plots.style import (
    BLUE,
    GREEN,
    GREY,
    LITERAL,
    RED,
    add_legend,
    axes_for,
    short_names,
)

if TYPE_CHECKING:
    from matplotlib.axes import Axes

ONE_SIGMA = 2.2957  # The rise of χ² that holds 68.27% in two dimensions.


def contours(
    result: Record | JointCovariance,
    pair: Sequence[str] | None = None,
    *,
    source: Any = None,
    delta_chi2: float = ONE_SIGMA,
    ax: Axes | None = None,
) -> Axes:
    """The statistical, profiled and regularised ellipses of two B, over the numeric contour.

    Parameters
    ----------
    result
        What `run` returns, or a `JointCovariance`, which is then regularised at threshold 4.
    pair
        Two names. By default the most strongly correlated pair.
    source
        The `Likelihood` or workspace that `result` came from. With it the exact profile likelihood
        is drawn too, from about a hundred fits, and so are the parameters' bounds.
    delta_chi2
        The rise of −2 ln L on every curve. The default holds 68.3%; 1 gives the errors.
    """
    joint = result.joint if isinstance(result, Record) else result
    if not isinstance(joint, JointCovariance):
        raise InputError(
            f"Contours are drawn from the result of run() or a JointCovariance, not from "
            f"{type(result).__name__}."
        )
    if not (isinstance(delta_chi2, Real) and 0 < delta_chi2 < math.inf):
        raise InputError(f"delta_chi2 must be a positive number, not {delta_chi2!r}.")
    names = _chosen_pair(joint.profiled, pair)
    regularized = result.covariance if isinstance(result, Record) else joint.profiled.regularize()
    best = _best_fit(joint, names)
    numeric, bounds = None, np.array([[-np.inf, np.inf]] * 2)
    if source is not None:
        numeric, bounds = _numeric_contour(source, joint.profiled.select(names), best, delta_chi2)

    ax = axes_for(ax)
    if numeric is not None:
        ax.plot(*numeric.T, color="#BBBBBB", linewidth=5, label="profile likelihood")
    changed = not np.array_equal(regularized.matrix, joint.profiled.matrix)
    for covariance, colour, style, label in (
        (joint.stat, GREEN, "-.", "statistical"),
        (joint.profiled, BLUE, "-", "profiled"),
        (regularized, RED, "--", "regularised" if changed else "regularised (unchanged)"),
    ):
        outline = covariance.select(names)
        points = outline.values + _ellipse(outline, delta_chi2, 180)
        ax.plot(*points.T, color=colour, linestyle=style, linewidth=1.4, label=label)
    ax.plot(*best, "+", color="black", markersize=5)
    _shade_beyond(ax, bounds)
    across, up = short_names(names, 36)
    ax.set_xlabel(across, **LITERAL)
    ax.set_ylabel(up, **LITERAL)
    ax.set_title(f"Δχ² = {delta_chi2:.3g} ({-math.expm1(-delta_chi2 / 2):.1%} in two dimensions)")
    ax.locator_params(axis="x", nbins=6)
    add_legend(ax)
    return ax


def _chosen_pair(covariance: Covariance, pair: Sequence[str] | None) -> list[str]:
    if len(covariance) < 2:
        raise InputError(
            f"A contour needs two measured quantities, but there is only "
            f"{listing(covariance.names)}. Name a second one in pois."
        )
    if pair is None:
        strengths = np.abs(covariance.correlation)
        strengths[np.tril_indices_from(strengths)] = -1
        return [covariance.names[row] for row in divmod(int(strengths.argmax()), len(covariance))]
    if not isinstance(pair, tuple | list) or len(pair) != 2 or pair[0] == pair[1]:
        raise InputError(f"pair must be two different names, as {covariance.names[:2]}: {pair!r}.")
    positions(pair, covariance.names, "the measured quantities")
    return list(pair)


def _best_fit(joint: JointCovariance, names: Sequence[str]) -> Array:
    """On a bound, the best fit is not the centre of the Gaussian."""
    if joint.fit is not None and set(names) <= set(joint.fit.names):
        return np.array([joint.fit[name] for name in names])
    return joint.stat.select(names).values


def _ellipse(covariance: Covariance, level: float, count: int) -> Array:
    """`count` steps around the curve χ² = level, from its centre; the first point is repeated."""
    # Unlike a Cholesky factor, this form also holds for a singular matrix.
    phase = math.acos(np.clip(covariance.correlation[0, 1], -1, 1)) / 2
    angles = np.linspace(0, 2 * np.pi, count + 1)[:, None]
    return math.sqrt(level) * covariance.errors * np.cos(angles + np.array([phase, -phase]))


def _numeric_contour(
    source: Any, gaussian: Covariance, best: Array, level: float
) -> tuple[Array, Array]:
    """The closed contour of the profile likelihood, and the bounds of its two parameters."""
    profile = Profile(source, gaussian.names)
    if np.any(np.abs(profile.values - best) > 0.05 * gaussian.errors):
        raise InputError(
            "The source has another best fit than the result. Pass a Likelihood that is built "
            "with the same data, measurement and patches."
        )
    return profile.contour(*gaussian.names, math.sqrt(level)), profile.bounds


def _shade_beyond(ax: Axes, bounds: Array) -> None:
    """Hatch what is in view but outside the parameters' bounds."""
    view = ax.get_xlim(), ax.get_ylim()
    label: str | None = "out of bounds"
    spans: list[Any] = [ax.axvspan, ax.axhspan]
    for span, (start, end), (lower, upper) in zip(spans, view, bounds, strict=True):
        for outside in ((start, lower), (upper, end)):
            if outside[0] < outside[1]:
                span(*outside, fill=False, hatch="//", color=GREY, alpha=0.3, label=label)
                label = None
    ax.set(xlim=view[0], ylim=view[1])
