"""The cross-check and its verdicts."""

from dataclasses import replace

import numpy as np
import pytest
from iminuit import Minuit
from models import built, case, factor, normsys, per_bin, pyhf_minuit, rich, sample, workspace

import profilecov as pc
from profilecov.checks import judge
from profilecov.checks.judge import Migrad
from profilecov.histfactory.nll import NllPoint as Point
from profilecov.likelihoods.building import as_compiled
from profilecov.profiles.minima import KnownMinima


@pytest.mark.slow
@pytest.mark.parametrize("engine", ["compiled", "pyhf"])
def test_intervals_match_minos_and_curvatures_agree(engine):
    check = pc.crosscheck(rich(), ["mu", "nu"], engine=engine, tolerance=0.5)
    minuit = pyhf_minuit(*built(rich())).minos("mu", "nu")
    for name in ("mu", "nu"):
        ends = minuit.values[name] + np.array(
            [minuit.merrors[name].lower, minuit.merrors[name].upper]
        )
        np.testing.assert_allclose(check.intervals[name], ends, atol=2e-3 * minuit.errors[name])
    np.testing.assert_allclose(check.numeric, check.analytic, rtol=1e-4)
    assert (check.verdict, check.engine, check.pyhf_agrees) == ("gaussian", engine, True)


def test_the_profile_of_a_counting_experiment():
    check = pc.crosscheck(workspace({"a": ([4], [sample("s", [2], factor("mu"))])}), span=1.5)
    profile = check.profiles["mu"]
    rates = 2 * profile.points
    np.testing.assert_allclose(profile.rises, 2 * (rates - 4 - 4 * np.log(rates / 4)), atol=1e-9)
    np.testing.assert_allclose(profile.parabola, (profile.points - 2) ** 2, atol=1e-6)
    assert profile.points[[0, -1]] == pytest.approx([0.5, 3.5])
    assert check.intervals["mu"] == pytest.approx((2 - 1.682 / 2, 2 + 2.346 / 2), abs=1e-3)
    assert check.verdict == "non-gaussian"
    assert "ProfiledCost" in check.advice


def test_the_tolerance_decides():
    gap = pc.crosscheck(case("interp-kink")).worst.gap
    assert pc.crosscheck(case("interp-kink"), tolerance=0.99 * gap).verdict == "non-gaussian"
    assert pc.crosscheck(case("interp-kink"), tolerance=1.01 * gap).verdict == "gaussian"


@pytest.mark.parametrize("name", ["poi-at-bound", "poi-deficit"])
@pytest.mark.parametrize("engine", ["compiled", "pyhf"])
def test_on_a_bound(name, engine):
    check = pc.crosscheck(case(name), engine=engine)
    assert (check.verdict, check.intervals["mu"][0]) == ("at-bound", 0.0)
    assert check.curvature_difference < 1e-4


def test_an_interval_cut_by_a_bound():
    spec = rich()
    spec["measurements"][0]["config"]["parameters"].append({"name": "mu", "bounds": [[0, 1.25]]})
    check = pc.crosscheck(spec)
    assert (check.verdict, check.joint.fit.at_bound, check.intervals["mu"][1]) == (
        "at-bound",
        (),
        1.25,
    )


def test_a_lower_minimum_elsewhere():
    def cost(a, b):
        return (a - 2 * b) ** 2 + (b**2 - 0.36) ** 2 + 0.2 * b

    check = pc.crosscheck(Minuit(cost, a=1.0, b=0.5).migrad(), "a")
    assert check.verdict == "non-gaussian"
    assert check.lower_minimum.values["b"] == pytest.approx(
        np.roots([4, 0, -1.44, 0.2]).min(), abs=1e-3
    )
    assert "a = -1.3" in check.reason


@pytest.mark.parametrize(
    ("first", "second", "factor"),
    [("mu", "mu", 1.05), ("mu", "nu", 1.3), ("k", "k", 1.1), ("jes", "jes", 1e7)],
)
def test_a_corrupted_hessian_is_a_mismatch(monkeypatch, first, second, factor):
    likelihood = pc.Likelihood(rich(), asimov=True)
    shared = [
        likelihood.names[index] for index in as_compiled(likelihood).model.rates.layout.shared
    ]
    row, column, honest = shared.index(first), shared.index(second), Point.hessian

    def corrupted(self, **options):
        hessian = honest(self, **options)
        hessian.corner[row, column] = hessian.corner[column, row] = (
            hessian.corner[row, column] * factor
        )
        return hessian

    monkeypatch.setattr(Point, "hessian", corrupted)
    assert pc.crosscheck(likelihood, ["mu", "nu"]).verdict == "mismatch"


def test_a_likelihood_that_differs_from_pyhfs_is_a_mismatch():
    likelihood = pc.Likelihood(rich())
    as_compiled(likelihood).model.rates.nominal[0] *= 1.001
    assert pc.crosscheck(likelihood, verify=False).verdict != "mismatch"
    check = pc.crosscheck(likelihood)
    assert check.verdict == "mismatch"
    assert "differs from pyhf's" in check.reason


