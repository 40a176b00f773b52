"""The exact profile: its values, intervals, contours and rival minima."""

import pickle

import numpy as np
import pytest
from iminuit import Minuit
from locations import shared
from models import (
    built,
    case,
    differences,
    factor,
    histosys,
    normsys,
    pyhf_minuit,
    rich,
    sample,
    workspace,
)
from scipy.optimize import brentq

import profilecov as pc
from profilecov.likelihoods.compiled import CompiledLikelihood
from profilecov.profiles.crossings import find_crossings

TWO_BRANCHES = {1.0: 0.6752, 1.2: 0.0357, 1.4: 0.2182}


def counting(events, expected, settings=()):
    return workspace({"a": ([events], [sample("s", [expected], factor("mu"))])}, settings)


def poisson_rise(rate, events):
    return 2 * (rate - events - events * np.log(rate / events))


def area(outline):
    x, y = outline.T
    return (x[:-1] @ y[1:] - x[1:] @ y[:-1]) / 2


def test_values_are_pyhfs_and_slopes_exact():
    profile, (model, data) = pc.Profile(rich(), ["nu", "mu"]), built(rich())
    points = np.array([[0.3, 2.5], [1.4, 0.0]])
    lowest = pyhf_minuit(model, data).fval
    expected = [pyhf_minuit(model, data, {"nu": nu, "mu": mu}).fval - lowest for nu, mu in points]
    np.testing.assert_allclose(profile(points), expected, atol=1e-5)
    assert profile({"mu": 2.5, "nu": 0.3}) == pytest.approx(expected[0], abs=1e-5)
    slopes = profile.evaluate(points).slopes[0]
    np.testing.assert_allclose(slopes, differences(profile, points[0], 1e-4), rtol=1e-4)
    along = pyhf_minuit(model, data, {"mu": 2.5}).fval - lowest
    assert pickle.loads(pickle.dumps(profile)).scan("mu", [2.5]) == pytest.approx([along], abs=1e-5)


@pytest.mark.parametrize("sigma", [0.1, 1, 2, 6])
def test_intervals_of_a_counting_experiment(sigma):
    profile = pc.Profile(counting(4, 4))
    ends = [
        brentq(lambda mu: poisson_rise(4 * mu, 4) - sigma**2, *side, xtol=1e-12)
        for side in ((1e-9, 1), (1, 10))
    ]
    assert profile.interval("mu", sigma) == pytest.approx(ends, rel=1e-4)
    values, rises = profile.curve("mu")
    np.testing.assert_allclose(rises, poisson_rise(4 * values, 4), atol=1e-2)


@pytest.mark.slow
@pytest.mark.parametrize("order", [(1.0, 1.2, 1.4), (1.4, 1.2, 1.0), (1.2, 1.0, 1.4)])
@pytest.mark.parametrize("kind", [pc.Profile, pc.ProfiledCost])
def test_two_branches_in_any_order(kind, order):
    profile = kind(case("two-branches"))
    for mu in order:
        assert profile(mu) == pytest.approx(TWO_BRANCHES[mu], abs=1e-4)


def test_a_rival_is_named_and_splits_a_narrow_interval():
    profile = pc.Profile(case("two-branches"))
    assert profile.best_fit["mu"] == pytest.approx(0.8305, abs=1e-4)
    assert profile.interval("mu") == pytest.approx((0.6528, 1.5799), abs=1e-4)
    (rival,) = profile.rivals
    assert profile(rival.values) == pytest.approx(rival.rise, abs=1e-6)
    assert "mu = 1.255, n = -1.019" in str(profile)

    grid = np.linspace(0.5, 1.8, 1301)
    rises = profile.scan("mu", grid)
    for sigma in (0.5, 0.9, 1):
        crossings = grid[np.flatnonzero(np.diff(rises < sigma**2))]
        ends = [end for piece in profile.pieces("mu", sigma) for end in (piece.lower, piece.upper)]
        assert ends == pytest.approx(crossings, abs=1.1e-3)
    assert len(profile.pieces("mu", 0.5)) == 2


