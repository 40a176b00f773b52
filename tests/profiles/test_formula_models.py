"""Models with formulas: any unit, every minimum, and best fits on an edge or at infinity."""

import json
import math
import pickle

import numpy as np
import pytest
from iminuit import Minuit, cost
from locations import CASES
from models import case, factor, histosys, normsys, sample, workspace
from quadratic_models import FAULTS, Quadratic
from scipy.optimize import minimize_scalar
from searches import BACKGROUND, PATCHSET, counting, search

import profilecov as pc

UNITS = [1e-9, 3e-5, 1.0, 7e4, 1e9]


def with_formulas(name):
    define = json.loads((CASES / f"{name}.define.json").read_text())
    return pc.Likelihood(case(name), define=define)


def ends(pieces):
    return [end for piece in pieces for end in (piece.lower, piece.upper)]


@pytest.mark.slow
@pytest.mark.parametrize("job", FAULTS)
@pytest.mark.parametrize("seed", [0, 1, 2, 28, 134, 279, 456, 1425])
def test_random_quadratic_models_agree_with_a_grid(job, seed):
    assert FAULTS[job](Quadratic.random(seed)) is None


@pytest.mark.slow
@pytest.mark.parametrize("unit", UNITS)
def test_no_result_depends_on_the_unit(unit):
    c = f"(c/{unit})"
    define = {"m1": f"1 - 0.5*{c} + 0.1*{c}**2", "m2": f"1 + 0.02*{c}**2"}
    model = pc.Likelihood(case("formula-units"), define=define)
    result = pc.run(model, "c")
    assert result.joint.values / unit == pytest.approx([5], abs=1e-6)
    assert result.joint.errors / unit == pytest.approx([(250 + 8 / 3) ** -0.5], rel=1e-6)
    assert result.check.verdict == "gaussian"
    assert pc.significance(model, poi="c", value=unit).observed == pytest.approx(4.6518, abs=1e-4)
    assert pc.upper_limit(model, poi="c").observed / unit == pytest.approx(5.1032, abs=1e-4)
    toys = pc.fit_many(model, "c", toys=20, seed=1)
    assert toys.values / unit == pytest.approx(np.full((20, 1), 5), abs=0.3)


