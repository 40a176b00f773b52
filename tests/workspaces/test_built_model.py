"""A built model is compiled only if that gives its own logpdf, and never goes stale."""

import functools

import numpy as np
import pyhf
import pytest
from models import built, case, rich

import profilecov as pc
from profilecov import UnsupportedModelError
from profilecov.workspaces import pyhf_internals
from profilecov.workspaces.built_model import compile_built


def rebuilt(kind):
    model, data = built(rich())
    return kind(model.spec, poi_name="mu", validate=False), data


@pytest.mark.parametrize("method", ["logpdf", "make_pdf", "expected_data", "__getattribute__"])
def test_a_subclass_that_overrides_the_likelihood(method):
    def passing_on(self, *arguments):
        return getattr(pyhf.Model, method)(self, *arguments)

    model, data = rebuilt(type("Mine", (type("Base", (pyhf.Model,), {method: passing_on}),), {}))
    with pytest.raises(UnsupportedModelError, match=f"Base overrides '{method}'"):
        pc.Likelihood(model, data=data)


def test_from_pyhf_follows_a_penalty():
    class Penalised(pyhf.Model):
        def logpdf(self, pars, data):
            return (
                super().logpdf(pars, data) - 0.5 * ((pars[self.config.poi_index] - 2) / 1e-2) ** 2
            )

    model, data = rebuilt(Penalised)
    assert pc.from_pyhf(model, data=data).values == pytest.approx([2], abs=2e-3)


def test_a_subclass_that_only_adds_is_compiled():
    class Labelled(pyhf.Model):
        def __repr__(self):
            return self.describe()

        def describe(self):
            return "mine"

    model, data = rebuilt(Labelled)
    assert pc.from_pyhf(model, data=data).fit.hessian == pc.from_pyhf(rich()).fit.hessian


PARTS = {
    "logpdf": lambda model: model,
    "expected_data": lambda model: model.main_model,
    "make_pdf": lambda model: model.constraint_model.constraints_gaussian,
    "apply": lambda model: model.main_model.modifiers_appliers["normfactor"],
    "__call__": lambda model: model.main_model.modifiers_appliers["normsys"].interpolator,
}


@pytest.mark.parametrize("owner", [lambda part: part, type], ids=["instance", "class"])
@pytest.mark.parametrize("method", PARTS)
def test_a_replaced_method(method, owner, monkeypatch):
    model, _ = built(rich())
    pc.Likelihood(model, asimov=True)
    target = owner(PARTS[method](model))
    original = getattr(target, method)
    monkeypatch.setattr(target, method, functools.wraps(original)(lambda *a: original(*a)))
    with pytest.raises(UnsupportedModelError, match=f"'{method}' of .* has been replaced"):
        pc.Likelihood(model, asimov=True)


def test_a_part_of_another_class():
    model, _ = built(rich())
    applier = model.main_model.modifiers_appliers["histosys"]
    applier.interpolator.__class__ = type("code4p", (type(applier.interpolator),), {})
    with pytest.raises(UnsupportedModelError, match="part of its own"):
        pc.Likelihood(model, asimov=True)


def arrays(part, seen):
    """Every array that a model holds, by a walk that knows nothing of pyhf."""
    if isinstance(part, np.ndarray):
        yield part
    elif id(part) not in seen:
        seen.add(id(part))
        children = vars(part) if hasattr(part, "__dict__") else part
        children = children.values() if isinstance(children, dict) else children
        if not isinstance(part, str | int | float | slice | None):
            for child in children:
                yield from arrays(child, seen)


