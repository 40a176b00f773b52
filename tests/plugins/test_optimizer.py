"""pyhf.infer on our optimizer."""

import gc
import pickle
import weakref

import numpy as np
import pyhf
import pytest
from models import built, case, custom_model, rich
from pyhf.infer import hypotest, mle, test_statistics

import profilecov as pc
from profilecov import FallbackWarning


@pytest.fixture(autouse=True)
def _ours(use_optimizer):
    use_optimizer()


def simple():
    model = pyhf.simplemodels.uncorrelated_background([12.0, 11.0], [50.0, 52.0], [3.0, 7.0])
    return [51, 48, *model.config.auxdata], model


@pytest.mark.slow
def test_pyhfs_documented_examples():
    data, model = simple()
    start = (
        model.config.suggested_init(),
        model.config.suggested_bounds(),
        model.config.suggested_fixed(),
    )
    best, value = mle.fit(data, model, return_fitted_val=True)
    np.testing.assert_allclose(best, [0.0, 1.0030512, 0.96266961], atol=2e-5)
    assert value == pytest.approx(24.98393521, abs=1e-6)
    best, value = mle.fixed_poi_fit(1.0, data, model, return_fitted_val=True)
    np.testing.assert_allclose(best, [1.0, 0.97224597, 0.87553894], atol=2e-5)
    assert value == pytest.approx(28.92218013, abs=1e-6)
    assert test_statistics.qmu_tilde(1.0, data, model, *start) == pytest.approx(
        3.93824492, abs=1e-6
    )
    observed, band = hypotest(1.0, data, model, test_stat="qtilde", return_expected_set=True)
    assert observed == pytest.approx(0.05251497, abs=2e-6)
    expected = [0.00260626, 0.01382005, 0.06445321, 0.23525644, 0.57303621]
    np.testing.assert_allclose(band, expected, atol=1e-5)
    limit, _ = pyhf.infer.intervals.upper_limits.upper_limit(data, model, np.linspace(0, 5, 21))
    assert limit == pytest.approx(1.01764089, abs=2e-5)
    if pyhf.tensorlib.name == "numpy":  # pyhf's own search cannot hash JAX's arrays.
        limit, _ = pyhf.infer.intervals.upper_limits.upper_limit(data, model)
        assert limit == pytest.approx(1.01156939, abs=2e-4)


@pytest.mark.slow
@pytest.mark.parametrize("statistic", ["qtilde", "q0"])
def test_hypotest_agrees_with_a_tight_pyhf_fit(use_optimizer, statistic):
    model, data = built(rich(), poi_name="mu")
    value = 0.0 if statistic == "q0" else 1.5
    ours = hypotest(value, data, model, test_stat=statistic, return_expected=True)
    use_optimizer(pyhf.optimize.minuit_optimizer(tolerance=1e-5))
    pyhf.set_backend("numpy", pyhf.optimizer)  # With JAX's gradient, MIGRAD fails this tolerance.
    theirs = hypotest(value, data, model, test_stat=statistic, return_expected=True)
    np.testing.assert_allclose(ours, theirs, rtol=1e-3)


def test_every_return_has_pyhfs_shape(use_optimizer):
    model, data = built(case("fixed-nuisance"))
    flags = dict.fromkeys(
        ["return_uncertainties", "return_correlations", "return_fitted_val", "return_result_obj"],
        True,
    )
    best, correlation, value, result = mle.fit(data, model, **flags, do_grad=False, maxiter=9)
    use_optimizer(pyhf.optimize.minuit_optimizer(tolerance=1e-4))
    theirs = mle.fit(data, model, **flags)
    np.testing.assert_allclose(best, theirs[0], rtol=1e-2, atol=1e-3)
    np.testing.assert_allclose(correlation, theirs[1], atol=1e-3)
    np.testing.assert_allclose(value, theirs[2])
    assert [np.shape(x) for x in (best, correlation, value)] == [np.shape(x) for x in theirs[:3]]
    assert best[2, 1] == pytest.approx(0.41761, abs=1e-5)
    assert (result.success, result.x is best, result.corr is correlation) == (True, True, True)
    interval = result.minuit.minos("mu").merrors["mu"]
    assert interval.upper == pytest.approx(theirs[3].minuit.minos("mu").merrors["mu"].upper, 1e-3)


