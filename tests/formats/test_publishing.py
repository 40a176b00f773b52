"""HEPData submissions, as the validator and a reader with PyYAML see them."""

import json
import math
import pickle
import zipfile
from pathlib import Path

import numpy as np
import pytest
import yaml
from hepdata_validator.full_submission_validator import FullSubmissionValidator
from locations import CASES

import profilecov as pc
from profilecov import Analysis, Interval, Presentation
from profilecov.formats.hepdata import export_tables as export_yaml
from profilecov.provenance.verdict import CheckSummary

# The validator leaves files open.
pytestmark = pytest.mark.filterwarnings("ignore::ResourceWarning")
both_forms = pytest.mark.parametrize("path", ["out.zip", "out.yaml"])

SHOWN = """
observable: $p_T$
observable_units: GeV
edges: [0, 1e2, .inf]
quantity: σ
units: fb
scale: {b: 1e-6, a: 2}
description: 'Cross-section: "fiducial" 𝓛'
qualifiers: {SQRT(S): 13000 GeV}
keywords: {cmenergies: 13000, reactions: [P P --> Z X]}
groups: {jets: j*}
labels: {other: no}
"""


@pytest.fixture(autouse=True)
def _in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def record():
    stat = pc.Covariance(np.diag([0.09, 0.16]), [10, 20], ["a", "b"])
    joint = pc.JointCovariance.from_shifts(stat, {"j1": [3, 5], "j2": [4, 12], "lumi": [1, 2]})
    narrow = {"a": Interval(6.0, 16.0), "b": Interval(8.0, 35.0)}
    wide = {"a": Interval(0.0, 23.0, True, False), "b": Interval(math.nan, 50.0)}
    check = CheckSummary("non-gaussian", "It is skewed.", 0.5, narrow, wide)
    return Analysis(joint, joint.regularize(2)._with_check(check), None, {})


def published(result, path, **options):
    """The tables of a valid export, by name."""
    pc.save(result, path, **options)
    validator = FullSubmissionValidator(autoload_remote_schemas=False)
    argument = "archive" if path.endswith(".zip") else "file"
    assert validator.validate(**{argument: path}), [
        message.message for listed in validator.get_messages().values() for message in listed
    ]
    if argument == "file":
        return {t["name"]: t for t in list(yaml.safe_load_all(Path(path).read_text()))[1:]}
    with zipfile.ZipFile(path) as archive:
        index = list(yaml.safe_load_all(archive.read("submission.yaml")))[1:]
        return {t["name"]: t | yaml.safe_load(archive.read(t["data_file"])) for t in index}


def cells(table, column=0):
    return table["dependent_variables"][column]["values"]


def numbers(table, column=0):
    return [cell["value"] for cell in cells(table, column)]


@both_forms
def test_a_spectrum_in_its_own_units(record, path):
    Path("shown.yaml").write_text(SHOWN, encoding="utf-8")
    tables = published(record, path, presentation="shown.yaml")
    values, scale = tables["Values"], np.array([2, 1e-6])
    assert values["description"].startswith('Cross-section: "fiducial" 𝓛')
    assert values["independent_variables"] == [
        {
            "header": {"name": "$p_T$", "units": "GeV"},
            "values": [{"low": 0, "high": 100}, {"low": 100, "high": math.inf}],
        }
    ]
    column = values["dependent_variables"][0]
    assert column["header"] == {"name": "σ", "units": "fb"}
    assert [item["value"] for item in column["qualifiers"]] == ["13000 GeV", "non-gaussian"]
    assert numbers(values) == pytest.approx([20, 2e-5])
    errors = {error["label"]: error["symerror"] / 1e-6 for error in cells(values)[1]["errors"]}
    assert np.linalg.norm(list(errors.values())) == pytest.approx(record.covariance.errors[1])
    assert errors.pop("regularisation") > 0
    assert errors == pytest.approx({"stat": 0.4, "jets": 13, "no": 2})

    intervals = tables["Intervals"]
    assert cells(intervals)[0]["errors"][0]["asymerror"] == {"minus": -8, "plus": 12}
    assert cells(intervals, 1)[1]["errors"][0]["asymerror"]["minus"] == ""
    assert numbers(intervals, 2) == ["lower end set by a bound", "lower end not found"]

    fitted = np.array([[26.09, 65], [65, 173.16]])
    expected = record.covariance.matrix * np.outer(scale, scale)
    assert numbers(tables["Regularised covariance matrix"]) == expected.ravel().tolist()
    np.testing.assert_allclose(
        numbers(tables["Fitted covariance matrix"]), (fitted * np.outer(scale, scale)).ravel()
    )
    correlation = numbers(tables["Fitted correlation matrix"])[1]
    assert correlation == pytest.approx(65 / math.sqrt(26.09 * 173.16))

    loaded = pc.load(path)
    assert loaded.chi2(scale * [12, 21]) == pytest.approx(record.covariance.chi2([12, 21]))
    assert loaded.check.intervals68["a"][:2] == (12, 32)
    growth = record.covariance.regularization.worst_growth
    assert loaded.regularization.worst_growth == pytest.approx(growth)


