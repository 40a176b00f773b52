"""Normfactors that are formulas."""

import json

import numpy as np
import pytest
from iminuit import Minuit
from locations import CASES, shared
from models import built, case, differences, random_point, rich

import profilecov as pc

DEFINE = {"mu": "1 + 0.5*c + 0.1*c**2", "nu": "ratio*mu*k", "ratio": "exp(-d)"}


def test_the_likelihood_is_pyhfs_at_the_formulas_values(rng):
    model, data = built(rich())
    for source in (rich(), pc.Likelihood(rich()), pc.Likelihood(model, data=data)):
        likelihood = pc.Likelihood(source, define=DEFINE)
        assert likelihood.names[-2:] == ("c", "d")
        assert likelihood.bounds[-1].tolist() == [-np.inf, np.inf]
        assert likelihood.inits[-1] == 0
        x = random_point(likelihood, rng)
        at = dict(zip(likelihood.names, x, strict=True))
        at["mu"] = 1 + 0.5 * at["c"] + 0.1 * at["c"] ** 2
        at["nu"] = np.exp(-at["d"]) * at["mu"] * at["k"]
        expected = -model.logpdf([at[name] for name in model.config.par_names], data)[0]
        assert likelihood.nll(x) == pytest.approx(float(expected), rel=1e-12)
    assert likelihood.gradient(x) == pytest.approx(differences(likelihood.nll, x), rel=1e-6)
    expected = differences(likelihood.gradient, x)
    assert likelihood.hessian(x) == pytest.approx(expected, rel=1e-6, abs=1e-5)
    with pytest.raises(pc.InputError, match="no formulas"):
        likelihood.to_pyhf()


@pytest.mark.slow
def test_a_change_of_variables_keeps_the_measurement():
    plain = pc.from_pyhf(rich(), ["mu", "nu"]).profiled
    options = {"define": {"mu": "total*f", "nu": "total*(1 - f)"}, "inits": {"total": 2, "f": 0.5}}
    again = pc.from_pyhf(rich(), ["mu", "nu"], **options).profiled
    assert again.values == pytest.approx(plain.values, abs=1e-6)
    assert again.matrix == pytest.approx(plain.matrix, rel=1e-5)
    error = [np.sqrt(plain.matrix.sum())]
    assert pc.from_pyhf(rich(), "total", **options).profiled.errors == pytest.approx(
        error, rel=1e-5
    )
    extra = pc.from_pyhf(rich(), ["total", "mu", "nu"], define={"total": "mu + nu"})
    assert extra.profiled.errors == pytest.approx([*error, *plain.errors], rel=1e-5)


def test_bins_of_a_shapefactor():
    joint = pc.from_pyhf(case("shapefactor-poi"), "mu[0]", define={"mu[1]": "mu[0]"})
    assert len(joint.names) == 1
    assert joint.profiled.errors[0] ** 2 < 0.05


def test_formulas_join_those_of_an_hs3_file(rng):
    path = CASES.parent / "hs3" / "built_formula_root640.hs3.json"
    plain, tied = pc.Likelihood(path), pc.Likelihood(path, define={"mu2": "mu1**2"})
    at = dict(zip(tied.names, rng.uniform(0.9, 1.1, len(tied.names)), strict=True))
    x = [at.get(name, at["mu1"] ** 2) for name in plain.names]
    assert tied.nll(list(at.values())) == pytest.approx(plain.nll(x), rel=1e-12)


def test_a_mask_drops_the_formulas_that_it_leaves_unused():
    likelihood = pc.Likelihood(rich(), define=DEFINE | {"k": "1 + e"}, mask="sr", inits={"c": 1})
    assert likelihood.names == ("xs", "mc_cr[0]", "mc_cr[1]", "e")


def test_typos_are_pointed_out():
    with pytest.warns(UserWarning, match="'lumii' becomes a new free parameter.*typo for 'lumi'"):
        pc.Likelihood(rich(), define={"mu": "lumii"})
    with pytest.warns(UserWarning, match="typo for 'jes'"):
        pc.Likelihood(rich(), define={"mu": "1 + jse"})
    with pytest.warns(UserWarning, match="'Mu' is no normfactor.*typo for 'mu'"):
        pc.Likelihood(rich(), define={"Mu": "nu"})
    assert "lumii" in pc.Likelihood(rich(), define={"mu": "lumii"}, inits={"lumii": 1}).names
    assert "mu" in pc.Likelihood(case("curved-valley"), define={"a": "mu1", "b": "mu"}).names


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"define": {"muu": "1 + c"}}, "'muu' is no normfactor.*Did you mean 'mu'"),
        ({"define": {"muu": 1}}, "'muu' is no normfactor"),
        ({"define": {"jes": "c"}}, "'jes' is a systematic"),
        ({"define": {"mu": "2*mu"}}, "cycle: 'mu' uses 'mu'"),
        ({"define": {"mu": "1 + cos(c)"}}, "formula for 'mu': at character 5"),
        ({"define": {"mu": lambda c: c}}, "formula as text"),
        ({"define": "mu=c"}, "must map"),
        ({"define": {"mu": "1/c"}}, "'mu' has no finite value at the start. Give 'c' another"),
        ({"define": {"mu": "sqrt(c)"}}, "no finite slope at the start. Give 'c' another"),
        ({"define": {"mu": "c"}, "bounds": {"mu": (0, 1)}}, "'mu' is given by a formula"),
    ],
)
def test_bad_definitions(options, words):
    with pytest.raises(pc.InputError, match=words):
        pc.Likelihood(rich(), **options)


@pytest.mark.slow
def test_a_quadratic_coupling_in_the_ttz_unfolding():
    path = shared("workspaces/atlas_ttz_unfolding.json")
    bins = json.loads(shared("reference/atlas_ttz_unfolding.json").read_text())["pois"]
    options = {
        "define": dict.fromkeys(bins[3:], "1 + 0.5*c + 0.1*c**2"),
        "fixed": dict.fromkeys(bins[:3], 1),
    }
    likelihood, cost = pc.Likelihood(path, **options), pc.ProfiledCost(path, bins)

    def chi2(c):
        return cost(1, 1, 1, *[1 + 0.5 * c + 0.1 * c**2] * 2)

    minuit = Minuit(chi2, c=0).migrad()
    joint, profile = pc.from_pyhf(likelihood, "c"), pc.Profile(likelihood, "c")
    assert joint.values[0] == pytest.approx(minuit.values[0], abs=5e-3)
    assert joint.profiled.errors[0] == pytest.approx(minuit.hesse().errors[0], rel=5e-3)
    places = [-5.3, -4.9, -2.5, -0.6, 0.4]
    expected = [chi2(c) - chi2(joint.values[0]) for c in places]
    assert profile.scan("c", places) == pytest.approx(expected, abs=1e-5)
    assert profile.interval("c", 1.96) == pytest.approx((-0.629, 0.369), abs=1e-3)


def test_a_fit_can_end_on_the_kink_of_abs():
    spec = case("poi-deficit")
    fit = pc.Likelihood(spec, define={"mu": "abs(c)"}, inits={"c": 1}).fit()
    assert fit.twice_nll == pytest.approx(pc.Likelihood(spec).fit().twice_nll, abs=1e-8)
    profile = pc.Profile(spec, "c", define={"mu": "abs(c)"})
    end = pc.Profile(spec).interval("mu")[1]
    assert profile.interval("c") == pytest.approx((-end, end), rel=1e-4)
