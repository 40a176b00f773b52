"""The many ways in which published tables spell their bins and their errors."""

import numpy as np
import pytest
import yaml
from hepdata_tables import BINS, CORRELATION, NUMBERS, TOTAL, matrix_table, table, values_table
from proposals import advised

from profilecov import InputError, load, load_values

EDGES = [(0, 10), (10, 20), (20, 40)]
FINITE = [{"low": low, "high": high} for low, high in EDGES]
EVERY_PAIR = list(np.ndindex(3, 3))
LABELS = ["Bin {n}", "bin{n}", "{a}-{b} GeV", "$[{a}, {b}]$", "{a}--{b}", "{a} < pT < {b}"]


@pytest.fixture
def file(tmp_path):
    def write(content, name="table"):
        (tmp_path / name).write_text(content if isinstance(content, str) else yaml.dump(content))
        return tmp_path / name

    return write


def spelled(form):
    return [form.format(n=n, a=a, b=b) for n, (a, b) in enumerate(EDGES, 1)]


def measured(errors=None):
    """Values 10, 20, 30, with errors by label."""
    rows = errors and [
        [{"label": label, "symerror": sizes[row]} for label, sizes in errors.items()]
        for row in range(3)
    ]
    found = values_table(errors=rows)
    found["independent_variables"][0]["values"] = FINITE
    return found


def wide(axis, columns):
    found = table("Wide", [axis], "", [])
    found["dependent_variables"] = [
        {"header": {"name": head}, "values": [{"value": cell} for cell in cells]}
        for head, cells in columns.items()
    ]
    return found


@pytest.mark.parametrize("form", LABELS)
def test_a_matrix_with_labels_for_bins(file, form):
    values, labels = file(measured(), "values"), spelled(form)
    long = matrix_table(TOTAL, [{"value": label} for label in labels])
    for matrix in (long, wide(FINITE, dict(zip(labels, TOTAL.tolist(), strict=True)))):
        np.testing.assert_allclose(load(file(matrix), values=values).matrix, TOTAL)


@pytest.mark.parametrize("form", LABELS)
def test_columns_of_sources_go_by_their_headers(file, form):
    columns = {label: [f"{n}%"] for n, label in reversed(list(enumerate(spelled(form), 1)))}
    sources = file(wide([{"value": "jes"}], columns), "sources")
    joint = load(file(measured({"stat": [1, 1, 1]})), sources=sources, correlated="*")
    np.testing.assert_allclose(joint.shifts[:, 0], [0.1, 0.4, 0.9])


def test_labels_that_overlap_in_part_are_not_counted(file):
    with pytest.raises(InputError, match="bins 'bin1', which `values` lacks"):
        load(file("bin1 bin2\n4 1\n1 9\n"), values={"bin2": 1, "bin3": 2})


def test_sources_named_by_a_qualifier(file):
    sources = wide(FINITE, {"jes": [1, 2, 3], "jer": [3, 2, 1]})
    for column in sources["dependent_variables"]:
        column["qualifiers"] = [{"name": "Source", "value": column["header"]["name"]}]
        column["header"] = {"name": "Uncertainty", "units": "%"}
    path = file(measured({"stat": [1, 1, 1]}))
    joint = load(path, sources=file(sources, "sources"), correlated="*")
    assert joint.nuisance_names == ("jes", "jer")
    np.testing.assert_allclose(joint.shifts[0], [0.1, 0.3])


@pytest.mark.parametrize(
    "label", ["Datastat", "MCstat", "staterr", "statunc", r"$\delta_{\mathrm{stat}}$"]
)
def test_the_rest_does_not_swallow_a_statistical_error(file, label):
    joint = load(file(measured({label: [1, 2, 3], "final state": [1, 1, 1]})), correlated="*")
    assert (joint.nuisance_names, joint.stat.errors.tolist()) == (("final state",), [1, 2, 3])


@pytest.mark.parametrize(
    ("errors", "own", "shared"),
    [
        ({"": [1, 2, 3]}, [1, 2, 3], 0),
        ({"": [1, 2, 3], "norm": [1, 1, 1]}, [1, 2, 3], 1),
        ({"total": [1, 2, 3], "lumi": [0.5] * 3}, [1, 2, 3], 0.5),
        ({"stat+sys": [1, 2, 3], "lumi": [0.5] * 3}, [1, 2, 3], 0.5),
        ({"stat": [1, 2, 3], "stat+syst": [2, 3, 4]}, [2, 3, 4], 0),
        ({"stat": [1, 2, 3], "syst": [5] * 3, "jes": [3] * 3, "jer": [4] * 3}, [1, 2, 3], 5),
    ],
)
def test_advice_counts_each_error_once(file, errors, own, shared):
    together = [label for label in errors if label in ("norm", "lumi", "jes", "jer")]
    apart = [
        label or "error" for label in errors if label in ("", "total", "stat+sys", "stat+syst")
    ]
    fill = {"correlated": together, "uncorrelated": apart}
    fill |= {"ignore": "stat"} if "stat+syst" in errors else {}
    found = advised(file(measured(errors)), fill=fill).profiled.matrix
    np.testing.assert_allclose(found, np.diag(np.square(own)) + shared**2)


def test_a_statistical_covariance_is_not_proposed_as_the_total(file):
    matrix = matrix_table(np.diag([1, 4, 9]), FINITE, "Statistical covariance")
    with pytest.raises(InputError, match="lacks part of that error"):
        load(file(matrix), values=file(measured({"total": [1.3, 2.6, 4]}), "values"))


def test_a_table_with_one_triangle_of_zeros(file):
    found = load(file(matrix_table(np.tril(CORRELATION), BINS, "Correlation", EVERY_PAIR)))
    np.testing.assert_array_equal(found.matrix, CORRELATION)


def test_a_table_with_zeros_for_its_diagonal(file):
    with pytest.raises(InputError, match="Add or correct the diagonal"):
        load(file(matrix_table(CORRELATION - np.eye(3), NUMBERS)))


@pytest.mark.parametrize("text", ["0.5\n0.2 0.6\n0.1 0.3 0.4\n", "45\n20 60\n10 30 40\n"])
def test_strong_correlations_do_not_pass_for_variances(file, text):
    with pytest.raises(InputError, match="without its diagonal"):
        load(file(text))
    for loaded in (
        load(file(text), kind="covariance"),
        load(file(text), values=[1, 2, 3]),
        load(file(f"# Covariance\n{text}")),
    ):
        assert loaded.matrix[0, 0] == float(text.split()[0])


def test_a_prediction_keeps_a_first_row_that_counts(file):
    assert load_values(file("1 2\n2 5\n5 7\n")).tolist() == [2, 5, 7]
    assert load_values(file("1 2 3\n2 3 4\n3 4 5\n4 5 6\n"), column=3).tolist() == [3, 4, 5, 6]


def test_a_repeated_label_answers_to_both_spellings(file):
    path = file(values_table(errors=[[{"label": "jes", "symerror": e} for e in (1, 2)]] * 3))
    for options in ({"correlated": "jes"}, {"correlated": ["jes[0]", "jes_2"]}):
        assert load(path, **options).nuisance_names == ("jes_1", "jes_2")