@pytest.mark.parametrize("failures", [range(100), range(2, 100)])
def test_a_failed_migrad_is_neither_agreement_nor_the_likelihoods_fault(monkeypatch, failures):
    honest, calls = Migrad._migrad, []

    def failing(self, *arguments, **options):
        calls.append(1)
        return honest(self, *arguments, **options)[0], len(calls) - 1 not in failures

    monkeypatch.setattr(Migrad, "_migrad", failing)
    check = pc.crosscheck(case("empty-bin"))
    assert check.verdict == "unconfirmed"
    assert "MIGRAD failed" in check.reason
    assert np.isfinite(check.intervals["mu"]).all()
    assert "confirms the intervals" not in check._repr_html_()


def test_a_failed_migrad_is_tried_again(monkeypatch):
    honest = Migrad._migrad

    def failing_at_first(self, *arguments, trust_metric):
        x, valid = honest(self, *arguments, trust_metric=trust_metric)
        return x, valid and not trust_metric

    monkeypatch.setattr(Migrad, "_migrad", failing_at_first)
    assert pc.crosscheck(case("empty-bin")).verdict == "gaussian"


def test_a_wrong_interval_is_a_mismatch(monkeypatch):
    honest = KnownMinima.evaluate

    def too_steep(*arguments, **options):
        points = honest(*arguments, **options)
        return replace(points, rises=1.05 * points.rises, slopes=1.05 * points.slopes)

    monkeypatch.setattr(KnownMinima, "evaluate", too_steep)
    check = pc.crosscheck(rich())
    assert check.verdict == "mismatch"
    assert "MIGRAD finds a rise" in check.reason


def test_every_parameter_can_be_of_interest():
    check = pc.crosscheck(rich(), "*", verify=False)
    assert check.curvature_difference < 1e-4


def test_hesse_is_called_out_when_it_is_off():
    check = pc.crosscheck(case("high-stat"), hesse=True)
    assert check.numeric.errors[0] == pytest.approx(0.05059, abs=1e-5)
    assert "HESSE is off" in check._repr_html_()
    assert "HESSE agrees" in pc.crosscheck(case("fixed-nuisance"), hesse=True)._repr_html_()


@pytest.mark.slow
def test_profiles_keep_yields_non_negative():
    spec = case("negative-total-yield")
    spec["channels"][0]["samples"][0]["data"] = [6.0, 30.0]
    spec["observations"][0]["data"] = [0.0, 40.0]
    check = pc.crosscheck(spec)
    profile = check.profiles["mu"]
    assert profile.points[0] < -0.55
    exact = pc.ProfiledCost(spec)
    np.testing.assert_allclose(profile.rises, [exact(mu) for mu in profile.points], 1e-2, 1e-6)


@pytest.mark.parametrize("scale", [1, 0.05])
def test_per_bin_parameters_can_be_solved_inside(monkeypatch, scale):
    whole = pc.crosscheck(rich(scale), ["mu", "nu"], verify=False)
    monkeypatch.setattr(judge, "MOST_FOR_MIGRAD", 5)
    check = pc.crosscheck(rich(scale), ["mu", "nu"], verify=False)
    assert (whole.solved_inside, check.verdict) == (0, whole.verdict)
    assert check.curvature_difference < 1e-3
    for name, scan in check.profiles.items():
        np.testing.assert_allclose(scan.confirmed, whole.profiles[name].confirmed, atol=1e-4)
    assert f"The {check.solved_inside} per-bin ones were solved inside" in check._repr_html_()


def test_thousands_of_parameters():
    rng, bins = np.random.default_rng(0), 3000
    signal, background = rng.uniform(1, 5, bins), rng.uniform(20, 40, bins)
    errors = per_bin("mc", "staterror", (0.05 * background).tolist())
    samples = [
        sample("s", signal.tolist(), factor("mu")),
        sample("b", background.tolist(), normsys("n", 1.05, 0.95), errors),
    ]
    spec = workspace({"a": (rng.poisson(signal + background).tolist(), samples)})
    check = pc.crosscheck(spec, verify=False)
    assert (check.verdict, check.solved_inside) == ("gaussian", bins)
    assert check.curvature_difference < 1e-4


def test_where_pyhf_cannot_confirm_the_result_says_so():
    options = {"define": {"mu": "1 + c + c**2"}, "inits": {"c": 0.1}}
    check = pc.crosscheck(case("high-stat"), "c", **options)
    assert (check.pyhf_points, check.pyhf_agrees, check.verdict) == (0, None, "non-gaussian")
    assert "MIGRAD is the only judge" in check._repr_html_()
    assert len(check.profiles["c"].pieces95) == 2
    assert "is in pieces" in check.joint.check.reason
    with pytest.raises(pc.InputError, match="engine 'compiled'"):
        pc.crosscheck(case("high-stat"), "c", engine="pyhf", **options)


def test_pyhf_leaves_the_workspace_as_it_was():
    spec = rich()
    assert pc.crosscheck(spec).pyhf_points == 5
    assert spec == rich()
