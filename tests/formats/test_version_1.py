"""Files that the first release saved open whole. Those in data/version-1 were written by it."""

import json

import numpy as np
import pytest
from locations import ROOT

import profilecov as pc

OLD = ROOT / "tests" / "data" / "version-1"
LABELLED = [".json", ".csv", ".yaml", ".zip"]


def document(name):
    return json.loads((OLD / name).read_text())


@pytest.mark.parametrize("suffix", LABELLED)
def test_a_regularised_run(tmp_path, suffix):
    saved, old = document("run.json"), pc.load(OLD / f"run{suffix}")
    pc.save(old, tmp_path / f"again{suffix}")
    for loaded in (old, pc.load(tmp_path / f"again{suffix}")):
        assert list(loaded.names) == saved["names"]
        assert loaded.matrix.tolist() == saved["covariance"]
        np.testing.assert_allclose(loaded.values, saved["values"], rtol=1e-8)
        assert loaded.regularization.original.tolist() == saved["regularization"]["original"]
        assert loaded.regularization.modes_raised == 1
        assert loaded.regularize() is loaded
        assert bool(loaded.origin.has_unnamed or loaded.origin.profiled) == (suffix != ".csv")
        assert loaded.data_ids == pc.load(OLD / f"run{suffix}").data_ids != frozenset()


def test_an_array():
    assert pc.load(OLD / "run.npy").matrix.tolist() == document("run.json")["covariance"]


@pytest.mark.parametrize("path", [OLD / "run.json", OLD.parent / "format-1.json"])
def test_a_run_keeps_its_nuisance_parameters(path):
    covariance, joint = pc.load(path), pc.load(path, joint=True)
    saved = json.loads(path.read_text())["joint"]
    assert list(covariance.joint.nuisance_names) == saved["nuisance_names"]
    assert joint.shifts.tolist() == saved["shifts"]
    np.testing.assert_allclose(joint.profiled, covariance.regularization.original, rtol=1e-12)
    np.testing.assert_allclose(sum(joint.breakdown().components.values()), joint.profiled.matrix)


def test_values_on_a_bound_become_the_best_fit():
    saved, loaded = document("on-bound.json"), pc.load(OLD / "on-bound.json")
    joint = pc.load(OLD / "on-bound.json", joint=True)
    for values in (loaded.values, joint.values):
        np.testing.assert_allclose(values, [0, 1], atol=1e-8)
    np.testing.assert_allclose(joint.centre, saved["values"])
    assert loaded.bounds[0, 0] == 0
    # The regularised χ² still has its constrained minimum at the best fit.
    slope = np.linalg.solve(loaded.matrix, loaded.values - loaded.centre)
    assert slope[0] > 0
    assert slope[1] == pytest.approx(0, abs=1e-6)
    assert loaded.check.verdict == "at-bound"
    assert loaded.check.intervals68["mu1"] == (*saved["check"]["intervals"]["mu1"], True, False)
    assert "at-bound" in str(loaded)


def test_a_csv_on_a_bound_keeps_its_centre():
    assert pc.load(OLD / "on-bound.csv").centre.tolist() == document("on-bound.json")["values"]


def test_generated_names_of_two_combinations_stay_apart():
    parts = [pc.load(OLD / f"combination-{pair}.json") for pair in ("ab", "cd")]
    assert all("x[0]@2" in part.nuisance_names for part in parts)
    combined = pc.combine(parts)
    # From combining the four measurements in one step.
    np.testing.assert_allclose(combined.values, [0.7325343817, 0.7012595041], rtol=1e-7)
    np.testing.assert_allclose(combined.profiled.errors, [0.1745061739, 0.1670898291], rtol=1e-7)


@pytest.mark.parametrize("suffix", LABELLED)
def test_a_regularised_correlation_matrix(suffix):
    loaded = pc.load(OLD / f"correlation{suffix}")
    assert (loaded.names, loaded.values, loaded.errors_known) == (("a", "1-2"), None, False)
    assert loaded.matrix.tolist() == document("correlation.json")["covariance"]
    assert loaded.regularization.original.tolist() == [[1, 0.99], [0.99, 1]]


@pytest.mark.parametrize("suffix", LABELLED[:3])
def test_a_covariance_with_a_unit_diagonal_and_no_values(suffix):
    loaded = pc.load(OLD / f"matrix{suffix}")
    assert (loaded.values, loaded.errors_known) == (None, True)
    assert loaded.matrix.tolist() == [[1, 0.5], [0.5, 1]]
