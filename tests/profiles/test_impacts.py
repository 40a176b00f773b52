"""Impacts by refits, against MIGRAD on pyhf's likelihood."""

import csv

import numpy as np
import pytest
from iminuit import Minuit
from locations import shared
from models import built, factor, normsys, pyhf_minuit, rich, sample, workspace
from searches import counting

import profilecov as pc


def scaled(bounds=(-5, 5)):
    """One bin in which mu = 2 / 1.5**α exactly."""
    samples = [sample("s", [100], factor("mu"), normsys("eff", 1.5, 1 / 1.5))]
    return workspace({"a": ([200], samples)}, [{"name": "eff", "bounds": [list(bounds)]}])


def test_refits_and_the_linear_ranking_have_one_layout():
    found, linear = (f(rich(1e4), ["mu", "nu"]) for f in (pc.impacts, pc.from_pyhf))
    for key in ("up", "down"):
        moves = getattr(linear.ranking(), key)
        assert moves.shape == (len(found.names), 2)
        assert moves == pytest.approx(getattr(found, key), abs=0.1 * found.errors.max())


def test_impacts_are_those_of_migrad():
    found, (model, data) = pc.impacts(rich(), ["mu", "nu"]), built(rich())
    assert found.up.shape == (len(found.names), 2)
    for name in ("jes", "shape[1]"):
        row = found.names.index(name)
        for moves, shift in ((found.up, found.nuisance_errors), (found.prefit_down, -found.widths)):
            minuit = pyhf_minuit(model, data, {name: found.nuisance_values[row] + shift[row]})
            expected = np.array(minuit.values["mu", "nu"]) - found.values
            assert moves[row] == pytest.approx(expected, abs=1e-4)
    free = found.names.index("k")
    assert np.isfinite(found.up[free]).all()
    assert np.isnan([*found.prefit_up[free], found.pulls[free], found.widths[free]]).all()


def test_up_and_down_differ_and_stop_at_a_bound():
    found = pc.impacts(scaled())
    assert [found.up.item(), found.down.item()] == pytest.approx([2 / 1.5 - 2, 1], abs=1e-4)
    assert found.stopped == ()
    found = pc.impacts(scaled((-1, 0.0001)), prefit=False)
    assert found.up.item() == pytest.approx(0, abs=2e-4)
    assert (found.stopped, found.prefit_up) == (("eff",), None)
    assert "eff*" in str(found)


def test_the_leading_parameter_of_four_top_quarks():
    found = pc.impacts(shared("workspaces/atlas_tttt.json"), prefit=False)
    row = found.order()[0]
    assert [found.up[row, 0], found.down[row, 0]] == pytest.approx([-0.175, 0.305], abs=1e-3)


def test_an_iminuit_fit():
    minuit = Minuit(lambda a, b: (a - 2 * b) ** 2 + (b - 1) ** 2, a=0, b=0).migrad()
    found = pc.impacts(minuit, "a")
    assert [found.up.item(), found.down.item()] == pytest.approx([2, -2], abs=1e-3)


def test_no_nuisance_parameters():
    found = pc.impacts(counting(10, 3))
    assert found.up.shape == (0, 1)
    assert "Impacts on mu = 7.00" in str(found)


def test_the_file_is_sorted_by_impact(tmp_path):
    found = pc.impacts(rich())
    pc.save(found, tmp_path / "impacts.csv")
    rows = list(csv.DictReader((tmp_path / "impacts.csv").read_text("utf-8").splitlines()))
    sizes = [max(abs(float(row["mu up"])), abs(float(row["mu down"]))) for row in rows]
    assert sizes == sorted(sizes, reverse=True)
    assert float(rows[0]["mu up"]) == found.up[found.names.index(rows[0]["parameter"]), 0]
