"""What is saved comes back."""

import csv
import io
import json
import math
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from itertools import count
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from locations import CASES
from scipy import sparse

from profilecov import (
    Analysis,
    Covariance,
    Fit,
    InputError,
    Interval,
    JointCovariance,
    combine,
    from_pyhf,
    load,
    load_values,
    save,
)
from profilecov.covariances.square_root import SquareRoot
from profilecov.provenance.priors import Priors
from profilecov.provenance.record import Provenance
from profilecov.provenance.verdict import CheckSummary
from profilecov.results import Result

LABELLED = [".json", ".csv", ".yaml", ".zip"]
AWKWARD = ["=A1", "+x", "-", "@y", "#1", "1-2", "1,5", "7", "value", 'a "b"; c', "$μ$ <b>", "'=z"]


STATE = "names matrix values centre bounds errors_known regularization check origin"


def assert_same(first, second):
    """Equal to the last bit, in every field."""
    assert type(first) is type(second)
    if isinstance(first, Covariance):
        for name in STATE.split():
            assert_same(getattr(first, name), getattr(second, name))
    elif isinstance(first, frozenset):
        assert first == second
    elif is_dataclass(first):
        for field in fields(first):
            assert_same(getattr(first, field.name), getattr(second, field.name))
    elif isinstance(first, tuple | Mapping):
        assert len(first) == len(second)
        for key in first if isinstance(first, Mapping) else range(len(first)):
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
        origin=Provenance(
            frozenset(["data"]),
            priors=Priors(
                (*names, "old"), np.zeros(4), np.ones(4), np.ones(4), per_bin, links, {"old": "x"}
            ),
            publications={"jes": frozenset(["record"])},
            kept_apart={"gamma[0]": "gamma"},
            is_statistical=True,
        ),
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
        nuisance_bounds=np.array([[-5.0, 5.0], [-np.inf, np.inf], [-9.0, np.inf]]),
    )


@pytest.fixture
def record(joint):
    check = SimpleNamespace(to_dict=lambda: {"verdict": "agree"})
    return Analysis(joint, joint.profiled.regularize(), check, {"pois": ("a",)})


def test_a_record_gives_either_covariance(tmp_path, record):
    save(record, tmp_path / "r.json")
    assert record.covariance.regularization.modes_raised == 2
    assert_same(load(tmp_path / "r.json"), record.covariance)
    assert_same(load(tmp_path / "r.json", joint=True), record.joint)
    assert_same(load(tmp_path / "r.json").joint, record.joint)
    saved = json.loads((tmp_path / "r.json").read_text())
    assert (saved["check"], saved["settings"]) == ({"verdict": "agree"}, {"pois": ["a"]})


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
    if suffix != ".json":
        with pytest.raises(InputError, match="no nuisance parameters"):
            load(tmp_path / f"c{suffix}", joint=True)


@pytest.mark.slow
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
    for errors_known in (True, False):
        regularized = Covariance(matrix, None, ["a", "b"], errors_known=errors_known).regularize()
        save(regularized, path)
        assert_same(load(path), regularized)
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
        ('"version": 3', '"version": 4', "version 4.*Upgrade"),
        ('"indices": [0]', '"indices": [7]', "'indices' must hold whole numbers"),
        ('"shifts"', '"shift"', "missing required field `shifts`"),
        ('"held": ["k"]', '"held": 3', "'fit': Expected `array`.*held"),
        (
            '"hessian_error": 1e-06',
            '"hessian_error": NaN',
            "'fit': Expected `float`.*hessian_error",
        ),
        ('"nuisance_bounds": [', '"nuisance_bounds": [["nan", 1], ', "Expected `float`.*bounds"),
        ('"nuisance_bounds": [', '"nuisance_bounds": [], "other": [', "a pair .* for each"),
        ('"compatibility": null', '"compatibility": {"chi2": 1, "ndf": -1}', ">= 0.*ndf"),
    ],
)
def test_damaged_json_is_named(tmp_path, joint, old, new, message):
    path = tmp_path / "j.json"
    save(joint, path)
    assert old in path.read_text()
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