@pytest.mark.slow
@pytest.mark.parametrize("codes", [("code4p", "code4"), ("code0", "code1"), ("code2", "code4")])
def test_no_edit_to_any_array_goes_unnoticed(codes, rng, mutable_tensors):
    settings = {"histosys": {"interpcode": codes[0]}, "normsys": {"interpcode": codes[1]}}
    model, data = built(rich(), modifier_settings=settings)
    is_alpha = np.array(model.config.suggested_bounds())[:, 0] < 0
    points = [
        np.where(is_alpha, a, rng.uniform(0.8, 1.2, len(is_alpha))) for a in (-2, -0.5, 0.5, 2)
    ]
    appliers = model.main_model.modifiers_appliers
    edited = model if codes[0] == "code4p" else [appliers[kind].interpolator for kind in settings]
    refused = 0
    for array in {id(a): a for a in arrays(edited, set()) if a.flags.writeable}.values():
        pc.Likelihood(model, asimov=True)
        original = array.copy()
        array[...] = original * 1.001 if array.dtype == float else np.roll(original, 1)
        try:
            likelihood = pc.Likelihood(model, data=data)
        except UnsupportedModelError:
            refused += 1
        else:
            expected = [-float(model.logpdf(x, data)[0]) for x in points]
            assert list(map(likelihood.nll, points)) == pytest.approx(expected, rel=1e-12)
        array[...] = original
    assert refused >= (15 if edited is model else 4)


def test_one_number_of_a_large_array_changes_its_checksum(rng):
    array = rng.uniform(size=5000)
    sums = {pyhf_internals._checksum(array)}
    for first, second in ((0, 1), (3, 4000), (4998, 4999)):
        array[[first, second]] = array[[second, first]]
        sums.add(pyhf_internals._checksum(array))
    assert len(sums) == 4


def test_edits_that_can_be_followed_are(mutable_tensors):
    model, data = built(rich())
    first = compile_built(model)
    model.logpdf(model.config.suggested_init(), data)
    assert compile_built(model) is first
    model.main_model.clip_bin_data = 600.0
    model.constraint_model.constraints_gaussian.sigmas[0] = 0.5
    x = np.full(model.config.npars, 0.9)
    assert pc.Likelihood(model, data=data).nll(x) == pytest.approx(-float(model.logpdf(x, data)[0]))
    model.main_model._factor_mods.remove("normsys")
    with pytest.raises(UnsupportedModelError, match="changed after it was built"):
        pc.Likelihood(model, asimov=True)


@pytest.mark.parametrize("other_version", [False, True])
def test_code2_is_that_of_the_installed_pyhf(other_version, monkeypatch):
    if other_version:
        sign = 1 if pyhf_internals._installed_code2() == "code2" else -1
        installed = pyhf.interpolators.code2.__call__

        def other(self, alphas):
            below = sign * (alphas < -1)
            return installed(self, alphas) + np.einsum("sa,shb->shab", below, self.b_minus_2a)

        monkeypatch.setattr(pyhf.interpolators.code2, "__call__", other)
    settings = {"histosys": {"interpcode": "code2"}}
    model, data = built(case("code2-below-minus-one"), modifier_settings=settings)
    likelihood = pc.Likelihood(model, data=data)
    for alpha in (-2, -1, -0.5, 0.5, 1, 2):
        x = np.where(likelihood.bounds[:, 0] < 0, alpha, 1.0)
        assert likelihood.nll(x) == pytest.approx(-float(model.logpdf(x, data)[0]), rel=1e-12)


def test_pyhfs_internals_are_as_we_read_them():
    """If this fails, pyhf has changed what workspaces/pyhf_internals.py relies on."""
    settings = {"histosys": {"interpcode": "code0"}, "normsys": {"interpcode": "code1"}}
    model, _ = built(rich(), modifier_settings=settings, clip_sample_data=0.5, clip_bin_data=2.0)
    assert pyhf_internals.build_of(model) == ("code0", "code1", 0.5, 2.0)
    widths, factors = pyhf_internals.constraint_scales(model)
    assert widths[:2].tolist() == [1, 0.03]
    assert factors.tolist() == [625, 625, 324]
    assert model.main_model._delta_mods == ["histosys"]
    assert pyhf_internals.with_own_config(model).config is not model.config
