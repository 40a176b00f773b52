"""Numeric Hessians: any iminuit fit, and pyhf models with custom modifiers."""

import math

import numpy as np
import pyhf
import pytest
from iminuit import Minuit, cost
from models import built, case, custom_model, rich

import profilecov as pc
from profilecov.likelihoods.covariances import as_fittable


def minuit_on(spec):
    model, data = built(spec)
    config = model.config
    minuit = Minuit(
        lambda x: -model.logpdf(x, data)[0], config.suggested_init(), name=config.par_names
    )
    minuit.errordef, minuit.limits = 0.5, config.suggested_bounds()
    minuit.fixed = config.suggested_fixed()
    return minuit


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    ["high-stat", "poi-deficit", "poi-at-bound", "fixed-nuisance", "empty-bin", "interp-kink"],
)
@pytest.mark.parametrize("minimised", [False, True])
def test_from_minuit_agrees_with_the_analytic_result(name, minimised):
    minuit = minuit_on(case(name)).migrad() if minimised else minuit_on(case(name))
    before = list(minuit.values)
    numeric, exact = pc.from_minuit(minuit, "mu"), pc.from_pyhf(case(name))
    np.testing.assert_allclose(numeric.full.errors, exact.full.errors, rtol=1e-4)
    np.testing.assert_allclose(numeric.stat, exact.stat, rtol=1e-4)
    np.testing.assert_allclose(numeric.full.values, exact.full.values, atol=1e-3)
    assert (numeric.fit.hessian, exact.fit.hessian) == ("numeric", "analytic")
    assert numeric.fit.hessian_error < 1e-3
    assert (numeric.fit.fixed, numeric.fit.at_bound) == (exact.fit.fixed, exact.fit.at_bound)
    assert list(minuit.values) == before


@pytest.mark.slow
@pytest.mark.parametrize("errordef", [0.5, 1.0, 4.0])
@pytest.mark.parametrize("units", [(1, 1, 1), (1e-6, 1, 1e6)])
def test_a_gaussian_in_any_units(errordef, units):
    correlation = np.array([[1, 0.99999, 0.3], [0.99999, 1, 0.3], [0.3, 0.3, 1]])
    weight = np.linalg.inv(correlation)

    def chi2(x):
        return errordef * (x / units - 5) @ weight @ (x / units - 5) + 1e3

    minuit = Minuit(chi2, np.multiply(units, 4.0))
    minuit.errordef = errordef
    joint = pc.from_minuit(minuit, ["x0"])
    np.testing.assert_allclose(joint.full.matrix / np.outer(units, units), correlation, atol=1e-5)
    assert pc.crosscheck(minuit, ["x2", "x0"]).verdict == "gaussian"


def test_limits_are_never_crossed_and_pressed_parameters_are_held():
    def chi2(a, b, c, unused):
        assert a >= 0
        assert 0 <= b <= 3
        return (a + 1) ** 2 + (b - 0.01 + a) ** 2 + (c - b) ** 2

    minuit = Minuit(chi2, 1, 1, 1, 1)
    minuit.limits["a"], minuit.limits["b"] = (0, None), (0, 3)
    joint = pc.from_minuit(minuit, "c")
    assert (joint.fit.held, joint.fit.unused, joint.nuisance_names) == (("a",), ("unused",), ("b",))
    np.testing.assert_allclose(joint.full, [[2, 1], [1, 1]], rtol=1e-6)
    assert pc.crosscheck(minuit, "c").curvature_difference < 1e-3


def test_a_least_squares_fit_from_iminuit():
    x = np.linspace(0, 1, 9)
    minuit = Minuit(cost.LeastSquares(x, np.cos(x), 0.1, lambda x, a, b: a + b * x), 0, 0).migrad()
    check = pc.crosscheck(minuit, "*", hesse=True)
    design = np.c_[x**0, x] / 0.1
    np.testing.assert_allclose(check.numeric, np.linalg.inv(design.T @ design), rtol=1e-6)
    np.testing.assert_array_equal(check.hesse_errors, minuit.errors)
    assert (check.verdict, check.engine) == ("gaussian", "minuit")


@pytest.mark.parametrize(
    "chi2",
    [
        lambda a, b, c: (a + b - 1) ** 2 + c**2,
        lambda a, b, c: (a * b - 2) ** 2 * 100 + c**2,
        lambda a, b, c: abs(a) + abs(b) + c**2,
    ],
)
def test_flat_and_kinked_functions_are_refused(chi2):
    with pytest.raises(pc.FitError, match=r"along '[ab]'"):
        pc.from_minuit(Minuit(chi2, 1.0, 1.5, 1.0), "c")


