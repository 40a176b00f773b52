"""What the verdict says of the likelihood's shape, and that it raises no false alarm."""

import math

import numpy as np
import pytest
from iminuit import Minuit
from locations import shared
from models import case, factor, histosys, normsys, per_bin, rich, sample, workspace
from scipy.optimize import brentq, minimize

import profilecov as pc
from profilecov.checks.parabola import Parabola


@pytest.mark.parametrize("events", [10, 40, 100, 10_000])
def test_reach_and_gap_of_a_counting_experiment(events):
    def gap(sigmas):
        ratio = 1 - sigmas / events**0.5
        return np.sqrt(2 * events * (ratio - 1 - np.log(ratio))) - sigmas

    check = pc.crosscheck(workspace({"a": ([events], [sample("s", [events], factor("mu"))])}))
    reach = 5 if events > 1000 else brentq(lambda sigmas: gap(sigmas) - 0.1, 0.1, 3)
    assert check.reach == pytest.approx(reach, rel=0.01)
    assert check.worst.gap == pytest.approx(gap(2), rel=1e-5)
    assert check.verdict == ("gaussian" if gap(2) < 0.1 else "non-gaussian")
    error = events**-0.5
    assert check.profiles["mu"].gaussian95 == pytest.approx(
        1 + np.array([-1.95996, 1.95996]) * error, 1e-5
    )
    assert gap((1 - check.intervals95["mu"][0]) / error) + (
        1 - check.intervals95["mu"][0]
    ) / error == pytest.approx(1.95996, abs=1e-4)


def test_a_curved_valley_is_not_gaussian():
    check = pc.crosscheck(case("curved-valley"), ["a", "b"])
    assert check.verdict == "non-gaussian"
    assert check.worst.gap >= np.sqrt(54.65) - np.sqrt(4.2) - 0.3
    assert check.reach < 0.5


def test_the_search_finds_a_fault_that_no_axis_shows():
    def cost(a, b, c, d):
        return a**2 + b**2 + c**2 + d**2 + 0.6 * (a * b * c * d) ** 2

    check = pc.crosscheck(Minuit(cost, 0.1, 0.1, 0.1, 0.1), "*")
    np.testing.assert_allclose(list(check.intervals95.values()), [[-1.96, 1.96]] * 4, atol=1e-3)
    assert check.verdict == "non-gaussian"
    assert check.worst.gap == pytest.approx(np.sqrt(4.6) - 2, rel=0.03)
    assert check.reach == pytest.approx(
        brentq(lambda r: np.sqrt(r**2 + 0.6 * (r / 2) ** 8) - r - 0.1, 1, 2), rel=0.02
    )


def test_no_direction_is_worse_than_the_worst(rng):
    names = ["mu", "nu", "k"]
    check = pc.crosscheck(rich(10), names, verify=False)
    directions = rng.normal(size=(400, 3))
    directions *= 2 / np.linalg.norm(directions, axis=1, keepdims=True)
    points = check.best_fit + directions @ np.linalg.cholesky(check.analytic.matrix).T
    gaps = np.abs(np.sqrt(pc.Profile(rich(10), names)(points)) - 2)
    assert 0.98 * gaps.max() < check.worst.gap < 1.2 * gaps.max()


@pytest.mark.parametrize("steepness", [1, 100])
def test_a_lower_minimum_far_away(steepness):
    def cost(c):
        return (steepness * (2 * c**2 + 4 * c - 6.5)) ** 2 + ((c + 3.2) / 4) ** 2

    minuit = Minuit(cost, c=1.06).migrad()
    check = pc.crosscheck(minuit, "c")
    assert (check.verdict, check.best_fit[0]) == ("non-gaussian", pytest.approx(1.06, abs=5e-3))
    assert check.lower_minimum.values["c"] == pytest.approx(-3.06, abs=5e-3)
    assert check.lower_minimum.depth == pytest.approx(1.13, abs=0.01)


def test_a_function_that_is_not_defined_far_away():
    minuit = Minuit(lambda rate: 2 * (rate - 400 * math.log(rate)), rate=390).migrad()
    assert pc.crosscheck(minuit, "rate").verdict == "gaussian"


def test_two_branches():
    check = pc.crosscheck(case("two-branches"))
    assert (check.verdict, check.lower_minimum) == ("non-gaussian", None)
    assert check.intervals["mu"] == pytest.approx((0.6528, 1.5799), abs=1e-4)
    assert "Another minimum is equally low in -2 ln L, at mu = 1.255" in check._repr_html_()


def test_an_empty_bin_at_a_bound():
    check = pc.crosscheck(case("empty-bin-at-bound"))
    assert check.verdict == "at-bound"
    assert check.numeric.errors == pytest.approx([1.106], abs=1e-3)


@pytest.mark.slow
def test_a_parabola_with_a_nuisance_parameter_on_its_bound():
    check = pc.crosscheck(shared("other/atlas_ttz_3l.json"), verify=False)
    assert check.verdict == "gaussian"
    assert check.intervals["mu_XS_ttZ"] == pytest.approx((1.034, 1.301), abs=1e-3)


def low_counts(rng):
    bins = rng.integers(1, 5)
    signal, background = (rng.uniform(0.2, top, bins) * (rng.random(bins) > 0.25) for top in (5, 8))
    signal[0] += 0.5
    modifiers = [
        normsys("n", 1 + rng.uniform(0, 0.5), 1 - rng.uniform(-0.2, 0.5)),
        histosys("h", *(background * rng.uniform(0.6, 1.5, (2, bins))).tolist()),
        per_bin("g", "shapesys", (background * rng.uniform(0.1, 1.2, bins)).tolist()),
    ]
    samples = [
        sample("s", signal.tolist(), factor("mu")),
        sample("b", background.tolist(), *modifiers[: rng.integers(1, 4)]),
    ]
    return workspace({"a": (rng.poisson(background + signal * rng.integers(3)).tolist(), samples)})


@pytest.mark.slow
def test_no_false_alarm_on_low_counts(rng):
    checked = 0
    for _ in range(25):
        spec = low_counts(rng)
        try:
            pc.from_pyhf(spec)
        except pc.FitError:
            continue
        check, checked = pc.crosscheck(spec), checked + 1
        assert check.verdict not in ("mismatch", "unconfirmed"), check.reason
        assert check.curvature_difference < 0.01
        assert not check.unconfirmed_ends
    assert checked > 15


def test_the_gaussians_profile_keeps_within_the_bounds():
    covariance = pc.from_pyhf(case("two-pois-one-on-bound"), "mu*").profiled
    parabola = Parabola(covariance)

    def rise(mu2):
        found = minimize(lambda mu1: covariance.chi2([mu1[0], mu2]), [0.1], bounds=[(0, 10)])
        return found.fun - covariance.chi2(covariance.values)

    for sigma in (1, 2):
        assert [rise(end) for end in parabola.intervals(sigma)[1]] == pytest.approx(
            [sigma**2] * 2, 1e-4
        )
    assert parabola.intervals(1)[0, 0] == 0
