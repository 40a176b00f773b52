import csv
import json
import runpy
import sys
from importlib.util import find_spec

import numpy as np
import pytest
from locations import ROOT, shared
from numpy.testing import assert_allclose, assert_array_equal
from scipy.integrate import quad

from profilecov import Covariance, InputError, JointCovariance, stability


def toy(x):
    root = np.hstack([0.1 * np.eye(4), np.ones((4, 1)), np.zeros((4, 1))])
    root[3, 4:] = 1 - x, np.sqrt(1 - (1 - x) ** 2)
    return root


def toy_covariance(x):
    return Covariance.from_root(toy(x), np.zeros(4))


def measurement(name):
    table = np.genfromtxt(
        shared(f"stability/{name}.csv"), delimiter=",", names=True, dtype=None, encoding="utf-8"
    )
    stat = Covariance(np.diag(table["uncorrelated"] ** 2.0), table["value"], table["name"])
    return JointCovariance.from_shifts(stat, {key: table[key] for key in table.dtype.names[3:]})


@pytest.fixture
def atlas():
    return measurement("atlas_wz_2011")


@pytest.fixture
def theory():
    path = shared("stability/atlas_wz_2011_prediction.csv")
    return np.loadtxt(path, delimiter=",", skiprows=1, usecols=1)


def test_expected_figures_of_four_measurements():
    with shared("stability/EXPECTED.tsv").open() as file:
        rows = list(csv.DictReader(file, delimiter="\t"))
    assert len(rows) == 12
    for row in rows:
        report = (
            measurement(row["file"]).profiled.regularize(float(row["threshold"])).regularization
        )
        assert f"{report.stability_before:.4f}" == row["stability"]
        assert f"{100 * report.max_variance_change:.4f}" == row["max_variance_change_percent"]
        assert f"{report.max_correlation_change:.6f}" == row["max_correlation_change"]


def test_scan_of_atlas_wz(atlas, theory):
    scan = stability.scan_thresholds(atlas.profiled, [3, 4, 5], prediction=theory)
    assert_array_equal(scan.thresholds, [np.inf, 5, 4, 3])
    assert_array_equal((100 * scan.max_variance_change).round(2), [0, 2.11, 4.12, 8.58])
    assert_array_equal((scan.chi2 / 34).round(3), [2.075, 1.395, 1.028, 0.631])
    assert_allclose(scan.n_sigma, (scan.chi2 - 34) / 68**0.5)
    assert round(scan.stability[0], 3) == 9.011
    assert round(scan.stability[3], 2) == 3.13
    assert round(scan.worst_growth[2], 2) == 2.25
    repeated = stability.scan_thresholds(atlas, [3, 4, 5], repeat=True)
    assert repeated.chi2 is None
    assert_allclose(repeated.stability[1:], [5, 4, 3])


def test_scan_of_a_singular_matrix_has_no_chi2_until_regularised():
    scan = stability.scan_thresholds(Covariance(np.ones((2, 2)), [0, 0]), [4], prediction=[1, -1])
    assert_allclose(scan.chi2, [np.nan, 2 * 16])
    assert scan.tables()[0].rows[0][-1] == "-"


def test_scan_by_blocks():
    scan = stability.scan_thresholds(toy_covariance(0), [4], blocks=[["x0", "x1"], ["x2", "x3"]])
    assert_array_equal(scan.modes_raised, [0, 2])
    assert scan.max_variance_change[1] == pytest.approx((1 / 16 - 1 / 101) / 2)


def test_a_regularised_covariance_is_examined_as_it_was():
    regularized = toy_covariance(0).regularize()
    scan, directions = (
        stability.scan_thresholds(regularized),
        stability.unstable_directions(regularized),
    )
    assert_allclose([scan.stability[0], *directions.stability], 101**0.5)
    assert scan.notes == directions.notes
    assert "before regularising at 4" in scan.notes[0]


