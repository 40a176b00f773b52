"""Descriptions that pyhf cannot express, against closed forms and finite differences."""

import numpy as np
import pytest
from models import case, differences

import profilecov as pc
from profilecov import FitError
from profilecov.histfactory import description as d
from profilecov.histfactory.formulas.functions import Formulas
from profilecov.histfactory.formulas.parser import parse
from profilecov.likelihoods.compiled import CompiledLikelihood
from profilecov.likelihoods.defined import DependentQuantitiesError, measuring, propagated


def free(name, init=1.0, lower=-np.inf):
    return d.Parameter(name, init, lower, np.inf)


def alpha(name):
    return d.Parameter(name, 0.0, -5, 5, constraint=d.Normal(0.0, 1.0))


def formulas(**texts):
    return [Formulas({name: parse(text) for name, text in texts.items()})]


def compiled(samples, observed, parameters, **rest):
    channels = [d.Channel("c", samples, observed)]
    return CompiledLikelihood.from_description(d.Description(channels, parameters, **rest))


def entangled():
    """A quantity with two codes, one twice on a sample, formulas, and constraints on them."""
    shifts = d.Shifts(["a", "f"], [[55, 44], [52, 39]], [[47, 38], [49, 42]], ["code4p"] * 2)
    first = d.Sample(
        "x",
        [50, 40],
        shifts,
        d.Scalings(["a"], [1.2], [0.9], ["code4"]),
        ["k", "k", "f"],
        [["g", "h"]],
    )
    second = d.Sample(
        "y",
        [20, 30],
        d.Shifts(["a"], [[25, 31]], [[18, 25]], ["code0"]),
        d.Scalings(["a", "k"], [1.1, 1.3], [0.8, 0.9], ["code1", "code4"]),
        ["a", "e"],
        [["g", "h"]],
    )
    gamma = d.Parameter("g", 1.0, 0, 5, constraint=d.Poisson(30.0, 30.0))
    return compiled(
        [first, second],
        [70, 75],
        [alpha("a"), free("k"), free("c"), gamma, gamma._replace(name="h")],
        functions=formulas(f="1 + 0.5*c*k", e="exp(c/3)", s="c - k", t="c*c"),
        function_constraints={"e": d.Poisson(4.0, 3.0), "s": d.Datum(0.1), "t": d.Datum(0.5)},
        multivariate=[d.MultivariateNormal("smooth", ["s", "t"], np.array([[1, 0], [0.5, 2]]))],
    )


def test_the_yields_are_as_described():
    a, k, c, g, h = x = np.array([1.5, 1.1, 0.4, 0.9, 1.2])
    f = 1 + 0.5 * c * k
    first = (np.array([50, 40]) + a * np.array([5, 4]) + f * np.array([2, -1])) * 1.2**a * k * k * f
    second = (np.array([20, 30]) + a * np.array([5, 1])) * 1.1**a * 1.3**k * a * np.exp(c / 3)
    assert entangled().expected_data(x)[:2] == pytest.approx((first + second) * (g, h), rel=1e-12)


@pytest.mark.slow
@pytest.mark.parametrize("measured", [["k"], ["f"], ["f", "t"]])
@pytest.mark.parametrize("step", [-0.05, 0.1])
@pytest.mark.parametrize("is_local", [True, False])
def test_the_derivatives_follow_the_chain_rule(measured, step, is_local):
    likelihood = measuring(entangled(), measured)
    if is_local:
        likelihood = likelihood.local(likelihood.minimize().x)[0]
    objective, x = (
        likelihood.objective,
        likelihood.minimize().x + step * np.resize([3, 1, 0.1, 1, 1], len(likelihood.names)),
    )
    point = objective.at(x)
    slopes = differences(lambda y: objective.at(y).value, x, 1e-6)
    assert point.gradient == pytest.approx(slopes, rel=1e-6, abs=1e-6)
    curvatures = differences(lambda y: objective.at(y).gradient, x, 1e-6)
    assert point.hessian().dense() == pytest.approx(curvatures, rel=1e-6, abs=1e-5)
    many = objective.at_many(np.column_stack([x + 0.01, x]))
    assert many.gradients[:, 1] == pytest.approx(point.gradient, rel=1e-10)


def test_a_constraint_on_formulas_has_a_row_in_the_breakdown():
    likelihood = entangled()
    expansion = likelihood.expand([1])
    parts, covariance = expansion.joint().breakdown().components, expansion.inverse.matrix()
    c, root = expansion.fit["c"], np.array([[1, 0], [0.5, 2]])
    whitened = np.linalg.solve(root, [[0, -1, 1, 0, 0], [0, 0, 2 * c, 0, 0]]) @ covariance[:, 1]
    assert parts["smooth"][0, 0] == pytest.approx(whitened @ whitened, rel=1e-9)


