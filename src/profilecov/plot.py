"""Plots of results, in the caller's matplotlib style. They need the 'plot' extra.

Each draws on `ax`, or else on a new pyplot figure, and returns the axes. Names from files are drawn
as plain text. `labels` replaces some of them, as {name: text} or a `Presentation`, and its texts
may hold formulas between dollar signs.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace
from numbers import Integral
from typing import TYPE_CHECKING, Any

from profilecov.analysis import Analysis
from profilecov.checks.verdict import CrossCheck
from profilecov.covariances.breakdown import Breakdown, Groups
from profilecov.covariances.covariance import Covariance, JointCovariance
from profilecov.covariances.ranking import Ranking
from profilecov.errors import InputError
from profilecov.formats.presentation import Presentation
from profilecov.limits.results import UpperLimit
from profilecov.profiles.impacts import Impacts
from profilecov.profiles.profile import Profile
from profilecov.report import gathering
from profilecov.report.correlations import correlation, ratio, spectrum, threshold_scan
from profilecov.report.labels import Labels, texts_of
from profilecov.report.limits import draw_cls, exclusion
from profilecov.report.measurements import draw_breakdown, draw_factors, draw_measurement
from profilecov.report.profiles import DEFAULT_RISES, draw_curves, draw_regions
from profilecov.report.ranking import DEFAULT_TOP, draw_ranking
from profilecov.report.style import titled
from profilecov.surrogates.result import Surrogate

if TYPE_CHECKING:
    from matplotlib.axes import Axes

__all__ = [
    "breakdown",
    "cls",
    "contours",
    "correlation",
    "exclusion",
    "measurement",
    "normalizations",
    "profile",
    "ranking",
    "ratio",
    "spectrum",
    "threshold_scan",
]


@titled
def measurement(
    result: Analysis | JointCovariance | Covariance,
    predictions: Any = None,
    *,
    presentation: Any = None,
    ratio: bool = True,
    log: bool = False,
    labels: Labels = None,
    ax: Axes | None = None,
) -> Axes:
    """The measured spectrum, with its statistical and total errors, against predictions.

    Parameters
    ----------
    result
        What `run` returns, or a covariance. The total errors are the profile likelihood's 68%
        intervals if it was cross-checked, and else the Gaussian's.
    predictions
        One prediction, or several as {label: prediction}, in the units of the plot. Each is a
        sequence, a mapping by name, or a `Covariance`, whose errors are drawn as a band.
    presentation
        The bin edges, titles and scale: a `Presentation`, a dict or the path of a YAML file.
    ratio
        Add a panel below, in which everything is divided by the first prediction.
    log
        Use a logarithmic scale for the values.
    """
    estimates = gathering.measured(result)
    predicted = gathering.predicted(predictions, estimates.names)
    shown = _presented(presentation, labels)
    return draw_measurement(estimates, predicted, shown, ratio=ratio, log=log, ax=ax)


@titled
def breakdown(
    result: Analysis | JointCovariance | Breakdown,
    groups: Groups | None = None,
    *,
    presentation: Any = None,
    relative: bool | None = None,
    top: int = 6,
    labels: Labels = None,
    ax: Axes | None = None,
) -> Axes:
    """The errors of each bin by source. They add in quadrature to the total.

    Parameters
    ----------
    result
        What `run` returns, a `JointCovariance`, or its `.breakdown()`.
    groups
        As for `JointCovariance.breakdown`; by default those of the presentation.
    presentation
        As for `measurement`.
    relative
        Draw errors in percent of the values. By default they are if each value exceeds its error.
    top
        How many of the largest groups to draw by themselves. The rest are drawn as one.
    """
    if not isinstance(top, Integral) or top < 1:
        raise InputError(f"top counts the groups to show. Give 1 or more, not {top!r}.")
    shown = _presented(presentation, labels)
    if not isinstance(result, Breakdown):
        groups = shown.groups if groups is None else groups
        result = gathering.joint_in(result, "A breakdown").breakdown(groups)
        shown = replace(shown, labels={**{name: name for name in groups or ()}, **shown.labels})
    elif groups is not None:
        raise InputError("A Breakdown has its groups already. Pass the JointCovariance instead.")
    return draw_breakdown(result, shown, relative=relative, top=top, ax=ax)


def _presented(presentation: Any, labels: Labels) -> Presentation:
    if presentation is None and isinstance(labels, Presentation):
        return labels
    shown = Presentation.of(presentation)
    return replace(shown, labels={**shown.labels, **texts_of(labels)})


@titled
def normalizations(
    result: Analysis | JointCovariance,
    names: str | Iterable[str] | None = None,
    *,
    labels: Labels = None,
    ax: Axes | None = None,
) -> Axes:
    """The fitted normalisation factors with their errors.

    `names` are names or patterns of any fitted parameters. By default they are all those without a
    constraint term, of interest or not.
    """
    return draw_factors(gathering.factors(result, names), labels, ax=ax)


@titled
def profile(
    check: Analysis | CrossCheck | Profile,
    name: str | None = None,
    *,
    surrogate: Surrogate | None = None,
    labels: Labels = None,
    ax: Axes | None = None,
) -> Axes:
    """The rise of −2 ln L along one quantity, with its 68% and 95% intervals.

    Parameters
    ----------
    check
        A `Profile` gives the exact curve alone. A cross-check adds the parabola and MIGRAD's fits,
        and the result of `run` its surrogate too.
    name
        The quantity; by default the first.
    surrogate
        A surrogate to draw, in place of the run's.
    """
    return draw_curves(gathering.curves(check, name, surrogate), labels, ax=ax)


@titled
def contours(
    result: Analysis | JointCovariance | Profile,
    pair: Sequence[str] | None = None,
    *,
    source: Any = None,
    delta_chi2: float | Sequence[float] = DEFAULT_RISES,
    labels: Labels = None,
    ax: Axes | None = None,
) -> Axes:
    """The statistical, profiled and regularised ellipses of two quantities, over the exact regions.

    Parameters
    ----------
    result
        What `run` returns, or a `JointCovariance`, whose `.regularize()` is then drawn. A `Profile`
        gives the exact regions alone.
    pair
        Two names. By default the most strongly correlated pair, or a profile's first two.
    source
        The `Likelihood` or workspace that `result` came from. The exact regions need it.
    delta_chi2
        The rise of −2 ln L on the curves, or several. The defaults hold 68.3% and 95%; at 1 the
        ellipses span the errors.
    """
    return draw_regions(gathering.regions(result, pair, source, delta_chi2), labels, ax=ax)


@titled
def ranking(
    result: Impacts | Ranking | Analysis | JointCovariance,
    poi: str | None = None,
    top: int = DEFAULT_TOP,
    *,
    source: Any = None,
    labels: Labels = None,
    ax: Axes | None = None,
) -> Axes:
    """The nuisance parameters with the largest impacts, up and down, and their pulls.

    Parameters
    ----------
    result
        What `impacts` or `run` returns, a `JointCovariance`, or its `.ranking()`.
    poi, top
        The quantity, by default the first, and how many parameters to show.
    source
        The `Likelihood` or workspace that `result` came from. With it the impacts come from refits.
        Without it those of a covariance are linear, and the axis says so.
    """
    if isinstance(result, Ranking) and source is not None:
        raise InputError("A .ranking() is linear. For refits, pass the JointCovariance itself.")
    if not isinstance(result, Ranking | Impacts):
        joint = gathering.joint_in(result, "A ranking")
        result = joint.ranking() if source is None else gathering.refitted(joint, source)
    return draw_ranking(result, poi, top, labels, ax=ax)


@titled
def cls(limit: UpperLimit, *, labels: Labels = None, ax: Axes | None = None) -> Axes:
    """CLs against the parameter of interest, observed and expected, from an `upper_limit`."""
    if not isinstance(limit, UpperLimit):
        raise InputError(f"cls draws the result of upper_limit(), not {type(limit).__name__}.")
    return draw_cls(limit, limit.curve, labels, ax=ax)
