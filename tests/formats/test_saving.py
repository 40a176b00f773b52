"""What is saved comes back."""

import csv
import json
import pickle
import zipfile
from dataclasses import fields, is_dataclass
from types import SimpleNamespace

import numpy as np
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st
from locations import CASES, ROOT
from scipy import sparse

from profilecov import Covariance, InputError, JointCovariance, load, save
from profilecov.formats.bare import BareCorrelation, BareMatrix
from profilecov.formats.loading import load_values
from profilecov.formats.own.record import Record
from profilecov.gaussian.fit import Fit
from profilecov.gaussian.priors import Priors
from profilecov.gaussian.square_root import SquareRoot

LABELLED = [".json", ".csv", ".yaml", ".zip"]
AWKWARD = ["=A1", "+x", "-", "@y", "#1", "1-2", "1,5", "7", "value", 'a "b"; c', "$μ$ <b>", "'=z"]


def assert_same(first, second):
    """Equal to the last bit, in every field."""
    assert type(first) is type(second)
    if isinstance(first, Covariance):
        assert_same(first.__getstate__(), second.__getstate__())
    elif is_dataclass(first):
        for field in fields(first):
            assert_same(getattr(first, field.name), getattr(second, field.name))
    elif isinstance(first, tuple | dict):
        assert len(first) == len(second)
        for key in first if isinstance(first, dict) else range(len(first)):
            assert_same(first[key], second[key])
    elif sparse.issparse(first):
        assert_same(first.toarray(), second.toarray())
    else:
        np.testing.assert_array_equal(first, second, strict=True)


@pytest.fixture
def joint(rng):
    names = ("jes", "lumi", "gamma[0]")
    links = np.array([[0, 1, 0.1], [1, 0, 0.1]])
    per_bin = np.array([False, False, True, False])
    return JointCovariance(
        stat=Covariance(np.diag(rng.uniform(1e-4, 2e-4, 3)), rng.normal(size=3), ["a", "b", "c"]),
        shifts=1 + 0.05 * rng.normal(size=(3, 3)),
        nuisance_names=names,
        nuisance_values=rng.normal(size=3),
        nuisance_root=SquareRoot(
            sparse.csr_array([[0.0], [0.0], [0.3]]), 0.2 * rng.normal(size=(3, 2))
        ),
        priors=Priors((*names, "old"), np.zeros(4), np.ones(4), np.ones(4), per_bin, links),
        fit=Fit(
            12.3,
            ("a", "k"),
            rng.normal(size=2),
            ("k",),
            ("k",),
            hessian="numeric",
            hessian_error=1e-6,
        ),
        notes=("A note.",),
        inherited={"old": 1e-3 * rng.normal(size=3)},
    )


@pytest.fixture
def record(joint):
    check = SimpleNamespace(to_dict=lambda: {"verdict": "agree"})
    return Record(joint, joint.profiled.regularize(), check, {"pois": ("a",)})


def test_a_record_gives_either_covariance(tmp_path, record):
    save(record, tmp_path / "r.json")
    assert record.covariance.regularization.modes_raised == 2
    assert_same(load(tmp_path / "r.json"), record.covariance)
    assert_same(load(tmp_path / "r.json", joint=True), record.joint)
    saved = json.loads((tmp_path / "r.json").read_text())
    assert (saved["check"], saved["settings"]) == ({"verdict": "agree"}, {"pois": ["a"]})


def test_a_file_of_version_1_opens_whole(tmp_path):
    path = ROOT / "tests" / "data" / "format-1.json"
    covariance, joint = load(path), load(path, joint=True)
    assert covariance.regularization.modes_raised > 0
    np.testing.assert_allclose(
        joint.profiled.matrix, covariance.regularization.original, rtol=1e-12
    )
    np.testing.assert_allclose(sum(joint.breakdown().components.values()), joint.profiled.matrix)
    assert joint.fit[joint.names[0]] == pytest.approx(joint.values[0])

    def assert_kept(old, new):
        if not isinstance(old, dict):
            assert new == old
            return
        for key in old.keys() - {"version", "figures", "check", "settings"}:
            assert_kept(old[key], new[key])

    save(Record(joint, covariance, None, {}), tmp_path / "again.json")
    assert_kept(json.loads(path.read_text()), json.loads((tmp_path / "again.json").read_text()))


