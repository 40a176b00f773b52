"""Multivariate constraints in pyhf models."""

import pickle

import numpy as np
import pyhf
import pytest
from locations import ROOT
from models import (
    built,
    case,
    differences,
    factor,
    normsys,
    per_bin,
    random_point,
    rich,
    sample,
    workspace,
)
from scipy import stats
from surrogate_points import unfolding

import profilecov as pc
from profilecov import NonGaussianWarning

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
    expected = float(plain.logpdf(x, plain_data)[0]) - own + new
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


@pytest.mark.slow
@pytest.mark.parametrize("optimizer", ["scipy_optimizer", "minuit_optimizer"])
def test_pyhfs_own_optimizers_agree_with_ours(use_optimizer, optimizer):
    model, data = constrained()
    use_optimizer()
    ours = float(pyhf.infer.hypotest(1.5, data, model))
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


def region(name, observed, *samples, poi="k"):
    return workspace({name: (observed, samples)}, poi=poi)


def control(*more):
    """It measures k to 10%, nearly all of it from `lumi_`. Its data are just as expected."""
    return region("cr", [1e4], sample("b", [1e4], factor("k"), normsys("lumi_", 1.1, 0.9), *more))


def search(*more):
    background = sample("b", [1e3], factor("k"), normsys("lumi_", 1.1, 0.9), *more)
    return region("sr", [1100], sample("s", [100], factor("mu")), background, poi="mu")


def fit_of(spec, measurement, poi="mu", **options):
    model = pc.constrain(pyhf.Workspace(spec).model(), measurement, **options)
    return pc.from_pyhf(model, poi, data=pyhf.Workspace(spec).data(model))


def test_the_private_parts_of_pyhf_that_it_replaces():
    from pyhf.tensor.common import _TensorViewer, _tensorviewer_from_sizes

    model = built(rich())[0]
    assert {"_config", "constraint_model", "fullpdf_tv"} <= set(vars(model))
    assert model.config.par_order is model.config._par_order
    assert {"npars", "parameters", "par_map"} <= set(vars(model.config))
    assert _TensorViewer([[1], [0]]).stitch([np.ones(1), np.zeros(1)]).tolist() == [0, 1]
    parts = _tensorviewer_from_sizes([1, 2], ["main", "aux"], None).split(np.arange(3))
    assert [part.tolist() for part in parts] == [[0], [1, 2]]


@pytest.mark.parametrize("form", ["joint", "profiled", "saved", "full"])
def test_a_shared_systematic_cancels_as_in_the_fit_of_both(form, tmp_path):
    joint = pc.from_pyhf(control())
    pc.save(pc.run(control(), check=False), tmp_path / "run.json")
    given = {"joint": joint, "saved": pc.load(tmp_path / "run.json")}
    found = fit_of(search(), given[form] if form in given else getattr(joint, form))
    expected = pc.from_pyhf([control(), search()], "mu")
    assert found.profiled.errors == pytest.approx(expected.profiled.errors, rel=1e-6)
    assert found.profiled.errors == pytest.approx(np.sqrt(1100 + 100) / 100, rel=1e-4)


def test_a_systematic_can_be_declared_separate():
    found = fit_of(search(), pc.from_pyhf(control()).profiled, separate="*")
    assert found.profiled.errors[0] == pytest.approx(1.44, abs=0.05)


def test_a_systematic_with_another_prior_is_a_question():
    other = search()
    other["measurements"][0]["config"]["parameters"] = [{"name": "lumi_", "auxdata": [0.5]}]
    earlier = pc.from_pyhf(control()).profiled
    with pytest.raises(pc.InputError, match=r"'lumi_' is 0.5 ± 1 in the model, but 0 ± 1.*shared"):
        fit_of(other, earlier)
    assert fit_of(other, earlier, shared="lumi_").fit["lumi_"] == pytest.approx(0, abs=1e-6)


def test_staterrors_stay_apart_unless_shared():
    earlier = pc.from_pyhf(control(per_bin("mc", "staterror", [500])))
    later = search(per_bin("mc", "staterror", [50]))
    for given in (earlier, earlier.full, earlier.profiled):
        apart, tied = fit_of(later, given), fit_of(later, given, shared="mc")
        assert apart.profiled.errors == pytest.approx(np.sqrt(1200 + 2 * 2500) / 100, rel=1e-4)
        assert tied.profiled.errors == pytest.approx(np.sqrt(1200) / 100, rel=1e-4)


def test_the_models_parameter_of_interest_is_not_constrained_by_accident():
    earlier = pc.from_pyhf([control(), search()], "k").profiled
    later = search()
    later["observations"][0]["data"] = [1300]
    with pytest.warns(UserWarning, match=r"parameter of interest 'mu' is taken to differ"):
        assert fit_of(later, earlier).values == pytest.approx([3.0], abs=1e-4)
    assert fit_of(later, earlier, shared="mu").values[0] < 2.2