def test_errors_that_hesse_gets_wrong():
    for name, error in (("high-stat", 0.05059), ("poi-deficit", 0.64602)):
        model, data = built(case(name))
        assert mle.fit(data, model, return_uncertainties=True)[-1, 1] == pytest.approx(
            error, abs=1e-5
        )


def test_flat_and_fixed_fits_return_their_minimum():
    model, data = built(case("degenerate-normfactors"))
    best, value = mle.fit(data, model, return_uncertainties=True, return_fitted_val=True)
    np.testing.assert_allclose(model.expected_actualdata(best[:, 0]), [100, 100])
    assert np.isnan(best[:, 1]).all()
    model, data = built(case("all-fixed"))
    best, value = mle.fit(data, model, return_uncertainties=True, return_fitted_val=True)
    np.testing.assert_array_equal(best, [[1, 0], [0, 0]])
    assert value == pytest.approx(mle.twice_nll([1, 0], data, model)[0])


def test_pyhfs_exceptions():
    data, model = simple()
    with pytest.raises(pyhf.exceptions.Unsupported, match="nonsense"):
        mle.fit(data, model, nonsense=1)
    with pytest.raises(pyhf.exceptions.InvalidPdfData):
        mle.fit(data[:2], model)
    model, data = built(case("staterror-zero-yield"), poi_name="mu")
    with pytest.raises(pyhf.exceptions.FailedMinimization, match="channel 'a', bin 1"):
        mle.fixed_poi_fit(0.0, data, model)


def test_what_cannot_be_compiled_goes_to_pyhf():
    model, data = custom_model()
    with pytest.warns(FallbackWarning, match="custom modifier"):
        best = mle.fit(data, model)[model.config.poi_index]
    assert best**2 == pytest.approx(pc.Likelihood(rich()).fit()["mu"], 1e-2)
    data, model = simple()
    start = model.config.suggested_init(), model.config.suggested_bounds()
    with pytest.warns(FallbackWarning, match="objective"):
        best = pc.Optimizer().minimize(
            lambda x, *_: np.sum((x - 2) ** 2, keepdims=True), data, model, *start
        )
    np.testing.assert_allclose(best, 2, atol=1e-4)
    model, data = built(case("negative-total-yield"), clip_bin_data=0.0)
    assert mle.fit(data, model)[0] < -0.5


class Penalised(pyhf.Model):
    def logpdf(self, pars, data):
        return super().logpdf(pars, data) - 10 * (pars[0] < 2) * (2 - pars[0]) ** 2


def test_a_model_with_its_own_logpdf_is_fitted_as_it_is(use_optimizer):
    data, plain = simple()
    models = [Penalised(plain.spec, poi_name="mu") for _ in range(2)]
    with pytest.warns(FallbackWarning, match="logpdf") as caught:
        fits = [mle.fit(data, model) for model in models * 2]
    hypotest(1.0, data, models[0])
    assert [warning.filename for warning in caught] == [__file__] * 2
    use_optimizer(pyhf.optimize.scipy_optimizer())
    expected = mle.fit(data, models[0])
    assert expected[0] > 1
    np.testing.assert_array_equal(fits, [expected] * 4)
    assert pc.from_pyhf(models[0], data=data).values[0] == pytest.approx(
        float(expected[0]), abs=1e-3
    )