def test_a_joint_covariance_comes_back_as_one(tmp_path, joint):
    for result in (joint, JointCovariance.from_shifts(np.eye(2), {})):
        save(result, tmp_path / "j.json")
        assert_same(load(tmp_path / "j.json"), result)
        assert_same(load(tmp_path / "j.json").full, result.full)


@pytest.mark.parametrize("suffix", LABELLED)
def test_the_mark_of_regularisation_survives(tmp_path, joint, suffix):
    regularized = joint.profiled.regularize(3, blocks=[["a", "c"]])
    save(regularized, tmp_path / f"c{suffix}")
    loaded = load(tmp_path / f"c{suffix}")
    assert_same(loaded, regularized)
    assert loaded.regularize(3, blocks=[["a", "c"]]) is loaded
    assert load_values(tmp_path / f"c{suffix}") == dict(zip("abc", joint.values, strict=True))
    with pytest.raises(InputError, match="no nuisance parameters"):
        load(tmp_path / f"c{suffix}", joint=True)


@pytest.mark.parametrize("suffix", LABELLED)
@given(
    names=st.lists(
        st.sampled_from(AWKWARD) | st.text(st.characters(exclude_categories=["C"]), max_size=5),
        min_size=1,
        max_size=5,
        unique=True,
    ),
    scale=st.sampled_from([1e-30, 1.0, 100.0]),
)
def test_any_names_come_back(tmp_path, suffix, names, scale):
    covariance = Covariance(scale * np.eye(len(names)), np.arange(len(names)) + 1e-9, names)
    save(covariance, tmp_path / f"c{suffix}")
    assert_same(load(tmp_path / f"c{suffix}"), covariance)


@pytest.mark.parametrize("suffix", LABELLED)
def test_a_bare_matrix_stays_bare(tmp_path, suffix):
    path, matrix = tmp_path / f"m{suffix}", [[1, 0.99], [0.99, 1]]
    for kind in (BareMatrix, BareCorrelation):
        regularized = kind(matrix, None, ["a", "b"]).regularize()
        save(regularized, path)
        assert_same(load(path), regularized)
        assert_same(pickle.loads(pickle.dumps(regularized)), regularized)
    completed = load(path, values={"b": 2, "a": 1}, errors={"a": 0.1, "b": 0.3})
    direct = Covariance(np.outer([0.1, 0.3], [0.1, 0.3]) * matrix).regularize()
    np.testing.assert_allclose(completed.select(["a", "b"]).matrix, direct.matrix, rtol=1e-12)
    assert completed.regularize() is completed


def test_the_mark_survives_another_delimiter(tmp_path, record):
    save(record, tmp_path / "c.csv")
    table, mark, comments = (tmp_path / "c.csv").read_text().partition("#")
    for rest in (comments, comments.replace(",", ";").replace("false", "FALSE")):
        (tmp_path / "c.csv").write_text(table.replace(",", ";") + mark + rest)
        assert_same(load(tmp_path / "c.csv"), record.covariance)


def test_csv_cells_are_never_formulas(tmp_path):
    save(Covariance(np.eye(len(AWKWARD)), names=AWKWARD), tmp_path / "c.csv")
    with open(tmp_path / "c.csv", encoding="utf-8-sig", newline="") as stream:
        assert not [cell for row in csv.reader(stream) for cell in row if cell[0] in "=+-@"]


def test_npy_holds_the_matrix(tmp_path, record):
    save(record, tmp_path / "m.npy")
    assert_same(np.load(tmp_path / "m.npy"), np.array(record.covariance.matrix))
    assert_same(load(tmp_path / "m.npy").matrix, record.covariance.matrix)


