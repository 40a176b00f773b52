import dataclasses
import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from locations import case, shared
from numpy.testing import assert_allclose, assert_array_equal
from scipy import linalg

from profilecov import Covariance, InputError, JointCovariance
from profilecov.stability import Regularization, regularize_root

thresholds = st.floats(1.2, 20)
# Random matrices can fall by chance in the narrow range that one pass leaves.


@st.composite
def roots(draw):
    """Square-root matrices of any rank, from uncorrelated to dominated by one systematic."""
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    size, width = draw(st.integers(1, 12)), draw(st.integers(1, 20))
    root = rng.standard_normal((size, width))
    root[:, 0] += draw(st.sampled_from([0, 3, 30]))
    return root


def published_method(matrix, threshold):
    scales = np.sqrt(np.outer(np.diag(matrix), np.diag(matrix)))
    eigenvalues, vectors = np.linalg.eigh(matrix / scales)
    return (vectors * np.maximum(eigenvalues, threshold**-2)) @ vectors.T * scales


def assert_same(actual, expected, tolerance=1e-12):
    scales = np.sqrt(np.outer(np.diag(expected), np.diag(expected)))
    assert_allclose(np.asarray(actual) / scales, expected / scales, rtol=0, atol=tolerance)


@pytest.fixture
def unstable(rng):
    root = np.hstack([0.1 * np.eye(6), 1 + 0.3 * rng.standard_normal((6, 2))])
    return Covariance.from_root(root, np.arange(6), ["a1", "a2", "a3", "b1", "b2", "b3"])


def test_report_for_two_points_in_closed_form():
    result = Covariance([[1, 0.99], [0.99, 1]]).regularize(4)
    report, added = result.regularization, (1 / 16 - 0.01) / 2
    correlation = (0.99 - added) / (1 + added)
    assert_allclose(result, [[1 + added, 0.99 - added], [0.99 - added, 1 + added]])
    expected = {
        "modes_raised": 1,
        "rank": 2,
        "stability_before": 10,
        "stability_after": (1 - correlation) ** -0.5,
        "max_variance_change": added,
        "max_correlation_change": 0.99 - correlation,
        "worst_growth": 2.5,
    }
    assert {name: report.to_dict()[name] for name in expected} == pytest.approx(expected)
    assert ("stability Z after", "4.052") in report.tables()[0].rows


def test_figures_wait_until_asked_for(unstable):
    report = unstable.regularize().regularization
    assert set(vars(report)) == {field.name for field in dataclasses.fields(report)}


@given(roots(), thresholds)
def test_root_and_covariance_forms_are_the_published_method(root, threshold):
    expected = published_method(root @ root.T, threshold)
    result = Covariance.from_root(root).regularize(threshold).matrix
    assert_array_equal(result, result.T)
    assert_same(result, expected, 1e-9)
    regularized = regularize_root(root, threshold)
    assert regularized.shape == (len(root), max(root.shape))
    assert_same(regularized @ regularized.T, expected, 1e-9)


@given(roots(), thresholds, st.booleans(), st.randoms())
def test_units_do_not_matter(root, threshold, repeat, random):
    units = 10 ** np.array([random.uniform(-6, 6) for _ in root])
    plain = Covariance.from_root(root).regularize(threshold, repeat=repeat)
    scaled = Covariance.from_root(units[:, None] * root).regularize(threshold, repeat=repeat)
    assert_same(scaled.matrix / np.outer(units, units), plain.matrix, 1e-8)


@given(roots(), thresholds, st.booleans())
def test_no_variance_falls_and_the_worst_growth_is_attained(root, threshold, repeat):
    before = Covariance.from_root(root)
    after = before.regularize(threshold, repeat=repeat)
    shrinkage = linalg.eigvalsh(before.matrix, after.matrix)
    assert shrinkage[-1] < 1 + 1e-10
    assert after.regularization.worst_growth**-2 == pytest.approx(shrinkage[0], abs=1e-10)


@given(roots(), st.sampled_from([1.0, 1.001, 3.0]), st.booleans())
def test_a_stable_matrix_comes_back_bit_for_bit(root, margin, repeat):
    root = np.hstack([root, np.eye(len(root))])
    before = Covariance.from_root(root)
    threshold = max(before.stability * margin, 1.01)
    after = before.regularize(threshold, repeat=repeat)
    assert after.matrix.tobytes() == before.matrix.tobytes()
    assert (after.regularization.modes_raised, after.regularization.worst_growth) == (0, 1)
    assert_array_equal(regularize_root(root, threshold), root)


@given(roots(), thresholds)
def test_repeating_meets_the_threshold(root, threshold):
    before = Covariance.from_root(root)
    after = before.regularize(threshold, repeat=True)
    assert after.stability <= threshold
    assert after.stability == pytest.approx(min(before.stability, threshold), rel=1e-7)
    assert_array_equal(Covariance(after.matrix).regularize(threshold), after)