def test_directions_name_their_points():
    matrix = np.diag([1.0, 100.0, 1.0, 4.0])
    matrix[1, 3] = matrix[3, 1] = 0.99 * 20
    covariance = Covariance(matrix, np.zeros(4), ["a", "b", "c", "d"])
    directions = stability.unstable_directions(covariance, prediction=[5, 10, 5, 0])
    assert_allclose(directions.stability, [10])
    assert_allclose(directions.chi2, [0.5 / 0.01])
    points = directions.points()
    assert set(points) == {"b", "d"}
    assert points["b"] * points["d"] == pytest.approx(-0.5)
    assert "*b" in directions.tables()[0].rows[0][-1]
    assert stability.unstable_directions(covariance, 11).to_dict()["directions"] == []


def test_a_sum_rule_is_a_direction():
    covariance = Covariance(np.eye(3) - 1 / 3, np.zeros(3))
    directions = stability.unstable_directions(covariance, prediction=[1, 0, 0])
    assert_allclose(directions.vectors, np.full((3, 1), 3**-0.5))
    assert_array_equal([directions.stability, directions.chi2], [[np.inf], [np.nan]])


@pytest.mark.parametrize("sources_known", [False, True])
def test_directions_account_for_the_fall_in_chi2(atlas, theory, sources_known):
    subject = atlas if sources_known else atlas.profiled
    directions = stability.unstable_directions(subject, 4, prediction=theory)
    fall = atlas.chi2(theory) - subject.regularize(4).chi2(theory)
    assert directions.chi2 @ (1 - 16 * directions.eigenvalues) == pytest.approx(fall)


def test_mean_chi2_of_the_toy():
    tight, loose = toy_covariance(0), toy_covariance(1)
    assert round(tight.stability, 2) == 10.05
    wrong = stability.mean_chi2(assumed=tight, true=loose)
    assert (round(wrong.mean, 1), wrong.harmless) == (153.6, False)
    assert wrong.n_sigma == pytest.approx((wrong.mean - 4) / 8**0.5)
    safe = stability.mean_chi2(assumed=loose, true=tight.select(["x3", "x0", "x1", "x2"]))
    assert (safe.mean, safe.harmless) == (pytest.approx(4), True)


def test_sampled_chi2_has_that_mean(rng):
    residuals = stability.sample_residuals(toy_covariance(1), 100_000, rng=rng)
    chi2 = np.square(toy_covariance(0).whiten(residuals.T)).sum(axis=0)
    assert abs(chi2.mean() - 153.6) < 4 * chi2.std() / len(chi2) ** 0.5
    assert_allclose(np.cov(residuals.T), toy_covariance(1), atol=0.02)


def test_samples_follow_the_generator_and_any_sum_rule():
    covariance = Covariance(np.pad(np.eye(3) - 1 / 3, (0, 1)))
    first, second = (
        stability.sample_residuals(covariance, 50, rng=np.random.default_rng(1)) for _ in range(2)
    )
    assert_array_equal(first, second)
    assert_allclose(first.sum(axis=1), 0, atol=1e-14)
    assert first[:, :3].all()
    assert not first[:, 3].any()