# The validator uses a deprecated name, and leaves files open.
@pytest.mark.filterwarnings(
    "ignore::DeprecationWarning:hepdata_validator", "ignore::ResourceWarning"
)
@pytest.mark.parametrize(("suffix", "argument"), [(".zip", "archive"), (".yaml", "file")])
def test_hepdata_passes_the_validator(tmp_path, monkeypatch, record, suffix, argument):
    from hepdata_validator.full_submission_validator import FullSubmissionValidator

    monkeypatch.chdir(tmp_path)
    awkward = Covariance(np.diag(np.arange(len(AWKWARD)) * 1e-12), names=AWKWARD)
    for result in (record, record.joint, awkward, BareCorrelation(np.eye(2))):
        save(result, f"out{suffix}")
        validator = FullSubmissionValidator()
        assert validator.validate(**{argument: f"out{suffix}"}), validator.get_messages()


def test_hepdata_errors_are_the_breakdown(tmp_path):
    stat = Covariance(np.diag([0.09, 0.16]), [10, 20])
    joint = JointCovariance.from_shifts(stat, {"j1": [3, 5], "j2": [4, 12], "lumi": [1, 2]})
    record = Record(joint, joint.profiled.regularize(2), None, {})
    save(record, tmp_path / "out.zip", groups={"jets": "j*"})
    with zipfile.ZipFile(tmp_path / "out.zip") as archive:
        row = yaml.safe_load(archive.read("values.yaml"))["dependent_variables"][0]["values"][1]
    errors = {error["label"]: error["symerror"] for error in row["errors"]}
    assert np.linalg.norm(list(errors.values())) == pytest.approx(record.covariance.errors[1])
    assert errors.pop("regularisation") > 0
    assert errors == pytest.approx({"stat": 0.4, "jets": 13, "other": 2})
    assert_same(load(tmp_path / "out.zip"), record.covariance)


def test_saving_refuses_what_it_cannot_do(tmp_path, joint):
    with pytest.raises(InputError, match="suffix chooses"):
        save(joint, tmp_path / "out.xlsx")
    with pytest.raises(InputError, match="`groups` applies only"):
        save(joint, tmp_path / "out.csv", groups={"a": "*"})
    with pytest.raises(InputError, match="not ndarray"):
        save(np.eye(2), tmp_path / "out.csv")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"version": 1', '"version": 2', "version 2.*Upgrade"),
        ('"indices": [0]', '"indices": [7]', "'indices' must hold whole numbers"),
        ('"shifts"', '"shift"', "'shifts' is missing"),
        ('"held": ["k"]', '"held": 3', "'held' must be a list"),
    ],
)
def test_damaged_json_is_named(tmp_path, joint, old, new, message):
    path = tmp_path / "j.json"
    save(joint, path)
    path.write_text(path.read_text().replace(old, new))
    with pytest.raises(InputError, match=message):
        load(path)


@pytest.mark.parametrize(
    "path",
    [*CASES.glob("cov-*"), CASES / "constraint-array-call.json", CASES / "errordef-mix.json"],
)
def test_plain_json(path):
    plain, loaded = json.loads(path.read_text()), load(path)
    assert (list(loaded.names), loaded.values.tolist()) == (plain["names"], plain["values"])
    np.testing.assert_allclose(loaded.matrix, plain["covariance"], rtol=1e-15)
    with pytest.raises(InputError, match="`values` does not apply"):
        load(path, values=plain["values"])


def test_workspaces_are_recognised(tmp_path):
    with pytest.raises(InputError, match=r"high-stat\.json: is a pyhf workspace"):
        load(CASES / "high-stat.json")
    (tmp_path / "w.json").write_text('{"distributions": [], "metadata": {"hs3_version": "0.2"}}')
    with pytest.raises(InputError, match="is an HS3 workspace"):
        load(tmp_path / "w.json")
