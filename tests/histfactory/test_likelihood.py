"""The compiled likelihood against pyhf's own, and its derivatives against finite differences."""

import copy
import gzip
import json

import numpy as np
import pyhf
import pytest
from hypothesis import given
from hypothesis import strategies as st
from models import (
    built,
    case,
    differences,
    factor,
    histosys,
    normsys,
    per_bin,
    random_point,
    rich,
    sample,
    workspace,
    workspaces,
)

import profilecov as pc


def assert_same_as_pyhf(likelihood, model, data, rng):
    config = model.config
    assert list(likelihood.names) == config.par_names
    np.testing.assert_array_equal(likelihood.bounds, config.suggested_bounds())
    np.testing.assert_array_equal(likelihood.inits, config.suggested_init())
    np.testing.assert_array_equal(likelihood.fixed, config.suggested_fixed())
    np.testing.assert_allclose(likelihood.data, data, rtol=1e-14)
    for x in (likelihood.inits, *(random_point(likelihood, rng, 2.5) for _ in range(3))):
        assert likelihood.nll(x) == pytest.approx(-float(model.logpdf(x, data)[0]), rel=1e-9)


def assert_derivatives(likelihood, x):
    gradient, hessian = likelihood.gradient(x), likelihood.hessian(x)
    scale = max(np.abs(hessian).max(), np.abs(gradient).max())
    np.testing.assert_allclose(gradient, differences(likelihood.nll, x), 1e-6, 1e-8 * scale)
    np.testing.assert_allclose(hessian, differences(likelihood.gradient, x), 1e-6, 1e-8 * scale)
    np.testing.assert_array_equal(hessian, hessian.T)


@pytest.mark.slow
@given(workspaces())
def test_generated_workspaces_agree_with_pyhf(spec):
    rng, likelihood = np.random.default_rng(1), pc.Likelihood(spec)
    assert_same_as_pyhf(likelihood, *built(spec), rng)
    assert_derivatives(likelihood, random_point(likelihood, rng))


@pytest.mark.slow
@given(
    workspaces(),
    st.sampled_from(["code0", "code2", "code4p"]),
    st.sampled_from(["code1", "code4"]),
    st.sampled_from([None, 0.0, 7.0]),
    st.sampled_from([None, 520.0]),
)
def test_models_are_honoured_as_built(spec, histosys_code, normsys_code, per_sample, per_bin):
    codes = {"histosys": {"interpcode": histosys_code}, "normsys": {"interpcode": normsys_code}}
    model, data = built(
        spec, modifier_settings=codes, clip_sample_data=per_sample, clip_bin_data=per_bin
    )
    rng, likelihood = np.random.default_rng(2), pc.Likelihood(model, data=data)
    assert_same_as_pyhf(likelihood, model, data, rng)
    assert_derivatives(likelihood, random_point(likelihood, rng))


@pytest.mark.slow
@given(workspaces(), st.sampled_from([0.0, -0.4]))
def test_derivatives_hold_at_zero_and_negative_factors(spec, value):
    likelihood = pc.Likelihood(spec)
    x = random_point(likelihood, np.random.default_rng(3))
    x[[name[:3] in ("k", "K2", "own", "sha") for name in likelihood.names]] = value
    model, data = built(spec)
    assert likelihood.nll(x) == pytest.approx(-float(model.logpdf(x, data)[0]), rel=1e-9)
    assert_derivatives(likelihood, x)


def test_staterror_shared_between_channels_has_parameters_in_each(rng):
    def channel(*yields):
        errors = per_bin("mc", "staterror", np.sqrt(yields).tolist())
        return yields, [sample("b", yields, factor("mu"), errors)]

    spec = workspace({"b": channel(30, 40), "a": channel(10, 20, 50)})
    assert_same_as_pyhf(pc.Likelihood(spec), *built(spec), rng)


