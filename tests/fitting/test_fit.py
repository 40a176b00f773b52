"""The fit and its covariance on hard cases."""

import numpy as np
import pytest
import threadpoolctl
from hypothesis import given
from locations import CASES
from models import (
    built,
    case,
    factor,
    histosys,
    normsys,
    per_bin,
    pyhf_minuit,
    rich,
    sample,
    workspace,
    workspaces,
)
from scipy import optimize

import profilecov as pc
from profilecov.fitting import newton


@pytest.mark.parametrize(
    ("name", "errors"),
    [
        ("high-stat", {"mu": 0.05059}),
        ("poi-at-bound", {"mu": 0.64031}),
        ("staterror-zero-yield", {"mu": 0.29277}),
        ("fixed-nuisance", {"mu": 0.41761}),
        ("poi-less", {"bk": 0.70711}),
        ("shared-normsys-histosys", {"jes": 0.99534, "mu": 0.48235}),
        ("lumi-non-unit", {"lumi": 0.06, "mu": 0.10440}),
        ("staterror-negative-yield", {"mu": 0.25}),
    ],
)
def test_known_errors(name, errors):
    joint = pc.from_pyhf(CASES / f"{name}.json", list(errors))
    np.testing.assert_allclose(joint.profiled.errors, list(errors.values()), atol=6e-6)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("degenerate-normfactors", "flat along '(mu|k)', '(k|mu)'"),
        ("all-fixed", "No parameter is free"),
        ("lumi-unconfigured", "auxdata, sigmas, inits and bounds"),
        ("negative-total-yield", "channel 'a', bin 0"),
        ("normsys-lo-zero", "sample 'fake', modifier 'fk'"),
        ("duplicate-modifier", "sample 'b': the histosys modifier 'bk'"),
        ("poi-less", "names no parameter of interest"),
    ],
)
def test_known_refusals(name, message):
    with pytest.raises(pc.ProfileCovError, match=f"{name}.json: .*{message}"):
        pc.from_pyhf(CASES / f"{name}.json")


def test_an_empty_bin_contributes_nothing():
    spec = case("empty-bin")
    error = pc.from_pyhf(spec).profiled.errors[0]
    for part in (*spec["channels"][0]["samples"], spec["observations"][0]):
        part["data"].pop()
    assert error == pytest.approx(pc.from_pyhf(spec).profiled.errors[0], rel=1e-12)
    assert error == pytest.approx(0.4665, abs=1e-4)


def test_what_is_left_out_is_reported():
    assert pc.from_pyhf(case("staterror-zero-yield")).nuisance_names == ("mc[0]",)
    assert pc.from_pyhf(case("staterror-negative-yield")).fit.fixed == ("mc[0]",)
    samples = [
        sample("s", [20, 5], factor("mu")),
        sample("b", [50, 50], normsys("idle", 1, 1)),
        sample("none", [0, 0], factor("ghost")),
        sample("pressed", [0, 30], factor("k")),
    ]
    spec = workspace({"a": ([70, 40], samples)})
    joint = pc.from_pyhf(spec)
    assert (joint.fit.unused, joint.fit.held) == (("ghost",), ("k",))
    assert (joint.nuisance_names, joint.nuisance.errors[0]) == (("idle",), 1.0)
    assert "ghost" in joint._repr_html_()
    with pytest.raises(pc.FitError, match=r"Nothing depends on 'ghost'"):
        pc.from_pyhf(spec, "ghost")


def test_a_barely_felt_parameter_is_not_moved_onto_its_bound():
    samples = [sample("s", [20, 0], factor("mu")), sample("b", [0, 1e-9], factor("k"))]
    fit = pc.Likelihood(workspace({"a": ([20, 50], [*samples, sample("c", [0, 50])])})).fit()
    assert (fit["k"], fit.at_bound) == (pytest.approx(1), ())


def test_poi_on_a_bound_keeps_slope_and_curvature():
    assert pc.from_pyhf(case("poi-at-bound")).fit.at_bound == ("mu",)
    joint = pc.from_pyhf(case("poi-deficit"))
    assert (joint.fit["mu"], joint.fit.at_bound, joint.fit.held) == (0.0, ("mu",), ())
    assert joint.values[0] == 0
    assert (joint.centre[0], joint.profiled.errors[0]) == pytest.approx((-0.6293, 0.6460), abs=6e-5)
    rise = joint.chi2([0.2]) - joint.chi2([0.0])
    assert rise == pytest.approx(pc.ProfiledCost(case("poi-deficit"))(0.2), rel=5e-3)


