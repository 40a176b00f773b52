"""Asymptotic tests, limits and significances, against pyhf and closed forms."""

import csv
import json
import math
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyhf
import pytest
from locations import shared
from models import built, case, factor, patchset, rich, sample, workspace
from scipy.optimize import brentq
from scipy.special import ndtr, ndtri, xlogy
from searches import BACKGROUND, PATCHSET, counting, search

import profilecov as pc


@pytest.fixture
def tight_pyhf(use_optimizer):
    use_optimizer(pyhf.optimize.scipy_optimizer(tolerance=1e-12))


def pyhf_cls(value, model, data, **options):
    """The observed CLs, then the five expected."""
    cls, band = pyhf.infer.hypotest(value, data, model, return_expected_set=True, **options)
    return np.array([cls, *band])


@pytest.mark.slow
@pytest.mark.parametrize("observed", [(55, 22), (40, 12), (70, 45)])
@pytest.mark.parametrize(("test_stat", "lower"), [("qtilde", 0), ("q", -1.5)])
def test_cls_and_limits_are_pyhfs(observed, test_stat, lower, tight_pyhf):
    spec = search(observed, bounds=(lower, 10))
    model, data = built(spec, poi_name="mu")
    test = pc.hypotest(spec, 1.2, test_stat=test_stat)
    expected = pyhf_cls(1.2, model, data, test_stat=test_stat)
    assert [test.cls, *test.expected] == pytest.approx(expected, rel=1e-4)
    assert test.cls == pytest.approx(test.clsb / test.clb)

    limit = pc.upper_limit(spec, level=0.1, test_stat=test_stat)
    for column, value in list(enumerate([limit.observed, *limit.expected]))[::5]:
        found = pyhf_cls(value, model, data, test_stat=test_stat)[column]
        assert found == pytest.approx(0.1, rel=1e-4)


@pytest.mark.parametrize("observed", [(40, 12), (70, 45)])
def test_the_significance_is_pyhfs(observed, tight_pyhf):
    found = pc.significance(search(observed))
    expected = pyhf_cls(0.0, *built(search(observed), poi_name="mu"), test_stat="q0")
    assert [found.p_value, found.expected_p_value] == pytest.approx(expected[[0, 3]], rel=1e-4)
    assert found.observed == pytest.approx(-ndtri(found.p_value))


@pytest.mark.parametrize("name", ["sh4b", "belle2_tutorial", "patch"])
def test_published_limits_solve_pyhfs_formulas(name, use_optimizer):
    if name == "patch":
        source, signals = shared("patchset/BkgOnly.json"), shared("patchset/patchset.json")
        likelihood = pc.Likelihood(source, patchset=signals, patch_name="ERJR_300p0_150p0")
    else:
        likelihood = pc.Likelihood(shared(f"workspaces/{name}.json"))
    limit, model = pc.upper_limit(likelihood), likelihood.to_pyhf()
    bounds = likelihood.bounds.tolist()
    bounds[model.config.poi_index][0] = 0
    use_optimizer()
    for column, value in enumerate([limit.observed, *limit.expected]):
        found = pyhf_cls(value, model, likelihood.data, par_bounds=bounds)[column]
        assert found == pytest.approx(0.05, rel=1e-4)


def test_a_hypothesis_far_from_the_best_fit_is_fitted_no_worse_than_from_the_start():
    likelihood = pc.Likelihood(shared("workspaces/atlas_ttbar_ljets.json"))
    cold = likelihood.fit(fixed={likelihood.poi: 0.0}).twice_nll - likelihood.fit().twice_nll
    assert pc.significance(likelihood).observed ** 2 < cold + 1e-6


def counting_limit(observed, background, level, band=None):
    """The signal events at the limit, from the closed form of q̃ for one bin."""

    def rise(events, signal):
        best = max(events, background)
        mean = max(signal + background, best)
        return 2 * (mean - best - xlogy(events, mean / best))

    def cls(signal):
        q, asimov = rise(observed, signal), rise(background, signal)
        if band is not None:
            return ndtr(band - asimov**0.5) / ndtr(band)
        if q <= asimov:
            return ndtr(-(q**0.5)) / ndtr(asimov**0.5 - q**0.5)
        return ndtr(-(q + asimov) / (2 * asimov**0.5)) / ndtr(-(q - asimov) / (2 * asimov**0.5))

    return brentq(lambda signal: cls(signal) - level, 1e-2 * background**0.5, 1e5, xtol=1e-12)


@pytest.mark.parametrize("level", [1e-6, 0.05, 0.7])
@pytest.mark.parametrize(
    ("observed", "background", "signal"),
    [(0, 3, 1), (0, 0.01, 1), (5, 3, 1e-7), (5, 3, 1e6), (400, 10, 1), (1e6, 1e6, 1), (60, 100, 5)],
)
def test_limits_of_counting_experiments_at_any_scale(observed, background, signal, level):
    limit = pc.upper_limit(counting(observed, background, signal), level=level)
    exact = [counting_limit(observed, background, level, n) for n in (None, -2, -1, 0, 1, 2)]
    assert [limit.observed, *limit.expected] == pytest.approx(np.divide(exact, signal), rel=1e-5)
    largest = max(*exact, observed - background) / signal
    assert any("was lifted" in note for note in limit.notes) == (largest > 10)