@given(roots(), st.floats(0.001, 0.3))
def test_a_cap_is_met_and_used_up(root, cap):
    result = Covariance.from_root(root).regularize(max_variance_change=cap)
    report = result.regularization
    assert_same(result, published_method(root @ root.T, report.threshold), 1e-9)
    assert report.max_variance_change <= cap
    assert report.max_variance_change == pytest.approx(cap) or report.threshold < 1.0101
    assert_array_equal(result.regularize(max_variance_change=cap), result)


def test_a_cap_counts_what_was_added_before(unstable):
    result = unstable.regularize(8).regularize(max_variance_change=0.1)
    assert (result.errors / unstable.errors).max() ** 2 == pytest.approx(1.1)


def test_a_cap_too_tight_for_the_repair():
    with pytest.raises(InputError, match="Raise the cap"):
        case("cov-rounded-indefinite").regularize(max_variance_change=0.001)


def test_blocks_are_regularised_alone_and_the_rest_is_kept(unstable):
    result = unstable.regularize(blocks={"A": "a*", "B": ["b3", "b1"]})
    expected = np.array(unstable)
    for rows in ([0, 1, 2], [3, 5]):
        expected[np.ix_(rows, rows)] = published_method(expected[np.ix_(rows, rows)], 4)
    assert_same(result, expected)
    assert_array_equal(result.matrix[:3, 3:], unstable.matrix[:3, 3:])
    report = result.regularization
    assert report.blocks == ((0, 1, 2), (3, 5))
    ratios = np.linalg.eigvals(np.linalg.solve(unstable.matrix, expected))
    assert report.worst_growth**2 == pytest.approx(ratios.real.max())
    assert "unchanged: 1" in report.notes()[0]
    capped = unstable.regularize(blocks=["a*", "b*"], max_variance_change=0.05)
    assert capped.regularization.max_variance_change == pytest.approx(0.05)


def test_blocks_that_leave_a_sum_rule_say_so():
    root = [[1, 0.1], [1, 0.0], [1, -0.1], [0, 1]]
    report = Covariance.from_root(root).regularize(blocks=[["x0", "x1"]]).regularization
    assert "still singular" in report.notes()[-1]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        *(({"threshold": bad}, "above 1") for bad in (1, 0.25, 0, -4, np.nan, -np.inf, "4")),
        *(({"max_variance_change": bad}, "fraction") for bad in (0, 10, np.nan)),
        ({"max_variance_change": 0.1, "threshold": 4}, "without a threshold"),
        ({"max_variance_change": 0.1, "repeat": True}, "without repeat"),
        ({"blocks": ["a*", "*1"]}, "'a1' is in both block '1' and block '2'"),
        ({"blocks": ["c*"]}, "No point matches"),
        ({"blocks": [[0, 1]]}, "by its name"),
        ({"blocks": []}, "empty"),
        ({"blocks": 2}, "list of names"),
    ],
)
def test_bad_options(unstable, options, message):
    with pytest.raises(InputError, match=message):
        unstable.regularize(**options)


def test_a_floor_lost_in_rounding_is_refused():
    with pytest.raises(InputError, match="lost in floating-point"):
        case("cov-singular-normalised").regularize(1e9)


def test_a_root_names_its_empty_row():
    with pytest.raises(InputError, match="'row 1' is zero"):
        regularize_root([[1, 2], [0, 0]])


@pytest.mark.parametrize(
    ("name", "factors", "note"),
    [
        ("cov-rounded-indefinite", [1.01074, 1.02324, 1.00448], "eigenvalue -0.0151"),
        ("cov-singular-normalised", [1.01242, 1.00933, 1.00933], "rank 2 of 3. The sum rule"),
    ],
)
def test_repairs(name, factors, note):
    before = case(name)
    after = before.regularize(4)
    assert_allclose(after.errors / before.errors, factors, atol=5e-6, rtol=0)
    assert note in after.regularization.notes()[-1]
    assert after.regularization.worst_growth == np.inf


@pytest.mark.parametrize(
    "name",
    [
        "miniboone_fractcov_combined",
        "atlas_h4l_stxs_theory_corrWG1",
        "atlas_h4l_stxs_theory_corr2017",
    ],
)
def test_published_rounded_matrices_are_repaired(name):
    matrix = np.loadtxt(shared(f"matrices/{name}.txt"))
    result = Covariance(matrix).regularize()
    assert_same(result, published_method(matrix, 4))
    assert result.regularization.stability_before == np.inf
    assert 4 < result.stability < 4.2


@pytest.mark.parametrize("options", [{}, {"repeat": True}, {"max_variance_change": 1}])
def test_published_broken_matrix_is_refused(options):
    matrix = np.loadtxt(shared("matrices/smefit_invcov_FCCee_ww_leptonic_161.dat"))
    with pytest.raises(InputError, match=r"eigenvalue -1\.04, but rounding"):
        Covariance(matrix).regularize(**options)


