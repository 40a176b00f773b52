"""Bounds and second minima behind a test, and refits that must find the lowest minimum."""

import numpy as np
import pytest
from locations import shared
from models import built, case
from scipy.optimize import minimize
from searches import counting

import profilecov as pc


def test_the_significance_lifts_the_upper_bound_of_the_signal():
    found = pc.significance(counting(600, 100, 10))
    assert found.observed == pytest.approx((2 * (600 * np.log(6) - 500)) ** 0.5, rel=1e-8)
    assert "upper bound of 'mu', 10, was lifted" in found.notes[0]


def test_another_bound_is_kept_and_named_with_the_figure_without_it():
    spec = case("background-on-bound")
    found, free = pc.significance(spec), pc.significance(spec, bounds={"k": (0, None)})
    assert [found.observed, free.observed] == pytest.approx([5.523, 1.833], abs=1e-3)
    (note,) = found.notes
    assert "'k' ends on its upper bound of 10" in note
    assert "1.833σ" in note
    assert free.notes == ()
    without = pc.upper_limit(spec, bounds={"k": (0, None)}).observed
    assert f"the asymptotic limit is {without:.4g}" in " ".join(pc.upper_limit(spec).notes)
    assert "'k' ends on" in " ".join(pc.significance(spec, toys=20, seed=1).notes)


def test_published_tests_name_their_bound_and_their_second_minimum():
    found = pc.significance(shared("workspaces/atlas_ttz_4l.json"))
    assert found.observed == pytest.approx(7.60, abs=5e-3)
    assert "'tWZ_modelling' ends on its lower bound of -5" in found.notes[0]
    assert "7.186σ" in found.notes[0]
    notes = pc.hypotest(shared("workspaces/atlas_sbottom.json"), 9).notes
    assert any("mu_SIG = 9 has a second minimum, 0.025 higher" in note for note in notes)


def test_a_close_second_minimum_is_pointed_out():
    spec = case("two-branches")
    spec["channels"][0]["samples"].append({"name": "c", "data": [1, 1], "modifiers": []})
    assert "The best fit has a second minimum" not in str(pc.hypotest(counting(20, 20, 5)))
    assert "has a second minimum" in " ".join(pc.hypotest(spec, 1.02).notes)


@pytest.mark.slow
def test_a_limit_whose_fits_end_where_a_sample_is_clipped():
    model = pc.Likelihood(shared("hs3/hs3jl_rf515.hs3.json"))
    limit = pc.upper_limit(model)
    assert pc.hypotest(model, limit.observed).cls == pytest.approx(0.05, rel=1e-3)
    fit = model.fit(fixed={"mu": 5.267})
    free = ~model.fixed & (np.array(model.names) != "mu")

    def twice_nll(part):
        x = fit.values.copy()
        x[free] = part
        return np.nan_to_num(2 * model.nll(x), nan=1e9)

    simplex = minimize(
        twice_nll, model.inits[free], method="Nelder-Mead", tol=1e-10, options={"maxfev": 5000}
    )
    assert fit.twice_nll < simplex.fun + 1e-5 < fit.twice_nll + 0.1


def test_an_impact_finds_the_lower_minimum():
    spec = case("impact-other-minimum")
    found = pc.impacts(spec)
    assert found.prefit_down[found.names.index("a3"), 0] == pytest.approx(5.502, abs=1e-3)
    ranking = pc.cabinetry.ranking(*built(spec), poi_name="mu")
    assert ranking.prefit_down[ranking.labels.index("a3")] == pytest.approx(5.502, abs=1e-3)