@pytest.mark.parametrize("unit", UNITS)
def test_the_unit_may_be_in_the_yields(unit):
    """As where each term of the polynomial has a sample of its own."""
    samples = [
        sample("linear", [-500 / unit, 0], factor("c")),
        sample("square", [100 / unit**2, 2 / unit**2], factor("c2")),
        sample("constant", [1000, 100]),
    ]
    spec = workspace({"a": ([1000, 150], samples)}, poi="c")
    options = {"define": {"c2": "c**2"}, "bounds": {"c": (None, None)}, "inits": {"c": 0}}
    assert pc.upper_limit(spec, **options).observed / unit == pytest.approx(5.1032, abs=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("unit", UNITS)
@pytest.mark.parametrize("formula", ["(g/{})**2", "abs(g/{})"])
@pytest.mark.parametrize("observed", [(75, 40), (40, 12)])
def test_a_coupling_gives_the_results_of_its_signal_strength(unit, formula, observed):
    spec, power = search(observed), 2 if "**" in formula else 1
    model = pc.Likelihood(spec, define={"mu": formula.format(unit)})
    found = pc.significance(model, poi="g", value=unit)
    assert found.observed == pytest.approx(pc.significance(spec).observed, abs=1e-4)
    limit, end = pc.upper_limit(model, poi="g"), pc.upper_limit(spec).observed ** (1 / power)
    assert np.divide(ends(limit.allowed), unit) == pytest.approx([-end, end], rel=1e-4)
    low, high = np.power(pc.Profile(spec).interval("mu"), 1 / power)
    expected = [-high, -low, low, high] if low else [-high, high]
    pieces = pc.Profile(model, "g").pieces("g")
    assert np.divide(ends(pieces), unit) == pytest.approx(expected, rel=1e-4)


def test_the_lowest_minimum_of_two_coefficients():
    fit = with_formulas("formula-two-coefficients").fit()
    assert [fit["c0"], fit["c1"], fit.twice_nll] == pytest.approx(
        [0.9374, -1.9152, 48.310], abs=5e-4
    )


@pytest.mark.slow
def test_twenty_coefficients_find_the_truth():
    model = Quadratic.random(3, 20, 42)
    fit = model.own(model.likelihood.fit().values)
    starts = np.random.default_rng(0).normal(0, 1.5, (40, 21))
    assert model.chi2(fit) < model.chi2(model.polished(starts, 0)).min() + 1e-4


def test_a_limit_lists_every_range():
    model = pc.Likelihood(case("formula-high-range"), define={"mu": "1 - 0.5*c + 0.1*c**2"})
    limit = pc.upper_limit(model, poi="c")
    assert limit.observed == pytest.approx(5.1235, abs=1e-4)
    assert ends(limit.allowed) == pytest.approx([-0.1235, 0.1245, 4.8755, 5.1235], abs=1e-4)
    for end in ends(limit.allowed):
        assert pc.hypotest(model, end, poi="c").cls == pytest.approx(0.05, rel=1e-4)
    assert "-0.1235 to 0.1245" in str(limit)
    drawn = np.interp([-0.2, 0, 2, 5], limit.curve.values, limit.curve.observed)
    assert drawn == pytest.approx([0, 1, 0, 1], abs=0.02)


def test_a_bound_keeps_one_solution_unless_it_would_cut_the_limit():
    def limit(square, low, high):
        define, bounds = {"mu": f"1 - 0.5*c + {square}*c**2"}, {"c": (low, high)}
        return pc.upper_limit(case("formula-high-range"), poi="c", define=define, bounds=bounds)

    assert limit(0.01, 0, 100).observed == pytest.approx(50.126, abs=1e-3)
    assert limit(0.1, -0.1, 2.5).allowed == (pytest.approx((-0.1, 0.1245, "c", None), abs=1e-4),)
    assert limit(0.1, 0, 5).observed == pytest.approx(5.1235, abs=1e-4)


@pytest.mark.slow
def test_toys_find_each_range_too():
    model = pc.Likelihood(case("formula-high-range"), define={"mu": "1 - 0.5*c + 0.1*c**2"})
    limit = pc.upper_limit(model, poi="c", toys=400, seed=1)
    assert limit.toys.failed == 0
    low, inner_low, inner_high, high = ends(limit.allowed)
    assert [low, high] == pytest.approx([-0.1235, 5.1235], abs=0.02)
    # A toy may be fitted best in the other range, so in between the asymptotic formulas are off.
    assert 0 < inner_low < 0.3 < 4.7 < inner_high < 5


def test_no_piece_of_an_interval_is_missed():
    pieces = pc.Profile(with_formulas("formula-missing-piece"), "c0").pieces("c0", 1.96)
    assert len(pieces) == 3
    assert pieces[-1][:2] == pytest.approx((6.52, 6.85), abs=0.03)


@pytest.mark.slow
def test_a_defined_quantity_takes_the_lowest_solution():
    model = with_formulas("formula-defined-branch")
    values, least = np.linspace(0.8561, 1.2, 12), model.fit().twice_nll
    roots = [np.roots([0.2999786107029165, 0.41558962392994864, 1 - value]) for value in values]
    expected = [min(2 * model.nll([c]) for c in both) - least for both in roots]
    profile = pc.Profile(model, "m0")
    assert profile.scan("m0", values) == pytest.approx(expected, abs=1e-5)
    assert profile.scan("m0", [0.8]) == math.inf
    assert profile.pieces("m0", 1.959964) == (
        pytest.approx((0.85606, 1.15184, "m0", None), abs=1e-5),
    )
    assert not pc.crosscheck(model, "m0").unconfirmed_ends


def test_a_defined_quantity_whose_input_meets_its_bound():
    spec = case("two-pois-one-on-bound")
    profile = pc.Profile(spec, "total", define={"total": "mu1 + mu2"})
    plain = pc.Profile(spec, ["mu1", "mu2"])
    for total in (0.95, 1.1):
        found = minimize_scalar(lambda a: plain([a, total - a]), bounds=(0, total))  # noqa: B023
        assert profile(total) == pytest.approx(min(found.fun, plain([0, total])), abs=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("unit", [1e-9, 1.0, 1e9])
@pytest.mark.parametrize(("power", "low", "end"), [(2, 0.01, 0.8907), (4, None, 0.9437)])
def test_a_mass_scale_after_a_deficit(unit, power, low, end):
    bounds, define = {"L": (low and low * unit, None)}, {"mu": f"1/(L/{unit})**{power}"}
    inits = {} if low else {"L": 1}
    model = pc.Likelihood(case("formula-scale"), define=define, bounds=bounds, inits=inits)
    profile = pc.Profile(model, "L")
    expected = [end, math.inf] if low else [-math.inf, -end, end, math.inf]
    assert np.divide(ends(profile.pieces("L", 1.96)), unit) == pytest.approx(expected, abs=1e-4)
    assert abs(profile.best_fit["L"]) == abs(model.fit()["L"]) == math.inf
    for job in (pc.run, pc.from_pyhf):
        with pytest.raises(pc.FitError, match=r"drive 'L' as far out.*no covariance"):
            job(model, "L")
    plain = pc.upper_limit(case("formula-scale")).observed
    assert pc.upper_limit(model).observed == pytest.approx(plain, rel=1e-5)
    scale = pc.upper_limit(model, poi="L").allowed[-1]
    assert np.divide(scale[:2], unit) == pytest.approx([plain ** (-1 / power), math.inf], rel=1e-5)


def test_an_exponential_after_a_deficit():
    spec = case("formula-scale")
    interval = pc.Profile(spec, "t", define={"mu": "exp(t)"}).interval("t")
    assert interval == pytest.approx((-math.inf, np.log(pc.Profile(spec).interval("mu")[1])), 1e-5)


def test_a_mass_scale_in_a_function_that_can_only_be_called():
    def twice_nll(scale):
        rate = 100 + 10 / scale**2
        return 2 * (rate - 90 * np.log(rate))

    minuit = Minuit(twice_nll, scale=1)
    minuit.limits = (0.01, None)
    interval = pc.Profile(minuit, "scale").interval("scale", 1.96)
    assert interval == pytest.approx((0.8907, math.inf), abs=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("bounds", [(0, 10), (None, None)])
def test_a_root_whose_argument_is_best_fitted_at_zero(bounds):
    model = pc.Likelihood(case("formula-root"), define={"root": "sqrt(mu)"}, bounds={"mu": bounds})
    limit = pc.upper_limit(model)
    assert limit.observed == pytest.approx(0.93778, abs=1e-5)
    assert pc.hypotest(model, limit.observed).cls == pytest.approx(0.05, rel=1e-4)
    assert pc.Profile(model).interval("mu") == pytest.approx((0, 0.02155), abs=1e-5)
    assert pc.hypotest(model, toys=200, seed=1).toys.failed == 0
    with pytest.raises(pc.FitError, match="root in a formula is zero"):
        pc.from_pyhf(model)
    # In the root itself the model is smooth.
    smooth = pc.Likelihood(case("formula-root"), define={"mu": "root**2"})
    toys = [
        pc.fit_many(m, poi, toys=200, seed=1, errors=False)
        for m, poi in [(model, "mu"), (smooth, "root")]
    ]
    assert toys[0].twice_nll == pytest.approx(toys[1].twice_nll, abs=1e-4)


def test_a_minimum_like_that_of_a_fourth_power_has_no_covariance():
    model = pc.Likelihood(counting(50, 50, 10), define={"mu": "g**2"})
    with pytest.raises(pc.FitError, match=r"flat along.*from Profile"):
        pc.from_pyhf(model, "g")
    end = pc.Profile(counting(50, 50, 10)).interval("mu")[1] ** 0.5
    assert pc.Profile(model, "g").interval("g") == pytest.approx((-end, end), rel=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("formula", ["abs(c - 2)", "abs(c - k)"])
def test_a_kink_anywhere(formula):
    samples = [sample("s", [10, 0], factor("mu")), sample("b", [100, 0], normsys("n", 1.05, 0.95))]
    samples.append(sample("t", [0, 1e6], factor("k")))
    spec = workspace({"a": ([85, 2e6], samples)})
    model = pc.Likelihood(spec, define={"mu": formula})
    assert model.fit().twice_nll == pytest.approx(pc.Likelihood(spec).fit().twice_nll, abs=1e-5)
    end = pc.Profile(spec).interval("mu")[1]
    assert pc.Profile(model, "c").interval("c") == pytest.approx((2 - end, 2 + end), abs=1e-4)
    with pytest.raises(pc.FitError, match="kink"):
        pc.from_pyhf(model, "c")


@pytest.mark.slow
def test_the_mirror_image_of_a_nuisance_parameter_is_no_rival():
    def peak(x, area, mean, width, level):
        return area / width * np.exp(-(((x - mean) / width) ** 2) / 2) + level

    x = np.linspace(0, 10, 30)
    y = peak(x, 4, 5, 1, 2) + np.random.default_rng(1).normal(0, 0.3, 30)
    minuit = Minuit(cost.LeastSquares(x, y, 0.3, peak), area=4, mean=5, width=1, level=2).migrad()
    samples = [sample("s", [1000, 0], factor("mu")), sample("b", [500, 1000], factor("k"))]
    squared = pc.Likelihood(workspace({"a": ([1500, 1000], samples)}), define={"k": "s**2"})
    for result in (pc.run(minuit, "area"), pc.run(squared)):
        assert (result.check.verdict, result.check.rivals) == ("gaussian", ())
        assert result.surrogate.accuracy < 0.01
    assert len(pc.Profile(squared, "s").rivals) == 1


@pytest.mark.slow
@pytest.mark.parametrize("formula", ["1/L**2", "1/L**4", "exp(L)", "L**4"])
def test_a_defined_quantity_has_its_profile_where_its_formula_is_flat(formula):
    spec, values = search((40, 12)), np.geomspace(1e-5, 0.1, 5)
    model = pc.Likelihood(spec, define={"mu": formula}, inits={"L": 1})
    expected = pc.Profile(spec).scan("mu", values)
    assert pc.Profile(model).scan("mu", values) == pytest.approx(expected, abs=2e-5)
    assert ends(pc.upper_limit(model).allowed) == pytest.approx([0, pc.upper_limit(spec).observed])
    assert pc.from_pyhf(model).values == [0]


def test_bounds_on_one_side_of_zero():
    options = {"poi": "c", "define": {"mu": "-c"}, "bounds": {"c": (-10, -0.1)}, "inits": {"c": -1}}
    limit = pc.upper_limit(search(), **options)
    assert ends(limit.allowed) == pytest.approx([-pc.upper_limit(search()).observed, 0], rel=1e-5)
    assert "The bound of 'c' at -0.1 was lifted" in limit.notes[0]


def test_a_significance_names_an_excess_on_the_other_side():
    spec = search((75, 40))
    model, sigmas = pc.Likelihood(spec, define={"mu": "-c"}), pc.significance(spec).observed
    assert f"{sigmas:.3f}σ" in pc.significance(model, poi="c").notes[0]
    found = pc.significance(model, poi="c", value=-1)
    assert (found.observed, found.notes) == (pytest.approx(sigmas), ())


@pytest.mark.slow
def test_a_table_of_patches_lists_every_range():
    options = {"poi": "L", "define": {"mu": "1/L**2"}, "inits": {"L": 1}}
    table = pc.upper_limits(BACKGROUND, PATCHSET, patch_name="m600_100", **options)
    end = pc.upper_limits(BACKGROUND, PATCHSET, patch_name="m600_100").observed[0] ** -0.5
    assert ends(table.allowed[0]) == pytest.approx([-math.inf, -end, end, math.inf], rel=1e-4)
    assert table.to_dict()["allowed"][0][1]["lower"] == pytest.approx(end, rel=1e-4)
    assert table.to_rows()[1][-2].endswith(f"{table.allowed[0][1].lower} to inf")


def test_a_pickled_result_has_its_notes_and_not_its_model():
    found = pc.significance(case("background-on-bound"))
    assert len(saved := pickle.dumps(found)) < 2000
    assert pickle.loads(saved).notes == found.notes != ()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("formula", "inverse"),
    [
        ("5/(1 + L**2)", lambda mu: (5 / mu - 1) ** 0.5),
        ("5*exp(-L)", lambda mu: math.log(5 / mu)),
        ("1/sqrt(L)", lambda mu: mu**-2),
        ("L**-0.25", lambda mu: mu**-4),
    ],
)
def test_any_formula_that_vanishes_far_out_is_a_mass_scale(formula, inverse):
    spec = search((40, 12))
    model = pc.Likelihood(spec, define={"mu": formula}, inits={"L": 1}, bounds={"L": (0.01, None)})
    assert pc.significance(model, poi="L").observed == pytest.approx(0, abs=1e-2)
    end = inverse(pc.upper_limit(spec).observed)
    assert ends(pc.upper_limit(model, poi="L").allowed) == pytest.approx([end, math.inf], rel=1e-3)
    end = inverse(pc.Profile(spec).interval("mu", 2)[1])
    assert pc.Profile(model, "L").interval("L", 2) == pytest.approx((end, math.inf), rel=1e-3)


def test_a_test_says_if_zero_is_not_where_the_signal_vanishes():
    found = pc.significance(search(), poi="t", define={"mu": "exp(t)"})
    assert "against t = 0" in found.notes[0]


@pytest.mark.slow
@pytest.mark.parametrize("unit", [1e-9, 1, 3e7])
def test_the_root_of_a_polynomial_bounds_its_parameter(unit):
    spec = search((40, 12))
    model = pc.Likelihood(spec, define={"mu": f"sqrt(1 - (c/{unit})**2)"})
    edge = (1 - pc.Profile(spec).interval("mu")[1] ** 2) ** 0.5
    pieces = pc.Profile(model, "c").pieces("c")
    assert np.divide(ends(pieces), unit) == pytest.approx([-1, -edge, edge, 1], rel=1e-5)
    rise = pc.Profile(spec).scan("mu", [1.0])[0]
    found = pc.significance(model, poi="c", value=unit / 2)
    assert found.observed == pytest.approx(rise**0.5, rel=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("formula", "least"),
    [
        ("abs(a - 0.3) + abs(b - 0.7)", 0),
        ("abs(a - b - 0.3) + 0.2*abs(a + b - 1)", 0),
        ("abs(1 + a + 2*b) + abs(0.5 + 2*a - b)", 0),
        ("abs(a - b - 0.3) + 0.2*abs(a + b - 1) + 0.1*abs(a + b + 1)", 0.2),
    ],
)
def test_the_range_of_a_formula_with_several_kinks(formula, least):
    controls = [sample("x", [100, 0], factor("k0")), sample("y", [0, 100], factor("k1"))]
    signal = [sample("s", [10], factor("mu")), sample("b", [50])]
    spec = workspace({"sr": ([62], signal), "cr": ([100, 100], controls)})
    define = {"mu": formula, "k0": "1 + 0.1*a", "k1": "1 + 0.1*b"}
    profile = pc.Profile(spec, "mu", define=define, inits={"a": 0.05, "b": 0.05})
    assert profile.bounds[0].tolist() == [pytest.approx(least, rel=1e-8, abs=0), math.inf]


def test_a_refit_finds_a_minimum_beside_zero():
    samples = [
        sample("s0", [10, 0], factor("m0")),
        sample("s1", [0, 10], factor("m1")),
        sample("b", [50, 80], histosys("a", [55, 88], [45, 72])),
    ]
    define = {"m0": "4*c/(1 + c**2)", "m1": "0.3*c"}
    found = pc.impacts(workspace({"a": ([70, 92], samples)}, poi="m0"), "c", define=define)
    c, scale = np.linspace(-8, 8, 160001), 1 + 0.1 * (found.nuisance_values[0] + 1)
    yields = np.array([40 * c / (1 + c**2) + 50 * scale, 3 * c + 80 * scale])
    best = c[(yields.sum(axis=0) - [70, 92] @ np.log(yields)).argmin()]
    assert found.values + found.prefit_up[0] == pytest.approx([best], abs=1e-3)