def test_the_mirror_image_of_a_quadratic_dependence():
    def cost(c, n):
        return ((0.5 * c + 0.1 * c**2 + 0.01 * n) / 0.02) ** 2 + n**2

    profile = pc.Profile(Minuit(cost, c=0.1, n=0), "c")
    roots = [np.roots([0.1, 0.5, sign * np.hypot(0.02, 0.01)]) for sign in (-1, 1)]
    ends = [end for piece in profile.pieces("c") for end in (piece.lower, piece.upper)]
    assert ends == pytest.approx(np.sort(roots, axis=None), abs=1e-5)
    assert profile.interval("c") == tuple(ends[2:])
    assert profile.rivals[0].values["c"] == pytest.approx(-5, abs=1e-4)


def test_a_profile_rises_from_the_lowest_minimum():
    minuit = Minuit(lambda c: (2 * c**2 + 4 * c - 6.5) ** 2 + ((c + 3.2) / 4) ** 2, c=1).migrad()
    profile = pc.Profile(minuit, "c")
    assert profile.best_fit["c"] == pytest.approx(-3.06, abs=5e-3)
    assert profile.rivals[0].values["c"] == pytest.approx(minuit.values["c"], abs=1e-3)
    assert profile(minuit.values["c"]) == pytest.approx(minuit.fval - minuit.fcn(profile.values))


def test_a_lower_minimum_that_the_fit_missed_becomes_the_best_fit(monkeypatch):
    spec = case("two-branches")
    spec["channels"][0]["samples"][0]["modifiers"][0]["data"]["lo_data"] = [135.0, 0.0]
    lowest, honest = pc.Profile(spec, inits={"n": 1}), CompiledLikelihood.minimize
    monkeypatch.setattr(
        CompiledLikelihood, "minimize", lambda *given, **_: honest(*given, search=False)
    )
    profile = pc.Profile(spec, inits={"n": 1})
    assert pc.from_pyhf(spec, inits={"n": 1}).values[0] < 1 < lowest.best_fit["mu"]
    assert profile.best_fit == pytest.approx(lowest.best_fit, abs=1e-5)
    assert profile.interval("mu") == pytest.approx(lowest.interval("mu"), abs=1e-5)


def test_ends_that_a_bound_sets_are_marked():
    profile = pc.Profile(case("two-pois-one-on-bound"), "mu*")
    (first,), (second,) = profile.pieces("mu1"), profile.pieces("mu2")
    assert (first.lower, first.lower_bound, first.upper_bound) == (0, "mu1", None)
    assert (second.lower_bound, second.upper_bound) == (None, "mu1")
    assert (second.lower, second.upper) == pytest.approx((0.917, 1.0225), abs=6e-4)
    assert pc.Profile(case("two-pois-one-on-bound"), "mu2").pieces("mu2")[0].upper_bound == "mu1"


def test_a_bound_that_has_no_bearing_marks_nothing():
    spec = counting(100, 100)
    other = workspace({"b": ([5], [sample("t", [2], factor("nu")), sample("b", [10])])})
    for part in ("channels", "observations"):
        spec[part] += other[part]
    (piece,) = pc.Profile(spec).pieces("mu")
    assert (piece.lower_bound, piece.upper_bound) == (None, None)


def test_an_interval_without_an_end():
    profile = pc.Profile(Minuit(lambda a: 3 * (1 - np.exp(-a)) ** 2, a=0.1), "a")
    assert profile.interval("a", 2) == pytest.approx((-np.log(1 + (4 / 3) ** 0.5), np.inf), 1e-5)


