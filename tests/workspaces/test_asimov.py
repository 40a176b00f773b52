"""Asimov data: where they are expected, and that everything made from them says so."""

import json
import zipfile

import pytest
import yaml
from click.testing import CliRunner
from matplotlib.figure import Figure
from models import built, case, rich
from searches import BACKGROUND, PATCHSET, search

import profilecov as pc
from profilecov.cli import main


def expected_at(spec, **values):
    """pyhf's own expected data."""
    model, _ = built(spec)
    starts = zip(model.config.par_names, model.config.suggested_init(), strict=True)
    return model.expected_data([values.get(name, start) for name, start in starts])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "values"),
    [
        ({"asimov": True}, {"mu": 0}),
        ({"asimov": {}}, {"mu": 0}),
        ({"asimov": {"jes": 0.5}}, {"mu": 0, "jes": 0.5}),
        ({"asimov": {"mu": 1.5}}, {"mu": 1.5}),
        ({"asimov": True, "inits": {"mu": 1}}, {"mu": 1}),
        ({"asimov": True, "define": {"mu": "1/L**2"}, "inits": {"L": 1}}, {"mu": 0}),
        ({"asimov": {"g": 2}, "define": {"mu": "g**2"}}, {"mu": 4}),
        ({"asimov": {"c": 0}, "define": {"mu": "1 + c"}}, {"mu": 1}),
    ],
)
def test_a_test_has_no_signal_unless_it_is_set(options, values):
    data = expected_at(search(), **values)
    expected = pc.upper_limit(search(), data=data).observed
    assert pc.upper_limit(search(), **options).observed == pytest.approx(expected, rel=1e-5)
    found = pc.significance(pc.Likelihood(search(), **options))
    assert found.observed == pytest.approx(pc.significance(search(), data=data).observed, abs=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize(("formula", "power"), [("1/c**2", -0.5), ("sqrt(c)", 2)])
def test_a_start_that_a_formula_demands_is_no_signal(formula, power):
    options = {"define": {"mu": formula}, "inits": {"c": 1}, "asimov": True}
    stretch = pc.upper_limit(search(), poi="c", **options).allowed[-1]
    expected = pc.upper_limit(search(), asimov=True).observed ** power
    assert stretch[power > 0] == pytest.approx(expected, rel=1e-4)


def test_a_start_is_remembered_through_combination_and_constraints():
    started = pc.Likelihood(search(), inits={"mu": 1})
    prior = pc.Covariance([[0.25]], [0.0], ["jes"])
    for model in ([started, case("empty-bin")], pc.constrain(started, prior)):
        found = pc.significance(model, asimov=True)
        assert found.observed == pytest.approx(found.expected, rel=1e-4)
        assert found.observed > 1


def test_a_measurement_keeps_its_signal():
    assert pc.from_pyhf(search(), asimov=True).values == pytest.approx([1], abs=1e-7)
    assert pc.from_pyhf(search(), asimov={"m*": 1.5}).values[0] > 1.4
    assert pc.from_pyhf(search(), asimov={"mu": 1.5}).values == pytest.approx([1.5], abs=1e-7)


def test_the_mark_survives_other_options_and_combination():
    blind = pc.Likelihood(search(), asimov=True)
    limit = pc.upper_limit(blind, define={"mu": "c"}, poi="c")
    assert limit.observed == pytest.approx(limit.expected[2], rel=1e-5)
    assert pc.from_pyhf([blind, case("high-stat")]).asimov
    assert pc.combine([pc.from_pyhf(blind), pc.from_pyhf(case("empty-bin"))]).asimov
    assert not pc.from_pyhf(blind.with_data([55, 22])).asimov
    table = pc.upper_limits(BACKGROUND, PATCHSET, patch_name="m600_100", asimov=True)
    assert table.observed == pytest.approx(table.expected[:, 2], rel=1e-5)
    assert str(table).startswith("Asimov data: ")


@pytest.mark.parametrize(
    ("asimov", "words"),
    [({"muu": 1}, "Did you mean 'mu'"), ({"mu": "x"}, "finite number"), ("mu", "must map")],
)
def test_bad_values(asimov, words):
    with pytest.raises(pc.InputError, match=words):
        pc.Likelihood(search(), asimov=asimov)


@pytest.mark.slow
@pytest.mark.parametrize("asimov", [True, False])
def test_everything_says_what_the_data_are(asimov, tmp_path):
    model, pois = pc.Likelihood(rich(), asimov=asimov), ["mu", "nu"]
    run, limit = pc.run(model, pois), pc.upper_limit(model)
    joint, impacts = run.joint, pc.impacts(model)
    saved = [
        run,
        run.check,
        run.surrogate,
        joint,
        joint.breakdown(),
        joint.ranking(),
        limit,
        impacts,
    ]
    saved += [pc.hypotest(model), pc.significance(model), pc.Profile(model), model.fit()]
    saved += [pc.fit_many(model, toys=2), pc.from_pyhf_bins(model, postfit=True), run.covariance]
    saved += [run.covariance.regularization, pc.stability.scan_thresholds(joint)]
    saved += [limit.curve, pc.from_minuit(model.minuit(), pois)]
    assert str(run.check.summary).startswith("Asimov data: ") == asimov
    for result in saved:
        assert str(result).startswith("Asimov data: ") == asimov, type(result)
        assert ("<h3>Asimov data: " in result._repr_html_()) == asimov
        for suffix in (".json", ".csv")[: 1 + hasattr(result, "to_rows")]:
            pc.save(result, path := tmp_path / f"result{suffix}")
            assert ("Asimov data" in path.read_text("utf-8")[:500]) == asimov
            assert ("asimov" in path.read_text("utf-8").lower()) == asimov
    for suffix in (".json", ".csv", ".yaml", ".zip"):
        pc.save(run, path := tmp_path / f"run{suffix}")
        assert pc.load(path).asimov == asimov
    head, *tables = yaml.safe_load_all(zipfile.ZipFile(path).read("submission.yaml"))
    for heading in (head["comment"], *(table["description"] for table in tables)):
        assert heading.startswith("Asimov data: ") == asimov
    pc.write_report(run, tmp_path / "report.html")
    assert ("<h1>Asimov data: " in (tmp_path / "report.html").read_text("utf-8")) == asimov
    drawn = {"cls": limit, "ranking": impacts, "correlation": joint, "spectrum": joint}
    drawn |= dict.fromkeys(["measurement", "breakdown", "profile", "contours"], run)
    for name, result in drawn.items():
        ax = getattr(pc.plot, name)(result, ax=Figure().subplots())
        assert ax.get_title().startswith("Asimov data") == asimov


@pytest.mark.parametrize(
    ("arguments", "asimov"),
    [
        ("w.json --asimov", True),
        ("--asimov w.json", True),
        ("--asimov mu=1.5 w.json --asimov jes=0.5", {"mu": 1.5, "jes": 0.5}),
        ("w.json --asimov=mu=2", {"mu": 2}),
    ],
)
def test_the_command_line_agrees(arguments, asimov, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "w.json").write_text(json.dumps(search()))
    printed = json.loads(
        CliRunner().invoke(main, ["upper-limit", *arguments.split(), "--json"]).stdout
    )
    assert printed["data"] == "Asimov data"
    assert printed["observed"] == pc.upper_limit(search(), asimov=asimov).observed
