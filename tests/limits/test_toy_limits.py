"""Tests and limits by toys, against the exact Poisson sums of a counting experiment."""

import math
from dataclasses import replace

import numpy as np
import pytest
from models import case, factor, patchset, sample, workspace
from scipy.optimize import brentq
from scipy.stats import poisson
from searches import counting, search

import profilecov as pc
from profilecov.likelihoods.building import as_compiled
from profilecov.likelihoods.compiled import CompiledLikelihood
from profilecov.likelihoods.many.toys import throw
from profilecov.limits.formulas import QUANTILES
from profilecov.limits.signal import Signal, SignalFits
from profilecov.limits.toys import ToyPlan, distributions


def exact_cls(observed, background, signal):
    return poisson.cdf(observed, signal + background) / poisson.cdf(observed, background)


@pytest.mark.parametrize("observed", [0, 2, 5])
def test_cls_counts_the_toys_that_tie_with_the_data(observed):
    test = pc.hypotest(counting(observed, 3.2), 3.0, toys=40_000, seed=1)
    assert abs(test.cls - exact_cls(observed, 3.2, 3.0)) < 3 * test.error < 0.02
    assert test.clb == pytest.approx(poisson.cdf(observed, 3.2), abs=0.006)
    assert (test.toys.count, test.toys.failed) == (40_000, 0)
    # From seven events on, the statistic is zero and CLs is one.
    counts = poisson.ppf(QUANTILES, 3.2)
    band = np.where(counts < 7, exact_cls(counts, 3.2, 3.0), 1.0)
    assert test.expected == pytest.approx(band, abs=0.02)


def test_the_error_is_the_spread_between_seeds():
    likelihood = pc.Likelihood(counting(2, 3.2))
    tests = [pc.hypotest(likelihood, 3.0, toys=500, seed=seed) for seed in range(60)]
    spread = np.std([test.cls for test in tests])
    assert spread == pytest.approx(np.mean([test.error for test in tests]), rel=0.25)


@pytest.mark.slow
def test_the_limit():
    limit = pc.upper_limit(counting(1, 3.2), toys=20_000, seed=2)
    exact = [
        brentq(lambda signal, n=n: exact_cls(n, 3.2, signal) - 0.05, 0.1, 50)
        for n in (1, *poisson.ppf(QUANTILES, 3.2))
    ]
    assert abs(limit.observed - exact[0]) < 3 * limit.error < 0.5
    assert limit.expected == pytest.approx(exact[1:], rel=0.1)
    pulls = (limit.curve.observed - exact_cls(1, 3.2, limit.curve.values)) / limit.curve.errors
    assert np.abs(pulls[limit.curve.observed > 0.01]).max() < 4


@pytest.mark.slow
def test_no_events_and_no_background_exclude_three():
    limit = pc.upper_limit(counting(0, 0.0), toys=10_000, seed=3)
    assert limit.observed == pytest.approx(-math.log(0.05), abs=3 * limit.error)
    assert limit.error < 0.06


def test_the_significance():
    found = pc.significance(counting(8, 3.2), value=4.0, toys=40_000, seed=4)
    assert abs(found.p_value - poisson.sf(7, 3.2)) < 3 * found.error < 0.002
    assert found.expected_p_value == pytest.approx(
        poisson.sf(poisson.median(7.2) - 1, 3.2), rel=0.1
    )
    assert pc.significance(counting(2, 3.2), toys=100, seed=4).observed == 0


def test_what_the_toys_cannot_resolve_is_said():
    assert "that of one toy" in pc.significance(counting(30, 3.2), toys=100, seed=1).notes[-1]
    test = pc.hypotest(counting(0, 30), toys=100, seed=1)
    # With no events the exact CLs is exp(−signal), and the limit is 3.
    assert math.exp(-1) <= test.cls <= 1
    assert "the true one is likely lower" in test.notes[0]
    limit = pc.upper_limit(counting(0, 30), toys=100, seed=1)
    assert 3 <= limit.observed < math.inf
    assert "the true one is likely lower" in " ".join(limit.notes)


@pytest.mark.slow
@pytest.mark.parametrize("test_stat", ["qtilde", "q", "q0"])
def test_each_toys_statistic_is_that_of_two_careful_fits(test_stat):
    likelihood = as_compiled(search())
    fits = SignalFits(Signal(likelihood, None), test_stat)
    found = distributions(fits, 1.0, ToyPlan(12, 5), lambda found: found)
    value, side = (0.0, -1) if test_stat == "q0" else (1.0, 1)
    for hypothesis, statistics in enumerate([found.signal, found.background]):
        truth, careful = fits.hypotheses(1.0, 0.0)[0][hypothesis], []
        for data in throw(likelihood, truth, range(12), 5, hypothesis):
            toy = pc.Likelihood(search(bounds=(-10 if test_stat == "q" else 0, 10)), data=data)
            free, held = toy.fit(), toy.fit(fixed={"mu": value})
            careful.append((held.twice_nll - free.twice_nll) * (side * (value - free["mu"]) > 0))
        assert statistics == pytest.approx(sorted(careful), abs=1e-7)


