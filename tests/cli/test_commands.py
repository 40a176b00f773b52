"""The commands, as users run them."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from locations import CASES
from models import EXAMPLE, factor, normsys, patchset, rich, sample, workspace

import profilecov as pc
from profilecov.checks import verdict
from profilecov.cli import main


@pytest.fixture(autouse=True)
def _in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write("w.json", rich())


def write(name, document):
    Path(name).write_text(json.dumps(document))


def command(*arguments, status=0, stdin=None):
    result = CliRunner().invoke(main, list(map(str, arguments)), stdin, catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def as_json(*arguments, **options):
    return json.loads(command(*arguments, "--json", **options).stdout)


@pytest.mark.slow
def test_the_main_job():
    printed = command(
        "run", EXAMPLE, "--poi", "mu_bin*", "-o", "r.json", "--report", "r.html"
    ).stdout
    joint = pc.from_pyhf(EXAMPLE, "mu_bin*")
    assert f"{joint.profiled.errors[0]:.4f}" in printed
    loaded, expected = pc.load("r.json"), pc.crosscheck(EXAMPLE, "mu_bin*").verdict
    assert loaded.check.verdict == expected != "mismatch"
    assert f"Verdict: {expected}" in printed
    assert expected in Path("r.html").read_text(encoding="utf-8")
    assert loaded.regularization.modes_raised == 5
    np.testing.assert_array_equal(loaded, joint.regularize())
    np.testing.assert_array_equal(pc.load("r.json", joint=True).full, joint.full)
    assert pc.Constraint(loaded._with_check(None))(joint.values) == 0
    saved = json.loads(Path("r.json").read_text())
    assert (saved["check"]["verdict"], saved["settings"]["threshold"]) == (expected, 4)
    command("regularize", "r.json", "-o", "again.json")
    np.testing.assert_array_equal(pc.load("again.json"), loaded)


def test_exit_status_follows_the_verdict(monkeypatch):
    command("check", "w.json", "--strict")
    assert "On a bound: 'mu'" in command("check", CASES / "poi-deficit.json").stdout
    command("check", CASES / "poi-deficit.json", "--strict", status=1)
    command("run", "w.json", "--no-check", "--strict", status=1)
    monkeypatch.setattr(verdict, "CURVATURE_TOLERANCE", 0.0)
    assert "mismatch" in command("run", "w.json", status=1).stdout


def test_standard_input_measurements_and_patches():
    background, signals = patchset()
    write("signals.json", signals)
    write("heavy.json", signals["patches"][2]["patch"])
    text = json.dumps(background)
    expected = pc.from_pyhf(background, patches=["heavy.json"]).profiled.errors.tolist()
    assert (
        as_json("run", "-p", "heavy.json", "--measurement", "m", stdin=text)["errors"] == expected
    )
    by_name = as_json(
        "check", "-", "--patchset", "signals.json", "--patch-name", "heavy", stdin=text
    )
    assert by_name["analytic_errors"] == expected
    rows = as_json("many", "--patchset", "signals.json", "-o", "t.json", stdin=text, status=1)[
        "rows"
    ]
    assert [row["problem"] is None for row in rows] == [True, False, True]
    assert len(as_json("many", "w.json", "--toys", 3, "--asimov")["rows"]) == 3


def test_constraints_from_files():
    pc.save(pc.Covariance(np.diag([1e-6, 1.0]), [0.8, 0.0], ["r", "else"]), "c.csv")
    assert (
        "no parameter 'r', 'else'"
        in command("run", "w.json", "--constraint", "c.csv", status=2).stderr
    )
    result = as_json("run", "w.json", "--constraint", "c.csv", "--rename", "r=mu", "--drop-missing")
    assert (result["values"][0], result["errors"][0]) == pytest.approx((0.8, 1e-3), rel=1e-3)
    assert result["check"]["verdict"] == "gaussian"
    command("run", "w.json", "--no-check", "-o", "same.json")
    assert "count twice" in command("run", "w.json", "--constraint", "same.json", status=2).stderr
    command("run", "w.json", "--no-check", "--asimov", "-o", "first.json")
    twice = as_json("run", "w.json", "--constraint", "first.json", "--joint-constraint")
    assert twice["errors"][0] < pc.from_pyhf(rich()).profiled.errors[0] * 0.9


@pytest.mark.slow
def test_a_constraint_applies_to_every_patch():
    background, signals = patchset()
    write("b.json", background)
    write("s.json", signals)
    pc.save(pc.Covariance([[1e-6]], [0.7], ["mu"]), "c.json")
    figures = as_json(
        "many", "b.json", "--patchset", "s.json", "--constraint", "c.json", "-j", 2, status=1
    )
    assert [row["values"].get("mu") for row in figures["rows"]] == pytest.approx(
        [0.7, None, 0.7], abs=1e-4
    )


def test_breakdown_bins_and_combine():
    command("run", "w.json", "--no-check", "-o", "a.json")
    joint = pc.from_pyhf(rich())
    expected = joint.breakdown({"mc": ["mc_*", "shape"]}).errors["mc"].tolist()
    for source in ("w.json", "a.json"):
        figures = as_json("breakdown", source, "--group", "mc=mc_*,shape")
        assert figures["breakdown"]["errors"]["mc"] == expected
    assert "Ranking by linear impact" in command("breakdown", "-", stdin=json.dumps(rich())).stdout

    command("bins", "w.json", "--channel", "sr", "--sample", "b", "-o", "b.csv")
    np.testing.assert_array_equal(
        pc.load("b.csv"), pc.from_pyhf_bins(rich(), channels="sr", samples="b").profiled
    )

    command("run", "w.json", "--no-check", "--asimov", "-o", "b.json")
    assert "Compatibility" in command("combine", "a.json", "b.json", "-o", "both.json").stdout
    combined, loaded = pc.combine([joint, pc.from_pyhf(rich(), asimov=True)]), pc.load("both.json")
    np.testing.assert_allclose(loaded.profiled, combined.profiled)
    assert loaded.compatibility.chi2 == pytest.approx(combined.compatibility.chi2)


def test_stability_and_regularize():
    Path("m.csv").write_text("name,value,uncorrelated,lumi\na,1,0.1,1\nb,2,0.1,1\nc,3,0.1,1\n")
    Path("p.csv").write_text("name,value\nc,3\na,1.2\nb,2\n")
    figures = as_json(
        "stability", "m.csv", "--prediction", "p.csv", "--decorrelate", "lumi", "--scan", 3
    )
    assert figures["comparison"]["chi2"] == pytest.approx(pc.load("m.csv").chi2([1.2, 2, 3]))
    assert set(figures) == {"directions", "scan", "comparison", "decorrelations"}
    command("regularize", "m.csv", "--threshold", 3, "-o", "m.json")
    np.testing.assert_array_equal(pc.load("m.json"), pc.load("m.csv").regularize(3))
    assert figures["scan"]["stability"][0] == pytest.approx(10)
    undone = command("regularize", "m.json", "--no-regularize", "-o", "bare.npy")
    assert undone.stdout == "Regularisation is switched off.\n"
    np.testing.assert_array_equal(pc.load("bare.npy"), pc.load("m.csv").profiled)
    command("regularize", "bare.npy", "--threshold", 3, "--repeat", "-o", "m.npy")
    assert pc.load("m.npy").stability == pytest.approx(3)
    assert "Scan over thresholds" in command("stability", "m.npy").stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["run", "absent.json"], "absent.json: no such file"),
        (["run", "w.json", "--poi", "mew"], "No parameter matches 'mew'"),
        (["run", "w.json", "--threshold", "0.5"], "above 1"),
        (["run", "w.json", "-o", "./w.json"], "is an input"),
        (["run", "w.json", "--report", "w.json"], "is an input"),
        (["run", "w.json", "-o", "out.txt"], "suffix"),
        (["run", "w.json", "-o", "nowhere/out.json"], "folder that exists"),
        (["run", "w.json", "--patch-name", "x"], "needs a patchset"),
        (["run", "w.json", "-p", "w.json"], "not a JSON patch"),
        (["run", CASES / "degenerate-normfactors.json"], "flat along"),
        (["breakdown", "w.json", "--group", "jes"], "NAME=PATTERN"),
        (["breakdown", "w.json", "--table", "1"], "--table does not apply"),
        (["breakdown", CASES / "errordef-mix.json", "--poi", "a"], "--poi does not apply"),
        (["breakdown", "w.json", "--no-percent"], "--percent does not apply"),
        (["regularize", "w.json"], "workspace"),
        (["regularize", "w.json", "--threshold", "3", "--no-regularize"], "not both"),
        (["breakdown", "w.json", CASES / "errordef-mix.json"], "is no workspace"),
        (["combine", "w.json", "w.json"], "given twice"),
        (["many", "w.json"], "patchset, or a number of toys"),
    ],
)
def test_bad_input_gets_one_message(arguments, message):
    result = command(*arguments, status=2)
    assert message in result.stderr
    assert (result.stdout, json.loads(Path("w.json").read_text())) == ("", rich())


@pytest.mark.slow
def test_summaries_stay_short_narrow_and_literal():
    odd = ["[bold]$x$</b>", "=1+1", "a\x1b[2Jb", "long_" * 30]
    signals = [
        sample(f"s{i}", 9 * np.eye(30)[i], factor(name))
        for i, name in enumerate([*odd, *(f"m{i}" for i in range(26))])
    ]
    background = sample("b", [5] * 30, *(normsys(f"n{i}", 1.01, 0.99) for i in range(470)))
    spec = workspace({"a": ([14] * 30, [*signals, background])})
    Path("big.json").write_text(json.dumps(spec, default=list))
    pois = [argument for name in (*odd, "m*") for argument in ("--poi", name)]
    for arguments in (["run", "--no-check"], ["breakdown"]):
        printed = command(*arguments, "big.json", *pois).stdout
        assert max(map(len, printed.splitlines())) <= 80
        assert len(printed.splitlines()) < (60 if arguments[0] == "run" else 160)
        assert odd[0] in printed
        assert "\x1b" not in printed


@pytest.mark.parametrize("name", [None, *main.commands])
def test_help_shows_an_example(name):
    assert "  profilecov " + (name or "run") in command(*filter(None, [name]), "--help").stdout


@pytest.mark.parametrize("flag", ["--help", "--version"])
def test_help_and_version_import_nothing_heavy(flag):
    arguments = [sys.executable, "-X", "importtime", "-m", "profilecov", flag]
    result = subprocess.run(arguments, capture_output=True, text=True, check=True, timeout=60)
    assert "profilecov" in result.stdout
    assert not any(heavy in result.stderr for heavy in ("numpy", "scipy", "pyhf", "iminuit"))


def test_a_saved_run_keeps_its_nuisance_parameters_when_piped():
    command("run", "w.json", "--no-check", "-o", "a.json")
    command("run", "w.json", "--no-check", "--asimov", "-o", "b.json")
    expected = pc.combine([pc.from_pyhf(rich()), pc.from_pyhf(rich(), asimov=True)])
    piped = as_json("combine", "-", "b.json", stdin=Path("a.json").read_text())
    np.testing.assert_allclose(piped["errors"], expected.profiled.errors)


def test_combine_agrees_with_python_and_refuses_a_copy():
    command("run", "w.json", "--no-check", "-o", "a.json")
    command("run", "w.json", "--no-check", "--asimov", "-o", "b.json")
    expected = pc.combine([pc.load("a.json"), pc.load("b.json")])
    assert as_json("combine", "a.json", "b.json")["errors"] == expected.profiled.errors.tolist()
    Path("copy.json").write_bytes(Path("a.json").read_bytes())
    assert "the same data" in command("combine", "a.json", "copy.json", status=2).stderr
