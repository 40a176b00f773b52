"""Patchsets and toys, serially and on executors."""

import csv
import tracemalloc
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from multiprocessing import get_context

import numpy as np
import pyhf
import pytest
import threadpoolctl
from models import case, patchset, rich
from searches import counting, search

import profilecov as pc
from profilecov.likelihoods.building import as_compiled
from profilecov.likelihoods.many.toys import throw


def both(executor=None):
    background, signals = patchset()
    return [
        pc.fit_many(background, patchset=signals, executor=executor).to_dict(),
        pc.fit_many(rich(), ["mu", "nu"], toys=70, seed=3, executor=executor).to_dict(),
        pc.hypotest(search(), toys=3000, seed=3, executor=executor).to_dict(),
        pc.upper_limits(background, signals, executor=executor).to_dict(),
    ]


def test_each_patch_is_its_own_fit_and_a_failure_loses_nothing(tmp_path):
    background, signals = patchset()
    table = pc.fit_many(background, patchset=pyhf.PatchSet(signals))
    assert list(table.problems) == ["broken"]
    assert "has length 3" in table.problems["broken"]
    for row in (0, 2):
        joint = pc.from_pyhf(pyhf.PatchSet(signals).apply(background, table.rows[row].label))
        assert table.values[row, 0] == joint.fit["mu"]
        assert table.errors[row, 0] == pytest.approx(joint.profiled.errors[0], rel=1e-12)
    table.save(tmp_path / "fits.csv")
    rows = list(csv.DictReader((tmp_path / "fits.csv").read_text().splitlines()))
    assert float(rows[2]["mu error"]) == table.errors[2, 0]
    assert (rows[2]["at_bound"], rows[2]["problem"], rows[1]["mu"]) == ("", "", "")


def test_the_digest_is_verified():
    background, signals = patchset()
    background["observations"][0]["data"][0] += 1
    with pytest.raises(pc.InputError, match="sha256 digest"):
        pc.Likelihood(background, patchset=signals, patch_name="light")


def test_a_toy_with_no_covariance_keeps_its_values():
    table = pc.fit_many(case("degenerate-normfactors"), toys=2)
    assert np.isfinite(table.values).all()
    assert np.isnan(table.errors).all()
    assert len(table.problems) == 2


@pytest.mark.slow
def test_pools_give_the_serial_result():
    before = threadpoolctl.threadpool_info()
    with (
        ThreadPoolExecutor(3) as threads,
        ProcessPoolExecutor(2, get_context("spawn")) as processes,
    ):
        np.testing.assert_equal(both(threads), both())
        np.testing.assert_equal(both(processes), both())
    assert threadpoolctl.threadpool_info() == before


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:::distributed", "ignore::ResourceWarning")
def test_a_dask_cluster_gives_the_serial_result():
    distributed = pytest.importorskip("distributed")
    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1"}
    with (
        distributed.LocalCluster(dashboard_address="127.0.0.1:0", **options) as cluster,
        distributed.Client(cluster) as client,
    ):
        np.testing.assert_equal(both(client.get_executor()), both())


def test_each_toy_is_a_careful_fit_of_its_own_data():
    likelihood = as_compiled(rich())
    table = pc.fit_many(likelihood, ["mu", "nu"], toys=70, seed=3)
    for row, data in zip(
        table.rows[64:], throw(likelihood, likelihood.minimize().x, range(64, 70), 3), strict=True
    ):
        joint = pc.from_pyhf(rich(), ["mu", "nu"], data=data)
        assert row.twice_nll == pytest.approx(joint.fit.twice_nll, abs=1e-7)
        assert list(row.values.values()) == pytest.approx(joint.values, abs=1e-4)
        assert list(row.errors.values()) == pytest.approx(joint.profiled.errors, rel=1e-4)
        assert row.at_bound == joint.fit.at_bound


def test_a_toy_depends_only_on_the_seed_and_its_number():
    few, many = (
        pc.fit_many(rich(), toys=toys, seed=3, errors=errors)
        for toys, errors in ((70, True), (1500, False))
    )
    np.testing.assert_allclose(many.values[:70], few.values, atol=1e-6)
    assert len(np.unique(many.twice_nll)) == 1500
    assert np.isnan(many.errors).all()
    assert many.values.std() == pytest.approx(few.errors.mean(), rel=0.1)
    assert not np.allclose(pc.fit_many(rich(), toys=3, seed=4).values, few.values[:3])


def test_toys_of_a_counting_experiment():
    table = pc.fit_many(counting(2, 1.0), toys=200, seed=0)
    events = throw(as_compiled(counting(2, 1.0)), np.ones(1), range(200), table.seed)[:, 0]
    np.testing.assert_allclose(table.values[:, 0], np.maximum(events - 1, 0), atol=1e-4)
    assert all(table.at_bound[toy] == ("mu",) for toy in np.flatnonzero(events == 0))
    assert list(table.problems) == [f"toy {toy}" for toy in np.flatnonzero(events == 0)]
    assert "No events were observed" in next(iter(table.problems.values()))


@pytest.mark.slow
def test_memory_grows_only_by_the_table():
    def peak(toys):
        tracemalloc.start()
        pc.fit_many(likelihood, toys=toys, errors=False)
        used = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return used

    likelihood = pc.Likelihood(rich())
    assert peak(12_000) - peak(2_000) < 10_000 * 200


def test_each_job_draws_its_own_seed_and_keeps_it():
    first, second = (pc.fit_many(rich(), toys=3) for _ in range(2))
    assert not np.allclose(first.values, second.values)
    np.testing.assert_equal(pc.fit_many(rich(), toys=3, seed=first.seed).to_dict(), first.to_dict())
    assert f"seed {first.seed}" in str(first)