def test_a_fit_without_a_covariance_has_a_profile():
    spec = counting(0, 4)
    assert pc.Profile(spec).interval("mu", 2) == pytest.approx((0, 0.5), abs=1e-5)
    assert pc.ProfiledCost(spec)(0.25) == pytest.approx(2, abs=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("rho", [-0.95, 0.5])
@pytest.mark.parametrize("lower", [(-9, -9), (-0.4, -0.2), (0, 0)])
def test_a_contour_encloses_the_allowed_area(rho, lower):
    def rise(a, b):
        return (a**2 - 2 * rho * a * b + b**2) / (1 - rho**2)

    minuit = Minuit(rise, a=0.1, b=0.1)
    minuit.limits = [(bound, 9) for bound in lower]
    a, b = np.meshgrid(*[np.arange(-0.999, 1, 0.002)] * 2)
    inside = (rise(a, b) < 1) & (a > lower[0]) & (b > lower[1])
    outline = pc.Profile(minuit, "*").contour("a", "b")
    assert area(outline) == pytest.approx(inside.sum() * 0.002**2, rel=0.01)


def test_contours_follow_a_bent_valley_to_its_tips():
    profile = pc.Profile(case("curved-valley"), ["a", "b"])
    for sigma, outline in zip((1, 2), profile.contour("a", "b", [1, 2]), strict=True):
        np.testing.assert_allclose(profile(outline), sigma**2, rtol=1e-3)
        np.testing.assert_array_equal(outline[0], outline[-1])
        tips = outline[:, 0].min(), outline[:, 0].max()
        assert tips == pytest.approx(profile.interval("a", sigma), abs=5e-4)


def test_a_contour_has_an_island_for_each_minimum():
    profile = pc.Profile(case("two-branches"), ["mu", "n"])
    outline = profile.contour("mu", "n")
    (gap,) = np.flatnonzero(np.isnan(outline[:, 0]))
    assert np.all(outline[:gap, 1] > 0)
    assert np.all(outline[gap + 1 :, 1] < 0)
    assert not np.isnan(profile.contour("mu", "n", 4)).any()


def test_crossings_at_a_wall_a_bound_and_a_failed_fit():
    def probe(rows, positions):
        beyond = np.array([np.inf, np.nan, 0.0])[rows]
        return positions**2 / 100 + np.where(positions > 2, beyond, 0), positions / 50

    ones = np.ones(3)
    found, cut = find_crossings(probe, ones, ones, 0 * ones, np.inf * ones, 5 * ones)
    np.testing.assert_allclose(found, [2, np.nan, 5], rtol=1e-5)
    assert cut.tolist() == [False, False, True]


def test_an_empty_scan():
    assert pc.Profile(rich()).scan("mu", []).shape == (0,)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["atlas_sbottom", "opendata_ttbar"])
def test_a_published_profile_is_the_lowest_whatever_came_before(name):
    likelihood = pc.Likelihood(shared(f"workspaces/{name}.json"))
    profile, cost = pc.Profile(likelihood), pc.ProfiledCost(likelihood)
    (poi,) = profile.names
    values = np.linspace(*profile.interval(poi, 2), 5)
    rises, lowest = profile.scan(poi, values), likelihood.fit().twice_nll
    np.testing.assert_allclose([cost(value) for value in values[::-1]][::-1], rises, atol=1e-6)
    fits = [likelihood.fit(fixed={poi: value}).twice_nll - lowest for value in values]
    assert np.all(rises < np.array(fits) + 1e-6)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda p: p([1.0]), "each of 2"),
        (lambda p: p(np.ones((3, 3))), "a column for each"),
        (lambda p: p([1.0, np.nan]), "finite"),
        (lambda p: p.scan("jes", [0]), "jes"),
        (lambda p: p.interval("mu", 0), "positive"),
        (lambda p: p.interval("mu", [1, 2]), "positive number"),
        (lambda p: p.contour("mu", "mu"), "two different"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(pc.InputError, match=message):
        call(pc.Profile(rich(), ["mu", "nu"]))


def test_asking_for_an_interval_changes_no_value():
    """The fit ends where the signal is zero, which hides the shape that explains the data."""
    shape = histosys("h", [71.3, 96.4, 80.1], [55.7, 113.2, 97.0])
    signal = sample("s", [51.3, 99.6, 112.7], factor("mu"), normsys("n2", 0.881, 0.803), shape)
    norms = normsys("n0", 1.695, 0.889), normsys("n1", 1.496, 1.112)
    spec = workspace({"a": ([493, 494, 483], [signal, sample("b", [297.6, 321, 368.6], *norms)])})
    profile, values = pc.Profile(spec), np.linspace(0, 4, 9)
    before = profile.scan("mu", values)
    profile.interval("mu")
    assert before.min() >= 0
    assert before[0] == pytest.approx(10.1, abs=0.1)
    assert profile.scan("mu", values).tolist() == before.tolist()
