"""Regularising by the systematic errors alone."""

import math

import numpy as np
import pytest
from locations import shared
from models import EXAMPLE
from numpy.testing import assert_allclose, assert_array_equal

import profilecov as pc


def figures(joint):
    total, systematic = (
        joint.profiled.regularize().regularization,
        joint.regularize().regularization,
    )
    return (
        total.stability_before,
        systematic.stability_before,
        total.worst_growth,
        systematic.worst_growth,
    )


@pytest.fixture
def joint(rng):
    """Correlated statistical errors, and a last point that no systematic touches."""
    root, shifts = rng.normal(size=(5, 7)), rng.normal(size=(5, 2)) * [[1], [1], [1], [1], [0]]
    return pc.JointCovariance.from_shifts(pc.Covariance(1e-3 * root @ root.T, np.ones(5)), shifts)


def test_the_shipped_example_is_regularised():
    joint = pc.from_pyhf(EXAMPLE, "mu_bin*")
    assert figures(joint) == pytest.approx((9.192, 9.139, 2.298, 2.285), abs=1e-3)
    assert "worst direction" in joint.regularize().regularization.tables()[0].rows[0][0]


def test_statistical_correlations_are_left_alone():
    path = shared("workspaces/atlas_ttz_unfolding.json")
    joint = pc.from_pyhf(path, "mu_bin*")
    assert figures(joint) == pytest.approx((6.904, 2.813, 1.726, 1), abs=1e-3)
    assert_array_equal(joint.regularize(), joint.profiled)
    assert_array_equal(joint.regularize().regularize(), joint.profiled)
    assert str(joint.regularize().regularization).count("\n") == 0


def test_atlas_wz():
    joint = pc.load(shared("stability/atlas_wz_2011.csv"))
    theory = pc.load_values(shared("stability/atlas_wz_2011_prediction.csv"))
    assert figures(joint) == pytest.approx((9.011, 8.964, 2.253, 2.241), abs=1e-3)
    assert joint.regularize().chi2(theory) / 34 == pytest.approx(1.047, abs=1e-3)
    scan = pc.stability.scan_thresholds(joint, [4], prediction=theory)
    assert_allclose([scan.stability, scan.chi2 / 34], [[8.964, 4], [2.075, 1.047]], atol=1e-3)


def test_against_the_formula(joint):
    scales, matrix = np.linalg.norm(joint.shifts, axis=1), joint.profiled.matrix
    mu, vectors = np.linalg.eigh(np.linalg.inv(matrix) * np.outer(scales, scales))
    raised = scales[:, None] * vectors[:, mu > 9]
    result = joint.regularize(3)
    assert_allclose(result, matrix + raised * (1 / 9 - 1 / mu[mu > 9]) @ raised.T, atol=1e-12)
    assert result.regularization.stability_after == pytest.approx(3)
    assert result.regularize(3) is result
    assert_allclose(result.regularize(2), joint.regularize(2), atol=1e-12)
    assert_array_equal(joint.regularize(3, repeat=True), result)


def test_units_do_not_matter(joint):
    units = 10.0 ** np.arange(-8, 9, 4)
    scaled = joint.propagate(np.diag(units)).regularize()
    assert_allclose(scaled.matrix / np.outer(units, units), joint.regularize(), atol=1e-12)


def test_with_only_systematics_it_is_the_papers_rule(rng):
    joint = pc.JointCovariance.from_shifts(np.zeros((4, 4)), rng.normal(size=(4, 2)))
    assert_allclose(joint.regularize(), joint.profiled.regularize(), atol=1e-12)


def test_caps_and_blocks(joint):
    report = joint.regularize(max_variance_change=0.02).regularization
    assert report.max_variance_change == pytest.approx(0.02)
    block = ["x0", "x1", "x2"]
    assert_allclose(
        joint.regularize(blocks=[block]).select(block), joint.select(block).regularize()
    )


def test_unknown_sources_get_the_papers_rule(joint):
    plain = pc.Covariance(joint.profiled.matrix, joint.values)
    assert_allclose(pc.combine([plain]).regularize(), plain.regularize(), atol=1e-10)


def test_an_infinite_threshold_changes_nothing(joint):
    for subject in (joint, joint.profiled, pc.Covariance(np.diag([1.0, 0.0]))):
        result = subject.regularize(math.inf)
        assert_array_equal(result, getattr(subject, "profiled", subject))
        assert str(result.regularization) == "Regularisation is switched off."
        assert result.regularization.to_dict()["worst_growth"] == 1