def test_measurement_settings_and_choice(rng):
    spec = rich()
    other = copy.deepcopy(spec["measurements"][0])
    other["name"] = "other"
    other["config"]["parameters"] += [
        {"name": "shape", "factors": [50, 60, 70], "inits": [1.1, 0.9, 1.0]},
        {"name": "mc_cr", "sigmas": [0.2, 0.3], "auxdata": [1.1, 0.8]},
        {"name": "mc_sr", "fixed": True},
        {"name": "absent", "fixed": True},
    ]
    spec["measurements"].append(other)
    model = pyhf.Workspace(spec).model(measurement_name="other")
    likelihood = pc.Likelihood(pyhf.Workspace(spec), measurement="other")
    assert_same_as_pyhf(likelihood, model, pyhf.Workspace(spec).data(model), rng)
    with pytest.raises(pc.InputError, match="Did you mean 'other'"):
        pc.Likelihood(spec, measurement="othr")


def test_patches_match_pyhf_and_leave_the_workspace_alone(rng, tmp_path):
    spec, before = rich(), rich()
    extra = sample("new", [3, 2, 1], normsys("more", 1.2, 0.9))
    patches = [
        [{"op": "add", "path": "/channels/0/samples/0", "value": extra}],
        [
            {"op": "replace", "path": "/parameters/0/sigmas", "value": [0.2]},
            {"op": "remove", "path": "/channels/1/samples/0/modifiers/1"},
            {"op": "replace", "path": "/channels/0/samples/0/data/0", "value": 9},
        ],
    ]
    (tmp_path / "patch.json").write_text(json.dumps(patches[0]))
    likelihood = pc.Likelihood(spec, patches=[tmp_path / "patch.json", patches[1]])
    assert spec == before
    assert extra["data"] == [3, 2, 1]
    model = pyhf.Workspace(spec).model(patches=copy.deepcopy(patches))
    assert_same_as_pyhf(likelihood, model, pyhf.Workspace(spec).data(model), rng)
    with pytest.raises(pc.InputError, match="cannot remove at '/channels/7'"):
        pc.Likelihood(spec, patches=[[{"op": "remove", "path": "/channels/7"}]])


@pytest.mark.parametrize(
    "encode",
    [
        gzip.compress,
        lambda b: b.decode().encode("utf-8-sig"),
        lambda b: b.decode().encode("utf-16"),
    ],
)
def test_files_as_people_save_them(tmp_path, encode):
    (tmp_path / "w").write_bytes(encode(json.dumps(rich()).encode()))
    assert pc.Likelihood(tmp_path / "w").fit().twice_nll == pc.Likelihood(rich()).fit().twice_nll


def test_numpy_arrays_in_a_workspace():
    spec = rich()
    spec["channels"][0]["samples"][0]["data"] = np.array([60, 30, 5])
    assert pc.Likelihood(spec).fit().twice_nll == pc.Likelihood(rich()).fit().twice_nll


def test_given_and_asimov_data():
    model, data = built(rich())
    asimov = pc.Likelihood(rich(), asimov=True)
    np.testing.assert_allclose(asimov.data, model.expected_data(model.config.suggested_init()))
    np.testing.assert_allclose(asimov.fit().values, asimov.inits, atol=1e-7)
    np.testing.assert_array_equal(pc.Likelihood(model, data=data[:5]).data, data)
    with pytest.raises(pc.InputError, match="wrong length"):
        pc.Likelihood(model, data=data[:6])
    with pytest.raises(pc.InputError, match="channel 'sr', bin 1 is NaN"):
        pc.Likelihood(model, data=[1, 2, 3, np.nan, 5])
    with pytest.raises(pc.InputError, match="holds no data"):
        pc.Likelihood(model)


def test_negative_rates_are_as_in_pyhf():
    spec = case("negative-total-yield")
    (model, data), likelihood = built(spec), pc.Likelihood(spec)
    assert likelihood.nll([-2, 0]) == pytest.approx(-model.logpdf([-2, 0], data)[0])
    assert np.isnan(likelihood.nll([-9, 0]))


def test_settings_changed_on_a_model_count():
    model, data = built(rich())
    model.config.param_set("k").suggested_fixed = True
    model.config.param_set("mu").suggested_bounds = [(2.0, 3.0)]
    fit = pc.Likelihood(model, data=data).fit()
    assert (fit["k"], fit["mu"], fit.fixed, fit.at_bound) == (1.0, 2.0, ("k",), ("mu",))


def test_a_model_that_no_longer_follows_its_spec_is_refused(mutable_tensors):
    model, data = built(rich())
    pc.Likelihood(model, data=data)
    model.main_model.nominal_rates[0, 0, 0, 0] *= 1.01
    with pytest.raises(pc.InputError, match="changed after it was built"):
        pc.Likelihood(model, data=data)
    with pytest.raises(pc.InputError, match="batched"):
        pc.Likelihood(built(rich(), batch_size=2)[0], data=data)