@pytest.fixture(scope="module")
def on_bound():
    joint = from_pyhf(CASES / "two-pois-one-on-bound.json", ["mu1", "mu2"])
    narrow = {"mu1": Interval(0.0, 0.74, True, False), "mu2": Interval(0.917, 1.0225)}
    wide = {"mu1": Interval(0.0, math.inf, True, False), "mu2": Interval(math.nan, 1.045)}
    check = CheckSummary("at-bound", 'A bound; it cuts "mu1", at 0,5 σ: yes:', 0.5, narrow, wide)
    return joint.profiled.regularize(1.5, blocks=[["mu1", "mu2"]])._with_check(check)


@pytest.mark.parametrize("suffix", LABELLED)
def test_the_best_fit_the_centre_and_the_check_travel(tmp_path, on_bound, suffix):
    save(on_bound, tmp_path / f"correlated_hinv{suffix}")
    loaded = load(tmp_path / f"correlated_hinv{suffix}")
    assert_same(loaded, on_bound)
    np.testing.assert_allclose(loaded.values, [0, 1], atol=1e-8)
    assert loaded.centre[0] < loaded.bounds[0, 0] == 0


@pytest.mark.parametrize("suffix", LABELLED)
@pytest.mark.parametrize("threshold", [2, math.inf])
def test_regularising_by_source_comes_back(tmp_path, joint, suffix, threshold):
    save(joint.regularize(threshold), tmp_path / f"c{suffix}")
    assert_same(load(tmp_path / f"c{suffix}"), joint.regularize(threshold))


def as_a_spreadsheet_saves(text, delimiter, point, quoting, keeps_apostrophes):
    def cell(text):
        try:
            return f"{float(text):.10G}".replace(".", point)
        except ValueError:
            text = text if keeps_apostrophes else text.removeprefix("'")
            return text.upper() if text in ("true", "false") else text

    rows, saved = list(csv.reader(io.StringIO(text))), io.StringIO()
    width = max(map(len, rows))
    padded = [[*map(cell, row), *[""] * (width - len(row))] for row in [*rows, []]]
    csv.writer(saved, delimiter=delimiter, quoting=quoting).writerows(padded)
    return saved.getvalue()


@pytest.mark.parametrize(
    ("style", "encoding"),
    [
        ((",", ".", csv.QUOTE_MINIMAL, True), "utf-8-sig"),
        ((";", ",", csv.QUOTE_MINIMAL, True), "utf-8"),
        ((",", ",", csv.QUOTE_ALL, False), "utf-8"),
        (("\t", ",", csv.QUOTE_MINIMAL, False), "utf-16"),
    ],
)
def test_csv_survives_a_spreadsheet(tmp_path, on_bound, style, encoding):
    path, saved = tmp_path / "c.csv", on_bound.rename({"mu1": "1-2", "mu2": "μ; b"})
    save(saved, path)
    path.write_bytes(as_a_spreadsheet_saves(path.read_text("utf-8-sig"), *style).encode(encoding))
    loaded = load(path)
    for name in ("names", "check", "origin", "bounds"):
        assert_same(getattr(loaded, name), getattr(saved, name))
    for name in ("values", "centre", "matrix"):
        np.testing.assert_allclose(getattr(loaded, name), getattr(saved, name), rtol=1e-9)
    np.testing.assert_allclose(loaded.unregularized.matrix, saved.unregularized.matrix, rtol=1e-9)
    assert loaded.regularization.blocks == ((0, 1),)
    np.testing.assert_array_equal(loaded._require_constraint(), loaded.centre)


def test_pandas_reads_our_csv(tmp_path, on_bound):
    save(on_bound, tmp_path / "c.csv")
    frame = pd.read_csv(tmp_path / "c.csv", comment="#", index_col="name")
    np.testing.assert_allclose(frame[["mu1", "mu2"]], on_bound.matrix)


