"""`profile`, and what `run` and `check` save, beside the same from Python."""

import csv
import json

import numpy as np
import pytest
from click.testing import CliRunner
from locations import CASES

import profilecov as pc
from profilecov.cli import main

BRANCHES, ON_BOUND = CASES / "two-branches.json", CASES / "two-pois-one-on-bound.json"


def command(*arguments, status=0):
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def rows_of(path):
    lines = path.read_text(encoding="utf-8").splitlines()
    return list(csv.DictReader(line for line in lines if not line.startswith("#")))


def test_intervals_and_a_scan(tmp_path):
    scan = ("profile", BRANCHES, "--scan", "mu=1:1.4:3")
    printed, profile = json.loads(command(*scan, "--json").stdout), pc.Profile(BRANCHES)
    (piece,) = printed["intervals68"]["mu"]
    assert (piece["lower"], piece["upper"]) == pytest.approx(profile.interval("mu"))
    assert printed["scans"]["mu"]["rises"] == pytest.approx([0.6752, 0.0357, 0.2182], abs=1e-4)
    assert "Another minimum" in command(*scan, "-o", tmp_path / "scan.csv").stdout
    saved = [float(row["rise"]) for row in rows_of(tmp_path / "scan.csv")]
    assert saved == pytest.approx(printed["scans"]["mu"]["rises"])


def test_contours():
    arguments = ("profile", ON_BOUND, "--contour", "mu1", "mu2", "--sigma", 1, "--sigma", 2)
    printed = json.loads(command(*arguments, "--json").stdout)["contours"]
    expected = pc.Profile(ON_BOUND, "mu*").contour("mu1", "mu2", [1, 2])
    for found, outline in zip(printed, expected, strict=True):
        np.testing.assert_allclose(found["points"], outline)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("--scan", "mu=0:1"), "LOW:HIGH:POINTS"),
        (("--scan", "mu=0:1:0"), "1 to"),
        (("--scan", "mu=0:nan:3"), "finite"),
        (("--poi", "mu", "--scan", "n=0:1:3"), "'n'"),
        (("--sigma", "2"), "--contour"),
        (("-o", "profile.zip"), ".csv"),
    ],
)
def test_bad_options(arguments, message):
    assert message in command("profile", BRANCHES, *arguments, status=2).stderr


def test_a_check_as_csv(tmp_path):
    command("check", ON_BOUND, "--poi", "mu*", "--no-verify", "-o", tmp_path / "check.csv")
    row = rows_of(tmp_path / "check.csv")[2]
    assert (row["name"], row["upper_bound"], row["verdict"]) == ("mu2", "mu1", "at-bound")
    assert float(row["upper"]) == pytest.approx(1.0225, abs=5e-4)


def test_run_without_regularising_or_surrogate(tmp_path):
    options = ("--no-regularize", "--no-surrogate", "--no-verify", "-o", tmp_path / "run.json")
    printed = json.loads(command("run", ON_BOUND, "--poi", "mu*", *options, "--json").stdout)
    assert printed["surrogate"] is None
    fitted = pc.from_pyhf(ON_BOUND, "mu*").profiled
    np.testing.assert_allclose(pc.load(tmp_path / "run.json").matrix, fitted.matrix)