def test_an_unchanged_matrix_is_given_once(record):
    tables = published(record.joint.regularize(math.inf), "out.zip")
    assert list(tables) == ["Values", "Covariance matrix", "Correlation matrix"]


def test_the_errors_add_up_after_more_is_added(record):
    widened = record.covariance + pc.Covariance(np.eye(2), names=["a", "b"])
    for cell, total in zip(
        cells(published(widened, "out.zip")["Values"]), widened.errors, strict=True
    ):
        assert math.hypot(*(error["symerror"] for error in cell["errors"])) == pytest.approx(total)


def test_a_free_normalisation_is_not_listed_as_zero():
    joint = pc.from_pyhf(CASES / "two-pois-one-on-bound.json", "mu1")
    values = published(joint, "out.zip", groups={"background": "mu2"})["Values"]
    assert [error["label"] for error in cells(values)[0]["errors"]] == ["stat"]


def test_the_tables_alone_give_the_covariance(record):
    pc.save(record, "out.zip", presentation={"edges": [0, 1, 2]})
    loaded = pc.load("out.zip", table="Regularised covariance matrix", values="Values")
    np.testing.assert_array_equal(loaded.matrix, record.covariance.matrix)


@both_forms
def test_a_run_on_a_bound_with_its_surrogate(path):
    joint = pc.from_pyhf(CASES / "two-pois-one-on-bound.json", ["mu1", "mu2"])
    surrogate = pc.surrogate(CASES / "two-pois-one-on-bound.json", ["mu1", "mu2"])
    record = Analysis(joint, joint.regularize(), None, {}, surrogate)
    tables = published(record, path, presentation={"scale": [3, 5]})
    assert numbers(tables["Values"]) == pytest.approx([0, 5])
    assert numbers(tables["Centre and bounds"]) == pytest.approx([-9.008, 6.647], abs=1e-3)
    assert pc.load(path, surrogate=True).chi2([1.5, 4.5]) == pytest.approx(
        surrogate.chi2([0.5, 0.9])
    )
    pc.save(record, "run.json")
    pc.save(surrogate, "alone.json")
    for loaded in (pc.load("run.json", surrogate=True), pc.load("alone.json")):
        assert loaded.chi2([0.5, 0.9]) == surrogate.chi2([0.5, 0.9])
    pc.save(record, "run.csv")
    with pytest.raises(pc.InputError, match="holds no surrogate"):
        pc.load("run.csv", surrogate=True)


@both_forms
def test_odd_results_are_valid(path):
    names = ["=A1", "1-2", "no", "", 'a "b": c\\', "μ\n#", "1e-5"]
    awkward = pc.Covariance(np.diag(np.arange(7) * 1e-12), np.arange(7) * 1e22, names)
    assert numbers(published(awkward, path)["Values"]) == awkward.values.tolist()
    correlation = pc.Covariance(np.eye(2), errors_known=False)
    assert list(published(correlation, path)) == ["Correlation matrix"]
    slices = {"edges": [[0, 1], [0, 1]], "labels": {"x0": "central"}}
    tables = published(pc.Covariance(np.eye(2), [1, 2]), path, presentation=slices)
    axis = tables["Covariance matrix"]["independent_variables"][1]["values"]
    assert axis[:2] == [{"value": "central"}, {"value": "x1"}]


