"""Surrogates against the exact profile, closed forms, and the lines in the manual."""

import copy
import json
import pickle
import re

import numpy as np
import pytest
from iminuit import Minuit
from locations import ROOT, shared
from models import EXAMPLE, case, differences, factor, sample, workspace
from scipy.optimize import minimize
from surrogate_points import errors_in_sigma, points_within_reach, unfolding

import profilecov as pc
from profilecov.surrogates.triangular import Factor, Term, Triangular


def kinked():
    """Two B, and a third normalisation that meets its bound within 1σ of the best fit."""
    yields = {"a": [60, 10, 5], "b": [10, 60, 5], "c": [40, 20, 10]}
    samples = [sample(name, data, factor(name)) for name, data in yields.items()]
    return workspace({"sr": ([78, 74, 12], samples)}, poi="a")


def two_on_bounds():
    spec = unfolding(3, events=20.0)
    spec["observations"][0]["data"] = [3, 4, 40]
    return spec


SOURCES = {
    "curved": lambda: (case("curved-valley"), ["a", "b"]),
    "one on a bound": lambda: (case("two-pois-one-on-bound"), ["mu1", "mu2"]),
    "two on bounds": lambda: (two_on_bounds(), "mu*"),
    "deficit": lambda: (case("poi-deficit"), None),
    "touching": lambda: (case("poi-at-bound"), None),
    "kinked": lambda: (kinked(), ["a", "b"]),
    "few events": lambda: (unfolding(3, events=8.0), "mu*"),
    "many": lambda: (unfolding(14), "mu*"),
}


@pytest.fixture(scope="module", params=SOURCES)
def built(request):
    profile = pc.Profile(*SOURCES[request.param]())
    return profile, pc.surrogate(profile)


def assert_follows(profile, surrogate, count):
    points, rises = points_within_reach(profile, count, np.random.default_rng(5))
    errors = errors_in_sigma(surrogate.chi2(points), rises)
    assert len(errors) > count / 5
    assert np.quantile(errors, 0.95) < 0.05
    assert errors.max() < 0.2
    assert np.quantile(errors, 0.95) < 2 * surrogate.accuracy + 0.002


def assert_one_minimum(surrogate, rng):
    """Descents from near and far end at the best fit, and it is high wherever it is far."""
    errors, (lower, upper) = surrogate.errors, surrogate.bounds.T
    for distance in (3, 10, 100):
        start = surrogate.values + distance * errors * rng.standard_normal(len(errors))
        found = minimize(
            lambda z: (surrogate.chi2(z * errors), surrogate.gradient(z * errors) * errors),
            start.clip(lower, upper) / errors,
            jac=True,
            bounds=surrogate.bounds / errors[:, None],
            method="L-BFGS-B",
            options={"ftol": 1e-14, "gtol": 1e-8},
        )
        assert found.fun == pytest.approx(0, abs=1e-5)
        np.testing.assert_allclose(found.x, surrogate.values / errors, atol=0.01)
    directions = rng.standard_normal((200, len(errors))) * errors
    distances = np.array([1e2, 1e3, 1e4, 1e5])[:, None, None]
    lengths = np.linalg.norm(
        surrogate.straightened(surrogate.values + distances * directions), axis=-1
    )
    assert (np.diff(lengths, axis=0) > 0).all()


@pytest.mark.slow
def test_it_follows_the_profile_and_says_how_well(built):
    assert_follows(*built, 200)


def test_it_has_one_minimum_and_rises_for_ever(built, rng):
    profile, surrogate = built
    np.testing.assert_array_equal(surrogate.values, profile.values)
    assert surrogate.chi2(surrogate.values) == pytest.approx(0, abs=1e-12)
    assert_one_minimum(surrogate, rng)
    assert_one_minimum(surrogate.regularize(1.5), rng)


def test_its_gradient_and_intervals(built, rng):
    profile, surrogate = built
    x = surrogate.values + surrogate.errors * rng.standard_normal(len(surrogate))
    np.testing.assert_allclose(
        surrogate.gradient(x), differences(surrogate.chi2, x, 1e-7), 1e-5, 1e-5
    )
    name = surrogate.names[-1]
    ends = surrogate.interval(name, 2)
    rises, bound = surrogate.scan(name, ends), np.isin(ends, surrogate.bounds[-1])
    np.testing.assert_allclose(rises[~bound], 4, atol=1e-4)
    errors = errors_in_sigma(rises, profile.scan(name, ends))
    assert errors.max() < min(1.5 * surrogate.worst_error + 0.002, 0.2)


