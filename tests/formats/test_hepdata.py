"""HEPData tables and submissions, on small examples."""

import shutil

import numpy as np
import pytest
import yaml
from hepdata_tables import (
    BINS,
    CORRELATION,
    CSV_DOWNLOAD,
    NUMBERS,
    STAT,
    SYS,
    TOTAL,
    json_download,
    matrix_table,
    table,
    values_table,
)

from profilecov import InputError, load, load_values


@pytest.fixture
def file(tmp_path):
    def write(*tables):
        (tmp_path / "tables.yaml").write_text(yaml.safe_dump_all(tables))
        return tmp_path / "tables.yaml"

    return write


def test_correlation_between_bins_is_asked_for(file):
    path = file(values_table())
    with pytest.raises(InputError, match="whether the errors 'sys' are correlated"):
        load(path)
    for options in ({"correlated": "sys"}, {"correlated": "*"}, {"correlated": "s*"}):
        expected = np.diag(STAT**2) + np.outer(SYS, SYS)
        np.testing.assert_array_equal(load(path, **options).profiled.matrix, expected)
    np.testing.assert_array_equal(
        load(path, uncorrelated="sys").stat.matrix, np.diag(STAT**2 + SYS**2)
    )
    assert load(path, correlated="stat", uncorrelated="*").nuisance_names == ("stat",)
    with pytest.raises(InputError, match="No column matches 'observed'"):
        load(path, column="observed")
    with pytest.raises(InputError, match="No error label matches 'syst'"):
        load(path, correlated="syst")
    with pytest.raises(InputError, match="both `correlated` and `uncorrelated`"):
        load(path, correlated="sys", uncorrelated="sys")


@pytest.mark.parametrize(
    ("plus", "minus", "shift"),
    [
        (3, -1, 2),
        (-3, 1, -2),
        ("10%", "-30%", 2),
        (4, "", 2),
        ("", 4, -2),
        (3, 1, 2),
        (2, 2, 2),
        ("1e-5", "-1e-5", 1e-5),
    ],
)
def test_the_rule_for_asymmetric_errors(file, plus, minus, shift):
    errors = [[{"asymerror": {"plus": plus, "minus": minus}}, {"label": "", "symerror": " "}]]
    joint = load(file(values_table([0], errors=errors)))
    assert (joint.values.tolist(), joint.shifts.tolist()) == ([10], [[shift]])


def test_repeated_labels_are_separate_sources(file):
    errors = [
        [{"label": "sys", "symerror": size} for size in sizes] for sizes in ([1, 2], [3, 4], [5])
    ]
    joint = load(file(values_table([0, 1], errors=errors)), correlated="sys")
    assert (joint.nuisance_names, joint.shifts.tolist()) == (("sys[0]", "sys[1]"), [[1, 2], [3, 4]])
    with pytest.raises(InputError, match="row 3 has 1 errors labelled 'sys'"):
        load(file(values_table(errors=errors)), correlated="sys")


@pytest.mark.parametrize("rows", [(0, 1, 2), (2, 0, 1)])
def test_a_matrix_is_matched_by_bin(file, rows):
    loaded = load(file(values_table(rows), matrix_table(TOTAL)))
    np.testing.assert_array_equal(loaded.matrix, TOTAL[np.ix_(rows, rows)])
    assert loaded.values.tolist() == [10 * (row + 1) for row in rows]
    assert loaded.names[rows.index(2)] == "pT 20 to inf"


def test_numbered_bins_need_an_order(file):
    matrix = matrix_table(TOTAL, NUMBERS)
    np.testing.assert_array_equal(load(file(values_table(), matrix)).matrix, TOTAL)
    shuffled = values_table((2, 0, 1))
    with pytest.raises(InputError, match="not in rising order"):
        load(file(shuffled, matrix))
    numbering = {"header": {"name": "bin"}, "values": [NUMBERS[row] for row in (2, 0, 1)]}
    shuffled["dependent_variables"].append(numbering)
    assert load(file(shuffled, matrix))["pT 0 to 10", "pT 10 to 20"] == TOTAL[0, 1]


def test_a_matrix_spans_tables(file):
    path = file(values_table([0, 1], "A"), values_table([2], "B"), matrix_table(TOTAL, NUMBERS))
    with pytest.raises(InputError, match="Choose one with `table`"):
        load(path)
    assert load(path, table="Matrix", values=["A", "B"]).values.tolist() == [10, 20, 30]
    with pytest.raises(InputError, match="3 rows, but `values` has 2"):
        load(path, table="Matrix", values="A")
    with pytest.raises(InputError, match="the matrix gives 'pT 20 to inf' an error of"):
        load(path, table="Matrix", values=["B", "A"])