def test_a_breakdown_needs_to_know_the_priors(tmp_path):
    minuit = Minuit(lambda x, t: (x + 2 * t - 1) ** 2 + (t - 1) ** 2 / 4, 0, 0)
    unknown = pc.from_minuit(minuit, "x")
    pc.save(unknown, tmp_path / "fit.json")
    pc.save(unknown, tmp_path / "fit.yaml")
    with pytest.raises(pc.InputError, match=r"priors="):
        pc.load(tmp_path / "fit.json").breakdown()
    with pytest.raises(pc.InputError, match=r"share 't'"):
        pc.combine([unknown, pc.from_minuit(Minuit(lambda x, t: (x - t) ** 2 + t**2, 0, 0), "x")])
    with pytest.raises(pc.InputError, match="same data"):
        pc.combine([unknown, pc.from_minuit(minuit, "x")])
    errors = pc.from_minuit(minuit, "x", priors={"t": (1, 2)}).breakdown().errors
    assert (errors["stat"][0], errors["t"][0]) == pytest.approx((1, 4))


@pytest.mark.slow
def test_custom_modifiers():
    model, data = custom_model()
    with pytest.raises(pc.InputError, match=r"custom modifier type 'normfactor'"):
        pc.Likelihood(model, data=data)
    check = pc.crosscheck(model, ["mu", "nu"], data=data)
    squared = check.joint.propagate(lambda x: x**2)
    plain = pc.from_pyhf(rich(), ["mu", "nu"])
    np.testing.assert_allclose(squared.profiled, plain.profiled, rtol=1e-4)
    np.testing.assert_allclose(
        squared.breakdown().errors["jes"], plain.breakdown().errors["jes"], 1e-3
    )
    assert (check.joint.fit.hessian, check.engine) == ("numeric", "pyhf")
    assert check.curvature_difference < 1e-3


def test_a_wrapped_logpdf_is_not_replaced_by_the_compiled_one():
    class Sharper(pyhf.Model):
        def logpdf(self, pars, data):
            return 4 * super().logpdf(pars, data)

    model, data = built(case("fixed-nuisance"))
    joint = pc.from_pyhf(Sharper(model.spec, poi_name="mu"), data=data)
    assert joint.profiled.errors[0] == pytest.approx(0.41761 / 2, rel=1e-4)
    with pytest.raises(pc.InputError, match="constraint terms of this fit are not known"):
        joint.breakdown()


def test_options_for_black_boxes():
    options = {"bounds": {"mu": (0, 0.5)}, "inits": {"mu": 0.2}, "fixed": {"zz": 0.4}}
    spec = case("fixed-nuisance")
    model, data = built(spec, poi_name="mu")
    model.logpdf = lambda pars, data, own=model.logpdf: own(pars, data)
    exact = pc.from_pyhf(spec, **options).profiled
    for joint in (
        pc.from_pyhf(model, data=data, **options),
        pc.from_minuit(minuit_on(spec), "mu", **options),
    ):
        assert (joint.fit.hessian, joint.values[0], joint.fit["zz"]) == ("numeric", 0.5, 0.4)
        np.testing.assert_allclose(
            [joint.centre, joint.profiled.errors], [exact.centre, exact.errors], 1e-4
        )


@pytest.mark.parametrize("start", [0.0, 0.3, 1.0, 40.0])
@pytest.mark.parametrize(
    "chi2",
    [
        lambda a, b: a**4 + b**2,
        lambda a, b: 1e6 + 1e3 * (a - 2) ** 4 + b**2,
        lambda a, b: (a + b) ** 4 + (a - b) ** 2,
        lambda a, b: a**6 + b**2,
        lambda a, b: abs(a) ** 3 + b**2,
    ],
)
def test_a_minimum_without_curvature_is_refused(chi2, start):
    for minuit in (Minuit(chi2, start, 0.5), Minuit(chi2, start, 0.5).migrad()):
        with pytest.raises(pc.FitError, match="'a'"):
            pc.from_minuit(minuit, "a")


def test_a_small_curvature_is_still_measured():
    joint = pc.from_minuit(Minuit(lambda a: a**4 + 0.01 * a**2, 1.0), "a")
    assert joint.profiled.errors[0] == pytest.approx(10, 1e-3)


def test_wide_limits():
    assert pc.from_minuit(minuit_on(case("wide-bounds")), "mu").values[0] == pytest.approx(
        1.5, 1e-4
    )


# With a million events, pyhf's own value is good only to 1e-9.
@pytest.mark.slow
@pytest.mark.parametrize(
    ("spec", "precision"), [(rich(), 1e-5), (case("poi-deficit"), 1e-5), (case("high-stat"), 2e-3)]
)
def test_refits_agree_with_the_compiled_ones(spec, precision):
    exact, box = as_fittable(spec), as_fittable(minuit_on(spec))
    best, near, poi = exact.minimize(), box.minimize(), exact.choose("mu")
    error = exact.expand(poi).joint().profiled.errors[0]
    values = (best.x[poi] + error * np.array([[-3], [-1], [0], [0.1], [2], [6]])).clip(0)
    expected, found = exact.refit(best, poi, values), box.refit(near, poi, values)
    np.testing.assert_allclose(found.nll, expected.nll, atol=1e-7, rtol=0)
    slopes = found.gradient[:, poi] * error, expected.gradient[:, poi] * error
    np.testing.assert_allclose(*slopes, atol=1e-4, rtol=precision)


