"""Constraint, ProfiledCost and the ready Minuit."""

import pickle

import numpy as np
import pytest
from iminuit import Minuit, cost
from locations import CASES
from models import built, case, differences, pyhf_minuit, rich

import profilecov as pc


def test_value_and_gradient_by_numbers_or_array():
    covariance = pc.load(CASES / "constraint-array-call.json")
    constraint = pickle.loads(pickle.dumps(pc.Constraint(covariance)))
    x = np.array([1.2, 2.0])
    assert constraint(*x) == constraint(x) == pytest.approx(1.041667, abs=1e-6)
    np.testing.assert_allclose(constraint.grad(x), differences(constraint, x), rtol=1e-8)
    for minuit in (Minuit(constraint, x), Minuit(constraint, a=0, b=0)):
        np.testing.assert_allclose(minuit.migrad().hesse().covariance, covariance, rtol=1e-6)
    with pytest.raises(pc.InputError, match="takes 2 values"):
        constraint(1, 2, 3)


class HalfChi2(cost.NormalConstraint):
    def _errordef(self):
        return 0.5

    def _value(self, args):
        return super()._value(args) / 2

    def _grad(self, args):
        return super()._grad(args) / 2


def plain_nll(a):
    return ((a - 1) / 0.2) ** 2 / 2


plain_nll.errordef = 0.5


@pytest.mark.parametrize(
    "measurement", [cost.NormalConstraint("a", 1, 0.2), HalfChi2("a", 1, 0.2), plain_nll]
)
def test_sums_with_either_errordef(measurement):
    constraint = pc.Constraint(pc.load(CASES / "errordef-mix.json"))
    for total in (measurement + constraint, constraint + measurement):
        assert Minuit(total, a=0.5).migrad().hesse().errors["a"] == pytest.approx(0.14142, abs=1e-5)


def test_parameters_merge_by_name():
    constraint = pc.Constraint(pc.from_pyhf(case("shapefactor-poi")), rename={"mu[1]": "b"})
    minuit = Minuit(cost.NormalConstraint(["c", "b"], [0, 1], [1, 0.05**0.5]) + constraint, 0, 0, 0)
    assert minuit.parameters == ("c", "b", "mu[0]")
    assert minuit.migrad().hesse().covariance["b", "b"] == pytest.approx(0.025, rel=2e-4)


def test_what_cannot_constrain(tmp_path):
    with pytest.raises(pc.InputError, match=r"-0\.0151.*regularize"):
        pc.Constraint(pc.load(CASES / "cov-rounded-indefinite.json"))
    with pytest.raises(pc.InputError, match="regularize"):
        pc.Constraint(pc.load(CASES / "cov-singular-normalised.json"))
    np.save(tmp_path / "bare.npy", 2 * np.eye(2))
    with pytest.raises(pc.InputError, match="values"):
        pc.Constraint(pc.load(tmp_path / "bare.npy"))


def test_a_covariance_without_values_is_refused():
    with pytest.raises(pc.InputError, match="values"):
        pc.Constraint(pc.Covariance(np.eye(2), names=["a", "b"]))


@pytest.mark.parametrize("threshold", [np.inf, 4, 1.2])
def test_the_minimum_is_the_best_fit_at_a_bound(threshold, tmp_path):
    joint = pc.from_pyhf(case("two-pois-one-on-bound"), ["mu1", "mu2"])
    pc.save(joint.profiled.regularize(threshold), tmp_path / "result.json")
    for covariance in (joint.regularize(threshold), pc.load(tmp_path / "result.json")):
        constraint = pc.Constraint(covariance)
        minuit = Minuit(constraint, mu1=1, mu2=2)
        minuit.tol = 1e-4
        np.testing.assert_allclose(minuit.migrad().values, [0, 1], atol=1e-3)
        assert minuit.limits["mu1"] == (0, 10)
        assert constraint(0.3, 0.8) == pytest.approx(covariance.chi2([0.3, 0.8]))


def test_wide_bounds_through_every_minuit():
    wide = case("wide-bounds")
    ready = pc.Likelihood(wide).minuit()
    assert (ready.valid, ready.values["mu"]) == (True, pytest.approx(1.5, abs=1e-6))
    interval = ready.minos("mu").merrors["mu"]
    assert (interval.lower, interval.upper) == pytest.approx((-0.921, 0.977), abs=1e-3)
    for function in (pc.Constraint(pc.from_pyhf(wide)), pc.ProfiledCost(wide)):
        minuit = Minuit(function, mu=1).migrad()
        assert (minuit.limits["mu"], minuit.values["mu"]) == ((0, np.inf), pytest.approx(1.5, 1e-2))


