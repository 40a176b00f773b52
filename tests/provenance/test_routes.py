"""Measurements used together match their joint fit or are refused, by every route."""

import itertools
import random
import warnings

import numpy as np
import pytest
from iminuit import Minuit
from models import case, factor, per_bin, sample, workspace

import profilecov as pc

SYSTEMATICS = ("jes", "lumi", "pdf")


def analysis(number, systematics, rng):
    """So many events, and shifts so linear, that the likelihood is a Gaussian."""
    background = np.array([1e6, 2e6])
    modifiers = [per_bin("mc", "staterror", [500, 700])]
    for name in systematics:
        shift = rng.uniform(2e3, 6e3) * np.array([1.0, rng.uniform(-0.3, 0.3)])
        templates = {"hi_data": list(background + shift), "lo_data": list(background - shift)}
        modifiers.append({"name": name, "type": "histosys", "data": templates})
    samples = [sample("s", [1e4, 0], factor("mu")), sample("b", list(background), *modifiers)]
    counts = [1.02e6 + rng.randint(-2000, 2000), 2e6 + rng.randint(-2000, 2000)]
    return pc.Likelihood(workspace({f"channel{number}": (counts, samples)}))


def fitted(item):
    return pc.from_pyhf(item, "mu") if isinstance(item, pc.Likelihood) else item


def cost(item):
    return pc.ProfiledCost(item, "mu") if isinstance(item, pc.Likelihood) else pc.Constraint(item)


def combined(one, other):
    return pc.combine([fitted(one), fitted(other)])


def summed(one, other):
    return pc.from_minuit(Minuit(cost(one) + cost(other), mu=2), "mu")


def constrained(one, other):
    return pc.constrain(one, fitted(other))


def constrained_by_surrogate(one, other):
    return pc.constrain(one, pc.surrogate(other, "mu"))


def listed(one, other):
    return pc.Likelihood([one, other])


def routes_for(one, other):
    is_model = [isinstance(item, pc.Likelihood) for item in (one, other)]
    with_models = [constrained] * 3 * is_model[0]
    return [combined, summed, *with_models, *[listed, constrained_by_surrogate] * all(is_model)]


def passed_on(item, rng, folder):
    """The same measurement, as one user might hand it to another."""
    way = rng.choice(["as it is"] * 5 + ["profiled", ".json", ".json", ".csv", ".zip"])
    if way == "as it is":
        return item
    if way == "profiled":
        return getattr(fitted(item), "profiled", item)
    pc.save(fitted(item), folder / f"stage{way}")
    return pc.load(folder / f"stage{way}")


def outcome(seed, folder):
    """Join three or four analyses at random. True if that was done, and False if it was refused."""
    rng = random.Random(seed)
    chosen = [rng.sample(SYSTEMATICS, rng.choice([0, 1, 1, 2])) for _ in range(rng.choice([3, 4]))]
    items = [analysis(number, names, rng) for number, names in enumerate(chosen)]
    exact = pc.from_pyhf(items, "mu")
    try:
        while len(items) > 1:
            one, other = (
                passed_on(items.pop(rng.randrange(len(items))), rng, folder) for _ in "12"
            )
            items.append(rng.choice(routes_for(one, other))(one, other))
        found = fitted(items[0])
    except pc.InputError:
        return False
    assert found.errors == pytest.approx(exact.errors, rel=2e-3), seed
    assert found.values == pytest.approx(exact.values, abs=0.01 * exact.errors[0]), seed
    return True


@pytest.mark.slow
@pytest.mark.parametrize("first", range(0, 120, 40))
def test_every_route_matches_the_joint_fit_or_refuses(first, tmp_path):
    done = [outcome(seed, tmp_path) for seed in range(first, first + 40)]
    assert 10 < sum(done) < 40


@pytest.fixture(scope="module")
def abc():
    return [pc.Likelihood(case(f"share-{letter}")) for letter in "abc"]


@pytest.mark.parametrize("enter", [constrained, summed])
@pytest.mark.parametrize("is_saved", [False, True])
def test_a_systematic_comes_back_out_of_a_constraint(abc, enter, is_saved, tmp_path):
    a, b, c = abc
    inner = fitted(enter(b, fitted(a)))
    if is_saved:
        pc.save(inner.regularize(), tmp_path / "inner.json")
        inner = pc.load(tmp_path / "inner.json")
    for order in itertools.permutations([inner, fitted(c)]):
        assert pc.combine(order).errors == pytest.approx([0.1798], abs=1e-4)
    assert pc.combine([inner, fitted(c)], separate="jes").errors == pytest.approx([0.128], abs=1e-3)
    for term in (cost(c), cost(fitted(c))):
        with pytest.raises(pc.InputError, match="each contain 'jes'"):
            cost(inner) + term


