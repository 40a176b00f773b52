"""Further sources of uncertainty, and what a covariance knows of its own."""

import numpy as np
import pytest
from iminuit import Minuit
from models import case, rich

import profilecov as pc

VALUES = np.array([10.0, 20.0, 30.0])
STAT = pc.Covariance(np.diag([0.01, 0.04, 0.01]), VALUES, ["a", "b", "c"])
JES, LUMI = np.array([3.0, -1.0, 2.0]), 0.026 * VALUES


@pytest.mark.parametrize(
    "lumi",
    ["2.6%", " 2.6 %", LUMI, ["2.6%", 0.52, "2.6%"], {"c": 0.78, "b": "2.6%", "a": 0.26}],
)
@pytest.mark.parametrize("view", [lambda joint: joint, lambda joint: joint.profiled])
def test_a_source_added_later_is_one_that_was_there_from_the_start(lumi, view):
    expected = pc.JointCovariance.from_shifts(STAT, {"jes": JES, "lumi": LUMI})
    earlier = view(pc.JointCovariance.from_shifts(STAT, {"jes": JES}))
    found = earlier.add_sources({"lumi": lumi})
    assert type(found) is type(earlier)
    np.testing.assert_allclose(found.errors, expected.errors)
    np.testing.assert_allclose(getattr(found, "joint", found).full, expected.full)


def test_earlier_systematics_do_not_become_statistics():
    earlier = pc.JointCovariance.from_shifts(STAT, {"jes": JES})
    expected = pc.JointCovariance.from_shifts(STAT, {"jes": JES, "lumi": LUMI})
    found = pc.JointCovariance.from_shifts(earlier.profiled, {"lumi": LUMI})
    np.testing.assert_allclose(found.regularize(), expected.regularize())
    np.testing.assert_allclose(found.breakdown().errors["stat"], STAT.errors)
    assert found.regularize().regularization.modes_raised


def test_a_total_is_not_taken_for_statistics(tmp_path):
    earlier = pc.JointCovariance.from_shifts(STAT, {"jes": JES})
    np.savetxt(tmp_path / "total.txt", earlier.profiled.matrix)
    pc.save(earlier, tmp_path / "exported.csv")
    total = pc.Covariance(earlier.profiled.matrix + np.outer(LUMI, LUMI))
    for published in (
        pc.load(tmp_path / "total.txt", values=VALUES),
        pc.load(tmp_path / "exported.csv"),
    ):
        for joint in (
            pc.JointCovariance.from_shifts(published, {"lumi": LUMI}),
            published.add_sources({"lumi": "2.6%"}).joint,
        ):
            np.testing.assert_allclose(joint.regularize(), total.regularize())
            assert list(joint.breakdown().errors) == ["unresolved", "lumi"]


def test_what_regularising_added_is_kept():
    regularised = pc.JointCovariance.from_shifts(STAT, {"jes": JES}).regularize()
    expected = regularised.matrix + np.outer(LUMI, LUMI)
    np.testing.assert_allclose(regularised.add_sources({"lumi": LUMI}), expected)
    joint = pc.JointCovariance.from_shifts(regularised, {"lumi": LUMI})
    np.testing.assert_allclose(joint.profiled, expected)


def test_an_added_source_is_shared_and_can_scale():
    parts = [pc.Covariance([[0.01]], [value], ["x"]).add_sources({"lumi": 1.0}) for value in (8, 9)]
    assert pc.combine(parts).errors == pytest.approx([np.sqrt(1.005)])
    values = np.array([8.0, 8.5])
    both = pc.Covariance(np.diag((0.02 * values) ** 2), values).add_sources({"norm": "10%"})
    cost = pc.Constraint(both, model=lambda mean: mean, multiplicative="norm")
    assert Minuit(cost, mean=8).migrad().values[0] == pytest.approx(8.23, abs=0.01)


def test_a_fit_keeps_its_breakdown():
    fit = pc.from_pyhf(rich(), ["mu", "jes"])
    before, after = (j.breakdown().errors for j in (fit, fit.add_sources({"theory": 0.1})))
    for name, errors in (before | {"theory": [0.1, 0.1]}).items():
        np.testing.assert_allclose(after[name], errors, atol=1e-12)


def test_a_limit_loosens_as_it_does_in_a_sum():
    deficit = pc.from_pyhf(case("poi-deficit"))
    found, expected = deficit.add_sources({"theory": 0.5}), deficit + np.array([[0.25]])
    assert (found.values, found.centre) == (pytest.approx([0]), pytest.approx(expected.centre))


@pytest.mark.parametrize(
    ("sources", "message"),
    [
        ({"jes": 1}, "already contains 'jes'"),
        ({"lumi": [1, 2]}, "Source 'lumi'.*each of 3"),
        ({"lumi": "2,6%"}, "Source 'lumi'.*percentage"),
        ({"lumi": {"d": 1}}, "'d' is missing"),
        ({"a": 1}, "would name both"),
        (["2%"], "by name"),
    ],
)
def test_bad_sources(sources, message):
    with pytest.raises(pc.InputError, match=message):
        pc.JointCovariance.from_shifts(STAT, {"jes": JES}).add_sources(sources)


def test_a_percentage_needs_values():
    with pytest.raises(pc.InputError, match="needs central values"):
        pc.Covariance(np.eye(2)).add_sources({"lumi": "2%"})