def test_poi_names_and_patterns():
    spec = case("shapefactor-poi")
    np.testing.assert_allclose(pc.from_pyhf(spec).profiled, [[0.29, 0.02], [0.02, 0.05]], 1e-7)
    assert pc.from_pyhf(spec, ["mu[1]", "bk", "mu[*]"]).names == ("mu[1]", "bk", "mu[0]")
    assert pc.from_pyhf(case("staterror-zero-yield"), "mc*").names == ("mc[0]",)
    with pytest.raises(pc.InputError, match=r"No parameter matches 'MU_'. Did you mean 'mu'"):
        pc.from_pyhf(rich(), "MU_")
    with pytest.raises(pc.InputError, match=r"'aa' is fixed"):
        pc.from_pyhf(case("fixed-nuisance"), "aa")
    spec["measurements"][0]["config"]["poi"] = "mu_SIG"
    with pytest.raises(pc.InputError, match=r"background-only"):
        pc.from_pyhf(spec)


def test_minimum_on_a_kink():
    assert pc.from_pyhf(case("interp-kink")).profiled.errors[0] > 0
    model, data = built(case("interp-kink"), modifier_settings={})
    fit = pc.Likelihood(model, data=data).fit()
    assert fit["one"] == 0
    assert fit.twice_nll == pytest.approx(pyhf_minuit(model, data, {"one": 0}).fval, abs=1e-6)
    with pytest.raises(pc.FitError, match=r"'one' on the kink"):
        pc.from_pyhf(model, "mu", data=data)


def test_kinks_are_crossed_on_the_way():
    model, data = built(rich(), modifier_settings={})
    model.config.param_set("jes").suggested_init = [-2.0]
    fit = pc.Likelihood(model, data=data).fit()
    assert fit["jes"] > 0
    assert -1e-3 < fit.twice_nll - pyhf_minuit(model, data).fval < 1e-8


@pytest.mark.parametrize("events", [3, 300, 3e7])
@pytest.mark.parametrize("start", [0.3, 1.0, 4.0])
def test_a_curved_flat_valley_is_named(events, start):
    samples = [sample("s", [events, events / 2], factor("mu"), factor("k"))]
    spec = workspace(
        {"a": ([1.3 * events, 0.6 * events], samples)}, [{"name": "k", "inits": [start]}]
    )
    with pytest.raises(pc.FitError, match=r"flat along '(mu|k)', '(k|mu)'"):
        pc.from_pyhf(spec)


@pytest.mark.parametrize("unit", [1e-12, 1.0, 1e12])
def test_units_do_not_matter(unit):
    samples = [
        sample("s", [20 / unit, 5 / unit], factor("mu")),
        sample("b", [50, 80], factor("k"), normsys("n", 1.1, 0.9)),
    ]
    settings = [{"name": "mu", "inits": [unit], "bounds": [[0, 10 * unit]]}]
    joint = pc.from_pyhf(workspace({"a": ([75, 90], samples)}, settings))
    inverse = np.linalg.inv([[20, 50], [5, 80]])
    expected = np.sqrt(inverse[0] ** 2 @ [75, 90])
    assert joint.profiled.errors[0] / unit == pytest.approx(expected, rel=1e-7)


@pytest.mark.parametrize("events", [1e4, 1e8, 1e11])
def test_systematics_may_dwarf_the_statistical_error(events):
    shift = histosys("n", [1.05 * events], [0.95 * events])
    joint = pc.from_pyhf(workspace({"a": ([events], [sample("s", [events], factor("mu"), shift)])}))
    assert joint.profiled.errors[0] == pytest.approx(np.hypot(0.05, events**-0.5), rel=1e-6)
    assert joint.stat.errors[0] == pytest.approx(events**-0.5, rel=1e-9)


def test_yields_stay_non_negative():
    likelihood = pc.Likelihood(case("negative-total-yield"))
    model, data = built(case("negative-total-yield"))
    fit = likelihood.fit()
    assert fit.zero_yields == ("channel 'a', bin 0",)
    assert 0 <= likelihood.expected_data(fit.values)[0] < 1e-6
    reference = optimize.minimize(
        lambda x: -2 * model.logpdf(x, data)[0],
        [1.0, 0.0],
        method="SLSQP",
        tol=1e-12,
        constraints={"type": "ineq", "fun": model.expected_actualdata},
    )
    assert fit.twice_nll == pytest.approx(reference.fun, abs=1e-6)


@pytest.mark.parametrize("events", [0.0, 4e-6])
def test_a_tiny_yield_holds_back_a_strong_pull(events):
    shift = histosys("n", [1.1e4, 1e-6], [0.9e4, 3e-6])
    errors = per_bin("mc", "staterror", [0, 1e-6])
    spec = workspace({"a": ([1.4e4, events], [sample("b", [1e4, 2e-6], shift, errors)])}, poi="n")
    likelihood = pc.Likelihood(spec)
    fit = likelihood.fit()
    assert fit["n"] == pytest.approx(2, abs=1e-6)
    assert likelihood.expected_data(fit.values)[1] >= 0


