"""`profilecov.cabinetry` against cabinetry itself."""

import inspect
import logging
import pickle
import subprocess
import sys

import numpy as np
import pyhf
import pytest
from iminuit import Minuit
from models import built, factor, histosys, normsys, per_bin, sample, workspace
from numpy.testing import assert_allclose
from scipy.stats import chi2

import profilecov as pc
from profilecov import cabinetry as ours

cabinetry = pytest.importorskip("cabinetry")
theirs = cabinetry.fit
TIGHT = {"tolerance": 1e-4}
# Bounds shrink Minuit's errors: a unit Gaussian between the usual ±5 gets 0.9933.
WIDE = {name: {"bounds": [[-50, 50]]} for name in ("mu", "jes", "eff")}


def small(observed=(68, 61, 38), changes=(), extra=(), **options):
    signal = sample("s", [20, 9, 1], factor("mu"), normsys("eff", 1.1, 0.92))
    shape = histosys("jes", [54, 51, 38], [47, 49, 42])
    background = sample("b", [50, 50, 40], factor("k"), shape)
    control = sample("b", [200], factor("k"), per_bin("mc", "shapesys", [12]))
    channels = {"sr": (observed, [signal, background, *extra]), "cr": ([190], [control])}
    settings = [{"name": name, **entry} for name, entry in (WIDE | dict(changes)).items()]
    model, data = built(workspace(channels, settings), poi_name="mu", **options)
    return model, data.tolist()


def constrained():
    model, data = small()
    covariance = pc.Covariance([[0.5, 0.03], [0.03, 0.01]], [0.3, 1.05], ["jes", "k"])
    model = pc.constrain(model, covariance)
    return model, data[:4] + model.config.auxdata


def squared(kind):
    builder, applier = pyhf.modifiers.histfactory_set[kind]

    class Squared(applier):
        def apply(self, pars):
            return super().apply(pars) ** 2

    return {**pyhf.modifiers.histfactory_set, kind: (builder, Squared)}


def custom():
    return small(modifier_set=squared("normsys"))


def with_fixed():
    return small(changes={"eff": {"fixed": True}})


def at_bound():
    return small((38, 47, 41), {"mu": {"bounds": [[0, 10]]}})


def by_name(model, suggested, **changes):
    return [changes.get(*pair) for pair in zip(model.config.par_names, suggested, strict=True)]


def assert_alike(found, expected, atol):
    assert type(found) is type(expected)
    for field, one, other in zip(found._fields, found, expected, strict=True):
        if field in ("labels", "name"):
            assert one == other
            continue
        if field == "minuit_obj":
            assert isinstance(one, Minuit)
            assert (one.parameters, one.fixed) == (other.parameters, other.fixed)
            one, other = [*one.values, one.fval], [*other.values, other.fval]
        if isinstance(other, dict):
            assert list(one) == list(other)
            one, other = list(one.values()), list(other.values())
        assert np.shape(one) == np.shape(other), field
        assert_allclose(one, other, atol=atol, rtol=0, err_msg=field)


MODELS = pytest.mark.parametrize("make", [small, constrained, custom, with_fixed])


@pytest.mark.parametrize("name", ours.__all__)
def test_the_arguments_are_cabinetrys(name):
    def arguments(module):
        found = inspect.signature(getattr(module, name)).parameters.values()
        return [(each.name, each.kind, each.default) for each in found]

    # cabinetry 0.6 lacks minos_cl.
    known = {argument for argument, *_ in arguments(theirs)}
    assert [a for a in arguments(ours) if a[0] in known or a[0] != "minos_cl"] == arguments(theirs)


@pytest.mark.parametrize("level", [0.9545, 2])
def test_minos_at_another_level(level):
    model, data = small()
    found = ours.fit(model, data, minos="jes", minos_cl=level).minos_uncertainty["jes"]
    error = pc.Likelihood(model, data=data).minuit().minos("jes", cl=level).merrors["jes"]
    assert found == pytest.approx((error.lower, error.upper), abs=2e-3)


def test_the_other_names_are_cabinetrys_own():
    assert (ours.FitResults, ours.print_results) == (theirs.FitResults, theirs.print_results)
    assert not hasattr(ours, "fits")


