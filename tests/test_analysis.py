"""The main job."""

import math
import re

import numpy as np
import pytest
from iminuit import Minuit
from locations import ROOT, shared
from models import EXAMPLE, case, rich

import profilecov as pc
from profilecov.surrogates import building


def text(result):
    return " ".join(str(result).split())


def test_the_surrogate_of_a_run_follows_the_profile():
    analysis = pc.run(rich(), ["mu", "nu"], verify=False)
    point = analysis.joint.values + analysis.joint.profiled.errors
    exact = pc.Profile(rich(), ["mu", "nu"])(point)
    assert analysis.surrogate.chi2(point) ** 0.5 == pytest.approx(exact**0.5, abs=0.05)


def test_the_check_travels_with_the_covariance(tmp_path):
    analysis = pc.run(case("two-pois-one-on-bound"), "mu*")
    np.testing.assert_allclose(analysis.covariance.values, [0, 1], atol=1e-6)
    pc.save(analysis, tmp_path / "run.json")
    for covariance in (
        analysis.covariance,
        analysis.check.analytic,
        pc.load(tmp_path / "run.json"),
    ):
        assert covariance.check.verdict == "at-bound"
        assert covariance.check.intervals68["mu2"] == (
            *analysis.check.intervals["mu2"],
            False,
            True,
        )
    assert pc.load(tmp_path / "run.json", surrogate=True).names == ("mu1", "mu2")


def test_the_surrogate_is_recommended_only_where_it_is_needed():
    assert "Use it as the constraint" in text(pc.run(case("high-stat")))
    assert "too rough" in text(pc.run(case("two-branches")))
    fine = pc.run(case("empty-bin"))
    assert (fine.check.verdict, "urrogate" in text(fine)) == ("gaussian", False)
    assert fine.surrogate.accuracy < 0.01


def test_parts_can_be_left_out(monkeypatch):
    analysis = pc.run(rich(), check=False, surrogate=False)
    assert (analysis.check, analysis.surrogate, analysis.covariance.check) == (None, None, None)
    assert "Not done: it was not asked for" in text(analysis)

    def failing(profile):
        raise pc.FitError("Most fits failed.")

    monkeypatch.setattr(building, "surrogate_of", failing)
    assert "Not built: Most fits failed." in text(pc.run(rich(), verify=False))


def test_regularisation_goes_by_the_systematic_errors():
    options = {"check": False, "surrogate": False}
    example = pc.run(EXAMPLE, "mu_bin*", **options)
    assert np.all(example.covariance.errors > example.joint.profiled.errors)
    for analysis in (
        pc.run(EXAMPLE, "mu_bin*", threshold=math.inf, **options),
        pc.run(shared("workspaces/atlas_ttz_unfolding.json"), "mu_bin*", **options),
    ):
        np.testing.assert_array_equal(analysis.covariance.matrix, analysis.joint.profiled.matrix)


def test_the_surrogate_of_a_fit_that_is_not_the_lowest():
    minuit = Minuit(lambda c: (2 * c**2 + 4 * c - 6.5) ** 2 + ((c + 3.2) / 4) ** 2, c=1).migrad()
    analysis = pc.run(minuit, "c")
    assert "Start the fit from that point" in analysis.check.advice
    assert analysis.surrogate.values == pytest.approx([-3.06], abs=5e-3)


@pytest.fixture(scope="module")
def example():
    return pc.run(EXAMPLE, "mu_bin*", verify=False)


def test_the_summary_says_what_to_constrain_with(example):
    assert "it is not regularised" in text(example)
    with pytest.raises(pc.InputError, match=r"its \.surrogate.*\.covariance"):
        pc.Constraint(example)
    with pytest.raises(pc.InputError, match="make free parameters"):
        pc.Constraint(example.surrogate, model=lambda k: [k] * 5)(1.0)


def test_a_scaled_export_quotes_scaled_places(example, tmp_path):
    pc.save(example, tmp_path / "s.zip", presentation={"scale": [20] * 6})
    before, after = (
        np.array(re.findall(r"mu_bin\d = (\d+\.?\d*)", check.reason), float)
        for check in (example.check, pc.load(tmp_path / "s.zip").check)
    )
    assert before.size
    np.testing.assert_allclose(after, 20 * before, rtol=1e-3)


@pytest.mark.slow
def test_a_scaled_export_quotes_scaled_pieces(tmp_path):
    run = pc.run(
        ROOT / "examples" / "workspace.json",
        "c",
        define={"mu_bin1": "1 + 0.5*c + 0.1*c**2"},
        surrogate=False,
    )
    pc.save(run, tmp_path / "run.json")
    renamed = pc.load(tmp_path / "run.json").rename({"c": "d"})
    pc.save(renamed, tmp_path / "s.zip", presentation={"scale": 20})
    text = pc.load(tmp_path / "s.zip").check.reason.rpartition("in pieces: ")[2]
    ends = [20 * end for piece in run.check.profiles["c"].pieces95 for end in piece[:2]]
    assert list(map(float, re.findall(r"-?\d+\.?\d*", text))) == pytest.approx(ends, rel=1e-3)


def test_a_scaled_export_of_a_version_2_file_says_what_is_not_scaled(example, tmp_path):
    pc.save(example, path := tmp_path / "run.json")
    path.write_text(path.read_text().replace('"parts"', '"unknown"'))
    pc.save(pc.load(path), tmp_path / "s.zip", presentation={"scale": 20})
    reason = pc.load(tmp_path / "s.zip").check.reason
    assert reason.startswith(example.check.reason)
    assert "from before it was scaled" in reason


def test_the_examples_errors_by_source(example):
    joint = example.joint
    assert "mu_bin6" in text(joint.breakdown({"all": "*"}))
    assert joint.errors == pytest.approx(np.diag(joint.profiled.matrix) ** 0.5)
    assert joint.select("mu_bin1").systematic_errors == pytest.approx(joint.systematic_errors[:1])
