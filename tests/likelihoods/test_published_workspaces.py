"""The published workspaces against their reference results."""

import json

import numpy as np
import pyhf
import pytest
from locations import shared
from models import built, random_point

import profilecov as pc

WORKSPACES = [
    "atlas_3l_offshell",
    "atlas_ewkinos",
    "atlas_sbottom",
    "atlas_ttbar_ljets",
    "atlas_tttt",
    "atlas_ttz_4l",
    "atlas_ttz_unfolding",
    "belle2_tutorial",
    "cms_ttgamma",
    "opendata_ttbar",
    "sh4b",
]


@pytest.fixture(params=WORKSPACES, scope="module")
def published(request):
    folders = ("workspaces", "reference")
    return [json.loads(shared(f"{folder}/{request.param}.json").read_text()) for folder in folders]


@pytest.mark.slow
def test_the_likelihood_is_pyhfs(published, rng):
    (model, data), likelihood = built(published[0]), pc.Likelihood(published[0])
    assert list(likelihood.names) == model.config.par_names
    np.testing.assert_array_equal(likelihood.bounds, model.config.suggested_bounds())
    np.testing.assert_array_equal(likelihood.fixed, model.config.suggested_fixed())
    points = [random_point(likelihood, rng, spread) for spread in (0.1, 0.5, 1.5, 2.5)]
    for x in points:
        # Negative yields have a likelihood only where nothing is observed.
        counts = np.where(likelihood.expected_data(x) <= 0, 0.0, data)
        expected = -float(model.logpdf(x, counts)[0])
        assert likelihood.with_data(counts).nll(x) == pytest.approx(expected, rel=1e-9)
    assert pc.Likelihood(model, data=counts).nll(x) == pytest.approx(expected, rel=1e-9)


@pytest.mark.slow
def test_the_covariance_is_the_reference_and_migrad_agrees(published):
    spec, reference = published
    check = pc.crosscheck(spec, reference["pois"], verify=False)
    joint = check.joint
    assert joint.fit.twice_nll == pytest.approx(reference["twice_nll"], abs=1e-8)
    assert list(joint.fit.at_bound) == reference["at_bound"]
    assert sorted(joint.full.names) == sorted(reference["names"])
    np.testing.assert_allclose(
        joint.full.select(reference["names"]).errors, reference["errors"], 1e-7
    )
    np.testing.assert_allclose(joint.profiled, reference["profiled"], rtol=1e-7)
    np.testing.assert_allclose(joint.stat, reference["stat"], rtol=1e-7, atol=1e-15)
    np.testing.assert_allclose(check.numeric.errors, joint.profiled.errors, rtol=1e-4)
    assert not any(np.isnan(profile.rises).any() for profile in check.profiles.values())
    assert check.lower_minimum is None
    total = sum(joint.breakdown().components.values())
    np.testing.assert_allclose(total, joint.profiled, rtol=1e-10)


@pytest.mark.slow
def test_every_patch_fits_and_gives_pyhfs_cls(use_optimizer):
    background, signals = shared("patchset/BkgOnly.json"), shared("patchset/patchset.json")
    table = pc.fit_many(background, patchset=signals)
    assert (len(table.rows), table.problems) == (64, {})
    likelihood = pc.Likelihood(background, patchset=signals, patch_name=table.rows[30].label)
    model = likelihood.to_pyhf()
    use_optimizer()
    ours = float(pyhf.infer.hypotest(1.0, likelihood.data, model))
    use_optimizer(pyhf.optimize.scipy_optimizer(tolerance=1e-9))
    assert pyhf.infer.hypotest(1.0, likelihood.data, model) == pytest.approx(ours, abs=1e-4)