def test_the_manuals_lines_and_a_loaded_copy_evaluate_the_file(built, rng, tmp_path):
    page = (ROOT / "docs" / "surrogate.md").read_text(encoding="utf-8")
    (code,) = (
        block for block in re.findall(r"```python\n(.*?)```", page, re.S) if "def chi2" in block
    )
    assert len([line for line in code.splitlines() if line]) <= 20
    assert "profilecov" not in code
    exec(code, manual := {})
    for surrogate in (built[1], built[1].regularize(1.5)):
        pc.save(surrogate, tmp_path / "s.json")
        file, loaded = json.loads((tmp_path / "s.json").read_text()), pc.load(tmp_path / "s.json")
        assert loaded.to_document() == surrogate.to_document()
        for distance in (0, 1, 3, 30):
            x = surrogate.values + distance * surrogate.errors * rng.standard_normal(len(loaded))
            assert manual["chi2"](file, x) == pytest.approx(surrogate.chi2(x), 1e-9, 1e-9)
            assert (
                loaded.chi2(x) == pickle.loads(pickle.dumps(surrogate)).chi2(x) == surrogate.chi2(x)
            )


def test_any_coefficients_give_a_one_to_one_map(rng):
    factors = [Factor(0, 0, 1), Factor(0, 0.2, 0.05), Factor(1, 0, 1), Factor(1, -0.3, 0.1)]
    terms = [
        Term(output, part, tuple(factors[i] for i in rng.choice(2 * output, count)))
        for output in (1, 2)
        for part in range(4)
        for count in range(4)
    ]
    for size in (0.1, 1.0):
        mapping = Triangular(3, terms, size * rng.standard_normal(len(terms)))
        for v in rng.standard_cauchy((50, 3)):
            jacobian = mapping.jacobian(v)
            np.testing.assert_allclose(mapping.pull_back(v, np.eye(3)), jacobian, 1e-9, 1e-12)
            assert (np.diag(jacobian) > 0).all()
            assert not np.triu(jacobian, 1).any()
        v = rng.standard_normal(3)
        numeric = differences(lambda v, mapping=mapping: mapping(v).sum(), v, 1e-7)
        np.testing.assert_allclose(mapping.pull_back(v, np.ones(3)), numeric, 1e-5, 1e-6)


@pytest.mark.parametrize("events", [1, 5, 400])
def test_a_pure_count_is_followed_far_out(events):
    spec = workspace({"sr": ([events], [sample("s", [events], factor("mu"))])})
    surrogate = pc.surrogate(spec, bounds={"mu": (0, 1000)})
    mu = np.geomspace(1e-3, 100, 2000)
    exact = 2 * events * (mu - 1 - np.log(mu))
    errors = errors_in_sigma(surrogate.chi2(mu[:, None]), exact)
    assert errors[exact < 9].max() < 0.01
    assert errors[exact < 36].max() < 0.05


def test_a_second_minimum_becomes_a_shelf_and_the_accuracy_admits_it(rng):
    profile = pc.Profile(case("two-branches"))
    surrogate, mu = pc.surrogate(profile), np.linspace(*profile.interval("mu", 3), 120)
    roots = np.sqrt(profile.scan("mu", mu).clip(0))
    errors = errors_in_sigma(surrogate.scan("mu", mu), roots**2)
    beyond = roots[mu > profile.values[0]]
    unavoidable = (np.maximum.accumulate(beyond) - beyond).max() / 2
    assert unavoidable > 0.2
    assert errors.max() < unavoidable + 0.1
    assert np.quantile(errors, 0.95) <= surrogate.accuracy <= errors.max() + 0.01
    assert "could not follow" in " ".join(str(surrogate).split())
    assert_one_minimum(surrogate, rng)


def test_an_iminuit_fit():
    def cost(a, b, theta):
        return (np.log(a) - 0.2 * theta) ** 2 / 0.01 + (b - a**2) ** 2 / 0.04 + theta**2

    minuit = Minuit(cost, 1.1, 1.0, 0.0)
    minuit.limits["a"] = (0.01, None)
    surrogate = pc.surrogate(minuit.migrad(), ["a", "b"])
    for a, offset in ((0.6, 0.1), (1.5, -0.3), (1.8, 0.0)):
        exact = np.log(a) ** 2 / 0.05 + offset**2 / 0.04
        assert errors_in_sigma(surrogate.chi2({"b": a**2 + offset, "a": a}), exact) < 0.05


def test_it_is_built_around_the_lowest_minimum():
    minuit = Minuit(lambda c: (2 * c**2 + 4 * c - 6.5) ** 2 + ((c + 3.2) / 4) ** 2, 1.0).migrad()
    assert pc.surrogate(minuit, "c").values == pytest.approx([-3.06], abs=0.01)


