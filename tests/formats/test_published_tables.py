"""Published files, against numbers taken from them by eye or by a general-purpose parser."""

import json

import numpy as np
import pytest
import yaml
from locations import shared

from profilecov import InputError, load, load_values


def entries(path):
    return yaml.safe_load(shared(path).read_text())["dependent_variables"][0]["values"]


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("atlas_h4l_stxs_theory_corr2017.txt", {}),
        ("atlas_h4l_stxs_theory_corrWG1.txt", {}),
        ("miniboone_fractcov_combined.txt", {}),
        ("miniboone_fractcov_nu.txt", {}),
        ("seaquest_cov.csv", {"delimiter": ","}),
        ("smefit_invcov_FCCee_ww_leptonic_161.dat", {}),
        ("star_2009_jets_corr.csv", {"delimiter": ",", "skiprows": 1, "usecols": range(1, 56)}),
    ],
)
def test_square_matrices(name, options):
    path = shared(f"matrices/{name}")
    expected = np.loadtxt(path, **options)
    np.testing.assert_array_equal(load(path).matrix, (expected + expected.T) / 2)


def test_a_triangle():
    path = shared("matrices/lhcb_wz_7tev_corr_lower.txt")
    assert load(path).matrix.T[np.tril_indices(33)].tolist() == list(
        map(float, path.read_text().split())
    )


@pytest.mark.parametrize(
    "name", ["atlas_wz_2010", "atlas_wz_2011", "cdf_z_rapidity", "cms_w_muon_8tev"]
)
def test_tables_of_uncertainties(name):
    path = shared(f"stability/{name}.csv")
    joint, cells = load(path), np.genfromtxt(path, delimiter=",")[1:, 1:]
    np.testing.assert_array_equal(
        np.column_stack([joint.values, joint.stat.errors, joint.shifts]), cells
    )


def test_a_prediction():
    found = load_values(shared("stability/atlas_wz_2011_prediction.csv"))
    assert (len(found), found["bin1"], found["bin34"]) == (34, 581940.521, 22207.8602)


@pytest.mark.slow
@pytest.mark.parametrize(
    "path",
    [
        "belle_dstlnu",
        "belle_dstlnu/submission.yaml",
        "misc/belle_dstlnu_submission.zip",
        "misc/belle_dstlnu_single_file.yaml",
    ],
)
def test_one_matrix_for_four_tables(path):
    loaded = load(shared(f"hepdata/{path}"), table="Table 5", values="Table [1-4]")
    *spectra, matrix = (entries(f"hepdata/belle_dstlnu/d0{n}-x01-y01.yaml") for n in range(1, 6))
    rows = [row for spectrum in spectra for row in spectrum]
    errors = [row["errors"][0]["symerror"] for row in rows]
    correlation = np.reshape([row["value"] for row in matrix], (40, 40))
    assert loaded.values.tolist() == [row["value"] for row in rows]
    np.testing.assert_allclose(
        loaded.matrix, (correlation + correlation.T) / 2 * np.outer(errors, errors), rtol=1e-15
    )


@pytest.mark.parametrize(("name", "size", "first"), [("d01", 6, 3.48728), ("d02", 5, 0.0041182)])
def test_numbered_covariances_with_repeated_rows(name, size, first):
    stem = f"hepdata/cms_ttbar_13tev_2l/{name}-x01-y01"
    loaded = load(shared(f"{stem}_cov.yaml"), values=shared(f"{stem}.yaml"))
    expected = [float(row["value"]) for row in entries(f"{stem}_cov.yaml")[: size**2]]
    assert (loaded.matrix.ravel().tolist(), loaded.values[0]) == (expected, first)


