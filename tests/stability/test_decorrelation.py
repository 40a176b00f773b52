from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from profilecov import Covariance, InputError, JointCovariance
from profilecov.covariances.square_root import SquareRoot
from profilecov.stability import decorrelate, rank_decorrelations

GROUPS = {"low": ["x0", "x1"], "high": ["x2", "x3"]}


@pytest.fixture
def joint(rng):
    stat = Covariance(0.01 * np.eye(5), rng.standard_normal(5))
    shifts = {name: rng.standard_normal(5) for name in ("jes", "jer", "lumi")}
    return JointCovariance.from_shifts(stat, shifts, kappa=[0.5, 2.0, 1.0])


@pytest.mark.parametrize("correlation", [0, 0.3, 1])
def test_only_terms_between_groups_change(joint, correlation):
    result = decorrelate(joint, "je?", GROUPS, correlation=correlation)
    group = np.array([0, 0, 1, 1, 2])
    scaling = np.where(group[:, None] == group, 1, correlation)
    jets, lumi = joint.shifts[:, :2] * [0.5, 2.0], joint.shifts[:, 2]
    expected = joint.stat.matrix + np.outer(lumi, lumi) + jets @ jets.T * scaling
    assert_allclose(result.profiled, expected, atol=1e-14)
    assert_allclose(result.profiled.errors, joint.profiled.errors)
    assert_array_equal(result.values, joint.values)
    components = result.breakdown({"jets": "je*"}).components
    assert_allclose(components["other"], np.outer(lumi, lumi), atol=1e-14)


def test_the_copies_are_named_and_constrained(joint):
    result = decorrelate(joint, "jes", GROUPS)
    assert result.nuisance_names == ("jer", "lumi", "jes:low", "jes:high", "jes:rest")
    assert_allclose(result.ranking().kappas, [1, 1, 0.5, 0.5, 0.5])
    assert "'jes' is set to 0" in result.notes[-1]
    assert "jes" in decorrelate(joint, "jes", GROUPS, correlation=0.5).nuisance_names


def test_by_default_every_point_is_a_group():
    joint = JointCovariance.from_shifts(np.eye(3), {"shift": [1, 2, 0]})
    result = decorrelate(joint, "shift")
    assert result.nuisance_names == ("shift:x0", "shift:x1")
    assert_array_equal(result.profiled, np.diag([2, 5, 1]))


def test_ranking_agrees_with_decorrelating(joint):
    prediction = np.zeros(5)
    ranking = rank_decorrelations(joint, GROUPS, correlation=0.4, prediction=prediction)
    results = [decorrelate(joint, name, GROUPS, correlation=0.4) for name in ranking.names]
    assert_allclose(ranking.chi2, [result.chi2(prediction) for result in results])
    assert_allclose(ranking.stability, [result.profiled.stability for result in results])
    assert ranking.chi2_before == joint.chi2(prediction)
    assert np.all(np.diff(np.abs(ranking.chi2 - ranking.chi2_before)) < 0)


def test_the_toy_systematic_is_found():
    shifts = {"small": [0.01, 0, 0, 0.01], "shared": np.ones(4), "local": [0, 0, 0, 0.1]}
    joint = JointCovariance.from_shifts(Covariance(0.01 * np.eye(4), np.zeros(4)), shifts)
    assert rank_decorrelations(joint, ["x3"]).chi2 is None
    assert rank_decorrelations(joint).names[0] == "shared"
    ranking = rank_decorrelations(joint, ["x3"], prediction=[0, 0, 0, 1])
    assert ranking.names == ("shared", "small", "local")
    assert ranking.chi2[0] == pytest.approx(1 / 1.0201)


def test_only_an_independent_parameter_can_be_split(joint):
    fitted = replace(
        joint, nuisance_root=SquareRoot.dense(np.array([[1, 0, 0], [0.5, 1, 0], [0, 0, 1]]))
    )
    with pytest.raises(InputError, match="'jes' is correlated with 'jer'"):
        decorrelate(fitted, "jes")
    lumi = np.outer(joint.shifts[:, 2], joint.shifts[:, 2])
    expected = fitted.profiled.matrix - lumi + np.diag(np.diag(lumi))
    assert_allclose(decorrelate(fitted, "lumi").profiled, expected)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"systematics": "jez"}, "Did you mean"),
        ({"systematics": []}, "No systematic is chosen"),
        ({"groups": ["x*"]}, "One group holds every point"),
        ({"groups": ["x0", "x[01]"]}, "'x0' is in both"),
        ({"correlation": 1.5}, "from 0 to 1"),
        ({"correlation": np.nan}, "from 0 to 1"),
        ({"joint": Covariance(np.eye(2))}, "from_shifts"),
    ],
)
@pytest.mark.parametrize("function", [decorrelate, rank_decorrelations])
def test_bad_input(joint, function, options, message):
    with pytest.raises(InputError, match=message):
        function(**{"joint": joint, "systematics": "jes", **options})