@pytest.mark.slow
@both_forms
@pytest.mark.parametrize(("size", "entries"), [(8, 64), (11, 66), (16, None)])
def test_no_table_outgrows_the_limit(monkeypatch, rng, path, size, entries):
    # The real limit and the validator's are scaled down together.
    monkeypatch.setattr(export_yaml, "MOST_BYTES", 8_600)
    monkeypatch.setattr(
        "hepdata_validator.full_submission_validator.INDIVIDUAL_FILE_SIZE_LIMIT", 10_485
    )
    stat = pc.Covariance(np.eye(size), rng.normal(size=size))
    joint = pc.JointCovariance.from_shifts(stat, rng.normal(size=(size, 40)))
    tables = published(joint, path, presentation={"edges": np.arange(size + 1)})
    if entries:
        assert len(cells(tables["Covariance matrix"])) == entries
    else:
        assert "too large for a table" in tables["Values"]["description"]
    errors = cells(tables["Values"])[0]["errors"]
    assert errors[-1]["label"].endswith("smaller sources")
    assert math.hypot(*(e["symerror"] for e in errors)) == pytest.approx(joint.profiled.errors[0])
    np.testing.assert_array_equal(pc.load(path).matrix, joint.profiled.matrix)


def test_words_may_be_edited_but_numbers_may_not(record):
    pc.save(record, "out.zip")
    pc.save(record, "out.yaml")
    with zipfile.ZipFile("out.zip") as archive:
        archive.extractall("folder")
    assert json.loads(Path("folder/profilecov.json").read_text())["values"] == [10, 20]
    for source, file in (("folder", Path("folder/values.yaml")), ("out.yaml", Path("out.yaml"))):
        file.write_text(yaml.safe_dump_all(yaml.safe_load_all(file.read_text())))
        assert pc.load(source).check.verdict == "non-gaussian"
        file.write_text(file.read_text().replace("value: 20.0", "value: 21.0"))
        with pytest.raises(pc.InputError, match="numbers of 'Values' were edited"):
            pc.load(source)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"unit": "fb"}, "Did you mean 'units'"),
        ({"edges": [0, 1, 2, 3]}, "makes 3 bins, but there are 2"),
        ({"edges": [0, 2, 1]}, "from 2 to 1"),
        ({"edges": "0 1 2"}, "list of numbers"),
        ({"edges": [[1, math.inf], [2, math.inf]]}, "one overflow"),
        ({"scale": [1, 0]}, "positive"),
        ({"scale": {"a": 2}}, "'b' is missing"),
        ({"labels": {"c": "C"}}, "'c' is missing"),
        ({"labels": {"a": "b"}}, "distinct"),
        ({"keywords": {"cmenergies": "13 TeV"}}, "in GeV"),
        ({"keywords": {"reaction": "x"}}, "Did you mean 'reactions'"),
        ({"units": ["fb"]}, "in quotes"),
    ],
)
def test_a_wrong_presentation_is_named(record, given, message):
    with pytest.raises(pc.InputError, match=message):
        pc.save(record, "out.zip", presentation=given)
    assert not Path("out.zip").exists()


def test_a_presentation_is_a_value():
    shown = Presentation(edges=np.arange(3), scale={"a": 2}, observable="m", observable_units="GeV")
    assert pickle.loads(pickle.dumps(shown)) == shown
    assert (shown.observable_title, shown.quantity_title) == ("m [GeV]", "")
    with pytest.raises(AttributeError):
        shown.units = "fb"


def test_the_intervals_say_at_which_rise_they_end(tmp_path):
    pc.save(pc.run(CASES / "share-b.json", surrogate=False), tmp_path / "run.yaml")
    assert "by 1 (68%) or by 3.84 (95%)" in (tmp_path / "run.yaml").read_text()