def test_a_clipped_sample_stops_at_zero():
    shifts = d.Shifts(["a"], [[4, 12]], [[0, 8]], ["code4p"])
    samples = [d.Sample("x", [2, 10], shifts, factors=["k"], clipped=True), d.Sample("y", [5, 5])]
    likelihood = compiled(samples, [5, 9], [alpha("a"), free("k")])
    assert likelihood.expected_data(np.array([-2.0, 3.0]))[:2] == pytest.approx([5, 23])


def quadratic(formula, observed, init=0.0):
    samples = [
        d.Sample("s", [100.0, 0.0], factors=["mu"]),
        d.Sample("t", [0.0, 100.0], factors=["nu"]),
    ]
    functions = formulas(mu=formula, nu="1 + 0.02*c")
    return compiled(samples, observed, [free("c", init)], functions=functions)


def test_the_lower_of_two_mirror_minima_is_found_and_the_other_kept():
    best = quadratic("1 + 0.5*c + 0.1*c**2", [100, 90]).minimize()
    assert best.x[0] == pytest.approx(-5, abs=1e-6)
    assert best.rivals.x[:, 0] == pytest.approx([0], abs=0.02)


def test_a_start_with_no_slope_is_left():
    best = quadratic("1 + c**2", [200, 100]).minimize()
    assert abs(best.x[0]) == pytest.approx(1, abs=0.01)


def test_toys_leave_a_turning_point_too():
    likelihood = quadratic("1 + c**2", [90, 100])
    best, toys = likelihood.minimize(), np.array([[200.0, 100.0]])
    minima = likelihood.refit(best, [], np.zeros((1, 0)), data=toys, search=False)
    assert best.x[0] == pytest.approx(0, abs=1e-7)
    assert abs(minima.x[0, 0]) == pytest.approx(1, abs=0.01)


def ratio():
    samples = [
        d.Sample("s", [100.0, 0.0], factors=["a"]),
        d.Sample("t", [0.0, 400.0], factors=["b"]),
    ]
    functions = formulas(r="a/b", p="a/(a + b)", q="b/(a + b)", still="0*a + 1")
    return compiled(
        samples, [150, 300], [free("a", lower=0), free("b", lower=0)], functions=functions
    )


def test_a_defined_quantity_is_measured_and_profiled_exactly():
    likelihood = measuring(ratio(), "r")
    expansion = likelihood.expand(likelihood.choose("r"))
    joint = expansion.joint()
    assert joint.values == pytest.approx([2.0])
    assert joint.profiled.errors == pytest.approx([2 * (1 / 150 + 1 / 300) ** 0.5], rel=1e-8)
    # Given their sum, the two counts are binomial.
    held = np.array([1.5, 2.8])
    share = held / (held + 4)
    rises = 150 * np.log(1 / 3 / share) + 300 * np.log(2 / 3 / (1 - share))
    minima = likelihood.refit(likelihood.minimize(), likelihood.choose("r"), held[:, None])
    assert minima.nll - expansion.minimum.nll == pytest.approx(rises, abs=1e-7)


def test_a_quadratic_is_bounded_where_it_turns():
    likelihood = measuring(quadratic("1 + 0.5*c + 0.1*c**2", [100, 100]), "mu")
    assert likelihood.settings.lower[-1] == pytest.approx(0.375, abs=1e-6)


def test_quantities_that_fix_each_other_have_a_covariance_but_no_profile():
    with pytest.raises(DependentQuantitiesError, match="'p', 'q' cannot vary independently"):
        measuring(ratio(), ["p", "q"])
    joint = propagated(ratio(), ["p", "q"])
    assert joint.values == pytest.approx([2 / 3, 1 / 3])
    assert joint.profiled.matrix == pytest.approx(
        (2 / 9) ** 2 * 0.01 * np.array([[1, -1], [-1, 1]])
    )


def test_a_best_fit_on_the_turn_of_a_formula_is_on_a_bound():
    spec = case("poi-deficit")
    squared, plain = pc.from_pyhf(spec, "mu", define={"mu": "g**2"}), pc.from_pyhf(spec)
    assert [*squared.values, *squared.centre] == pytest.approx([0, *plain.centre], abs=1e-6)
    limit = pc.upper_limit(spec, define={"mu": "g**2"})
    assert limit.observed == pytest.approx(pc.upper_limit(spec).observed, rel=1e-5)


def test_a_quantity_that_does_not_vary_has_no_error():
    with pytest.raises(FitError, match="'still' does not vary"):
        measuring(ratio(), "still")
