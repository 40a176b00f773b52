"""The HTML report: what it says, what it leaves out, and that it stands alone."""

import base64
import subprocess
import sys
import tempfile
from dataclasses import replace
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest
from locations import ROOT

import profilecov as pc
from profilecov import Analysis, write_report

WORKSPACE = ROOT / "examples" / "workspace.json"


def report_html(analysis, source=None):
    with tempfile.TemporaryDirectory() as folder:
        write_report(analysis, path := Path(folder, "report.html"), source)
        return path.read_text(encoding="utf-8")


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.images, self.text = set(), [], ""
        self.feed(html[html.index("<body>") :])

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        if tag == "img":
            self.images.append(dict(attributes))

    def handle_data(self, data):
        self.text += data

    def pictures(self, words):
        return [image for image in self.images if words in image["alt"]]


def unchecked(stat, shifts, source=None, **options):
    joint = pc.JointCovariance.from_shifts(stat, shifts, **options)
    settings = {"source": source, "unchecked": "it was not asked for"}
    return Analysis(joint, joint.regularize(), None, settings)


@pytest.fixture(scope="module")
def single():
    return pc.run(WORKSPACE, verify=False)


@pytest.mark.slow
def test_page_stands_alone_with_the_verdict_first(tmp_path):
    analysis = pc.run(WORKSPACE, ["mu_bin1", "mu_bin2"], verify=False)
    write_report(analysis, tmp_path / "out.html", WORKSPACE)
    html = (tmp_path / "out.html").read_text(encoding="utf-8")
    page = Page(html)
    assert (
        html.index(f"Verdict: {analysis.check.verdict}") < html.index("<table") < html.index("<img")
    )
    assert not any(word in html for word in ("<script", "<link", "href=", "url(", "@import", "://"))
    assert f"{analysis.joint.values[1]:.4f}" in page.text
    assert "left out" not in page.pictures("correlated pair")[0]["alt"]
    verdict = Page(html[: html.index("<table")]).text
    assert f"is {analysis.check.reach:.1f}σ" in verdict
    assert analysis.surrogate.notes()[0] in verdict
    assert f"error {analysis.covariance.regularization.worst_growth:.3g} times" in verdict
    assert "68% profile" in page.text
    assert "95% Gaussian" in page.text
    assert len(page.pictures("by refits")) == 2
    assert len(page.images) == 11
    for image in page.images:
        data = image["src"].removeprefix("data:image/png;base64,")
        assert base64.b64decode(data).startswith(b"\x89PNG")


@pytest.mark.slow
def test_failed_migrad_is_reported(single):
    scan = single.check.profiles["mu_bin1"]
    failed = replace(scan, confirmed=scan.confirmed * [1, np.nan, 1])
    check = replace(single.check, numeric=None, profiles={"mu_bin1": failed}, tolerance=1.0)
    html = report_html(replace(single, check=check))
    page = Page(html)
    assert "Verdict: unconfirmed" in page.text
    assert "#verdict.unconfirmed" in html
    assert page.pictures("profile of mu_bin1")
    assert page.pictures("estimated linearly")
    assert not page.pictures("correlated pair")


@pytest.mark.slow
def test_rivals_and_bounds_are_named():
    cases = ROOT / "tests" / "data" / "cases"
    html = report_html(pc.run(cases / "two-branches.json", surrogate=False))
    assert "Another minimum" in html[: html.index("<table")]
    assert "There is no surrogate: it was not asked for." in html
    page = Page(report_html(pc.run(cases / "two-pois-one-on-bound.json", "mu*", surrogate=False)))
    assert "* This end is set by a bound of 'mu1'" in page.text


@pytest.mark.slow
def test_stable_matrix_without_nuisances_check_or_usable_source(tmp_path):
    analysis = unchecked(pc.Covariance(np.eye(2), [1, 1]), np.zeros((2, 0)))
    page = Page(report_html(analysis, tmp_path / "absent.json"))
    assert "There is no cross-check: it was not asked for." in page.text
    assert page.text.count("Regularisation changed nothing") == 1
    assert "no such file" in page.pictures("left out")[0]["alt"]
    assert len(page.images) == 3


@pytest.mark.slow
def test_names_stay_text():
    names = ['<script>"$\\x{$', "=_[<i>&amp;"]
    stat = pc.Covariance(0.01 * np.eye(2), names=names)
    html = report_html(unchecked(stat, {"<u>$a$": [1, 1]}, source="<b>.json"))
    page = Page(html)
    assert not page.tags & {"script", "i", "u", "b"}
    assert all(name in page.text for name in (*names, "<u>$a$"))
    assert "<title>Covariance from &lt;b&gt;.json</title>" in html
    assert page.pictures(names[0])


@pytest.mark.slow
def test_large_result_stays_small(rng):
    analysis = unchecked(np.eye(50), 0.01 * rng.normal(size=(50, 20_000)) + 0.1)
    html = report_html(analysis)
    assert len(html) < 1.5e6
    assert "19980 more rows" in html
    assert not {"full", "nuisance"} & set(vars(analysis.joint))


@pytest.mark.slow
def test_many_profiles_are_cut_to_the_least_parabolic(single):
    names, scan = [f"x{row}" for row in range(8)], single.check.profiles["mu_bin1"]
    analysis = unchecked(pc.Covariance(np.eye(8), np.zeros(8), names), np.zeros((8, 0)))
    fit = replace(single.joint.fit, names=tuple(names), values=np.zeros(8))
    profiles = {name: replace(scan, rises=scan.parabola + row) for row, name in enumerate(names)}
    check = replace(
        single.check,
        joint=replace(analysis.joint, fit=fit),
        numeric=None,
        profiles=profiles,
        tolerance=1.0,
    )
    page = Page(report_html(replace(analysis, check=check)))
    assert [image["alt"][-3:-1] for image in page.pictures("The profile of")] == names[:1:-1]


@pytest.mark.slow
def test_matplotlib_is_left_as_it_was(tmp_path):
    script = """
import sys, matplotlib, profilecov as pc
before = list(dict.items(matplotlib.rcParams))  # Ordinary access would pick a backend.
pc.write_report(pc.run(sys.argv[1], check=False), sys.argv[2])
assert list(dict.items(matplotlib.rcParams)) == before
assert "matplotlib.pyplot" not in sys.modules
"""
    command = [sys.executable, "-c", script, WORKSPACE, tmp_path / "report.html"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_bad_input_leaves_the_file_alone(single, tmp_path):
    path = tmp_path / "out.html"
    path.write_text("earlier")
    with pytest.raises(pc.InputError, match="result of run"):
        write_report(single.joint, path)
    assert path.read_text() == "earlier"