@pytest.mark.parametrize("size", [5, 50, 300])
def test_rounding_is_told_from_a_typo_at_any_size(rng, size):
    rounded = Covariance.from_root(rng.standard_normal((size, 3))).correlation.round(2)
    assert Covariance(rounded).regularize().stability < 4.3
    typo = linalg.block_diag(np.eye(size), [[1, 1.1], [1.1, 1]])
    with pytest.raises(InputError, match=rf"eigenvalue -0\.1,.*'x{size}'"):
        Covariance(typo).regularize()


def restored(covariance):
    """A copy whose report has been through JSON."""
    report = covariance.regularization
    stored = {field.name: getattr(report, field.name) for field in dataclasses.fields(report)}
    stored = json.loads(json.dumps(stored, default=np.ndarray.tolist))
    stored["blocks"] = tuple(map(tuple, stored["blocks"]))
    report = Regularization(**stored)
    return Covariance(report.regularized, names=covariance.names, regularization=report)


@pytest.mark.parametrize("options", [{}, {"repeat": True}, {"blocks": ["a*", "b*"]}])
@pytest.mark.parametrize(
    "step",
    [
        restored,
        lambda covariance: covariance.rename({"a1": "a0"}),
        lambda covariance: restored(covariance.select(["b*", "a3", "a1"])),
    ],
)
def test_regularising_again_changes_nothing(unstable, options, step):
    once = step(unstable.regularize(4, **options))
    assert once.regularize(4, **options) is once
    assert once.regularize(4.01, **options) is once


def test_the_report_follows_a_selection(unstable):
    part = unstable.regularize().select(["b1", "a1", "a2"])
    before = unstable.select(["b1", "a1", "a2"])
    assert_array_equal(part.unregularized, before)
    report = part.regularization
    assert report.stability_before == before.stability
    assert report.worst_growth**2 == pytest.approx(linalg.eigvalsh(part.matrix, before.matrix)[-1])
    assert "selected from 6" in report.notes()[0]


def test_asking_for_more_acts_and_says_so(unstable):
    once = unstable.regularize(4)
    stronger = once.regularize(3)
    assert_same(stronger, published_method(once.matrix, 3))
    assert "already regularised, at threshold 4" in stronger.regularization.notes()[-1]
    assert once.regularize(4, repeat=True).stability <= 4
    assert unstable.regularize(4, blocks=["a*", "b*"]).regularize(4).stability < 4.13


def test_a_report_of_another_matrix_is_refused(unstable):
    with pytest.raises(InputError, match="another matrix"):
        Covariance(unstable.matrix, regularization=unstable.regularize().regularization)


@pytest.mark.slow
@pytest.mark.parametrize(
    "pairs",
    [[0.99, 0.95, 0.938, 0.937], [0.99] * 12, [1.0, 1.0, 0.97], [1.02, 0.97], [0.9375, 0.99]],
    ids=["near the floor", "repeated", "singular", "indefinite", "on the floor"],
)
def test_few_modes_of_a_large_matrix_need_no_full_decomposition(rng, monkeypatch, pairs):
    size = 900
    rest = size - 2 * len(pairs)
    bulk = np.hstack([rng.standard_normal((rest, 30)), 5 * np.eye(rest)])
    matrix = linalg.block_diag(bulk @ bulk.T, *([[1, rho], [rho, 1]] for rho in pairs))
    order = rng.permutation(size)
    matrix = matrix[np.ix_(order, order)]
    expected = published_method(matrix, 4)
    monkeypatch.delattr(np.linalg, "eigh")
    result = Covariance(matrix).regularize(4)
    assert result.regularization.modes_raised == sum(rho > 0.9375 for rho in pairs)
    assert_same(result, expected)
    assert_array_equal(result.matrix, result.matrix.T)


@pytest.mark.slow
@pytest.mark.parametrize("threshold", [3.3, 3.5, 3.6, 2])
def test_a_large_matrix_with_no_gap_at_the_floor(rng, threshold):
    root = rng.standard_normal((700, 1400))
    expected = published_method(root @ root.T, threshold)
    assert_same(Covariance.from_root(root).regularize(threshold), expected)


def test_dense_modes_of_a_large_matrix_need_no_full_decomposition(rng, monkeypatch):
    directions = np.linalg.qr(rng.standard_normal((900, 10)))[0]
    matrix = np.eye(900) - directions * rng.uniform(0.95, 1, 10) @ directions.T
    expected = published_method(matrix, 4)
    monkeypatch.delattr(np.linalg, "eigh")
    assert_same(Covariance(matrix).regularize(4), expected)


@pytest.mark.parametrize(
    ("shifts", "reason"),
    [
        ([[1]], "a single quantity has no correlations"),
        ([[1], [0]], "no systematic error is shared between quantities"),
        ([[1], [1]], "the systematics' stability number is 1 ≤ 4"),
    ],
)
def test_one_line_says_why_nothing_changed(shifts, reason):
    joint = JointCovariance.from_shifts(np.eye(len(shifts)), shifts)
    headline = joint.regularize().regularization.headline()
    assert headline == f"Regularisation changed nothing: {reason}."
