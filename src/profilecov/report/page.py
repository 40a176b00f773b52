"""The HTML report: one self-contained page, with the verdict first."""

import base64
import io
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from html import escape
from importlib.metadata import version
from importlib.resources import files
from pathlib import PurePath
from typing import Any

import numpy as np

from profilecov.analysis import Analysis
from profilecov.checks.probing import LONGEST_REACH, REACH_GAP
from profilecov.checks.scans import Scan
from profilecov.checks.verdict import errors_table, verdict_table
from profilecov.covariances.covariance import JointCovariance
from profilecov.covariances.ranking import Ranking
from profilecov.display import MOST_ROWS, Table
from profilecov.errors import InputError, ProfileCovError, checking_options, import_extra
from profilecov.files import PathLike, write_atomically
from profilecov.formats.presentation import Presentation
from profilecov.profiles.impacts import Impacts
from profilecov.profiles.minima import interval_notes
from profilecov.report import gathering
from profilecov.report.correlations import (
    correlation,
    matrix_inches,
    ratio,
    spectrum,
    threshold_scan,
)
from profilecov.report.labels import labelled
from profilecov.report.measurements import draw_breakdown, draw_measurement
from profilecov.report.profiles import DEFAULT_RISES, draw_curves, draw_regions
from profilecov.report.ranking import DEFAULT_TOP, draw_ranking, ranking_inches
from profilecov.results import headed
from profilecov.stability.directions import unstable_directions
from profilecov.stability.thresholds import DEFAULT_THRESHOLDS, scan_thresholds

# The page is for reading, and the saved result has the rest. So these limit its rows and its plots.
_MOST_QUANTITIES = 100
_MOST_PROFILES = 6
_MOST_RANKINGS = 3
_MOST_GROUPS = 6
# Each nuisance parameter costs four refits, and each refit more as they grow in number.
_MOST_REFITTED = 2000
# Twice as many dots as CSS pixels keep a picture sharp on dense screens and on paper.
_PIXELS_PER_INCH = 90
# The page has its own look. The colours are Okabe and Ito's, which suit the colour-blind too.
_STYLE = {
    "figure.figsize": (5.6, 4.3),
    "legend.fontsize": 9,
    "axes.prop_cycle": "cycler(color=['#0072B2', '#D55E00', '#009E73', '#CC79A7', '#E69F00', "
    "'#56B4E9', '#882255'])",
}


@dataclass(frozen=True)
class _Picture:
    """A finished result, and how to draw it. `inches` is called once the style is set."""

    draw: Callable[..., object]
    caption: str
    inches: Callable[[], tuple[float, float]] | None = None


_Part = Table | _Picture | str


@checking_options
def write_report(analysis: Analysis, path: PathLike, source: Any = None) -> None:
    """Write `report_html` to a file, whole or not at all.

    Examples
    --------
    >>> analysis = pc.run("examples/workspace.json", "mu_bin1")
    >>> pc.write_report(analysis, "report.html")
    >>> "Cross-check" in Path("report.html").read_text("utf-8")
    True
    """
    write_atomically(path, report_html(analysis, source))


def report_html(analysis: Analysis, source: Any = None) -> str:
    """The page for the result of `run`. It has no scripts, and refers to no other file.

    `source` is the `Likelihood` or workspace that was fitted. It adds the exact contours and the
    impacts by refits; if it cannot be used, the page says why.
    """
    if not isinstance(analysis, Analysis):
        raise InputError(f"A report needs the result of run(), not {type(analysis).__name__}.")
    origin = analysis.settings.get("source")
    title = f"Covariance from {PurePath(origin).name}" if origin else "Covariance"
    title = escape(headed(title, analysis))
    sections: dict[str, list[_Part]] = {
        "Result": list(_result(analysis, source)),
        "Cross-check": list(_cross_check(analysis)),
        "Stability": list(_stability(analysis)),
        "Nuisance parameters": list(_nuisances(analysis.joint, source)),
        "Settings": [_settings(analysis)],
    }
    with import_extra("matplotlib.style", "plot").context(["default", _STYLE]):
        bodies = {heading: "\n".join(map(_html, parts)) for heading, parts in sections.items()}
    style = files("profilecov.report").joinpath("page.css").read_text(encoding="utf-8")
    lines = [
        '<!DOCTYPE html>\n<html lang="en">\n<head>\n<meta charset="utf-8">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        f"<title>{title}</title>\n<style>\n{style}</style>\n</head>\n<body>\n<h1>{title}</h1>",
        _verdict(analysis),
        *(f"<section><h2>{name}</h2>\n{body}</section>" for name, body in bodies.items() if body),
        f"<footer>Made by profilecov {version('profilecov')}.</footer>\n</body>\n</html>\n",
    ]
    return "\n".join(lines)


def _verdict(analysis: Analysis) -> str:
    check, report = analysis.check, analysis.covariance.regularization
    if check is None:
        verdict = "unchecked"
        sentences = [f"There is no cross-check: {analysis.settings.get('unchecked')}."]
    else:
        verdict, sentences = check.verdict, [check.reason, check.advice]
        reach = "at least " * (check.reach >= LONGEST_REACH) + f"{check.reach:.1f}σ"
        sentences.append(
            f"The reach, out to which the Gaussian is good to {REACH_GAP}σ, is {reach}."
        )
        sentences += interval_notes((), check.rivals)
    if analysis.surrogate is not None:
        sentences.append(" ".join(analysis.surrogate.notes()))
    elif why := analysis.settings.get("no_surrogate"):
        sentences.append(f"There is no surrogate: {why}.")
    if report:
        sentences.append(report.headline())
    text = "".join(f"<p>{escape(sentence)}</p>" for sentence in sentences)
    return f'<section id="verdict" class="{verdict}"><h2>Verdict: {verdict}</h2>{text}</section>'