def test_a_csv_with_a_row_removed_says_what_to_do(tmp_path, on_bound):
    path = tmp_path / "c.csv"
    save(on_bound, path)
    header, _, *rest = path.read_text().splitlines()
    path.write_text("\n".join([header, *rest]))
    with pytest.raises(InputError, match="delete the lines that start with #"):
        load(path)


def test_saved_runs_combine_with_their_nuisance_parameters_or_not_at_all(tmp_path):
    # Each is 10 ± 3 ± 4, and the 4 is shared: together they have √(9/2 + 16).
    for name in "ab":
        joint = JointCovariance.from_shifts(Covariance([[9.0]], [10.0]), {"lumi": [4.0]})
        for suffix in LABELLED:
            save(Analysis(joint, joint.regularize(), None, {}), tmp_path / f"{name}{suffix}")
    first, second = load(tmp_path / "a.json"), load(tmp_path / "b.json")
    assert combine([first, second]).profiled.errors[0] == pytest.approx(math.sqrt(20.5))
    with pytest.raises(InputError, match="same data"):
        combine([first, load(tmp_path / "a.json")])
    for suffix in LABELLED[1:]:
        with pytest.raises(InputError, match="has profiled"):
            combine([first, load(tmp_path / f"b{suffix}")])


class Limits(Result):
    def to_dict(self):
        return {"observed": 1.5, "expected": np.array([1.0, np.nan])}

    def to_rows(self):
        return [["fit", "limit", "problem"], ["=a", np.float64(-1.5), ""], ["b", math.nan, None]]


def test_any_result_can_be_saved(tmp_path, joint):
    save(Limits(), tmp_path / "l.json")
    saved = json.loads((tmp_path / "l.json").read_text())
    assert (saved["result"], saved["observed"], saved["expected"]) == ("Limits", 1.5, [1, None])
    with pytest.raises(InputError, match="figures of a Limits, not a covariance"):
        load(tmp_path / "l.json")
    save(Limits(), tmp_path / "l.csv")
    assert (tmp_path / "l.csv").read_text().split() == ["fit,limit,problem", "'=a,-1.5,", "b,,"]
    with pytest.raises(InputError, match=r"Use \.json\.$"):
        save(joint.breakdown(), tmp_path / "b.csv")
    save(joint.fit, tmp_path / "f.json")
    saved = json.loads((tmp_path / "f.json").read_text())
    assert (saved["names"], saved["values"]) == (["a", "k"], joint.fit.values.tolist())


def test_a_csv_has_no_byte_order_mark(tmp_path):
    save(Covariance([[1]], [1], ["σ"]), tmp_path / "c.csv")
    with open(tmp_path / "c.csv", encoding="utf-8") as file:
        assert next(csv.DictReader(file))["name"] == "σ"


def test_an_export_above_the_upload_limit_is_pointed_out(tmp_path, monkeypatch):
    monkeypatch.setattr("profilecov.formats.saving._MOST_UPLOAD_BYTES", 100)
    with pytest.warns(UserWarning, match="HEPData takes at most 100.*as .zip"):
        save(Covariance([[1]], [1]), tmp_path / "c.yaml")


@pytest.mark.parametrize("suffix", [".json", ".csv", ".zip", ".yaml"])
def test_a_program_always_saves_the_same_file(suffix, tmp_path, monkeypatch):
    def saved_at(now):
        monkeypatch.setattr("profilecov.provenance.record._repeats", defaultdict(count))
        monkeypatch.setattr("time.time", lambda: now)
        save(Covariance([[1, 0.5], [0.5, 2]], [1, 2]), tmp_path / f"c{suffix}")
        return (tmp_path / f"c{suffix}").read_bytes()

    assert saved_at(1e9) == saved_at(2e9)