def test_a_start_at_negative_rates_is_survived():
    spec = case("negative-total-yield")
    spec["observations"][0]["data"] = [2.0, 30.0]
    expected = pc.Likelihood(spec).fit().twice_nll
    spec["measurements"][0]["config"]["parameters"][0]["inits"] = [-4.5]
    assert pc.Likelihood(spec).fit().twice_nll == pytest.approx(expected, abs=1e-9)


def test_events_where_none_can_be_expected():
    spec = workspace({"a": ([5, 2], [sample("s", [5, 0], factor("mu"))])})
    with pytest.raises(pc.FitError, match=r"channel 'a', bin 1, 2 events"):
        pc.Likelihood(spec).fit()


def one_sided(observed, centre):
    samples = [sample("b", [100], histosys("n", [130], [130]))]
    return workspace(
        {"a": ([observed], samples)},
        [{"name": "n", "auxdata": [centre], "inits": [centre * -5]}],
        "n",
    )


@pytest.mark.parametrize("centre", [0.0, 0.2])
def test_saddles_and_second_minima_are_left(centre):
    likelihood = pc.Likelihood(one_sided(135, centre))
    lowest = min(2 * likelihood.nll([alpha]) for alpha in np.linspace(-3, 3, 601))
    assert lowest - 1e-3 < likelihood.fit().twice_nll <= lowest


def test_two_factors_that_vanish_together_do_not_stall_the_fit():
    samples = [
        sample("base", [527], factor("mu")),
        sample("x", [12], factor("k"), factor("q"), histosys("p", [14], [9])),
    ]
    fit = pc.Likelihood(workspace({"z": ([515], samples)}, [{"name": "p", "auxdata": [0.3]}])).fit()
    assert fit["p"] == pytest.approx(0.3, abs=1e-6)


def test_a_fit_that_cannot_finish_says_so(monkeypatch):
    monkeypatch.setattr(newton, "MOST_STEPS", 1)
    with pytest.raises(pc.FitError, match=r"did not converge.*mostly along '"):
        pc.Likelihood(rich()).fit()


@pytest.mark.slow
@given(workspaces())
def test_no_local_optimizer_improves_on_the_fit(spec):
    for observation in spec["observations"]:
        observation["data"] = [count or 450 for count in observation["data"]]
    likelihood = pc.Likelihood(spec)
    fit = likelihood.fit()
    bounds = np.where(likelihood.fixed[:, None], fit.values[:, None], likelihood.bounds)
    polished = optimize.minimize(likelihood.nll, fit.values, jac=likelihood.gradient, bounds=bounds)
    assert fit.twice_nll == pytest.approx(2 * likelihood.nll(fit.values), abs=1e-8)
    assert fit.twice_nll - 2 * np.nan_to_num(polished.fun, nan=np.inf) < 1e-6


def test_many_bins_form_no_matrix_over_all_parameters(monkeypatch):
    nominal = np.linspace(50, 150, 6000)
    errors = per_bin("mc", "staterror", np.sqrt(nominal).tolist())
    samples = [sample("s", nominal.tolist(), factor("mu"), errors)]
    monkeypatch.setattr("psutil.virtual_memory", lambda: type("Memory", (), {"available": 1e8}))
    joint = pc.from_pyhf(workspace({"a": (nominal.tolist(), samples)}))
    assert joint.profiled.errors[0] == pytest.approx(np.sqrt(2 / nominal.sum()), rel=1e-9)
    parts = joint.breakdown({"mc": "mc"})
    assert parts.errors["mc"] == pytest.approx(parts.freezing_errors["mc"], rel=1e-9)
    with pytest.raises(pc.InputError, match=r"full covariance of 6001 parameters needs 0.9 GB"):
        _ = joint.full


@pytest.mark.slow
def test_spread_over_toys_matches_the_profiled_covariance():
    joint = pc.from_pyhf(rich(400), ["mu", "nu"])
    toys = pc.fit_many(rich(400), ["mu", "nu"], toys=1200, seed=4).values
    np.testing.assert_allclose(toys.std(axis=0), joint.profiled.errors, rtol=0.06)
    assert np.corrcoef(toys.T)[0, 1] == pytest.approx(joint.profiled.correlation[0, 1], abs=0.08)
    assert np.all(joint.stat.errors < 0.85 * joint.profiled.errors)


def test_thread_counts_are_restored():
    before = threadpoolctl.threadpool_info()
    pc.from_pyhf(rich())
    with pytest.raises(pc.FitError):
        pc.from_pyhf(case("degenerate-normfactors"))
    assert threadpoolctl.threadpool_info() == before
