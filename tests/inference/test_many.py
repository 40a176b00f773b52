"""Patchsets and toys, serially and on executors."""

import csv
from concurrent.futures import Future, ProcessPoolExecutor, ThreadPoolExecutor
from multiprocessing import get_context

import numpy as np
import pyhf
import pytest
import threadpoolctl
from models import case, patchset, rich

import profilecov as pc


def both(executor=None):
    background, signals = patchset()
    return [
        pc.fit_many(background, patchset=signals, executor=executor).to_dict(),
        pc.fit_many(rich(), ["mu", "nu"], toys=20, seed=3, executor=executor).to_dict(),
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


def test_pools_give_the_serial_result():
    before = threadpoolctl.threadpool_info()
    with (
        ThreadPoolExecutor(3) as threads,
        ProcessPoolExecutor(2, get_context("spawn")) as processes,
    ):
        np.testing.assert_equal(both(threads), both())
        np.testing.assert_equal(both(processes), both())
    assert threadpoolctl.threadpool_info() == before


@pytest.mark.filterwarnings("ignore:::distributed", "ignore::ResourceWarning")
def test_a_dask_cluster_gives_the_serial_result():
    distributed = pytest.importorskip("distributed")
    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1"}
    with (
        distributed.LocalCluster(dashboard_address="127.0.0.1:0", **options) as cluster,
        distributed.Client(cluster) as client,
    ):
        np.testing.assert_equal(both(client.get_executor()), both())


def test_a_worker_that_dies_costs_only_its_own_fits():
    class Flaky(ThreadPoolExecutor):
        def submit(self, task, chunk):
            if chunk[0][0] != "toy 1":
                return super().submit(task, chunk)
            failed = Future()
            failed.set_exception(OSError("lost"))
            return failed

    with Flaky(1) as executor:
        table = pc.fit_many(rich(), toys=3, executor=executor)
    assert list(table.problems) == ["toy 1"]
    assert np.isfinite(table.values[[0, 2]]).all()
