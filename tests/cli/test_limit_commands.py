"""The commands for limits, impacts and many fits, and how they stop."""

import csv
import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest
from click.testing import CliRunner
from models import rich
from searches import BACKGROUND, PATCHSET, search

import profilecov as pc
from profilecov.cli import main
from profilecov.files import to_json


@pytest.fixture(autouse=True)
def _in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("w.json").write_text(json.dumps(search()))


def invoke(line, *more):
    return CliRunner().invoke(main, [*line.split(), *map(str, more)], catch_exceptions=False)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("line", "options"),
    [
        ("hypotest w.json --value 2 --test-stat q", {"value": 2, "test_stat": "q"}),
        ("hypotest w.json --toys 50 --seed 1", {"toys": 50, "seed": 1}),
        ("upper-limit w.json --level 0.1 --asimov", {"level": 0.1, "asimov": True}),
        ("upper_limit w.json --poi mu", {}),
        ("significance w.json --value 3", {"value": 3}),
        ("impacts w.json --no-prefit", {"prefit": False}),
    ],
)
def test_the_commands_agree_with_python(line, options):
    result = getattr(pc, line.split()[0].replace("-", "_"))("w.json", **options)
    assert json.loads(invoke(line, "--json").stdout) == json.loads(to_json(result.to_dict()))
    printed = invoke(line, "-o", "r.csv")
    assert printed.exit_code == 0
    assert result.tables()[0].title in printed.stdout
    assert Path("r.csv").stat().st_size


@pytest.mark.slow
def test_a_patchset_gives_a_table():
    invoke("upper-limit -o limits.csv --patchset", PATCHSET, BACKGROUND)
    rows = list(csv.DictReader(Path("limits.csv").read_text("utf-8").splitlines()))
    table = pc.upper_limits(BACKGROUND, PATCHSET)
    assert [(int(row["m_parent"]), int(row["m_child"])) for row in rows] == list(table.coordinates)
    assert [float(row["limit observed"]) for row in rows] == table.observed.tolist()
    assert [float(row["CLs expected median"]) for row in rows] == table.expected_cls[:, 2].tolist()


@pytest.mark.slow
@pytest.mark.parametrize(
    "arguments",
    [
        ["upper-limit", "w.json"],
        ["upper-limit", BACKGROUND, "--patchset", PATCHSET],
        ["impacts", "w.json"],
    ],
    ids=["cls", "exclusion", "ranking"],
)
def test_plots(arguments):
    pytest.importorskip("matplotlib")
    assert invoke("", *arguments, "--plot", "p.svg").exit_code == 0
    assert "<svg" in Path("p.svg").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("many w.json --toys 99999999 -o none/t.csv", "cannot be written"),
        ("hypotest w.json --toys 99999999 -o t.npy", ".json or .csv"),
        ("upper-limit w.json --toys 99999999 --plot none/p.pdf", "cannot be written"),
        ("upper-limit w.json --plot p.doc", ".pdf, .png or .svg"),
        ("upper-limit w.json --value 2", "whole patchset"),
        ("significance w.json --seed 2", "needs --toys"),
        ("impacts w.json -o w.json", "is an input"),
    ],
)
def test_bad_input_is_refused_before_the_work(line, message):
    result = invoke(line)
    assert (result.exit_code, result.stdout) == (2, "")
    assert message in result.stderr


# The command, which also leaves a file once a chunk has finished.
TELLING = """
import contextlib, pathlib
from profilecov.cli import main
from profilecov.likelihoods.many import jobs

jobs.progress_bar = lambda *_: contextlib.nullcontext(pathlib.Path("working").touch)
main()
"""


@pytest.mark.slow
@pytest.mark.skipif(os.name != "posix", reason="needs process groups")
@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM", "SIGKILL"])
def test_a_signal_stops_the_workers_and_keeps_the_rows(name):
    Path("w.json").write_text(json.dumps(rich()))
    arguments = ["many", "w.json", "--toys", "1000000", "-j", "2", "-o", "t.csv"]
    number, pipes = getattr(signal, name), {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(
        [sys.executable, "-c", TELLING, *arguments],
        text=True,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        **pipes,
    ) as command:
        try:
            while not Path("working").exists():
                assert command.poll() is None
                time.sleep(0.02)
            workers = psutil.Process(command.pid).children()
            # A terminal sends Ctrl-C to the whole group.
            (os.killpg if name == "SIGINT" else os.kill)(command.pid, number)
            # The pipes close only when every process that shares them has ended.
            _, stderr = command.communicate(timeout=60)
        finally:
            command.kill()
    assert len(workers) >= 2
    if name != "SIGKILL":
        assert command.returncode == 128 + number
        assert stderr == "Saved to t.csv.\nStopped. This is the part that had finished.\n"
        rows = list(csv.DictReader(Path("t.csv").read_text("utf-8").splitlines()))
        toy = int(rows[0]["fit"].split()[1])
        again = pc.fit_many(rich(), toys=toy + 64, seed=int(rows[0]["seed"]))
        assert float(rows[0]["mu"]) == again.values[toy, 0]