@pytest.mark.parametrize(
    ("name", "fit"),
    [
        ("fixed-nuisance", mle.fit),
        ("fixed-nuisance", lambda *args, **options: mle.fixed_poi_fit(0.4, *args, **options)),
        ("poi-deficit", mle.fit),
        ("shared-normsys-histosys", mle.fit),
    ],
)
def test_the_minuit_of_a_result_is_like_pyhfs(use_optimizer, name, fit):
    model, data = built(case(name), poi_name="mu")
    result = fit(data, model, return_result_obj=True)[1]
    use_optimizer(pyhf.optimize.minuit_optimizer(tolerance=1e-4))
    ours, theirs = result.minuit, fit(data, model, return_result_obj=True)[1].minuit
    assert (result["minuit"] is ours, result.nfev > 0, ours.valid) == (True, True, True)
    assert (ours.parameters, ours.errordef) == (theirs.parameters, 1)
    assert (ours.fixed[:], ours.limits[:]) == (theirs.fixed[:], theirs.limits[:])
    assert ours.fval == pytest.approx(theirs.fval, abs=1e-3) == ours.fcn(ours.values)
    np.testing.assert_allclose(ours.values, theirs.values, atol=5e-3)
    if name != "poi-deficit":
        np.testing.assert_allclose(ours.covariance, theirs.covariance, rtol=5e-3, atol=1e-4)
    for name, interval in theirs.minos().merrors.items():
        assert ours.minos(name).merrors[name].upper == pytest.approx(interval.upper, 5e-3)


def test_the_minuit_of_a_fit_with_nothing_free():
    model, data = built(case("all-fixed"))
    result = mle.fit(data, model, return_result_obj=True)[1]
    assert (result.minuit.fixed[:], result.minuit.fval) == ([True, True], pytest.approx(result.fun))


def test_earlier_fits_are_reused():
    model, data = built(rich(), poi_name="mu")

    def calls(fit, *value):
        best, result = fit(*value, data, model, return_result_obj=True)
        if isinstance(best, np.ndarray):
            best[:] = 0  # The caller's copy.
        return result.nfev

    first = mle.fixed_poi_fit(2.0, data, model).copy()
    assert (calls(mle.fit), calls(mle.fixed_poi_fit, 1.5) > 0) == (0, True)
    assert calls(mle.fixed_poi_fit, 1.5) == 0
    np.testing.assert_array_equal(mle.fixed_poi_fit(2.0, data, model), first)


@pytest.mark.parametrize("name", ["two-branches", "poi-deficit", "interp-kink", "high-stat"])
def test_results_do_not_depend_on_the_order_of_calls(use_optimizer, name):
    (model, data), values = built(case(name), poi_name="mu"), [0.1, 0.7, 1.0, 1.2, 1.4, 3.0]

    def scan(order):
        use_optimizer(pickle.loads(pickle.dumps(pyhf.optimizer)))
        fits = {v: mle.fixed_poi_fit(v, data, model, return_fitted_val=True) for v in order}
        return [np.append(*fits[value]) for value in values]

    upwards = scan(values)
    np.testing.assert_array_equal(scan(values[::-1]), upwards)
    np.testing.assert_array_equal(scan(values[2:] + values[:2]), upwards)
    cold = [pc.Likelihood(case(name)).fit(fixed={"mu": value}).twice_nll for value in values]
    np.testing.assert_allclose(np.array(upwards)[:, -1], cold, atol=1e-7, rtol=0)


def test_old_fits_are_forgotten():
    data, model = simple()
    for count in range(40, 60):
        assert mle.fit([count, *data[1:]], model, return_result_obj=True)[1].nfev > 0
    assert mle.fit([40, *data[1:]], model, return_result_obj=True)[1].nfev > 0


@pytest.mark.slow
def test_the_cache_is_neither_stale_nor_possessive():
    data, model = simple()
    first = mle.fit(data, model)
    data[0] = 80
    assert mle.fit(data, model)[0] > first[0] + 0.5
    model.config.param_set("mu").suggested_bounds = [(0.9, 1.0)]
    assert mle.fit(data, model)[0] == 1.0
    model.main_model.clip_bin_data = 75.0
    best, value = mle.fit(data, model, return_fitted_val=True)
    assert value == pytest.approx(mle.twice_nll(best, data, model)[0])
    reference = weakref.ref(model)
    del model
    gc.collect()
    assert reference() is None