def test_few_events_are_pointed_out():
    assert "only about 0.5 background" in " ".join(pc.upper_limit(counting(0, 0.5)).notes)
    assert pc.hypotest(search()).notes == ()


def test_qtilde_does_not_follow_a_negative_bound():
    plain, wide = (pc.upper_limit(search((40, 12), bounds=(low, 10))) for low in (0, -1.5))
    assert wide.observed == pytest.approx(plain.observed, rel=1e-6)
    assert "prefer a negative 'mu'" in wide.notes[0]


def test_q_lifts_the_lower_bound():
    plain, wide = (
        pc.upper_limit(search((40, 12), bounds=(low, 10)), test_stat="q") for low in (0, -1.5)
    )
    assert plain.observed == pytest.approx(wide.observed, rel=1e-5)
    assert "lower bound of 'mu', 0, was lifted" in plain.notes[0]


def test_q_stops_where_a_yield_or_a_formula_does():
    assert "until a yield is zero" in pc.hypotest(counting(0, 3), test_stat="q").notes[0]
    options = {"define": {"mu": "c + c**3"}, "bounds": {"c": (0, 5)}, "poi": "c"}
    assert "on its lower bound" in pc.hypotest(search((40, 12)), test_stat="q", **options).notes[0]


@pytest.mark.parametrize("zero", [4.0, 7.3])
def test_the_limit_ends_the_highest_allowed_range(zero):
    options = {"define": {"mu": f"(c * (c - {zero}))**2"}, "bounds": {"c": (0, 10)}, "poi": "c"}
    limit, plain = pc.upper_limit(search((40, 12)), **options), pc.upper_limit(search((40, 12)))
    mu = np.array([plain.observed, *plain.expected])
    largest_root = zero / 2 + np.sqrt(zero**2 / 4 + np.sqrt(mu))
    np.testing.assert_allclose([limit.observed, *limit.expected], largest_root, rtol=1e-4)


def test_a_signal_that_nothing_excludes():
    hidden = [sample("s", [5], factor("mu"), factor("k")), sample("b", [50])]
    for spec in (counting(5, 3, 0.0), workspace({"a": ([50], hidden)})):
        limit = pc.upper_limit(spec)
        assert [limit.observed, *limit.expected] == [math.inf] * 6
        assert "no value of 'mu' is excluded" in " ".join(limit.notes)
        assert limit.curve.observed.min() > 0.4


def test_a_signal_that_drives_a_yield_to_zero():
    samples = [sample("s", [-10.0], factor("mu")), sample("b", [4.0])]
    spec = workspace({"a": ([3], samples)}, [{"name": "mu", "inits": [0.0]}])
    limit = pc.upper_limit(spec)
    assert limit.observed < 0.4
    assert pc.hypotest(spec, limit.observed).cls == pytest.approx(0.05, rel=1e-4)
    assert pc.hypotest(spec, 1.0).cls == 0


def test_without_background_only_the_significance_exists():
    assert pc.significance(counting(3, 0.0)).observed == math.inf
    with pytest.raises(pc.FitError, match="Give the bin a background"):
        pc.upper_limit(counting(3, 0.0))


def test_a_second_minimum_is_followed():
    spec = case("two-branches")
    for channel in spec["channels"]:
        channel["samples"].append(sample("trace", [1e-6] * len(channel["samples"][0]["data"])))
    assert pc.hypotest(spec, 1.0).statistic == pytest.approx(0.6752, abs=1e-4)
    assert pc.hypotest(spec, 1.2).statistic == pytest.approx(0.0357, abs=1e-4)
    assert pc.hypotest(spec, pc.upper_limit(spec).observed).cls == pytest.approx(0.05, rel=1e-4)


def test_a_constrained_model_and_another_poi(tight_pyhf):
    model, data = built(search(), poi_name="mu")
    prior = pc.Covariance([[0.5, 0.3], [0.3, 0.8]], [0.4, -0.3], ["jes", "eff"])
    model = pc.constrain(model, prior)
    data = [*data[:2], *model.config.auxdata]
    test = pc.hypotest(model, 1.5, data=data)
    assert [test.cls, *test.expected] == pytest.approx(pyhf_cls(1.5, model, data), rel=1e-4)

    other = {**rich(), "measurements": json.loads(json.dumps(rich()["measurements"]))}
    other["measurements"][0]["config"]["poi"] = "nu"
    assert pc.upper_limit(rich(), poi="nu").observed == pc.upper_limit(other).observed