def test_hidden_nuisance_parameters_never_count_twice_in_silence():
    model, earlier = built(search())[0], pc.from_pyhf(control())
    with pytest.raises(pc.InputError, match=r"'lumi_', which the constraint has profiled"):
        pc.constrain(model, pc.surrogate(control()))
    unnamed = pc.load(ROOT / "tests/data/version-2/run.csv")._with_check(None)
    with pytest.warns(UserWarning, match=r"no longer knows its nuisance parameters"):
        pc.constrain(model, unnamed)

    second = region(
        "cr2", [50], sample("b", [50], factor("mu"), normsys("lumi_", 1.1, 0.9)), poi="mu"
    )
    lacking = built(region("sr", [9], sample("s", [9], factor("mu"), factor("k"))))[0]
    once = pc.constrain(lacking, earlier.profiled)
    with pytest.raises(pc.InputError, match=r"each contain 'lumi_'.*combine"):
        pc.constrain(once, pc.from_pyhf(second).profiled)


def test_the_same_data_count_once():
    earlier = pc.from_pyhf(control())
    with pytest.raises(pc.InputError, match=r"same data"):
        pc.combine([earlier, fit_of(search(), earlier.profiled)])
    with pytest.raises(pc.InputError, match=r"count twice"):
        pc.constrain(pc.Likelihood(control()), earlier)


def silent(*names):
    """A model whose data say nearly nothing about these normalisations."""
    samples = [sample(f"of {name}", [1e-9], factor(name)) for name in names]
    wide = [{"name": name, "bounds": [[-20, 20]]} for name in names]
    return workspace({"quiet": ([1], [sample("b", [1.0]), *samples])}, wide, poi=names[0])


@pytest.mark.parametrize("kind", ["covariance", "regularised", "surrogate"])
@pytest.mark.parametrize("names", [("mu1", "mu2"), ("mu2",)])
def test_a_best_fit_on_its_bound_stays_there(kind, names):
    source = case("two-pois-one-on-bound"), ["mu1", "mu2"]
    given = pc.surrogate(*source) if kind == "surrogate" else pc.from_pyhf(*source).profiled
    given = given.regularize() if kind == "regularised" else given
    plain, data = built(silent(*names))
    model = pc.constrain(plain, given, drop_missing=True)
    fit = pc.Likelihood(model, data=[*data, *model.config.auxdata]).fit()
    best = {"mu1": 0.0, "mu2": 1.0}
    assert [fit[name] for name in names] == pytest.approx([best[n] for n in names], abs=1e-5)
    assert set(model.config.suggested_bounds()) == {(0, 10)}
    assert set(map(tuple, plain.config.suggested_bounds())) == {(-20, 20)}


def test_bounds_that_exclude_each_other():
    measurement = pc.Covariance([[1.0]], [30.0], ["a"], bounds=[(25, None)])
    with pytest.raises(pc.InputError, match=r"'a' is within \(-20.0, 20.0\).*from 25 to inf"):
        pc.constrain(built(silent("a"))[0], measurement)


def test_without_values_it_takes_the_centres_that_it_replaces():
    plain = built(rich())[0]
    names = ["jes", "mc_sr[1]", "shape[0]"]
    model = pc.constrain(plain, pc.Covariance(np.diag([0.5, 0.01, 0.01]), names=names))
    start = model.config.suggested_init()
    assert model.config.auxdata == pytest.approx(model.expected_auxdata(start))
    with pytest.raises(pc.InputError, match=r"no constraint on 'k' to take a centre from"):
        pc.constrain(plain, pc.Covariance(np.eye(2), names=["jes", "k"]))


def test_a_failed_check_is_a_warning_that_names_the_surrogate():
    failed = pc.crosscheck(case("curved-valley"), ["a", "b"]).joint.profiled
    with pytest.warns(NonGaussianWarning, match=r"surrogate"):
        pc.constrain(built(silent("a", "b"))[0], failed)


def test_a_subclass_keeps_its_own_logpdf():
    class Penalised(pyhf.Model):
        def logpdf(self, pars, data):
            return super().logpdf(pars, data) - 7

    spec = {"channels": silent("a")["channels"]}
    ours, plain = (
        pc.constrain(kind(spec, poi_name="a"), pc.Covariance([[1.0]], [1.0], ["a"]))
        for kind in (Penalised, pyhf.Model)
    )
    assert ours.logpdf([1.0], [1, 1]) == plain.logpdf([1.0], [1, 1]) - 7


@pytest.fixture(scope="module")
def curved():
    """A surrogate with terms of every kind, and a model and data that it constrains."""
    surrogate = pc.surrogate(unfolding(3, events=8.0), "mu*").rename({"mu0": "k", "mu2": "nu"})
    model = pc.constrain(built(rich(), poi_name="mu")[0], surrogate, drop_missing=True)
    return surrogate, model, pyhf.Workspace(rich()).data(model)