def test_first_order_bound(rng):
    root, assumed = toy(0), toy_covariance(0)
    for _ in range(20):
        error = 1e-5 * rng.standard_normal(root.shape)
        true = Covariance.from_root(root + assumed.errors[:, None] * error)
        result = stability.mean_chi2(assumed=assumed, true=true)
        bound = stability.first_order_bound(assumed, np.linalg.norm(error))
        assert abs(result.mean - 4) <= result.bound <= bound
    # Without correlations, scaling every error attains the bound.
    scaled = stability.mean_chi2(assumed=Covariance(np.eye(9)), true=Covariance(1.0001 * np.eye(9)))
    assert scaled.bound == pytest.approx(scaled.mean - 9, rel=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("bounds", [(0, 1), (0, 2), (0.13, 1.9)])
@pytest.mark.parametrize("family", [toy, toy_covariance])
def test_safest_correlation_of_the_toy(family, bounds):
    safest = stability.safest_correlation(family, bounds, support=(0, 1))
    assert safest.x == pytest.approx(1, abs=1e-6)
    assert safest.risk == pytest.approx(0, abs=1e-6)


def test_risk_against_quadrature():
    safest = stability.safest_correlation(toy, (0, 1), prior=lambda t: 7 * t)

    def integrand(t, x):
        return abs(np.square(np.linalg.pinv(toy(x)) @ toy(t)).sum() - 4) * 2 * t

    for index in (0, 20, 100):
        expected, _ = quad(integrand, 0, 1, args=(safest.candidates[index],))
        assert safest.risks[index] == pytest.approx(expected, rel=1e-4)


def test_safest_scale_in_closed_form():
    # For a variance t uniform on [1, 3], the mean of |t/x − 1| is least at x² = (1 + 9)/2.
    safest = stability.safest_correlation(lambda x: [[x**0.5]], (0, 4), support=(1, 3))
    assert safest.x == pytest.approx(5**0.5, abs=0.01)
    assert safest.risks[0] == np.inf


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: stability.scan_thresholds(np.eye(2)), "from_root"),
        (lambda: stability.scan_thresholds(toy_covariance(0), []), "empty"),
        (lambda: stability.scan_thresholds(toy_covariance(0), [4, 1]), "above 1"),
        (lambda: stability.scan_thresholds(toy_covariance(0), prediction=[1]), "each of 4"),
        (lambda: stability.scan_thresholds(Covariance(np.diag([1, 0]))), "'x1' is zero"),
        (lambda: stability.unstable_directions(Covariance(np.diag([1, 0]))), "'x1' is zero"),
        (lambda: stability.first_order_bound(toy_covariance(0), -1), "not negative"),
        (lambda: stability.sample_residuals(toy_covariance(0), 5, rng=1), "default_rng"),
        (
            lambda: stability.mean_chi2(assumed=toy_covariance(0), true=Covariance([[1]])),
            "only one",
        ),
        (
            lambda: stability.mean_chi2(
                assumed=Covariance(np.eye(2)), true=Covariance([[1, 1.01], [1.01, 1]])
            ),
            "indefinite",
        ),
        (lambda: stability.safest_correlation(toy, (1, 0)), "lower and a higher"),
        (lambda: stability.safest_correlation(toy, (0, 1), prior=lambda t: -1), "negative"),
        (lambda: stability.safest_correlation(toy, (0, 1), prior=lambda t: t < 0.01), "support"),
        (lambda: stability.safest_correlation(lambda x: [[1, x], [x, 1]], (0, 1)), "to say which"),
        (lambda: stability.safest_correlation(lambda x: [[1], [x]], (1, 2)), "has an inverse"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(InputError, match=message):
        call()


def test_results_fit_a_terminal_and_json(atlas, theory):
    results = [
        atlas.profiled.regularize().regularization,
        stability.scan_thresholds(atlas, prediction=theory),
        stability.unstable_directions(atlas, prediction=theory),
        stability.mean_chi2(assumed=atlas, true=atlas.profiled.regularize()),
        stability.rank_decorrelations(atlas, ["bin?"], prediction=theory),
        stability.safest_correlation(toy, (0, 1)),
    ]
    for result in results:
        assert json.loads(json.dumps(result.to_dict(), default=lambda array: array.tolist()))
        for table in result.tables():
            columns = zip(table.columns, *table.rows, strict=True)
            assert sum(3 + max(map(len, column)) for column in columns) < 80


def run_example(name, capsys):
    runpy.run_path(str(ROOT / "examples" / name), run_name="__main__")
    return capsys.readouterr().out


def test_toy_example(capsys):
    printed = run_example("stability_toy.py", capsys)
    assert all(figure in printed for figure in ("10.05", "153.6", "x = 1.00"))


@pytest.mark.slow
def test_atlas_example(capsys):
    if find_spec("nnpdf_data") is None:
        pytest.skip("nnpdf-data is not installed")
    printed = run_example("atlas_wz.py", capsys)
    assert all(figure in printed for figure in ("9.011", "2.11%", "4.12%", "8.58%", "2.25"))


def test_atlas_example_without_its_data(capsys, monkeypatch):
    monkeypatch.setitem(sys.modules, "nnpdf_data", None)
    assert "pip install nnpdf-data" in run_example("atlas_wz.py", capsys)