@pytest.mark.slow
@MODELS
def test_fit(make):
    options = {"minos": ["mu", "jes"], "goodness_of_fit": True, "strategy": 2, **TIGHT}
    assert_alike(ours.fit(*make(), **options), theirs.fit(*make(), **options), 1e-3)


def test_fit_with_other_settings_and_auxiliary_data():
    model, data = small()
    config, data = model.config, data[:4] + [1.02 * datum + 0.2 for datum in data[4:]]
    options = {
        "init_pars": by_name(model, config.suggested_init(), jes=0.4),
        "fix_pars": by_name(model, config.suggested_fixed(), jes=True),
        "par_bounds": by_name(model, config.suggested_bounds(), k=(0.1, 30)),
        "goodness_of_fit": True,
        "minos": "k",
    }
    found = ours.fit(model, data, **options)
    assert_alike(found, theirs.fit(model, data, **options, **TIGHT), 1e-3)
    arrays = {key: np.array(it) if isinstance(it, list) else it for key, it in options.items()}
    assert_alike(ours.fit(model, np.array(data), **arrays), found, 0)


def test_fit_on_a_bound(use_optimizer):
    model, data = at_bound()
    found = ours.fit(model, data, minos="mu")
    expected = theirs.fit(model, data, minos="mu", **TIGHT)
    others = np.arange(model.config.npars) != model.config.poi_index
    assert found.bestfit[~others] == 0
    assert_allclose(found.bestfit, expected.bestfit, atol=1e-3)
    assert_allclose(found.uncertainty[others], expected.uncertainty[others], rtol=2e-3)
    assert_allclose(found.minos_uncertainty["mu"], expected.minos_uncertainty["mu"], atol=1e-3)
    use_optimizer()
    fitted = pyhf.infer.mle.fit(data, model, return_uncertainties=True)
    assert_allclose(found.uncertainty, fitted[:, 1], rtol=1e-6)


def test_minos_skips_what_is_fixed_or_unknown(caplog):
    found = ours.fit(*with_fixed(), minos=["eff", "mU", "k"])
    assert list(found.minos_uncertainty) == ["k"]
    assert "'eff', which is fixed" in caplog.text
    assert "Did you mean 'mu'" in caplog.text


def test_fixing_a_normalisation_adds_a_degree_of_freedom():
    model, data = small()
    fixed = by_name(model, model.config.suggested_fixed(), mu=True)
    expected = theirs.fit(*small(changes={"mu": {"fixed": True}}), goodness_of_fit=True)
    found = ours.fit(model, data, fix_pars=fixed, goodness_of_fit=True)
    assert found.goodness_of_fit == pytest.approx(expected.goodness_of_fit, abs=1e-4)


def test_goodness_of_fit_with_a_surrogate():
    def counting(observed):
        channels = {"c": (observed, [sample("s", [10] * len(observed), factor("mu"))])}
        return workspace(channels)

    model, data = built(counting([14, 9]), poi_name="mu")
    model = pc.constrain(model, pc.surrogate(counting([6]), "mu"))
    found = ours.fit(model, [*data, *model.config.auxdata], goodness_of_fit=True)
    counts = np.array([14, 9, 6])
    deviance = 2 * counts @ np.log(counts / counts.mean())
    assert found.goodness_of_fit == pytest.approx(chi2.sf(deviance, 2), abs=2e-3)


def test_no_goodness_of_fit_without_freedom():
    model, data = built(workspace({"c": ([6], [sample("s", [10], factor("mu"))])}))
    assert np.isnan(ours.fit(model, data, goodness_of_fit=True).goodness_of_fit)


@pytest.mark.slow
@MODELS
def test_ranking(make):
    assert_alike(ours.ranking(*make()), theirs.ranking(*make(), **TIGHT), 1e-3)


def test_ranking_from_given_results():
    model, data = small()
    fixed = by_name(model, model.config.suggested_fixed(), jes=True)
    results = ours.fit(model, data, fix_pars=fixed)
    results = results._replace(bestfit=results.bestfit + 0.01, uncertainty=results.uncertainty / 2)
    options = {"fit_results": results, "poi_name": "k", "fix_pars": fixed, **TIGHT}
    assert_alike(ours.ranking(model, data, **options), theirs.ranking(model, data, **options), 1e-4)