def test_a_surrogate_adds_its_chi2(curved, rng):
    (surrogate, model, data), (plain, plain_data) = curved, built(rich())
    assert surrogate.to_document()["terms"]
    assert model.config.par_names == [*plain.config.par_names, "mu1"]
    likelihood = pc.Likelihood(model, data=data)
    x = random_point(likelihood, rng, 1.0)
    chi2 = surrogate.chi2(dict(zip(model.config.par_names, x, strict=True)))
    expected = float(plain.logpdf(x[:-1], plain_data)[0]) - (chi2 + 3 * np.log(2 * np.pi)) / 2
    assert model.logpdf(x, data)[0] == pytest.approx(expected, rel=1e-10)
    assert likelihood.nll(x) == pytest.approx(-expected, rel=1e-10)
    np.testing.assert_allclose(likelihood.gradient(x), differences(likelihood.nll, x), 1e-6, 1e-6)
    np.testing.assert_allclose(
        likelihood.hessian(x), differences(likelihood.gradient, x), 1e-6, 1e-6
    )
    assert pickle.loads(pickle.dumps(model)).logpdf(x, data) == model.logpdf(x, data)
    twin = pc.constrain(pc.Likelihood(rich()), surrogate, drop_missing=True)
    assert twin.nll(x) == pytest.approx(-expected, rel=1e-10)
    assert twin.to_pyhf().logpdf(x, twin.data)[0] == pytest.approx(expected, rel=1e-10)


@pytest.mark.slow
def test_asimov_data_and_toys_of_a_surrogate(curved, rng):
    surrogate, model, data = curved
    likelihood = pc.Likelihood(model, data=data)
    x = random_point(likelihood, rng, 1.0)
    asimov = np.asarray(model.expected_data(x))
    np.testing.assert_allclose(likelihood.with_data(asimov).fit().values, x, atol=1e-6)
    straightened = surrogate.straightened(dict(zip(model.config.par_names, x, strict=True)))
    columns = [np.abs(asimov - value).argmin() for value in straightened]
    np.testing.assert_allclose(asimov[columns], straightened)
    np.random.seed(1)  # noqa: NPY002  (pyhf draws from NumPy's global generator)
    ours = np.array([likelihood.sample(x, rng) for _ in range(2000)])
    for toys in (model.make_pdf(x).sample((2000,)), ours):
        np.testing.assert_allclose(toys[:, columns].mean(axis=0), straightened, atol=0.1)
        np.testing.assert_allclose(np.cov(toys[:, columns].T), np.eye(3), atol=0.12)


@pytest.mark.slow
def test_optimizers_agree_on_a_surrogate(curved, use_optimizer):
    _, model, data = curved
    use_optimizer()
    ours = float(pyhf.infer.hypotest(1.5, data, model))
    use_optimizer(pyhf.optimize.scipy_optimizer())
    assert pyhf.infer.hypotest(1.5, data, model) == pytest.approx(ours, abs=5e-4)


@pytest.mark.slow
def test_jax_differentiates_a_surrogate(use_optimizer):
    jax = pytest.importorskip("jax")
    surrogate = pc.surrogate(unfolding(2, events=4.0), "mu*")
    assert surrogate.to_document()["terms"]
    use_optimizer()
    pyhf.set_backend("jax")
    model = pc.constrain(built(silent("mu0", "mu1"))[0], surrogate)
    x = surrogate.values + 0.3
    slope = jax.jit(jax.grad(lambda x: -2 * model.constraint_logpdf(np.zeros(2), x).sum()))(x)
    np.testing.assert_allclose(slope, surrogate.gradient(x), rtol=1e-9)


def test_cabinetry_gives_no_wrong_goodness_of_fit_for_a_surrogate(curved):
    cabinetry = pytest.importorskip("cabinetry")
    _, model, data = curved
    with pytest.raises(pc.InputError, match=r"profilecov.cabinetry.fit"):
        cabinetry.fit._goodness_of_fit(model, data, 0.0)


def test_a_quantity_that_a_formula_defines():
    likelihood = pc.Likelihood(silent("a"), define={"a": "exp(c)"})
    joint = pc.from_pyhf(pc.constrain(likelihood, pc.Covariance([[0.01]], [2.0], ["a"])), "c")
    assert (*joint.values, *joint.profiled.errors) == pytest.approx((np.log(2), 0.05), rel=1e-5)
    surrogate = pc.surrogate(control())
    profile = pc.Profile(pc.constrain(likelihood, surrogate, rename={"k": "a"}), "c")
    assert profile([0.2]) == pytest.approx(surrogate.chi2([np.exp(0.2)]), abs=1e-6)
    assert profile.scales == pytest.approx(surrogate.errors, rel=1e-3)
    pressed = pc.from_pyhf(case("poi-deficit")).profiled
    with pytest.raises(pc.InputError, match=r"has 'a' on a bound, but the model derives"):
        pc.constrain(likelihood, pressed, rename={"mu": "a"})