def test_a_list_cannot_hide_a_systematic_in_any_order(abc):
    a, b, c = abc
    other = pc.Likelihood(workspace({"d": ([9], [sample("s", [9], factor("k"))])}, poi="k"))
    with_a = pc.constrain(other, fitted(a), rename={"mu": "k"})
    for order in itertools.permutations([with_a, b, c]):
        with pytest.raises(pc.InputError, match="each contain 'jes'"):
            pc.Likelihood(order)
    for order in itertools.permutations([with_a, b]):
        with pytest.raises(pc.InputError, match="each contain 'jes'"):
            pc.constrain(pc.Likelihood(order), fitted(c))


def test_the_minuit_of_a_likelihood_contains_its_data(abc):
    with pytest.raises(pc.InputError, match="same data"):
        pc.combine([pc.from_minuit(abc[1].minuit(), "mu"), fitted(abc[1])])


def test_exports_are_refused_only_for_what_they_share(abc, tmp_path):
    exported = []
    for number, likelihood in enumerate(abc):
        pc.save(fitted(likelihood), tmp_path / f"{number}.csv")
        exported.append(pc.load(tmp_path / f"{number}.csv"))
    expected = pc.combine(map(fitted, abc[:2])).errors
    assert pc.combine(exported[:2]).errors == pytest.approx(expected)
    with pytest.raises(pc.InputError, match="each contain 'jes'"):
        pc.combine(exported)
    assert pc.combine(exported, separate="jes").errors == pytest.approx([0.128], abs=1e-3)


@pytest.fixture(scope="module")
def failed():
    return pc.run(case("curved-valley"), ["a", "b"], surrogate=False)


def typed(error=1.0):
    return pc.Covariance(error**2 * np.eye(2), [1, 1], ["a", "b"])


def within_a_run(covariance):
    samples = [sample(name, [1e8], factor(name)) for name in "ab"]
    channels = {name: ([1e8], [each]) for name, each in zip("ab", samples, strict=True)}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", pc.NonGaussianWarning)
        model = pc.constrain(pc.Likelihood(workspace(channels, poi="a")), covariance)
    result = pc.run(model, ["a", "b"], surrogate=False)
    assert result.check.verdict == "gaussian"
    return result.covariance


@pytest.mark.parametrize(
    "change",
    [
        lambda cov: pc.combine([cov, typed()]),
        lambda cov: pc.combine([typed(), pc.combine([cov])]).regularize(),
        lambda cov: cov + typed(0.01),
        lambda cov: typed(0.01) + cov,
        lambda cov: cov.joint + typed(0.01),
        lambda cov: cov.add_sources({"lumi": "1%"}),
        lambda cov: cov.propagate([[1, 1]], ["sum"]),
        lambda cov: pc.JointCovariance.from_shifts(cov, {"lumi": [0.1, 0.1]}).select("a"),
        within_a_run,
    ],
)
def test_a_failed_verdict_stays(failed, change, tmp_path):
    changed = change(failed.covariance)
    assert changed.check.verdict == failed.check.verdict != "gaussian"
    assert f"Verdict: {failed.check.verdict}" in " ".join(str(changed).split())
    pc.save(changed, tmp_path / "changed.json")
    with pytest.warns(pc.NonGaussianWarning):
        pc.Constraint(pc.load(tmp_path / "changed.json"))


def test_a_surrogate_shares_a_systematic_that_it_has_measured(abc):
    a, b, c = abc
    both = fitted(pc.constrain(c, pc.surrogate(a, ["mu", "jes"])))
    assert both.errors == pytest.approx(fitted(listed(a, c)).errors, rel=1e-2)
    assert pc.combine([both, fitted(b)]).errors == pytest.approx([0.1798], rel=1e-2)


def test_a_constrained_quantity_can_get_a_further_source(abc):
    inner = fitted(pc.constrain(abc[1], pc.Covariance([[0.04]], [1], ["mu"])))
    wider, other = inner.add_sources({"lumi": 0.1}), pc.Covariance([[0.04]], [1], ["mu"])
    expected = (1 / (inner.errors**2 + 0.01) + 25) ** -0.5
    for renamed in ({}, {"mu": "r"}):
        combination = pc.combine([part.rename(renamed) for part in (wider, other)])
        assert combination.errors == pytest.approx(expected)


def test_what_a_cost_has_profiled_is_neither_statistical_nor_anothers(abc):
    assert not summed(abc[0], abc[1]).sources_known
    with pytest.raises(pc.InputError, match="each contain 'jes'"):
        cost(fitted(abc[0])) + (lambda mu, jes: (mu + jes) ** 2 + jes**2)