def test_ranking_stops_at_a_bound_as_impacts_does(caplog):
    model, data = small(changes={"jes": {"bounds": [[-5, 0.6]]}})
    found, expected = ours.ranking(model, data), pc.impacts(model, data=data)
    assert (tuple(found.labels), expected.stopped) == (expected.names, ("jes",))
    moves = expected.prefit_up, expected.prefit_down, expected.up, expected.down
    assert_allclose(found[3:], np.nan_to_num(moves)[..., 0], atol=1e-5)
    assert "stops at a bound for 'jes'" in caplog.text


@pytest.mark.slow
@MODELS
def test_scan(make):
    found = ours.scan(*make(), "mu", n_steps=3)
    assert_alike(found, theirs.scan(*make(), "mu", n_steps=3, **TIGHT), 3e-3)


@pytest.mark.parametrize("name", ["eff", "mc[0]"])
def test_scan_over_a_range(name):
    options = {"par_range": (0.9, 1.2), "n_steps": 3, **TIGHT}
    found = ours.scan(*with_fixed(), name, **options)
    assert_alike(found, theirs.scan(*with_fixed(), name, **options), 1e-4)


def test_the_default_scan_stays_within_the_bounds():
    found = ours.scan(*at_bound(), "mu", n_steps=3)
    assert found.parameter_values.tolist() == [0, found.uncertainty, 2 * found.uncertainty]
    expected = theirs.scan(*at_bound(), "mu", par_range=(0, 2 * found.uncertainty), n_steps=3)
    assert_allclose(found.delta_nlls, expected.delta_nlls, atol=1e-3)


@pytest.mark.slow
def test_limit_of_a_constrained_model_with_a_deficit():
    samples = [sample("s", [20], factor("mu")), sample("b", [50], factor("k"))]
    settings = [{"name": "mu", "bounds": [[-2, 10]]}]
    model = built(workspace({"c": ([44], samples)}, settings), poi_name="mu")[0]
    model = pc.constrain(model, pc.Covariance([[0.01]], [1.05], ["k"]))
    data = [44, *model.config.auxdata]
    options = {"bracket": (0.3, 0.8), "confidence_level": 0.9, "poi_tolerance": 1e-3, **TIGHT}
    found, expected = ours.limit(model, data, **options), theirs.limit(model, data, **options)
    assert type(found) is type(expected)
    assert_allclose(np.hstack(found[:2]), np.hstack(expected[:2]), atol=1e-3)
    assert found.confidence_level == 0.9
    assert (np.diff(found.poi_values) > 0).all()
    assert found.poi_values[-1] > max(np.hstack(found[:2]))
    curves = np.column_stack([found.observed_CLs, found.expected_CLs])
    known = np.column_stack([expected.observed_CLs, expected.expected_CLs])
    within = expected.poi_values < found.poi_values[-1]
    for curve, points in zip(curves.T, known[within].T, strict=True):
        between = np.interp(expected.poi_values[within], found.poi_values, curve)
        assert_allclose(between, points, atol=0.01)


@pytest.mark.slow
@pytest.mark.parametrize("make", [small, constrained, with_fixed, at_bound])
def test_significance(make):
    assert_alike(ours.significance(*make()), theirs.significance(*make(), **TIGHT), 1e-3)


def test_significance_of_another_parameter_with_other_settings():
    model, data = small(extra=[sample("t", [1, 3, 9], factor("nu"))], observed=(68, 61, 52))
    options = {"poi_name": "nu", "fix_pars": by_name(model, model.config.suggested_fixed(), k=True)}
    found = ours.significance(model, data, **options)
    assert_alike(found, theirs.significance(model, data, **options, **TIGHT), 1e-3)


def test_the_significance_of_a_custom_model_is_cabinetrys():
    model, data = custom()
    assert_alike(ours.significance(model, data), theirs.significance(model, data, **TIGHT), 1e-3)