def test_a_fresh_seed_is_recorded():
    first = pc.hypotest(search(), toys=50)
    np.testing.assert_equal(
        pc.hypotest(search(), toys=50, seed=first.toys.seed).to_dict(), first.to_dict()
    )
    assert str(first.toys.seed) in str(first)


def test_failed_fits_are_counted_and_left_out(monkeypatch):
    refit = CompiledLikelihood.refit

    def failing_without_events(*arguments, data=None, **options):
        found = refit(*arguments, data=data, **options)
        return (
            found if data is None else replace(found, nll=np.where(data[:, 0], found.nll, np.nan))
        )

    monkeypatch.setattr(CompiledLikelihood, "refit", failing_without_events)
    test = pc.hypotest(counting(1, 1.0), 2.0, toys=10_000, seed=1)
    assert test.toys.failed == pytest.approx(10_000 * (math.exp(-1) + math.exp(-3)), rel=0.05)
    assert test.clb == pytest.approx(poisson.pmf(1, 1) / poisson.sf(0, 1), abs=0.02)
    assert f"The fits of {test.toys.failed} toys failed" in str(test)


def test_a_patchset_by_toys():
    background, signals = patchset()
    options = {"patchset": signals, "patch_name": "heavy", "toys": 100, "seed": 1}
    table = pc.upper_limits(background, **options)
    assert table.cls == pytest.approx([pc.hypotest(background, **options).cls])
    assert table.observed == pytest.approx([pc.upper_limit(background, **options).observed])


def test_toys_look_past_the_turn_of_a_formula():
    """The yields come back as c grows, so the profile's slope need not point to its minimum."""
    signal, other, background = np.array([[4.0, 0.0], [0.0, 1.5], [2.0, 1.0]])
    samples = [
        sample("s", signal.tolist(), factor("mu")),
        sample("t", other.tolist(), factor("c")),
        sample("b", background.tolist()),
    ]
    spec, value = workspace({"a": ([3, 0], samples)}, poi="c"), 2.0
    found = pc.hypotest(spec, value, define={"mu": "c*(c - 2.5)**2"}, toys=4000, seed=1)

    def yields(c):
        return np.multiply.outer(c * (c - 2.5) ** 2, signal) + np.outer(c, other) + background

    counts, grid = np.mgrid[:25, :20].reshape(2, -1).T, np.arange(6001) / 1000
    nll = yields(grid).sum(axis=1) - counts @ np.log(yields(grid)).T
    q = 2 * (nll[:, 2000] - nll.min(axis=1)) * (grid[nll.argmin(axis=1)] <= value)
    observed = q[(counts == [3, 0]).all(axis=1)].item()
    for share, c in ((found.clsb, value), (found.clb, 0.0)):
        exact = poisson.pmf(counts, yields(np.array([c]))).prod(axis=1) @ (q >= observed - 1e-6)
        assert share == pytest.approx(exact, abs=4 * math.sqrt(exact * (1 - exact) / 4000))


@pytest.mark.slow
@pytest.mark.parametrize(("test_stat", "value"), [("qtilde", 8.0), ("q0", 1.0)])
def test_toys_find_the_minimum_at_the_other_end_of_a_valley(test_stat, value):
    """The signal and a free background can stand in for each other, with other systematics."""
    likelihood = as_compiled(case("toys-one-sided"))
    fits, count = SignalFits(Signal(likelihood, None), test_stat), 60
    found = distributions(fits, value, ToyPlan(count, 1), lambda found: found)
    tested, side = (0.0, -1) if test_stat == "q0" else (value, 1)
    data = throw(likelihood, fits.hypotheses(value)[0][0], range(count), 1, 0).repeat(12, axis=0)
    starts = np.tile(likelihood.settings.inits, (len(data), 1))
    starts[:, :6] = np.random.default_rng(0).normal(size=(len(data), 6))
    starts[:, 3:5] = np.resize([[1.4, 0], [0.7, 5], [0, 10]], (len(data), 2))  # k and mu

    def lowest(held):
        values = np.full((len(data), len(held)), tested)
        ends = fits.likelihood.refit(
            fits.best, held, values, starts=starts, search=False, data=data
        )
        rows = 12 * np.arange(count) + ends.nll.reshape(count, 12).argmin(axis=1)
        return ends.nll[rows], ends.x[rows, fits.index]

    (held, _), (free, best_fits) = lowest([fits.index]), lowest([])
    expected = 2 * (held - free) * (side * (tested - best_fits) > 0)
    assert found.signal == pytest.approx(np.sort(expected), abs=1e-4)
