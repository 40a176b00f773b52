"""Outputs that cannot be written end in a message and status 2."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner
from locations import CASES

import profilecov as pc
from profilecov.cli import main

WORKSPACE = str(CASES / "high-stat.json")


@pytest.fixture(autouse=True)
def _in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["-o", "x" * 300 + ".json"], "too long"),
        (["--report", "x" * 300 + ".html"], "too long"),
        (["-o", "missing/r.json"], "folder that exists"),
        (["-o", "r.txt"], "suffix chooses"),
        (["-o", "r.json", "--presentation", "shown.yaml"], "shapes HEPData output"),
        (["-o", "r.zip", "--presentation", "shown.yaml"], "Did you mean 'units'"),
    ],
)
def test_the_output_is_checked_before_the_workspace_is_read(options, message):
    Path("shown.yaml").write_text("unit: fb")
    Path("broken.json").write_text("{")
    result = CliRunner().invoke(main, ["run", "broken.json", *options], catch_exceptions=False)
    assert result.exit_code == 2
    assert message in result.output


@pytest.mark.parametrize("command", ["breakdown"])
@pytest.mark.parametrize("shown", ["edges: [0, 1, 2]", "scale: [1, 2]"])
def test_a_presentation_is_checked_before_the_fit(command, shown):
    Path("shown.yaml").write_text(shown)
    unfittable = str(CASES / "degenerate-normfactors.json")
    arguments = [command, unfittable, "-o", "r.zip", "--presentation", "shown.yaml"]
    result = CliRunner().invoke(main, arguments, catch_exceptions=False)
    assert result.exit_code == 2
    assert f"shown.yaml: '{shown[:5]}'" in result.output


def test_each_of_several_workspaces_is_an_input():
    for name in ("a.json", "b.json", "old.json"):
        Path(name).write_text("{")
    for output, message in (("b.json", "is an input"), ("old.json", "a.json: ")):
        arguments = ["run", "a.json", "b.json", "-o", output]
        assert message in CliRunner().invoke(main, arguments, catch_exceptions=False).output


def test_a_folder_that_cannot_be_written(monkeypatch):
    def refuse(**_):  # Permissions would not stop a test that runs as root.
        raise PermissionError(13, "Permission denied")

    monkeypatch.setattr("tempfile.TemporaryFile", refuse)
    result = CliRunner().invoke(main, ["run", WORKSPACE, "-o", "r.json"], catch_exceptions=False)
    assert result.exit_code == 2
    assert "r.json cannot be written: Permission denied" in result.output


def test_a_command_publishes_what_python_does():
    Path("shown.yaml").write_text("scale: 2.5\nunits: fb")
    pc.save(pc.Covariance([[1, 0.99], [0.99, 1]], [1, 2]), "c.json")
    arguments = ["regularize", "c.json", "-o", "command.yaml", "--presentation", "shown.yaml"]
    assert CliRunner().invoke(main, arguments, catch_exceptions=False).exit_code == 0
    pc.save(pc.load("c.json").regularize(), "python.yaml", presentation="shown.yaml")
    assert Path("command.yaml").read_text() == Path("python.yaml").read_text()
    assert pc.load("command.yaml").values.tolist() == [2.5, 5]


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/full")
@pytest.mark.parametrize(
    ("kind", "options"), [("full", []), ("pipe", []), ("pipe", ["--json"]), ("closed", [])]
)
def test_a_standard_output_that_takes_nothing(kind, options):
    pc.save(pc.Covariance([[1, 0.99], [0.99, 1]], [1, 2]), "c.json")
    reading, writing = os.pipe()
    os.close(reading)
    with open("/dev/full", "wb") as full, open(writing, "wb") as pipe:
        result = subprocess.run(
            [sys.executable, "-m", "profilecov", "regularize", "c.json", *options],
            stdout=full if kind == "full" else pipe,
            stderr=subprocess.PIPE,
            preexec_fn=(lambda: os.close(1)) if kind == "closed" else None,
            text=True,
        )
    assert result.returncode == 2
    if kind == "pipe":
        assert not result.stderr
    else:
        assert result.stderr.startswith("Error: Standard output")
        assert len(result.stderr.splitlines()) == 1


@pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/full")
@pytest.mark.parametrize("arguments", [["--version"], ["run", "--help"]])
def test_help_on_a_full_standard_output(arguments):
    with open("/dev/full", "wb") as full:
        command = [sys.executable, "-m", "profilecov", *arguments]
        result = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, text=True)
    assert result.returncode == 2
    assert result.stderr.startswith("Error: Standard output cannot be written")
