"""The `surrogate` command."""

import json

import pytest
from click.testing import CliRunner
from locations import CASES

import profilecov as pc
from profilecov.cli import main

VALLEY = str(CASES / "curved-valley.json")


def command(*arguments):
    return CliRunner().invoke(main, ["surrogate", VALLEY, "--poi", "a", "--poi", "b", *arguments])


@pytest.mark.parametrize("threshold", [None, 4.0])
def test_it_saves_what_python_builds(threshold, tmp_path):
    result = command("-o", str(tmp_path / "s.json"), *(["--threshold", "4"] if threshold else []))
    assert result.exit_code == 0, result.output
    assert "fresh points" in result.output
    expected = pc.surrogate(VALLEY, ["a", "b"])
    expected = expected.regularize(threshold) if threshold else expected
    assert (expected.regularization is not None) == bool(threshold)
    assert pc.load(tmp_path / "s.json").to_document() == expected.to_document()


def test_its_figures_as_json():
    assert json.loads(command("--json").stdout)["accuracy"] < 0.05


def test_only_json_can_hold_it(tmp_path):
    result = command("-o", str(tmp_path / "s.csv"))
    assert result.exit_code == 2
    assert ".json" in result.output