def test_a_failed_check_warns_and_the_surrogate_follows_the_profile():
    analysis = pc.run(case("curved-valley"), ["a", "b"])
    with pytest.warns(pc.NonGaussianWarning, match="non-gaussian.*surrogate") as caught:
        pc.Constraint(analysis.covariance)
    assert [warning.filename for warning in caught] == [__file__]

    constraint, x = pc.Constraint(analysis.surrogate, rename={"b": "c"}), np.array([1.05, 0.95])
    assert constraint(*x) ** 0.5 == pytest.approx(4.183**0.5, abs=0.2)
    np.testing.assert_allclose(constraint.grad(x), differences(constraint, x, 1e-7), rtol=1e-5)
    minuit = Minuit(constraint, a=1.05, c=0.95).migrad()
    np.testing.assert_allclose(minuit.values, analysis.joint.values, atol=0.01)

    modelled = pc.Constraint(analysis.surrogate, model=lambda shift: [1 + shift, 1 - shift])
    assert (modelled(0.05), modelled.ndata) == (pytest.approx(constraint(x)), 2)
    with pytest.raises(pc.InputError, match="same data"):
        constraint + modelled
    with pytest.raises(pc.InputError, match="Leave multiplicative out"):
        pc.Constraint(analysis.surrogate, multiplicative="*")


def test_visualize():
    pyplot = pytest.importorskip("matplotlib.pyplot")
    pyplot.switch_backend("agg")
    figure = pyplot.figure()
    Minuit(pc.Constraint(pc.Covariance(4 * np.eye(2), [1, 2], ["$a_{", "b"])), 3, 0).visualize()
    figure.canvas.draw()
    np.testing.assert_array_equal(figure.axes[0].lines[0].get_xdata(), [1, -1])
    pyplot.close(figure)


@pytest.mark.slow
def test_profiled_cost_is_the_profile_likelihood():
    profiled, (model, data) = pc.ProfiledCost(rich(), ["nu", "mu"]), built(rich())
    lowest = pyhf_minuit(model, data).fval
    assert profiled(*profiled.best_fit.values()) == 0
    for nu, mu in ((0.3, 2.5), (1.0, 1.0), (1.4, 0.0)):
        expected = pyhf_minuit(model, data, {"mu": mu, "nu": nu}).fval - lowest
        assert profiled(nu, mu) == pytest.approx(expected, abs=1e-5)
    x = np.array([0.7, 1.4])
    np.testing.assert_allclose(profiled.grad(x), differences(profiled, x), rtol=1e-6)

    minuit = Minuit(pickle.loads(pickle.dumps(profiled)), nu=2, mu=2).migrad().minos()
    assert minuit.limits["mu"] == (0, 10)
    upper = minuit.values["mu"] + minuit.merrors["mu"].upper
    assert upper == pytest.approx(pc.crosscheck(rich(), verify=False).intervals["mu"][1], abs=1e-3)


def test_profiled_cost_is_infinite_where_the_data_are_impossible():
    profiled = pc.ProfiledCost(case("staterror-zero-yield"), rename={"mu": "r"})
    assert profiled(0.0) == np.inf
    assert Minuit(profiled, r=3).migrad().values["r"] == pytest.approx(1, abs=0.01)


def test_the_ready_minuit():
    minuit, joint = (
        pc.Likelihood(case("fixed-nuisance")).minuit(),
        pc.from_pyhf(case("fixed-nuisance")),
    )
    assert (minuit.parameters, minuit.valid) == (("zz", "mu"), True)
    np.testing.assert_allclose(minuit.covariance, joint.full.select(["zz", "mu"]), rtol=1e-6)
    assert 2 * minuit.fval == pytest.approx(joint.fit.twice_nll)
    lower = minuit.values["mu"] + minuit.minos("mu").merrors["mu"].lower
    assert lower == pytest.approx(
        pc.crosscheck(case("fixed-nuisance")).intervals["mu"][0], abs=1e-3
    )
    likelihood = pc.Likelihood(case("fixed-nuisance"))
    for zz, mu in minuit.mncontour("zz", "mu", cl=1 - np.exp(-0.5), size=8):
        assert 2 * likelihood.nll([0, zz, mu]) - joint.fit.twice_nll == pytest.approx(1, abs=0.02)


def test_the_ready_minuit_at_a_bound():
    minuit = pc.Likelihood(case("poi-deficit")).minuit().minos("mu")
    upper = minuit.values["mu"] + minuit.merrors["mu"].upper
    assert upper == pytest.approx(pc.crosscheck(case("poi-deficit")).intervals["mu"][1], abs=2e-3)