def test_refits_keep_to_limits_and_survive_the_functions_domain():
    def chi2(a, b, c):
        assert 0 <= b <= 3
        assert a <= 5
        return math.log(a) ** 2 + (b - a + 0.5) ** 2 + (c**2 + 2 - a) ** 2

    minuit = Minuit(chi2, 1, 1, 0)
    minuit.limits["a"], minuit.limits["b"] = (None, 5), (0, 3)
    box, a = as_fittable(minuit), np.array([0.2, 1.0, 3.0, 5.0])
    found = box.refit(box.minimize(), [0], np.r_[a, -1, 6][:, None])
    # Beyond a = 2 the start has c on a saddle.
    excess, short = (a - 0.5) - (a - 0.5).clip(0, 3), (a - 2).clip(max=0)
    np.testing.assert_allclose(2 * found.nll[:4], np.log(a) ** 2 + excess**2 + short**2, atol=1e-7)
    np.testing.assert_allclose(found.gradient[:4, 0], np.log(a) / a + excess + short, atol=1e-4)
    np.testing.assert_array_equal(found.nll[4:], [np.nan, np.inf])
    assert set(found.problems) == {4, 5}


def test_a_kinked_or_flat_function_still_has_a_profile():
    for chi2 in (lambda a, b, c: a**2 + abs(b) + c**2, lambda a, b, c: a**2 + (a + b + c) ** 2):
        minuit = Minuit(chi2, 1, 1, 1)
        assert pc.Profile(minuit, "a").interval("a") == pytest.approx((-1, 1), abs=2e-3)


def measurement(x, s, t):
    return (x + 2 * s + t - 1) ** 2


def test_priors_as_a_covariance_or_from_the_cost():
    matrix = np.array([[1.0, 0.6], [0.6, 4.0]])
    prior = pc.Covariance(matrix, [0.5, -1], ["s", "t"])
    normal = cost.NormalConstraint(["t", "s"], [-1, 0.5], matrix[::-1, ::-1])
    data = cost.LeastSquares([0], [1], 1, lambda _, x, s, t: np.array([x + 2 * s + t]))
    half = cost.NormalConstraint(["s", "t"], [0.5, -1], 2 * matrix)
    for function, priors in (
        (lambda x, s, t: measurement(x, s, t) + normal(t, s), prior),
        (pc.Constraint(prior) + measurement, None),
        (data + normal, None),
        (half + data + half, None),
    ):
        joint = pc.from_minuit(Minuit(function, x=0, s=0, t=0), "x", priors=priors)
        errors = joint.breakdown({"both": ["s", "t"]}).errors
        assert (errors["stat"][0], errors["both"][0]) == pytest.approx((1, 10.4**0.5), 1e-5)
        np.testing.assert_allclose(joint.ranking().pulls, 0, atol=1e-4)

    alone = cost.LeastSquares([0, 1], [1, 2], 1, lambda x, a, b: a + b * x)
    assert pc.from_minuit(Minuit(alone, 0, 0), "a").breakdown().errors["stat"] == pytest.approx(1)


@pytest.mark.parametrize(
    "priors", [{"t": (0, 0.5)}, {"t": (0, 0.98)}, {"x": (0, 1)}, {"s": (0, 1), "t": (0, 0.9)}]
)
def test_priors_that_contradict_the_hessian(priors):
    minuit = Minuit(lambda x, s, t: measurement(x, s, t) + s**2 + t**2, 0, 0, 0)
    with pytest.raises(pc.InputError, match=f"contradict the Hessian: along '{list(priors)[-1]}'"):
        pc.from_minuit(minuit, "x", priors=priors)


def test_a_true_prior_may_be_narrower_than_a_nonlinear_fit():
    minuit = Minuit(lambda x, t: x**2 + (0.3 - 0.2 * t**2) ** 2 + t**2, 1, 1)
    joint = pc.from_minuit(minuit, "x", priors={"t": (0, 1)})
    assert joint.ranking().kappas[0] == pytest.approx(0.88**-0.5, 1e-4)


def test_the_same_events_are_recognised_in_a_custom_model():
    model, data = custom_model()
    with pytest.raises(pc.InputError, match="same data"):
        pc.combine([pc.from_pyhf(model, data=data), pc.from_pyhf(rich())])


def test_a_minuit_has_no_limit():
    with pytest.raises(pc.InputError, match="does not say what data to expect"):
        pc.upper_limit(Minuit(lambda mu: (mu - 1) ** 2, mu=0), poi="mu")
