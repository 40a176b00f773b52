"""Many fits in one call, against the careful fitter one at a time."""

import numpy as np
import pytest
from locations import shared
from models import case, factor, histosys, normsys, per_bin, rich, sample, workspace

from profilecov.fitting import rivals
from profilecov.likelihoods.building import as_compiled

NOTHING = np.zeros(0, dtype=int)


def few_events():
    """Toys have empty bins, auxiliary counts of zero, and the POI on its bound."""
    samples = [
        sample("s", [1.0, 2.0], factor("mu")),
        sample("b", [2.0, 0.5], normsys("n", 1.4, 0.7), per_bin("mc", "shapesys", [3.0, 0.4])),
    ]
    return workspace({"a": ([3, 1], samples)})


@pytest.mark.slow
@pytest.mark.parametrize("spec", [rich(), rich(1e4), few_events(), case("interp-kink")])
def test_toys_end_where_the_careful_fitter_does(spec, rng):
    likelihood = as_compiled(spec)
    best = likelihood.minimize()
    toys = likelihood.sample(best.x, rng, 30)
    minima = likelihood.refit(best, NOTHING, np.zeros((30, 0)), data=toys)
    assert not minima.problems
    careful = [likelihood.with_data(toy).minimize().nll for toy in toys]
    assert minima.nll == pytest.approx(careful, abs=1e-7, rel=0)


def test_each_fit_may_hold_another_parameter():
    likelihood = as_compiled(rich())
    best, held = likelihood.minimize(), np.flatnonzero(np.isfinite(likelihood.model.widths))
    values = (best.x + likelihood.model.widths)[held]
    minima = likelihood.refit(best, held[:, None], values[:, None])
    for row, (index, value) in enumerate(zip(held, values, strict=True)):
        careful = likelihood.minimize(likelihood.settings.fixing([index], [value]))
        assert minima.nll[row] == pytest.approx(careful.nll, abs=1e-8, rel=0)
        assert minima.x[row] == pytest.approx(careful.x, abs=1e-4)


def test_the_size_of_a_batch_does_not_matter(monkeypatch, rng):
    likelihood = as_compiled(few_events())
    best = likelihood.minimize()
    toys = likelihood.sample(best.x, rng, 50)
    whole = likelihood.refit(best, NOTHING, np.zeros((50, 0)), data=toys)
    monkeypatch.setattr(rivals, "_BATCH_NUMBERS", 1)
    in_fours = likelihood.refit(best, NOTHING, np.zeros((50, 0)), data=toys)
    assert in_fours.nll == pytest.approx(whole.nll, abs=1e-10, rel=0)


def test_the_lower_branch_is_found_from_either():
    likelihood = as_compiled(case("two-branches"))
    best, poi = likelihood.minimize(), likelihood.choose(None)
    assert len(best.rivals) == 1
    minima = likelihood.refit(best, poi, np.c_[[1.0, 1.2, 1.4]])
    assert 2 * (minima.nll - best.nll) == pytest.approx([0.6752, 0.0357, 0.2182], abs=1e-4)


def test_a_fit_that_nothing_can_explain_is_infinite():
    likelihood = as_compiled(
        workspace({"a": ([4], [sample("s", [4], factor("mu"), normsys("n", 1.1, 0.9))])})
    )
    minima = likelihood.refit(likelihood.minimize(), likelihood.choose(None), np.c_[[0.0, 1.0]])
    assert np.isposinf(minima.nll).tolist() == [True, False]
    assert "channel 'a', bin 0" in minima.problems[0]


@pytest.mark.slow
def test_a_factor_at_zero_hides_no_lower_minimum(rng):
    """In this patch a shapesys of 0.06 events scales a sample with huge systematics."""
    patch = {"patchset": shared("patchset/patchset.json"), "patch_name": "ERJR_300p0_150p0"}
    likelihood = as_compiled(shared("patchset/BkgOnly.json"), **patch)
    poi, settings = likelihood.choose(None), likelihood.settings
    truth = likelihood.minimize(settings.fixing(poi, [0.0]))
    toys = likelihood.sample(truth.x, rng, 100)
    minima = likelihood.refit(truth, poi, np.ones((100, 1)), data=toys)
    careful = [likelihood.with_data(toy).minimize(settings.fixing(poi, [1.0])).nll for toy in toys]
    assert np.max(minima.nll - careful) < 1e-7


@pytest.mark.slow
def test_a_flat_valley_beside_a_bound_is_followed_to_its_end():
    likelihood = as_compiled(shared("other/atlas_ttz_3l.json"))
    best, poi = likelihood.minimize(), likelihood.choose(None)
    null = likelihood.minimize(likelihood.settings.fixing(poi, [0.0]))
    asimov, values = likelihood.with_data(likelihood.expected_data(null.x)), np.c_[[0.28, 0.48]]
    minima = asimov.refit(best, poi, values, starts=np.array([null.x] * 2))
    careful = [asimov.minimize(asimov.settings.fixing(poi, value)).nll for value in values]
    assert np.max(minima.nll - careful) < 1e-7


def test_a_signal_at_zero_hides_no_lower_minimum():
    shape = histosys("h", [71.3, 96.4, 80.1], [55.7, 113.2, 97.0])
    signal = sample("s", [51.3, 99.6, 112.7], factor("mu"), normsys("n", 0.881, 0.803), shape)
    background = sample(
        "b", [297.6, 321, 368.6], normsys("p", 1.695, 0.889), normsys("q", 1.496, 1.112)
    )
    likelihood = as_compiled(workspace({"a": ([493, 494, 483], [signal, background])}))
    at_zero = likelihood.minimize(search=False)
    assert at_zero.x[likelihood.choose(None)] == 0
    assert 2 * (at_zero.nll - likelihood.minimize().nll) == pytest.approx(10.1, abs=0.1)
