import copy
import pickle
import subprocess
import sys

import numpy as np
import pytest
from locations import case, shared
from numpy.testing import assert_allclose, assert_array_equal

from profilecov import Covariance, InputError, JointCovariance


@pytest.fixture
def pair():
    return Covariance([[4.0, 3.0], [3.0, 9.0]], [1.0, 2.0], ["a", "b"])


def test_figures_of_two_quantities(pair):
    assert_array_equal(pair.errors, [2, 3])
    assert_array_equal(pair.correlation, [[1, 0.5], [0.5, 1]])
    assert pair["a", "b"] == 3
    assert pair.stability == pytest.approx(2**0.5)
    assert pair.chi2({"b": 0, "a": 0}) == pytest.approx((9 - 12 + 16) / 27)
    assert_allclose(pair.cholesky(), np.linalg.cholesky(pair.matrix))
    assert_allclose(pair.whiten(pair.cholesky()), np.eye(2), atol=1e-15)


def test_selecting_and_renaming(pair):
    swapped = pair.rename({"a": "c"}).select(["b", "c"])
    assert swapped.names == ("b", "c")
    assert_array_equal(swapped, [[9, 3], [3, 4]])
    assert_array_equal(swapped.values, [2, 1])
    with pytest.raises(InputError, match="distinct"):
        pair.rename({"a": "b"})
    with pytest.raises(InputError, match="Nothing is selected"):
        pair.select([])


@pytest.mark.parametrize(
    ("matrix", "message"),
    [
        ([[1, 0], [0, -2]], "variance of 'b' is -2"),
        ([[1, 0.5], [0.4, 1]], r"\('a', 'b'\) is 0.5, but \('b', 'a'\) is 0.4"),
        ([[1, 0], [0.4, 1]], "triangle"),
        ([[1e-24, 5e-13], [4e-13, 1]], "not symmetric"),
        ([[0, 0], [1e-20, 1]], "not symmetric"),
        ([[1, 0], [0, np.nan]], "finite"),
        ([1, 2], "square"),
    ],
)
def test_bad_matrices_are_refused(matrix, message):
    with pytest.raises(InputError, match=message):
        Covariance(matrix, names=["a", "b"])


def test_published_typo_is_located():
    with pytest.raises(InputError, match=r"\('x1', 'x6'\) is 27.9|\('x0', 'x7'\) is 28"):
        Covariance(np.loadtxt(shared("matrices/cms_w_muon_asym_corr_percent.txt")))


def test_asymmetry_from_rounding_is_removed():
    covariance = case("cov-roundoff-asymmetric")
    assert_array_equal(covariance.matrix, covariance.matrix.T)
    assert covariance["a", "b"] == pytest.approx(0.012, rel=1e-15)


@pytest.mark.parametrize("key", ["ab", 0, (0, 1), ("a",), ("a", "b", "a"), slice(None)])
def test_an_entry_takes_two_names(pair, key):
    with pytest.raises(InputError, match="two names"):
        pair[key]


def test_a_mistyped_name_gets_a_suggestion(pair):
    with pytest.raises(InputError, match="Did you mean 'b'"):
        pair["a", "B"]


def test_residuals_of_the_wrong_length(pair):
    with pytest.raises(InputError, match="a row for each of 2"):
        pair.whiten([1, 2, 3])


@pytest.mark.parametrize(
    "duplicate",
    [lambda same: same, copy.deepcopy, lambda given: pickle.loads(pickle.dumps(given, 4))],
)
def test_immutable_also_as_a_copy(duplicate):
    original = case("cov-rounded-indefinite").regularize()
    original.cholesky()
    covariance = duplicate(original)
    assert_array_equal(covariance, original)
    report = covariance.regularization
    assert report.to_dict() == original.regularization.to_dict()
    arrays = covariance.matrix, covariance.values, covariance.cholesky(), np.asarray(covariance)
    for array in (*arrays, report.original, report.regularized):
        with pytest.raises(ValueError, match="read-only"):
            array[0] = 1
    for name in ("matrix", "stability", "anything"):
        with pytest.raises(AttributeError, match="immutable"):
            setattr(covariance, name, 1)
        with pytest.raises(AttributeError, match="immutable"):
            delattr(covariance, name)


def test_the_input_is_copied():
    matrix = np.eye(2)
    covariance = Covariance(matrix)
    matrix[0, 0] = 5
    assert covariance["x0", "x0"] == 1


