"""The HTML report: one self-contained page, with the verdict first."""

import base64
import io
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from html import escape
from importlib.metadata import version
from importlib.resources import files
from pathlib import PurePath
from typing import Any

import numpy as np

from profilecov.checking.analysis import Analysis
from profilecov.checking.scans import Scan
from profilecov.display import MOST_ROWS, Table
from profilecov.errors import InputError, ProfileCovError, import_extra
from profilecov.formats.text import PathLike, write_atomically
from profilecov.report.plots.contours import contours
from profilecov.report.plots.matrices import correlation, matrix_inches, ratio
from profilecov.report.plots.profile import profile
from profilecov.report.plots.ranking import DEFAULT_TOP, ranking, ranking_inches
from profilecov.report.plots.stability import spectrum, threshold_scan
from profilecov.report.plots.style import CURVE_INCHES
from profilecov.stability.directions import unstable_directions
from profilecov.stability.thresholds import DEFAULT_THRESHOLDS, scan_thresholds

_MOST_QUANTITIES = 100
_MOST_PROFILES = 6
_MOST_RANKINGS = 3
# Twice as many dots as CSS pixels keep a picture sharp on dense screens and on paper.
_PIXELS_PER_INCH = 90


def write_report(analysis: Analysis, path: PathLike, source: Any = None) -> None:
    """Write `report_html` to a file, whole or not at all."""
    write_atomically(path, report_html(analysis, source))


def report_html(analysis: Analysis, source: Any = None) -> str:
    """The page for the result of `run`. It has no scripts, and refers to no other file.

    `source` is the `Likelihood` or workspace that was fitted. It adds the numeric contour; if it
    cannot be used, the caption says why.
    """
    if not isinstance(analysis, Analysis):
        raise InputError(f"A report needs the result of run(), not {type(analysis).__name__}.")
    origin = analysis.settings.get("source")
    title = escape(f"Covariance from {PurePath(origin).name}" if origin else "Covariance")
    sections = {
        "Result": _result(analysis, source),
        "Cross-check": _cross_check(analysis),
        "Stability": _stability(analysis),
        "Nuisance parameters": _nuisances(analysis),
        "Settings": _settings(analysis),
    }
    bodies = {heading: "\n".join(parts) for heading, parts in sections.items()}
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
    if report and report.modes_raised:
        sentences.append(
            f"Regularising at threshold {report.threshold:g} took the stability number Z from "
            f"{report.stability_before:.3g} to {report.stability_after:.3g}, and raised variances "
            f"by up to {report.max_variance_change:.2%}."
        )
    elif report:
        sentences.append(
            f"The matrix is stable at threshold {report.threshold:g} "
            f"(Z = {report.stability_before:.3g}), so regularising left it unchanged."
        )
    text = "".join(f"<p>{escape(sentence)}</p>" for sentence in sentences)
    return f'<section id="verdict" class="{verdict}"><h2>Verdict: {verdict}</h2>{text}</section>'


def _result(analysis: Analysis, source: Any) -> Iterator[str]:
    joint = analysis.joint
    yield _tables(joint.tables(), _MOST_QUANTITIES)
    if len(joint.names) < 2:
        return
    caption = "With the nuisance parameters profiled, before regularising."
    yield _figure(partial(correlation, joint), caption, matrix_inches(joint.names))
    caption = "The most strongly correlated pair."
    try:
        yield _figure(partial(contours, analysis, source=source), caption)
    except ProfileCovError as error:
        caption += f" The contour of the profile likelihood is left out. {error}"
        yield _figure(partial(contours, analysis), caption)


def _cross_check(analysis: Analysis) -> Iterator[str]:
    if (check := analysis.check) is None:
        return
    yield _tables([check.table()], _MOST_QUANTITIES)
    names = list(check.profiles)
    if len(names) > _MOST_PROFILES:
        yield f"<p>The {_MOST_PROFILES} least parabolic of the {len(names)} profiles:</p>"
        names.sort(key=lambda name: -_departure(check.profiles[name]))
    for name in names[:_MOST_PROFILES]:
        yield _figure(partial(profile, check, name), f"The profile of {name}.")


def _departure(scan: Scan) -> float:
    """How far a profile is from its parabola; infinite if a bound or a failure interrupts it."""
    if any(scan.cut) or np.isnan(scan.rises).any():
        return np.inf
    return float(np.abs(scan.rises - scan.parabola).max())


def _stability(analysis: Analysis) -> Iterator[str]:
    covariance = analysis.covariance
    report = covariance.regularization
    if report is None or len(covariance) < 2:
        return
    yield _tables(report.tables())
    if report.modes_raised:
        yield _tables(unstable_directions(covariance, report.threshold).tables())
    yield _figure(partial(spectrum, covariance), "Regularising raises the modes below the line.")
    scan = scan_thresholds(covariance, (*DEFAULT_THRESHOLDS, report.threshold))
    if scan.modes_raised.any():
        yield _figure(partial(threshold_scan, scan), "What other thresholds would change.")
    if report.modes_raised:
        caption = "Each entry of the covariance, after regularising over before."
        yield _figure(partial(ratio, covariance), caption, matrix_inches(covariance.names))


def _nuisances(analysis: Analysis) -> Iterator[str]:
    joint = analysis.joint
    if not joint.nuisance_names:
        return
    ranked = joint.ranking()
    yield _tables(ranked.tables())
    inches = ranking_inches(min(len(ranked.names), DEFAULT_TOP))
    for name in joint.names[:_MOST_RANKINGS]:
        yield _figure(partial(ranking, ranked, name), f"The largest impacts on {name}.", inches)
    if joint.priors is not None:
        yield _tables(joint.breakdown().tables())


def _settings(analysis: Analysis) -> Iterator[str]:
    rows = [
        (key, str(value))
        for key, value in analysis.settings.items()
        if value is not None and key not in ("pois", "unchecked")
    ]
    yield _tables([Table("Options of the run", ("option", "value"), rows)])


def _tables(tables: Iterable[Table], most: int = MOST_ROWS) -> str:
    return "".join(table.shortened(most).html() for table in tables if table.rows)


def _figure(
    draw: Callable[..., object], caption: str, inches: tuple[float, float] = CURVE_INCHES
) -> str:
    """A plot as an embedded PNG. A bare Figure leaves pyplot and the backend alone."""
    figure = import_extra("matplotlib.figure", "plot").Figure(inches, layout="constrained")
    import_extra("matplotlib.backends.backend_agg", "plot").FigureCanvasAgg(figure)
    draw(ax=figure.add_subplot())
    picture = io.BytesIO()
    figure.savefig(picture, format="png", dpi=2 * _PIXELS_PER_INCH, metadata={"Software": None})
    data, text = base64.b64encode(picture.getvalue()).decode(), escape(caption)
    return (
        f'<figure><img width="{round(_PIXELS_PER_INCH * inches[0])}" alt="{text}" '
        f'src="data:image/png;base64,{data}"><figcaption>{text}</figcaption></figure>'
    )
