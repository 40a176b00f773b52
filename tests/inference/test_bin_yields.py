"""Bin yields as the measured quantities."""

import numpy as np
import pytest
from models import built, case, rich

import profilecov as pc


def test_prefit_covariance_matches_sampling(rng):
    likelihood = pc.Likelihood(rich(100))
    joint = pc.from_pyhf_bins(likelihood, counting_noise=True)
    assert joint.names == ("cr[0]", "cr[1]", "sr[0]", "sr[1]", "sr[2]")
    model, _ = built(rich(100), batch_size=20000)
    widths = np.concatenate(
        [
            entry.width() if entry.constrained else [0.0]
            for entry in map(model.config.param_set, model.config.par_order)
        ]
    )
    counts = rng.poisson(
        model.expected_actualdata(rng.normal(likelihood.inits, widths, (20000, len(widths))))
    )
    np.testing.assert_allclose(joint.profiled.errors, counts.std(axis=0), rtol=0.02)
    np.testing.assert_allclose(joint.profiled.correlation, np.corrcoef(counts.T), atol=0.025)
    np.testing.assert_allclose(joint.stat, np.diag(joint.values))


@pytest.mark.parametrize("postfit", [False, True])
def test_errors_match_cabinetry(postfit):
    model_utils = pytest.importorskip("cabinetry.model_utils")
    model, data = built(rich(1e4), poi_name="mu")
    results = pc.to_cabinetry(pc.from_pyhf(model, data=data)) if postfit else None
    prediction = model_utils.prediction(model, fit_results=results)
    for row, samples in ((-1, None), (0, "b"), (2, "s2")):
        joint = pc.from_pyhf_bins(model, data=data, postfit=postfit, channels="sr", samples=samples)
        np.testing.assert_allclose(
            joint.profiled.errors, prediction.total_stdev_model_bins[1][row], 5e-3
        )
        yields = np.array(prediction.model_yields[1])
        np.testing.assert_allclose(joint.values, yields[row] if samples else yields.sum(axis=0))


def test_a_kink_is_symmetrised():
    model, _ = built(case("interp-kink"), modifier_settings={})
    np.testing.assert_allclose(pc.from_pyhf_bins(model).shifts, [[2.0], [-1.0]])


def test_unknown_channels_and_samples():
    with pytest.raises(pc.InputError, match=r"No channel matches 'SR'. Did you mean 'sr'"):
        pc.from_pyhf_bins(rich(), channels="SR")
    with pytest.raises(pc.InputError, match=r"No sample matches 'ttbar'"):
        pc.from_pyhf_bins(rich(), samples="ttbar")