def test_a_normalised_spectrum_may_omit_its_last_bin(file):
    pairs = [(0, 0), (0, 1), (1, 1)]
    assert load(
        file(values_table(), matrix_table(TOTAL, NUMBERS, pairs=pairs))
    ).values.tolist() == [10, 20]
    with pytest.raises(InputError, match="2 rows, but `values` has 3"):
        load(file(values_table(), matrix_table(TOTAL[1:, 1:], NUMBERS, pairs=pairs)))


@pytest.mark.parametrize("matrix", [100 * CORRELATION, CORRELATION * np.outer(STAT, STAT)])
def test_the_errors_of_a_matrix_are_asked_for(file, matrix):
    path = file(values_table(), matrix_table(matrix))
    with pytest.raises(InputError, match="in `errors`"):
        load(path)
    joint = load(path, errors="stat", correlated="sys")
    np.testing.assert_array_equal(joint.stat.matrix, CORRELATION * np.outer(STAT, STAT))
    np.testing.assert_array_equal(joint.shifts[:, 0], SYS)


def test_broken_matrix_tables(file):
    with pytest.raises(InputError, match="no entry for 'pT 10 to 20' and 'pT 0 to 10'"):
        load(file(matrix_table(TOTAL, pairs=[(0, 0), (1, 1)])))
    with pytest.raises(InputError, match="the diagonal must be there"):
        load(file(matrix_table(CORRELATION, header="Correlation", pairs=[(0, 1), (0, 2), (1, 2)])))
    with pytest.raises(InputError, match="is both 5 and 13"):
        load(file(matrix_table(TOTAL, [BINS[0]] * 2, pairs=[(0, 0), (1, 1)])))
    other_bins = [{"low": low, "high": low + 1} for low in range(3)]
    with pytest.raises(InputError, match="which `values` lacks"):
        load(file(values_table(), matrix_table(TOTAL, other_bins)))


def test_a_matrix_with_a_column_for_each_bin(file):
    wide = table("Wide", [BINS[:2]], "", [])
    wide["dependent_variables"] = [
        {"header": {"name": name}, "values": [{"value": entry} for entry in entries]}
        for name, entries in {"10-20": [1, 9], "0-10": [4, "-"]}.items()
    ]
    assert load(file(wide)).matrix.tolist() == [[4, 1], [1, 9]]


@pytest.mark.parametrize("packing", [None, "zip", "gztar"])
def test_folders_and_archives(tmp_path, packing):
    folder = tmp_path / "top" / "submission"
    folder.mkdir(parents=True)
    index = [{"comment": "An example."}, {"name": "Table 3", "data_file": "../outside.yaml"}]
    for number, content in enumerate([values_table(), matrix_table(TOTAL)], 1):
        (folder / f"t{number}.yaml").write_text(yaml.safe_dump(content))
        index.append({"name": f"Table {number}", "data_file": f"t{number}.yaml"})
    (folder / "submission.yaml").write_text(yaml.safe_dump_all(index))
    path = shutil.make_archive(tmp_path / "packed", packing, folder.parent) if packing else folder
    np.testing.assert_array_equal(load(path, table="table2", values="t1.yaml").matrix, TOTAL)
    assert list(load_values(path, table="Table 1").values()) == [10, 20, 30]
    with pytest.raises(InputError, match=r"outside\.yaml' is missing from the submission"):
        load(path, table="Table 3")
    with pytest.raises(InputError, match="No table matches 'Tabel 1'"):
        load(path, table="Tabel 1")


@pytest.mark.parametrize("text", [CSV_DOWNLOAD, json_download()], ids=["csv", "json"])
@pytest.mark.parametrize("column", [2, "13"])
def test_downloads(tmp_path, text, column):
    (tmp_path / "table").write_text(text)
    with pytest.raises(InputError, match=r"#1: xsec, 7\s+#2: xsec, 13"):
        load(tmp_path / "table")
    joint = load(tmp_path / "table", column=column, correlated="lumi")
    assert (joint.names, joint.values.tolist()) == (("pT 0 to 10", "pT 10 to 20"), [10, 20])
    assert joint.profiled.matrix.tolist() == [[2, 2], [2, 8]]
