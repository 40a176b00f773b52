"""bounds, inits, fixed and mask, on every kind of source."""

import pickle

import numpy as np
import pyhf
import pytest
from iminuit import Minuit
from models import (
    built,
    custom_model,
    factor,
    patchset,
    per_bin,
    pyhf_minuit,
    random_point,
    rich,
    sample,
    workspace,
)

import profilecov as pc

OPTIONS = {
    "bounds": {"?u": (-1, 20), "k": (0.5, None)},
    "inits": {"nu": 15},
    "fixed": {"mc_sr": None, "jes": 0.5},
}


def sources():
    model, data = built(rich(), poi_name="mu")
    return [(rich(), {}), (pc.Likelihood(rich()), {}), (model, {"data": data})]


def test_options_equal_an_edited_workspace():
    edited = rich()
    edited["measurements"][0]["config"]["parameters"] += [
        {"name": "mu", "bounds": [[-1, 20]]},
        {"name": "nu", "bounds": [[-1, 20]], "inits": [15]},
        {"name": "k", "bounds": [[0.5, 1e9]]},
        {"name": "mc_sr", "fixed": True},
        {"name": "jes", "fixed": True, "inits": [0.5]},
    ]
    expected = pc.Likelihood(edited)
    for source, data in sources():
        likelihood = pc.Likelihood(source, **data, **OPTIONS)
        assert likelihood.bounds.clip(max=1e9).tolist() == expected.bounds.tolist()
        assert likelihood.inits.tolist() == expected.inits.tolist()
        joint = pc.from_pyhf(source, **data, **OPTIONS)
        assert joint.full.matrix == pytest.approx(pc.from_pyhf(edited).full.matrix, abs=1e-7)


def test_to_pyhf_has_the_options_and_the_source_keeps_its_own():
    for source, data in sources():
        likelihood = pc.Likelihood(source, **data, **OPTIONS)
        model = pickle.loads(pickle.dumps(likelihood)).to_pyhf()
        assert np.array_equal(model.config.suggested_bounds(), likelihood.bounds)
        twice_nll = pyhf_minuit(model, likelihood.data).fval
        assert likelihood.fit().twice_nll == pytest.approx(twice_nll, abs=1e-5)
        assert not pc.Likelihood(source, **data).fixed.any()


def test_settings_are_read_only():
    likelihood = pc.Likelihood(rich())
    for name in ("bounds", "inits", "fixed"):
        with pytest.raises(ValueError, match="read-only"):
            getattr(likelihood, name)[0] = 1
        with pytest.raises(AttributeError):
            setattr(likelihood, name, None)


def test_a_likelihood_shows_only_what_is_documented():
    assert {name for name in dir(pc.Likelihood(rich())) if name[0] != "_"} == {
        *("names", "inits", "bounds", "fixed", "data", "poi", "channels", "nll", "gradient"),
        *("hessian", "fit", "expected_data", "sample", "with_data", "minuit", "to_pyhf"),
    }


def test_later_patterns_win_and_false_frees():
    likelihood = pc.Likelihood(rich(), fixed={"*": True, "mu": False, "nu": 0})
    assert np.array(likelihood.names)[~likelihood.fixed].tolist() == ["mu"]
    fit = likelihood.fit()
    assert [fit.values[fit.names.index(name)] for name in ("jes", "nu", "k")] == [0, 0, 1]


def test_asimov_data_are_made_at_the_new_start():
    for source, _ in sources():
        joint = pc.from_pyhf(source, ["mu", "nu"], asimov=True, inits={"mu": 2}, fixed={"k": 1.2})
        assert joint.values == pytest.approx([2, 1])


@pytest.mark.slow
def test_a_model_that_is_not_compiled_takes_settings():
    model, data = custom_model()
    joint = pc.from_pyhf(model, data=data, fixed={"k": 1.1}, bounds={"nu": (0, 3)})
    minuit = pyhf_minuit(model, data, {"k": 1.1})
    assert joint.values[0] == pytest.approx(minuit.values["mu"], abs=1e-3)
    assert pc.from_pyhf(model, asimov=True, inits={"mu": 2}).values == pytest.approx([2], abs=1e-4)
    with pytest.raises(pc.InputError, match=r"'mask' cannot be applied.*custom modifier"):
        pc.from_pyhf(model, data=data, mask="cr")
    joint = pc.from_minuit(Minuit(lambda a, b: (a - b) ** 2, a=1, b=1), "a", fixed={"b": 3})
    assert joint.fit.values == pytest.approx([3, 3], abs=1e-4)