def with_modifiers(*modifiers, data=(10, 20), observed=(10, 20), settings=()):
    samples = [sample("sig", (1, 2), factor("mu")), sample("bkg", data, *modifiers)]
    return workspace({"SR": (observed, samples)}, settings)


def two_channels(first, second):
    return workspace(
        {"a": ([5], [sample("s", [5], first)]), "b": ([5, 5], [sample("t", [5, 5], second)])}
    )


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        (with_modifiers(data=(10, np.nan)), "'SR', sample 'bkg', data, bin 1 is NaN"),
        (with_modifiers(observed=(np.inf, 1)), "observation of channel 'SR', data, bin 0 is Inf"),
        (with_modifiers(histosys("j", (1, np.nan), (1, 2))), "modifier 'j', data, hi_data, bin 1"),
        (with_modifiers(data=(10,)), "'SR', sample 'sig' has length 2"),
        (with_modifiers(observed=(1, 2, 3)), "observation of channel 'SR' has length 3"),
        (with_modifiers(observed=(1, -2)), "channel 'SR', bin 1 is -2"),
        (with_modifiers(histosys("j", (1, 2), (1,))), "modifier 'j' has data of length 1"),
        (with_modifiers(per_bin("m", "staterror", (1,))), "modifier 'm' has data of length 1"),
        (with_modifiers(factor("x", "normfator")), "Did you mean 'normfactor'"),
        (with_modifiers({"name": "n", "type": "normsys", "data": {"hi": 1}}), "'n', data.*lo"),
        (with_modifiers(normsys("n", -1, 1)), "sample 'bkg', modifier 'n' has hi = -1"),
        (with_modifiers(normsys("mu", 2, 1)), "'mu' names both a normfactor and a normsys"),
        (with_modifiers(settings=[{"name": "mu", "inits": [1, 2]}]), "'mu': 'inits' has the wrong"),
        (with_modifiers(settings=[{"name": "mu", "sigmas": [1]}]), "takes no 'sigmas'"),
        (with_modifiers(settings=[{"name": "mu", "bounds": [[3, 1]]}]), "lower bound first"),
        (with_modifiers(settings=[{"name": "mu"}] * 2), "parameter 'mu' is listed twice"),
        (
            two_channels(*[factor("f", "shapefactor")] * 2),
            "'b', sample 't', modifier 'f' has 2 bins",
        ),
        (two_channels(*(per_bin("g", "shapesys", e) for e in ([1], [1, 1]))), "cannot be shared"),
        (two_channels(*(per_bin("g", "staterror", e) for e in ([1], [1, 1]))), "in only one"),
        ({"distributions": [], "metadata": {"hs3_version": "0.2"}}, "HS3"),
        ({"channels": rich()["channels"]}, "no observations"),
        (42, "no source for a likelihood"),
    ],
)
def test_bad_input_is_named(spec, message):
    with pytest.raises(pc.InputError, match=message):
        pc.Likelihood(spec)


def paths(node, path=()):
    yield path
    children = (
        node.items()
        if isinstance(node, dict)
        else enumerate(node)
        if isinstance(node, list)
        else ()
    )
    for key, child in children:
        yield from paths(child, (*path, key))


ODD = [
    None,
    True,
    0,
    -1,
    1e-320,
    1e200,
    1e308,
    10**400,
    np.nan,
    "",
    "mu",
    "lumi",
    [],
    [[]],
    [0],
    {},
]


@given(
    st.lists(st.tuples(st.sampled_from(list(paths(rich()))[1:]), st.sampled_from(ODD)), max_size=3)
)
def test_damaged_workspaces_raise_only_our_errors(damage):
    spec = rich()
    for (*parents, key), value in sorted(damage, key=lambda entry: -len(entry[0])):
        node = spec
        for parent in parents:
            node = node[parent]
        node[key] = copy.deepcopy(value)
    try:
        errors = pc.from_pyhf(spec).full.errors
    except pc.ProfileCovError as error:
        errors = np.array([len(str(error))])
    assert np.all(np.isfinite(errors) & (errors > 0))