def test_the_limit_of_a_custom_model_is_that_of_its_plain_twin():
    samples = [sample("s", [20], factor("mu")), sample("b", [50], normsys("xs", 1.05, 0.95))]
    spec = workspace({"c": ([58], samples)})
    model, data = built(spec, poi_name="mu", modifier_set=squared("normfactor"))
    found = ours.limit(model, data, confidence_level=0.9)
    plain = ours.limit(*built(spec, poi_name="mu"), confidence_level=0.9)
    assert_allclose(np.hstack(found[:2]), np.hstack(plain[:2]) ** 0.5, atol=1e-4)


def test_an_unused_parameter_counts_as_fixed(caplog):
    model, data = small(extra=[sample("none", [0, 0, 0], factor("idle"))])
    found, index = ours.fit(model, data), model.config.par_names.index("idle")
    assert found.uncertainty[index] == 0
    assert not found.corr_mat[index].any()
    assert_allclose(np.delete(found.uncertainty, index), ours.fit(*small()).uncertainty, rtol=1e-5)
    assert "Nothing depends on 'idle'" in caplog.text


def test_a_flat_direction_gives_no_errors(caplog):
    model, data = built(
        workspace({"c": ([6, 9], [sample("s", [5, 9], factor("mu"), factor("k"))])})
    )
    assert np.isnan(ours.fit(model, data).uncertainty).all()
    assert "flat along" in caplog.text
    with pytest.raises(pc.FitError, match="Give par_range"):
        ours.scan(model, data, "mu")
    with pytest.raises(pyhf.exceptions.FailedMinimization, match=r"'k' no error.*flat") as caught:
        ours.ranking(model, data, poi_name="mu")
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("fit", {"init_pars": [1.0]}, "init_pars has 1 entries"),
        ("scan", {"par_name": "m*"}, r"no parameter 'm\*'"),
        ("scan", {"par_name": "mu", "n_steps": 0}, "n_steps"),
        ("scan", {"par_name": "mu", "par_range": (1, 2, 3)}, "par_range"),
        ("ranking", {"poi_name": "Mu"}, "Did you mean 'mu'"),
        ("ranking", {"fit_results": theirs.FitResults([1], [1], ["a"], [[1]], 0)}, "other param"),
        ("limit", {"confidence_level": 95}, "as 0.95 does"),
        ("significance", {"fix_pars": [True] * 5}, "Free it with fix_pars"),
    ],
)
def test_bad_arguments(name, options, message):
    with pytest.raises(ValueError, match=message):
        getattr(ours, name)(*small(), **options)


@pytest.mark.slow
def test_the_results_feed_cabinetrys_plots_and_log(caplog):
    (model, data), backend, show = at_bound(), pyhf.get_backend(), cabinetry.visualize
    with caplog.at_level(logging.INFO, "cabinetry"):
        results, limits = ours.fit(model, data, minos="mu"), ours.limit(model, data)
    assert "MINOS: mu = 0.0000" in caplog.text
    assert f"at 95% CL: {limits.observed_limit:.4f}" in caplog.text
    prediction = cabinetry.model_utils.prediction(model, fit_results=results)
    quiet = {"save_figure": False, "close_figure": True}
    figures = [
        show.pulls(results, **quiet),
        show.correlation_matrix(results, **quiet),
        show.ranking(ours.ranking(model, data, fit_results=results, poi_name="k"), **quiet),
        show.scan(ours.scan(model, data, "mu"), **quiet),
        show.limit(limits, **quiet),
        show.data_mc(prediction, data, channels="sr", **quiet)[0]["figure"],
    ]
    assert all(figure.axes[0].has_data() for figure in figures)
    assert pyhf.get_backend() == backend


@pytest.mark.parametrize("name", ours.__all__)
def test_a_missing_cabinetry_is_named(monkeypatch, name):
    monkeypatch.setitem(sys.modules, "cabinetry.fit", None)
    with pytest.raises(ImportError, match="its 'cabinetry' extra"):
        getattr(ours, name)(*small(), *["mu"] * (name == "scan"))


@pytest.mark.slow
def test_importing_imports_no_extra():
    code = "import sys, profilecov.cabinetry; print({'cabinetry', 'matplotlib'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], timeout=120).strip() == b"set()"
