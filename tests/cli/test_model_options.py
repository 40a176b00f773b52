"""The options that shape a model give the same on the command line as in Python."""

import json
from pathlib import Path

import pytest
from click.testing import CliRunner
from locations import CASES
from models import factor, normsys, patchset, rich, sample, workspace

import profilecov as pc
from profilecov.cli import main

HS3 = str(CASES.parent / "hs3" / "built_interp_root640.hs3.json")


def single(count):
    samples = [sample("s", [40], factor("mu")), sample("b", [100], normsys("jes", 1.1, 0.9))]
    return workspace({"sr": ([count], samples)})


@pytest.fixture(autouse=True)
def _in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, document in {"a.json": rich(), "b.json": single(150)}.items():
        Path(name).write_text(json.dumps(document))


def command(*arguments, status=0):
    result = CliRunner().invoke(main, arguments, catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.output


def run(*arguments):
    command("run", *arguments, "--no-check", "-o", "out.json")
    return pc.load("out.json", joint=True).full


def assert_same(found, joint):
    assert found.names == joint.full.names
    assert found.values == pytest.approx(joint.full.values, abs=1e-6)
    assert found.matrix == pytest.approx(joint.full.matrix, abs=1e-6)


CASES_BY_SOURCE = [
    (
        "a.json --bounds mu=,0.9 --bounds nu=-1:20 --inits nu=15 --fixed mc_* --fixed jes=0.5 "
        "--fixed mc_cr=free",
        "a.json",
        {
            "bounds": {"mu": (None, 0.9), "nu": (-1, 20)},
            "inits": {"nu": 15},
            "fixed": {"mc_sr": None, "jes": 0.5},
        },
    ),
    (
        "a.json b.json --mask cr --fixed k --define nu=1+c+mu/4",
        ["a.json", "b.json"],
        {"mask": "cr", "fixed": {"k": None}, "define": {"nu": "1 + c + mu/4"}},
    ),
    ("HS3 --mask CR", HS3, {"mask": "CR"}),
]


@pytest.mark.parametrize(("line", "source", "options"), CASES_BY_SOURCE)
def test_options_with_and_without_a_constraint(line, source, options):
    arguments = [HS3 if word == "HS3" else word for word in line.split()]
    assert_same(run(*arguments), pc.from_pyhf(source, **options))
    prior = pc.Covariance([[0.04]], [0.7], ["mu"])
    pc.save(prior, "prior.json")
    constrained = pc.constrain(pc.Likelihood(source, **options), prior)
    assert_same(run(*arguments, "--constraint", "prior.json"), pc.from_pyhf(constrained))


def test_a_constraint_adds_its_term_to_a_model_with_formulas():
    options = {"define": {"nu": "1 + c"}}
    pc.save(pc.Covariance([[0.01]], [0.3], ["c"]), "prior.json")
    found = run("a.json", "--define", "nu = 1 + c", "--poi", "c", "--constraint", "prior.json")
    cost = pc.ProfiledCost("a.json", "c", **options)
    best, step = found.values[0], 1e-3
    slope = (cost(best + step) - cost(best - step)) / (2 * step)
    assert slope == pytest.approx(-2 * (best - 0.3) / 0.01, abs=1e-3)


def test_a_surrogate_as_the_constraint():
    earlier = pc.surrogate(single(120), "mu", fixed={"jes": 0})
    pc.save(earlier, "surrogate.json")
    expected = pc.from_pyhf(pc.constrain(pc.Likelihood(HS3), earlier))
    assert_same(run(HS3, "--constraint", "surrogate.json"), expected)
    assert expected.profiled.errors[0] < 0.7 * pc.from_pyhf(HS3).profiled.errors[0]


def test_each_patch_takes_the_options():
    background, signals = patchset()
    del signals["patches"][1]
    for name, document in {"background.json": background, "signals.json": signals}.items():
        Path(name).write_text(json.dumps(document))
    arguments = ("background.json", "--patchset", "signals.json", "--bounds", "mu=0,0.25")
    assert command("many", *arguments).count(" 0.25") == 2


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("--bounds mu=1", "PATTERN=LOW,HIGH"),
        ("--inits mu", "PATTERN=VALUE"),
        ("--fixed mu=", "PATTERN[=VALUE]"),
        ("--inits mu=1 --inits mu=2", "'mu' is given twice"),
        ("--define mu=1+tan(c)", "a.json: The formula for 'mu': at character 3 (1+ --> tan(c))"),
        ("--mask signal", "No channel matches 'signal'"),
        ("--shared mc_sr", "--shared and the like need --constraint"),
        ("a.json", "a.json + a.json: Channel 'cr@2' holds the same data"),
    ],
)
def test_bad_options(line, words):
    assert words in command("run", "a.json", *line.split(), status=2)
