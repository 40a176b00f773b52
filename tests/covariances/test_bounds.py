"""A best fit on a bound: its values, centre and bounds, through everything that is done to it."""

import pickle
from dataclasses import replace

import numpy as np
import pytest
from models import case
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import lsq_linear

import profilecov as pc
from profilecov.covariances.bounds import bounded_minimum


def minimum(matrix, centre, bounds):
    whitening = np.linalg.inv(np.linalg.cholesky(matrix))
    return lsq_linear(whitening, whitening @ centre, tuple(bounds.T), method="bvls", tol=1e-14).x


def minimum_of(covariance):
    return minimum(covariance.matrix, covariance.centre, covariance.bounds)


@pytest.fixture
def joint(rng):
    """Three quantities, of which the first presses on its lower bound."""
    root, values = rng.normal(size=(3, 5)), np.array([0.0, 1.0, 2.0])
    matrix = 0.01 * root @ root.T
    bounds = {"a": (0, 10), "b": (0, None)}
    stat = pc.Covariance(matrix, values, list("abc"), centre=values - 2 * matrix[0], bounds=bounds)
    return pc.JointCovariance.from_shifts(stat, {"p": [1, 1, 1], "q": [0.1, 0, -0.2]})


def test_bounded_minimum_against_scipy(rng):
    for _ in range(30):
        root, units = rng.normal(size=(5, 6)), 10 ** rng.uniform(-6, 6, 5)
        centre = 3 * rng.normal(size=5)
        bounds = np.where(rng.random((5, 2)) < 0.7, [-1, 1], [-np.inf, np.inf])
        found, _ = bounded_minimum(
            root @ root.T * np.outer(units, units), centre * units, bounds * units[:, None]
        )
        assert_allclose(found / units, minimum(root @ root.T, centre, bounds), atol=1e-7)


def test_the_values_of_a_fit_are_its_best_fit():
    deficit = pc.from_pyhf(case("poi-deficit"))
    assert deficit.values[0] == 0
    assert (deficit.centre[0], deficit.profiled.errors[0]) == pytest.approx((-0.6293, 0.646), 1e-3)
    assert_array_equal(deficit.nuisance_values, [deficit.fit[n] for n in deficit.nuisance_names])
    assert "centred at -0.6293" in " ".join(str(deficit).split())

    pair = pc.from_pyhf(case("two-pois-one-on-bound"), ["mu1", "mu2"])
    assert_allclose(pair.values, [0, 1], atol=5e-4)
    for covariance in (pair.profiled, pair.full, pair.regularize(), pair.profiled.regularize(2)):
        assert_allclose(minimum_of(covariance)[:2], pair.values, atol=1e-9)
    alone = pc.from_pyhf(case("two-pois-one-on-bound"), "mu2")
    for dropped in (pair.select("mu2").profiled, pair.profiled.select("mu2")):
        assert_allclose(
            [dropped.centre, dropped.errors], [alone.values, alone.profiled.errors], 1e-6
        )


@pytest.mark.parametrize(
    "change",
    [
        lambda it: it.regularize(2),
        lambda it: it.regularize(2).select(["c", "b"]),
        lambda it: it.regularize(2).select(["c", "a"]).unregularized,
        lambda it: it.rename({"a": "z"}),
        lambda it: it.select(["c", "a"]),
        lambda it: it.select("c"),
        lambda it: it.propagate([[-2, 0, 0], [1, 1, 1]]),
        lambda it: it.propagate([[1, 1, 0]]),
        lambda it: it.propagate(lambda x: [np.exp(x[0]), x[2] / x[1]]),
        lambda it: it + pc.Covariance([[1, 0.5], [0.5, 1]], names=["c", "a"]),
        lambda it: pickle.loads(pickle.dumps(it)),
    ],
)
def test_the_minimum_stays_at_the_values(joint, change):
    for subject in (joint, joint.profiled):
        result = change(subject)
        covariance = getattr(result, "profiled", result)
        assert_allclose(minimum_of(covariance), covariance.values, atol=1e-9)
        assert_allclose(minimum_of(covariance.joint.full), covariance.joint.full.values, atol=1e-9)
        if covariance.regularization is None:
            assert_allclose(covariance.joint.profiled, covariance, atol=1e-12)


def test_dropping_holds_only_what_presses(joint):
    hessian = np.linalg.inv(joint.full.matrix)
    assert_allclose(joint.select(["b", "c"]).full, np.linalg.inv(hessian[1:, 1:]), atol=1e-12)
    assert_array_equal(joint.select(["a", "b"]).full, joint.full.select(["a", "b", "p", "q"]))
    total = joint.propagate([[1, 1, 1]])
    assert total.profiled.matrix[0, 0] == pytest.approx(
        np.linalg.inv(hessian[1:, 1:])[:2, :2].sum()
    )