@pytest.mark.parametrize(
    "ask",
    [
        Covariance.cholesky,
        Covariance.regularize,
        lambda covariance: covariance.stability,
        lambda covariance: covariance.chi2([0, 0, 0]),
    ],
)
def test_zero_variances_are_named_when_they_matter(ask):
    covariance = Covariance(np.diag([0.0, 2.0, 0.0]), [1, 2, 3], ["a", "b", "c"])
    assert_array_equal(covariance.correlation, np.eye(3))
    assert "Correlations" in covariance._repr_html_()
    with pytest.raises(InputError, match="variance of 'a', 'c' is zero"):
        ask(covariance)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("cov-rounded-indefinite", r"indefinite.* -0\.0151.*regularize"),
        ("cov-singular-normalised", "singular, with rank 2 of 3.*regularize"),
    ],
)
def test_no_chi2_without_an_inverse(name, message):
    covariance = case(name)
    assert covariance.stability == np.inf
    with pytest.raises(InputError, match=message):
        covariance.chi2([0, 0, 0])


@pytest.mark.parametrize("size", [3, 10, 100])
def test_singular_is_refused_however_the_rounding_falls(rng, size):
    for _ in range(30):
        units = 10 ** rng.uniform(-6, 6, (size, 1))
        covariance = Covariance.from_root(units * rng.standard_normal((size, size - 1)))
        with pytest.raises(InputError, match=f"singular, with rank {size - 1} of {size}"):
            covariance.cholesky()


@pytest.mark.slow
@pytest.mark.parametrize("size", [2, 30, 800])
@pytest.mark.parametrize("ratio", [1e3, 1e5])
def test_dominant_systematic_at_very_different_scales(rng, size, ratio):
    units, pulls = np.geomspace(1e-6, 1e6, size), rng.standard_normal(size)
    stat = Covariance(np.diag(units**2), np.zeros(size))
    covariance = JointCovariance.from_shifts(stat, ratio * units).profiled
    expected = pulls @ pulls - ratio**2 * pulls.sum() ** 2 / (1 + size * ratio**2)
    # The entries hold the statistical variance to a relative 1e-16 × ratio² only.
    assert covariance.chi2(units * pulls) == pytest.approx(expected, rel=1e-14 * ratio**2)
    assert covariance.stability == pytest.approx(ratio, rel=1e-3)


@pytest.mark.parametrize("size", [2, 30, 800])
def test_one_shared_error_alone_has_rank_one(size):
    with pytest.raises(InputError, match=f"singular, with rank 1 of {size}"):
        Covariance.from_root(np.geomspace(1e-6, 1e6, size)[:, None]).cholesky()


def test_correlations_are_shown_only_when_few(pair):
    assert pair.tables()[1].rows[0] == ("1 a", "1.000", "0.500")
    assert [table.title for table in Covariance(np.eye(9)).tables()] == ["Covariance"]


@pytest.mark.slow
def test_importing_leaves_the_slow_parts_of_scipy_alone():
    code = "import sys, profilecov.stability; print(*sys.modules)"
    run = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert "profilecov.covariances.gaussian" in run.stdout.split()
    assert not {"scipy.stats", "scipy.optimize", "scipy.integrate"} & set(run.stdout.split())


def test_without_values_there_is_no_chi2():
    matrix = Covariance([[4.0, 1.0], [1.0, 9.0]])
    for derived in (matrix, matrix.regularize(), matrix.select("x1"), matrix.propagate([[1, 1]])):
        assert (derived.values, derived.centre) == (None, None)
        with pytest.raises(InputError, match="without central values"):
            derived.chi2(np.zeros(len(derived)))
    with pytest.raises(InputError, match="without central values or errors"):
        Covariance(np.eye(2), errors_known=False).select("x0").propagate([[2.0]])


def test_a_copy_keeps_names_and_values():
    original = Covariance(np.eye(2), [1, 2], ["a", "b"], bounds={"a": (0, None)})
    copy, moved = Covariance(original), Covariance(original, {"b": 5, "a": 4})
    assert (copy.names, copy.values.tolist()) == (("a", "b"), [1, 2])
    assert (moved.values.tolist(), moved.bounds[0, 0]) == ([4, 5], 0)
    assert copy.data_ids == original.data_ids != moved.data_ids


def test_adding_matches_by_name_and_keeps_the_values():
    measured = Covariance(np.eye(3), [1, 2, 3], ["a", "b", "c"])
    total = measured + Covariance([[4, 1], [1, 9]], [7, 7], ["c", "a"])
    assert_array_equal(total, [[10, 0, 1], [0, 1, 0], [1, 0, 5]])
    assert_array_equal(total.values, [1, 2, 3])
    with pytest.raises(InputError, match="'d' is missing"):
        measured + Covariance([[1]], names=["d"])
    assert (measured + np.eye(3))["b", "b"] == 2
    with pytest.raises(InputError, match="whole matrix"):
        measured + np.ones(3)