def _result(analysis: Analysis, source: Any) -> Iterator[_Part]:
    joint = analysis.joint
    yield from _shortened(joint.tables(), _MOST_QUANTITIES)
    if len(joint.names) < 2:
        return
    if joint.values is not None:
        values = gathering.measured(joint)
        draw = partial(draw_measurement, values, {}, Presentation(), ratio=False, log=False)
        yield _Picture(draw, "The best fit, with its 68% intervals.")
    caption = "With the nuisance parameters profiled, before regularising."
    yield _Picture(partial(correlation, joint), caption, _matrix_size(joint))
    caption = "The most strongly correlated pair."
    try:
        regions = gathering.regions(analysis, None, source, DEFAULT_RISES)
    except ProfileCovError as error:
        caption += f" The contours of the profile likelihood are left out. {error}"
        regions = gathering.regions(analysis, None, None, DEFAULT_RISES)
    yield _Picture(partial(draw_regions, regions), caption)


def _matrix_size(joint: JointCovariance) -> Callable[[], tuple[float, float]]:
    return partial(matrix_inches, labelled(joint.names, None))


def _cross_check(analysis: Analysis) -> Iterator[_Part]:
    if (check := analysis.check) is None:
        return
    yield from _shortened([verdict_table(check), errors_table(check)], _MOST_QUANTITIES)
    names = list(check.profiles)
    if len(names) > _MOST_PROFILES:
        yield f"The {_MOST_PROFILES} least parabolic of the {len(names)} profiles:"
        names.sort(key=lambda name: -_departure(check.profiles[name]))
    for name in names[:_MOST_PROFILES]:
        curves = gathering.curves(analysis, name)
        yield _Picture(partial(draw_curves, curves), f"The profile of {name}.")


def _departure(scan: Scan) -> float:
    """How far a profile is from its parabola; infinite if a bound or a failure interrupts it."""
    if any(scan.cut) or np.isnan(scan.rises).any():
        return np.inf
    return float(np.abs(scan.rises - scan.parabola).max())


def _stability(analysis: Analysis) -> Iterator[_Part]:
    covariance = analysis.covariance
    report = covariance.regularization
    if report is None or not report.modes_raised:
        return
    yield from report.tables()
    yield from _shortened(unstable_directions(covariance, report.threshold).tables())
    yield _Picture(partial(spectrum, covariance), "Regularising raises the modes below the line.")
    scan = scan_thresholds(covariance, (*DEFAULT_THRESHOLDS, report.threshold))
    yield _Picture(partial(threshold_scan, scan), "What other thresholds would change.")
    caption = "Each entry of the covariance, after regularising over before."
    yield _Picture(partial(ratio, covariance), caption, _matrix_size(analysis.joint))


def _nuisances(joint: JointCovariance, source: Any) -> Iterator[_Part]:
    count = len(joint.nuisance_names)
    if not count:
        return
    ranked: Ranking | Impacts = joint.ranking()
    if source is not None and count > _MOST_REFITTED:
        yield f"Impacts are linear, as refitting {count} parameters is slow. impacts() does it."
    elif source is not None:
        try:
            ranked = gathering.refitted(joint, source)
        except ProfileCovError as error:
            yield f"Impacts are linear, as the model could not be refitted. {error}"
    yield from _shortened(ranked.tables())
    inches = partial(ranking_inches, min(count, DEFAULT_TOP))
    method = "by refits" if isinstance(ranked, Impacts) else "estimated linearly"
    for name in joint.names[:_MOST_RANKINGS]:
        caption = f"The largest impacts on {name}, {method}."
        yield _Picture(partial(draw_ranking, ranked, name), caption, inches)
    if joint.priors is None:
        return
    split = joint.breakdown()
    yield from _shortened(split.tables())
    if len(joint.names) > 1:
        draw = partial(draw_breakdown, split, Presentation(), relative=None, top=_MOST_GROUPS)
        yield _Picture(draw, "The errors by source, which add in quadrature.")


def _settings(analysis: Analysis) -> Table:
    rows = [
        (key, str(value))
        for key, value in analysis.settings.items()
        if value is not None and key not in ("pois", "unchecked", "no_surrogate")
    ]
    return Table("Options of the run", ("option", "value"), rows)


def _shortened(tables: Iterable[Table], most: int = MOST_ROWS) -> list[Table]:
    return [table.shortened(most) for table in tables]


def _html(part: _Part) -> str:
    if isinstance(part, _Picture):
        return _figure(part)
    if isinstance(part, Table):
        return part.html() if part.rows else ""
    return f"<p>{escape(part)}</p>"


def _figure(part: _Picture) -> str:
    """A plot as an embedded PNG. A bare Figure leaves pyplot and the backend alone."""
    inches = part.inches() if part.inches else None
    figure = import_extra("matplotlib.figure", "plot").Figure(inches, layout="constrained")
    import_extra("matplotlib.backends.backend_agg", "plot").FigureCanvasAgg(figure)
    part.draw(ax=figure.add_subplot())
    picture = io.BytesIO()
    figure.savefig(picture, format="png", dpi=2 * _PIXELS_PER_INCH, metadata={"Software": None})
    data, text = base64.b64encode(picture.getvalue()).decode(), escape(part.caption)
    return (
        f'<figure><img width="{round(_PIXELS_PER_INCH * figure.get_figwidth())}" alt="{text}" '
        f'src="data:image/png;base64,{data}"><figcaption>{text}</figcaption></figure>'
    )
