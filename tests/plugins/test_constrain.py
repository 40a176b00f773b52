"""Multivariate constraints in pyhf models."""

import pickle

import numpy as np
import pyhf
import pytest
from models import built, case, differences, random_point, rich
from scipy import stats

import profilecov as pc

NAMES = ["nu", "mc_sr[1]", "shape[0]", "jes", "k"]


def prior():
    errors = np.array([0.1, 0.02, 0.03, 0.5, 0.04])
    matrix = (0.6 * np.eye(5) + 0.4) * np.outer(errors, errors)
    return pc.Covariance(matrix, [1.1, 1.01, 0.98, 0.3, 1.02], NAMES)


def constrained():
    model = pc.constrain(built(rich(), poi_name="mu")[0], prior())
    return model, pyhf.Workspace(rich()).data(model)


def test_it_replaces_the_models_own_constraints(rng):
    (model, data), (plain, plain_data) = constrained(), built(rich())
    likelihood = pc.Likelihood(model, data=data)
    x = random_point(likelihood, rng, 1.0)
    value = dict(zip(model.config.par_names, x, strict=True))
    own = (
        stats.norm.logpdf(value["jes"])
        + stats.norm.logpdf(value["mc_sr[1]"], 1, 4 / 150)
        + stats.poisson.logpmf(625, 625 * value["shape[0]"])
    )
    new = stats.multivariate_normal(prior().values, prior().matrix).logpdf(
        [value[n] for n in NAMES]
    )
    expected = plain.logpdf(x, plain_data)[0] - own + new
    assert model.logpdf(x, data)[0] == pytest.approx(expected, rel=1e-10)
    assert likelihood.nll(x) == pytest.approx(-expected, rel=1e-10)
    np.testing.assert_allclose(likelihood.gradient(x), differences(likelihood.nll, x), 1e-6, 1e-6)
    np.testing.assert_allclose(
        likelihood.hessian(x), differences(likelihood.gradient, x), 1e-6, 1e-6
    )
    assert pickle.loads(pickle.dumps(model)).logpdf(x, data) == model.logpdf(x, data)
    assert len(plain.config.auxdata) == len(model.config.auxdata) - 2


def test_asimov_data_and_toys_move_the_centre(rng):
    model, data = constrained()
    likelihood = pc.Likelihood(model, data=data)
    x = random_point(likelihood, rng, 1.0)
    np.testing.assert_allclose(
        likelihood.with_data(model.expected_data(x)).fit().values, x, atol=1e-6
    )
    columns = [np.flatnonzero(np.array(data) == centre)[0] for centre in prior().values]
    np.random.seed(1)  # noqa: NPY002  (pyhf draws from NumPy's global generator)
    ours = np.array([likelihood.sample(x, rng) for _ in range(3000)])
    for toys in (model.make_pdf(x).sample((3000,)), ours):
        np.testing.assert_allclose(toys.mean(axis=0), model.expected_data(x), rtol=0.01, atol=0.06)
        np.testing.assert_allclose(np.cov(toys[:, columns].T), prior(), rtol=0.15)


@pytest.mark.parametrize("optimizer", ["scipy_optimizer", "minuit_optimizer"])
def test_pyhfs_own_optimizers_agree_with_ours(use_optimizer, optimizer):
    model, data = constrained()
    use_optimizer()
    ours = pyhf.infer.hypotest(1.5, data, model)
    use_optimizer(getattr(pyhf.optimize, optimizer)())
    assert pyhf.infer.hypotest(1.5, data, model) == pytest.approx(ours, abs=5e-4)


def test_cabinetry_and_the_fast_path():
    cabinetry = pytest.importorskip("cabinetry")
    model, data = constrained()
    theirs = cabinetry.fit.fit(model, data, goodness_of_fit=True)
    check = pc.crosscheck(model, data=data)
    ours = pc.to_cabinetry(check.joint)
    assert (check.verdict, check.joint.fit.hessian) == ("gaussian", "analytic")
    assert ours.labels == theirs.labels
    np.testing.assert_allclose(ours.uncertainty, theirs.uncertainty, rtol=0.02)
    np.testing.assert_allclose(ours.corr_mat, theirs.corr_mat, atol=0.01)
    assert 0 < theirs.goodness_of_fit < 1
    parts = check.joint.breakdown()
    assert set(parts.members["jes and 4 correlated"]) == set(NAMES)
    with pytest.raises(pc.InputError, match=r"share a correlated constraint"):
        check.joint.breakdown({"jets": "jes"})
    assert pc.from_pyhf_bins(model).nuisance.select(NAMES).matrix == pytest.approx(prior().matrix)


def test_a_joint_result_carried_over_equals_the_fit_of_both_channels():
    spec = rich()
    spec["observations"][0]["data"], spec["observations"][1]["data"] = [264, 205, 165], [900, 500]
    whole = pyhf.Workspace(spec)
    control = pc.from_pyhf(whole.prune(channels=["sr"]), "k")
    model = pc.constrain(whole.prune(channels=["cr"]).model(), control, drop_missing=True)
    carried = pc.from_pyhf(model, ["mu", "nu"], data=whole.data(model))
    assert "xs" not in carried.nuisance_names
    # The signal region lacks xs, so marginalising it is what the whole fit does too.
    expected = pc.from_pyhf(whole, ["mu", "nu"])
    np.testing.assert_allclose(carried.profiled, expected.profiled, rtol=1e-8)
    np.testing.assert_allclose(carried.values, expected.values, atol=1e-5)


def test_part_of_an_unconstrained_set(use_optimizer):
    plain, data = built(case("shapefactor-poi"))
    model = pc.constrain(plain, pc.Covariance([[0.05]], [1.0], ["x"]), rename={"x": "mu[1]"})
    joint = pc.from_pyhf(model, "mu", data=[*data[:2], *model.config.auxdata])
    expected = np.linalg.inv(np.linalg.inv([[0.29, 0.02], [0.02, 0.05]]) + np.diag([0, 20]))
    np.testing.assert_allclose(joint.profiled, expected, rtol=1e-6)
    assert model.make_pdf(np.ones(3)).sample((4,)).shape == (4, 5)


def test_names_the_model_lacks_and_double_constraints():
    model = built(rich())[0]
    with pytest.raises(pc.InputError, match=r"no parameter 'Mu'. Did you mean 'mu'.*rename"):
        pc.constrain(model, pc.Covariance(np.eye(2), names=["Mu", "k"]))
    with pytest.raises(pc.InputError, match=r"'k' already has a multivariate"):
        pc.constrain(constrained()[0], pc.Covariance(np.eye(2), names=["mu", "k"]))
    twice = pc.constrain(constrained()[0], pc.Covariance([[1e-6]], [0.9], ["mu"]))
    fit = pc.Likelihood(twice, data=pyhf.Workspace(rich()).data(twice)).fit()
    assert fit["mu"] == pytest.approx(0.9, abs=1e-4)
