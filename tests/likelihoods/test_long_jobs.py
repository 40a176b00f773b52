"""Chunks on executors that fail, and jobs that are stopped."""

import os
from concurrent.futures import Future, ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial
from multiprocessing import active_children

import numpy as np
import pytest
from models import patchset, rich
from searches import search

import profilecov as pc
from profilecov.likelihoods.many.jobs import Lost, Workers, run_chunks


class Faulty(ThreadPoolExecutor):
    """Fails the submissions with the given numbers."""

    def __init__(self, numbers, error):
        super().__init__(1)
        self.numbers, self.error, self.count = numbers, error, -1

    def submit(self, task, chunk):
        self.count += 1
        future = Future()
        if self.count in self.numbers:
            future.set_exception(self.error)
        else:
            future.set_result(task(chunk))
        return future


@pytest.mark.slow
def test_a_lost_chunk_is_tried_once_more():
    serial = pc.fit_many(rich(), toys=130, seed=0)
    again = pc.fit_many(rich(), toys=130, seed=0, executor=Faulty({1}, OSError("lost")))
    np.testing.assert_equal(again.to_dict(), serial.to_dict())
    table = pc.fit_many(rich(), toys=130, seed=0, executor=Faulty({1, 3}, OSError("lost")))
    assert list(table.problems) == [f"toy {number}" for number in range(64, 128)]
    np.testing.assert_array_equal(table.values[128:], serial.values[128:])


def test_lost_toys_count_as_failed():
    test = pc.hypotest(search(), toys=2100, seed=1, executor=Faulty({1, 2}, OSError("lost")))
    assert 0 < test.toys.failed < 2100
    with pytest.raises(pc.FitError, match=r"No toy could be fitted.*lost"):
        pc.hypotest(search(), toys=10, executor=Faulty({0, 1}, OSError("lost")))


def square_or_die(folder, deaths, number):
    """Ends its process at the first `deaths` attempts at 2."""
    so_far = len(list(folder.iterdir()))
    if number == 2 and so_far < deaths:
        (folder / str(so_far)).touch()
        os._exit(1)
    return number**2


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("deaths", [1, 2])
@pytest.mark.parametrize("pool", [Workers, ProcessPoolExecutor])
def test_a_dead_worker_costs_only_the_chunk_that_kills_it(pool, deaths, tmp_path):
    with pool(2) as executor:
        found = run_chunks(partial(square_or_die, tmp_path, deaths), range(10), dict, executor)
    second = found.pop(2)
    assert second == 4 if deaths == 1 else isinstance(second, Lost)
    assert found == {number: number**2 for number in range(10) if number != 2}
    assert active_children() == []


def test_ctrl_c_keeps_the_finished_rows():
    def impatient(likelihood):
        if seen:
            raise KeyboardInterrupt
        seen.append(likelihood)
        return likelihood

    background, signals = patchset()
    for function in (pc.fit_many, pc.upper_limits):
        seen = []
        with pytest.raises(pc.Interrupted) as stop:
            function(background, patchset=signals, adjust=impatient)
        assert stop.value.finished.labels == ("light", "broken")