@pytest.mark.parametrize("channel", ["sr", "cr"])
def test_a_mask_is_pyhfs_prune(channel, rng):
    pruned = pyhf.Workspace(rich()).prune(channels=[channel])
    model, data = built(pruned)
    for source, given in sources():
        likelihood = pc.Likelihood(source, **given, mask=[f"{channel[0]}*"], fixed={"xs": 0})
        order = [likelihood.names.index(name) for name in model.config.par_names]
        x = random_point(likelihood, rng)
        assert len(order) == len(x)
        assert likelihood.nll(x) == pytest.approx(-model.logpdf(x[order], data)[0])
    likelihood = pc.Likelihood(pc.Likelihood(rich()), mask=channel)
    x = random_point(likelihood, rng)
    assert likelihood.nll(x) == pytest.approx(-likelihood.to_pyhf().logpdf(x, likelihood.data)[0])


def test_a_mask_keeps_the_data_that_a_likelihood_has_now(rng):
    whole = pc.Likelihood(rich())
    toy = whole.sample(whole.inits, rng)
    constrained = [name for name in whole.names if name not in ("k", "mu", "nu")]
    auxdata = dict(zip(constrained, toy[5:], strict=True))
    expected = [*toy[:2], *(auxdata[name] for name in ("xs", "mc_cr[0]", "mc_cr[1]"))]
    assert pc.Likelihood(whole.with_data(toy), mask="sr").data.tolist() == expected
    assert pc.Likelihood(rich(), data=toy, mask="sr").data.tolist() == expected


def test_a_mask_that_pyhf_cannot_follow():
    def channel(count):
        return [count], [sample("b", [100], factor("mu"), per_bin("mc", "staterror", [count / 10]))]

    likelihood = pc.Likelihood(workspace({"a": channel(90), "b": channel(120)}), mask="a")
    assert likelihood.names == ("mu", "mc[1]")
    assert pc.from_pyhf(likelihood).profiled.errors == pytest.approx([(0.012 + 0.144**2) ** 0.5])
    with pytest.raises(pc.InputError, match="share a staterror"):
        likelihood.to_pyhf()


def test_editing_a_dict_does_not_reach_a_likelihood_made_from_it():
    document = rich()
    likelihood = pc.Likelihood(document)
    document["channels"][0]["samples"][0]["data"][0] = 1
    for options in ({"mask": "cr"}, {"define": {"mu": "1 + c"}}):
        found, expected = (pc.Likelihood(each, **options).fit() for each in (likelihood, rich()))
        assert found.twice_nll == expected.twice_nll
    with pytest.raises(pc.InputError, match="edited after"):
        likelihood.to_pyhf()


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"bounds": {"muu": (0, 1)}}, "bounds: No parameter matches 'muu'. Did you mean 'mu'"),
        ({"bounds": {"mu": (2, 1)}}, "'mu' needs .low, high."),
        ({"bounds": {"mu": 2}}, "'mu' needs .low, high."),
        ({"bounds": {"mu": (float("nan"), 1)}}, "'mu' needs .low, high."),
        ({"inits": {"mu": 11}}, r"outside its bounds \[0, 10\]"),
        ({"inits": {"mu": "one"}}, "one finite number"),
        ({"fixed": {"mu": float("inf")}}, "one finite number"),
        ({"fixed": ["mu"]}, "fixed must map"),
        ({"fixed": 1, "define": {"mu": "c"}}, "fixed must map"),
        ({"mask": "SR"}, "mask: No channel matches 'SR'. Did you mean 'sr'"),
        ({"mask": 1}, "mask"),
        ({"mask": "*"}, "every channel"),
    ],
)
def test_bad_options(options, words):
    with pytest.raises(pc.InputError, match=words):
        pc.Likelihood(rich(), **options)


def test_every_patch_takes_the_options():
    background, signals = patchset()
    edit = [{"op": "replace", "path": "/channels/0/samples/1/data/0", "value": 7}]
    for options in (
        {"bounds": {"mu": (-2, 2)}, "fixed": {"n": 0.3}},
        {"patches": [edit], "asimov": True},
    ):
        table = pc.fit_many(background, patchset=signals, **options)
        assert "length" in table.problems["broken"]
        for name in ("light", "heavy"):
            alone = pc.Likelihood(background, patchset=signals, patch_name=name, **options).fit()
            row = table.rows[table.labels.index(name)]
            assert (row.values["mu"], row.twice_nll) == pytest.approx(
                (alone["mu"], alone.twice_nll)
            )


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda spec: spec["observations"][0].update(name="other"), "Channel '{}' has no obs"),
        (lambda spec: spec["channels"].append(spec["channels"][0]), "Channel '{}' is listed twice"),
        (lambda spec: spec["channels"][0]["samples"][0]["data"].append(1), "Channel '{}', sample"),
    ],
)
def test_a_message_starts_with_the_channel(damage, message):
    spec = rich()
    spec["observations"].sort(key=lambda each: each["name"] != spec["channels"][0]["name"])
    damage(spec)
    with pytest.raises(pc.InputError, match="^" + message.format(spec["channels"][0]["name"])):
        pc.Likelihood(spec)