def test_the_curve_is_cls_and_passes_through_the_limits():
    limit = pickle.loads(pickle.dumps(pc.upper_limit(search())))
    curve = limit.curve
    assert (curve.values[0], curve.observed[0]) == (0, 1)
    assert np.interp(limit.observed, curve.values, curve.observed) == pytest.approx(0.05, rel=1e-5)
    test = pc.hypotest(search(), curve.values[9])
    assert [curve.observed[9], *curve.expected[9]] == pytest.approx([test.cls, *test.expected])


@pytest.mark.slow
def test_limits_import_neither_pyhf_nor_scipy_stats():
    code = (
        "import sys, profilecov as pc\n"
        f"pc.upper_limit({str(BACKGROUND)!r}, patchset={str(PATCHSET)!r}, patch_name='m500_0')\n"
        "assert not {'pyhf', 'scipy.stats'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: pc.hypotest(search(), -1), "zero or above"),
        (lambda: pc.hypotest(search(), "mu"), "use poi"),
        (lambda: pc.hypotest(search(), test_stat="q0"), "use significance"),
        (lambda: pc.hypotest(search(), toys=10.5), "whole number"),
        (lambda: pc.hypotest(search(), toys=10, executor=2), "no concurrent.futures.Executor"),
        (lambda: pc.upper_limit(search(), level=95), "it is 0.05"),
        (lambda: pc.upper_limit(search(), toys=10), "at least 20"),
        (lambda: pc.upper_limit(search(), poi="mc*"), "one parameter of interest"),
        (lambda: pc.significance(BACKGROUND), "Apply a signal patch"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(pc.InputError, match=message):
        call()


def test_results_print_and_are_saved(tmp_path):
    for result, key, heading in (
        (pc.hypotest(search()), "cls", "CLs"),
        (pc.upper_limit(search()), "observed", "observed"),
        (pc.significance(search()), "p_value", "p_value"),
    ):
        pc.save(result, tmp_path / "r.json")
        pc.save(result, tmp_path / "r.csv")
        (row,) = csv.DictReader((tmp_path / "r.csv").read_text("utf-8").splitlines())
        figure = getattr(result, key)
        assert json.loads((tmp_path / "r.json").read_text())[key] == figure == float(row[heading])
        assert f"{figure:.4g}" in str(result)


def test_each_patch_has_its_own_limits_and_a_failure_loses_nothing():
    background, signals = patchset()
    table = pc.upper_limits(background, signals, value=2.5, level=0.1)
    assert (table.axes, table.coordinates) == (("mass",), ((0,), (1,), (2,)))
    assert list(table.problems) == ["broken"]
    assert np.isnan(table.sigmas[1]).all()
    for row in (0, 2):
        patched = pyhf.PatchSet(signals).apply(background, table.labels[row])
        limit, test = pc.upper_limit(patched, level=0.1), pc.hypotest(patched, 2.5)
        assert table.observed[row] == pytest.approx(limit.observed, rel=1e-6)
        assert table.expected[row] == pytest.approx(limit.expected, rel=1e-6)
        assert [table.cls[row], *table.expected_cls[row]] == pytest.approx(
            [test.cls, *test.expected]
        )
    with ThreadPoolExecutor(2) as executor:
        shared_out = pc.upper_limits(background, signals, value=2.5, level=0.1, executor=executor)
    np.testing.assert_equal(shared_out.to_dict(), table.to_dict())


def test_the_contour_separates_the_excluded_patches():
    table = pc.upper_limits(BACKGROUND, PATCHSET)
    assert 0 < table.excluded.sum() < len(table.labels)
    np.testing.assert_array_equal(table.excluded, table.observed < 1)
    np.testing.assert_array_equal(table.excluded, table.sigmas[:, 0] > table.threshold)
    np.testing.assert_array_equal(table.expected < 1, table.sigmas[:, 1:] > table.threshold)


@pytest.mark.slow
@pytest.mark.parametrize("observed", [(40, 12), (70, 45)])
def test_a_model_with_custom_modifiers_is_tested_like_its_plain_twin(observed):
    builder, applier = pyhf.modifiers.histfactory_set["normfactor"]
    own = {**pyhf.modifiers.histfactory_set, "normfactor": (builder, type("Own", (applier,), {}))}
    spec = search(observed)
    model, data = built(spec, poi_name="mu", modifier_set=own)
    for function in (pc.upper_limit, pc.significance):
        found, plain = function(model, data=data), function(spec)
        assert found.observed == pytest.approx(plain.observed, rel=1e-5)
        assert found.expected == pytest.approx(plain.expected, rel=1e-5)
    assert pc.hypotest(model, data=data).cls == pytest.approx(pc.hypotest(spec).cls, rel=1e-5)
    with pytest.raises(pc.UnsupportedModelError, match="Toys"):
        pc.hypotest(model, data=data, toys=100)


def test_a_formula_that_cannot_reach_zero_is_named_as_the_cause():
    with pytest.raises(pc.FitError, match=r"'mu' at 0: A formula .* cannot reach it"):
        pc.upper_limit(search((70, 45)), define={"mu": "0.2 + (c + 1)**2"})