@pytest.mark.parametrize(
    ("matrix", "values", "stem", "value", "stat", "sys"),
    [
        (6, 5, "yt_ptt", 0.00308, 4.4, (7.4 + 4.9) / 2),
        (12, 11, "mtt_ytt", 0.00317, 4.5, (6.6 + 5.9) / 2),
    ],
)
def test_statistical_correlations_in_percent(matrix, values, stem, value, stat, sys):
    folder, tables = (
        "hepdata/cms_ttbar_8tev_2d",
        {"table": f"Table {matrix}", "values": f"Table {values}"},
    )
    joint = load(shared(folder), **tables, percent=True, errors="stat", correlated="sys")
    assert (joint.stat.errors[0], joint.shifts[0, 0]) == pytest.approx(
        (value * stat / 100, value * sys / 100)
    )
    triangle = entries(f"{folder}/CMS_8TeV_ttbar_DoubleDiff_{stem}_statcorr.yaml")
    np.testing.assert_allclose(
        100 * joint.stat.correlation[np.triu_indices(16)], [row["value"] for row in triangle]
    )


def test_csv_downloads():
    values = shared("hepdata/csv/cms_h4l_stxs0_xsec.csv")
    loaded = load(
        shared("hepdata/csv/cms_h4l_stxs0_correlations.csv"),
        values=values,
        column="Observed cross*",
    )
    assert (loaded.values.tolist(), loaded.errors.tolist()) == (
        [1214, 61, 41, 3],
        [130, 48.5, 43.5, 9.5],
    )
    assert loaded["ggH", "qqH"] == pytest.approx(-0.33 * 130 * 48.5)


@pytest.mark.slow
def test_json_downloads():
    path = shared("hepdata/json/cms_monojet-covariance.json")
    loaded = load(path, values=shared("hepdata/json/cms_monojet-yields.json"), column="Background*")
    assert (len(loaded), loaded.values[0], loaded.values[-1]) == (66, 135004.8633, 53.36183757)
    for row in json.loads(path.read_text())["values"]:
        assert loaded[tuple(x["value"] for x in row["x"])] == float(row["y"][0]["value"])


@pytest.mark.parametrize(("number", "entry"), [(52, -0.53), (53, -0.54)])
def test_correlations_by_bin_edges(number, entry):
    path = shared(f"hepdata/atlas_singletop_8tev/HEPData-ins1512776-v2-Table_{number}.yaml")
    assert load(path).matrix[0].tolist() == [1, entry, -0.08, -0.16]


@pytest.mark.parametrize(
    ("path", "column", "stat", "shifts"),
    [
        (
            "atlas_wz_7tev_2011/HEPData-ins1502620-v1-Table_9.yaml",
            (),
            np.hypot(0.11, 0.13),
            [0.52, 1.8],
        ),
        ("misc/h1_jets_data52.yaml", 1, 3.7, [1.9, -1.32, 1.35, -1.16, 0, 0.125, 0, 0.5]),
        (
            "misc/HEPData-ins1268975-v1-Table_12.yaml",
            "Nominal",
            18,
            [5.3, 1.05, 0, 0.55, 2.05, 0.05],
        ),
    ],
)
def test_breakdowns_in_percent(path, column, stat, shifts):
    joint = load(shared(f"hepdata/{path}"), column=column, correlated="*")
    found = [joint.stat.errors[0], *joint.shifts[0, : len(shifts)]] / joint.values[0]
    np.testing.assert_allclose(100 * found, [stat, *shifts])


@pytest.mark.parametrize(
    ("path", "message"),
    [
        ("matrices/cms_w_muon_asym_corr_percent.txt", "not symmetric.* 28.* 18"),
        ("hepdata/atlas_singletop_8tev/HEPData-ins1512776-v2-Table_8.yaml", "more than one row"),
        ("hepdata/cms_ttbar_8tev_2d/CMS_8TeV_ttbar_DoubleDiff_yt_ptt.yaml", "Set `percent`"),
        (
            "hepdata/cms_ttbar_8tev_2d/CMS_8TeV_ttbar_DoubleDiff_yt_ptt_syst.yaml",
            "by bin and source",
        ),
        ("other/atlas_ttz_unfolding.hs3.json", "HS3"),
    ],
)
def test_messages(path, message):
    with pytest.raises(InputError, match=message):
        load(shared(path))