def test_regularising_widens_as_for_the_joint_covariance(rng):
    surrogate, joint = pc.surrogate(EXAMPLE, "mu_bin*"), pc.from_pyhf(EXAMPLE, "mu_bin*")
    widened = surrogate.regularize()
    curvature = differences(widened.gradient, widened.values) / 2
    np.testing.assert_allclose(np.linalg.inv(curvature), joint.regularize().matrix, rtol=1e-4)
    assert widened.regularization.worst_growth == pytest.approx(2.285, abs=2e-3)
    points = surrogate.values + surrogate.errors * rng.standard_normal((100, 6))
    assert (widened.chi2(points) <= surrogate.chi2(points)).all()
    assert widened.regularize() is widened
    assert surrogate.regularize(np.inf) is surrogate
    np.testing.assert_allclose(
        widened.regularize(2).chi2(points), surrogate.regularize(2).chi2(points)
    )
    factors = np.geomspace(1e-6, 1e6, 6)
    np.testing.assert_allclose(
        surrogate.scaled(factors).regularize().chi2(points * factors), widened.chi2(points)
    )


def test_statistical_correlations_are_not_regularised():
    surrogate = pc.surrogate(*SOURCES["one on a bound"]())
    assert pc.from_pyhf(*SOURCES["one on a bound"]()).profiled.stability > 4
    assert surrogate.regularize() is surrogate


def test_a_damaged_document_is_refused():
    whole = pc.surrogate(*SOURCES["few events"]()).regularize(1.1).to_document()
    damages = [
        (key, None)
        for key in whole
        if key not in ("systematic_errors", "regularized", "check_summary")
    ]
    damages += [(key, wrong) for key in whole for wrong in ("text", {"a": 1}, [[None]])]
    damages += [("terms", [[0, 0, 1.0, 0]]), ("terms", [[2, 0, 1.0, 99]]), ("inner", [[1] * 3] * 3)]
    damages += [("factors", [[0, 0, 0]]), ("values", [9, 9, 9]), ("offset", [0.0])]
    damages += [("factors", [row[:2] for row in whole["factors"]]), ("bounds", [["nan", 9]] * 3)]
    damages.remove(("origin", {"a": 1}))  # Each of its keys is optional.
    falling = copy.deepcopy(whole["splines"])
    falling[0]["slopes"][0] *= -1
    for key, wrong in [*damages, ("splines", falling)]:
        with pytest.raises(pc.InputError, match=r"The surrogate is damaged"):
            pc.Surrogate.from_document({**whole, key: wrong})


def test_bad_values_are_named():
    surrogate = pc.surrogate(*SOURCES["curved"]())
    with pytest.raises(pc.InputError, match=r"'b' is missing"):
        surrogate.chi2({"a": 1})
    with pytest.raises(pc.InputError, match=r"one number for each of 2"):
        surrogate.chi2([1, 2, 3])
    with pytest.raises(pc.InputError, match=r"must be finite"):
        surrogate.chi2([1, np.nan])


PUBLISHED = (
    "atlas_3l_offshell", "atlas_ewkinos", "atlas_sbottom", "atlas_ttbar_ljets", "atlas_tttt",
    "atlas_ttz_4l", "atlas_ttz_unfolding", "belle2_tutorial", "cms_ttgamma", "opendata_ttbar",
    "sh4b",
)  # fmt: skip


@pytest.mark.slow
@pytest.mark.parametrize("name", PUBLISHED)
def test_published_workspaces(name, rng):
    pois = json.loads(shared(f"reference/{name}.json").read_text())["pois"]
    profile = pc.Profile(shared(f"workspaces/{name}.json"), pois)
    surrogate = pc.surrogate(profile)
    assert_follows(profile, surrogate, 24 if len(pois) == 1 else 100)
    assert_one_minimum(surrogate, rng)


def test_the_significance_of_four_tops_from_the_file_alone(tmp_path):
    pc.save(pc.surrogate(shared("workspaces/atlas_tttt.json")), tmp_path / "tttt.json")
    assert pc.load(tmp_path / "tttt.json").chi2([0]) ** 0.5 == pytest.approx(4.35, abs=0.05)


def test_a_run_reuses_its_walk_and_is_as_accurate(tmp_path):
    source = SOURCES["few events"]()
    pc.save(pc.run(*source), tmp_path / "run.json")
    assert_follows(pc.Profile(*source), pc.load(tmp_path / "run.json", surrogate=True), 200)


@pytest.mark.slow
@pytest.mark.parametrize("pois", [["x"], ["x", "y"]])
def test_a_minimum_behind_a_high_ridge_does_not_spoil_the_best_one(pois):
    def cost(x, y):
        return (2 * x * x + 4 * x - 6.5) ** 2 + ((x + 3.2) / 4) ** 2 + (y - x) ** 2

    profile = pc.Profile(Minuit(cost, x=1, y=1), pois)
    surrogate = pc.surrogate(profile)
    for name in pois:
        ends = surrogate.interval(name, 2)
        assert profile.scan(name, ends) ** 0.5 == pytest.approx(2, abs=0.05)
    (rival,) = profile.rivals
    assert surrogate.accuracy == pytest.approx(
        surrogate.chi2(rival.values) ** 0.5 - rival.rise**0.5
    )