def test_bounds_of_derived_quantities(joint):
    derived = joint.propagate(lambda x: [3 - 2 * x[0], np.log(x[1]), x[1] + x[2]])
    assert_allclose(derived.bounds, [[-17, 3], [-np.inf, np.inf], [-np.inf, np.inf]])


def test_a_bound_across_quantities_gives_a_chi2_but_no_constraint(joint):
    rotation = np.array([[1, 1, 0], [1, -1, 0], [0, 0, 1]])
    rotated = joint.propagate(rotation)
    assert rotated.chi2(rotation @ [1, 2, 3]) == pytest.approx(joint.chi2([1, 2, 3]))
    with pytest.raises(pc.InputError, match="no limit on any one"):
        pc.Constraint(rotated)


def test_compare_at_the_best_fit_leaves_the_pulls(joint):
    result = joint.compare(joint.values, fitted=1)
    assert_allclose(result.pulls, joint.ranking().pulls, atol=1e-12)
    assert (result.chi2, result.ndf) == pytest.approx((4 * joint.profiled.matrix[0, 0], 2))
    with pytest.raises(pc.InputError, match="from 0 to 3"):
        joint.compare(joint.values, fitted=4)


def test_a_linear_shift_stops_at_a_bound(joint):
    joint = replace(joint, nuisance_bounds=np.array([[-5, 0.25], [-5, 5]]))
    ranking, full = joint.ranking(), joint.full
    for column, steps in enumerate([(0.25, -1), (1, -1)]):
        for step, shifts in zip(steps, (ranking.up, ranking.down), strict=True):
            bounds = full.bounds.copy()
            bounds[3 + column] = step - 1e-12, step
            expected = minimum(full.matrix, full.centre, bounds)[:3] - joint.values
            assert_allclose(shifts[column], expected, atol=1e-8)
    assert "linear" in str(ranking)


def test_version_1_had_the_centre_for_values(tmp_path):
    joint = pc.from_pyhf(case("two-pois-one-on-bound"), ["mu1", "mu2"])
    stat = pc.Covariance(joint.stat.matrix, joint.centre, joint.names)
    old = replace(joint, stat=stat, nuisance_values=joint.nuisance_centre, nuisance_bounds=None)
    pc.save(pc.Analysis(old, old.profiled.regularize(2), None, {}), path := tmp_path / "old.json")
    path.write_text(path.read_text().replace('"version": 3', '"version": 1'))
    new = pc.load(path, joint=True)
    assert_allclose(
        [new.full.values, new.full.centre], [joint.full.values, joint.full.centre], 0, 1e-9
    )
    assert_allclose(minimum_of(pc.load(path)), joint.values, atol=1e-9)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"values": [1, 2], "bounds": [(0, 1)]}, "a pair"),
        ({"values": [1, 2], "bounds": {"x1": (0, 1)}}, "'x1', 2, is outside"),
        ({"bounds": {"x0": (1, 1)}}, "no room"),
        ({"centre": [1, 2]}, "needs values"),
    ],
)
def test_bad_bounds(options, message):
    with pytest.raises(pc.InputError, match=message):
        pc.Covariance(np.eye(2), **options)


@pytest.mark.parametrize("side", [1, -1])
def test_added_uncertainty_loosens_a_limit(joint, side):
    joint = joint.propagate(side * np.eye(3), joint.names)
    for subject in (joint, joint.profiled):
        widened = subject + pc.Covariance([[9.0]], names=["a"])
        variance = joint.profiled["a", "a"] + 9
        expected = (side - joint.centre[0]) ** 2 / variance
        assert widened.select("a").chi2([side]) == pytest.approx(expected)
        assert_array_equal(widened.values, joint.values)


def test_added_uncertainty_can_ease_a_quantity_off_its_bound():
    both = pc.Covariance(np.eye(2), [0, 0], centre=[-3, -0.1], bounds=[(0, 5)] * 2)
    widened = both + np.ones((2, 2))
    assert widened.pressing == ("x0",)
    assert_allclose(minimum_of(widened), [0, 0], atol=1e-12)


def test_chi2_keeps_its_distribution_at_a_bound(rng):
    """The rise from the best fit would have the mean 1.5, and overstate every p-value."""
    matrix, bounds = np.array([[1, 0.6], [0.6, 1]]), np.array([[0, np.inf], [-np.inf, np.inf]])
    chi2 = [
        pc.Covariance(matrix, bounded_minimum(matrix, c, bounds)[0], centre=c, bounds=bounds).chi2(
            [0, 1]
        )
        for c in rng.multivariate_normal([0, 1], matrix, 1000)
    ]
    assert np.mean(chi2) == pytest.approx(2, abs=0.2)
