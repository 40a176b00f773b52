"""The spellings of HS3 after ROOT 6.40, and an analysis's own domain and start."""

import numpy as np
import pytest
from models import case

import profilecov as pc


@pytest.mark.parametrize(
    "name",
    ["baseline", "normal-dist", "constraint-by-name", "default-interpolation", "analysis-init"],
)
def test_spellings_of_one_model(name):
    joint = pc.from_pyhf(case(f"hs3-{name}"))
    assert (*joint.values, *joint.errors) == pytest.approx((0.9855, 0.6032), abs=1e-4)


@pytest.mark.parametrize("key", ["domain", "domains"])
def test_an_analysis_has_its_own_domain(key):
    document = case("hs3-analysis-domain")
    name = document["analyses"][0].pop("domain")
    document["analyses"][0][key] = name if key == "domain" else [name]
    joint = pc.from_pyhf(document)
    assert (*joint.values, *joint.errors) == pytest.approx((10, 1.10), abs=5e-3)
    document["domains"][0]["axes"][0]["max"] = None
    assert pc.Likelihood(document).bounds[-1].tolist() == [0, np.inf]


def test_a_listed_domain_that_the_file_lacks_changes_nothing():
    document = case("hs3-baseline")
    document["analyses"][0]["domains"] = ["nuisance_parameters"]
    assert_same(document, case("hs3-baseline"))


def with_modifier(modifier, *distributions, **channel):
    document = case("hs3-baseline")
    document["distributions"][0]["samples"][1]["modifiers"].append(modifier)
    document["distributions"][0] |= channel
    document["distributions"] += distributions
    return document


def assert_same(one, other):
    one, other = pc.Likelihood(one), pc.Likelihood(other)
    assert one.names == other.names
    for x in np.random.default_rng(0).uniform(0.5, 1.5, (3, len(one.names))):
        assert one.nll(x) == pytest.approx(other.nll(x), rel=1e-12)


SHAPESYS = {"name": "s", "type": "shapesys", "parameters": ["g0", "g1"]}


@pytest.mark.parametrize(
    "more", [{}, {"data": {"vals": [0.1, 0.5]}}, {"type": "shapefactor"}, {"type": "staterror"}]
)
def test_a_list_of_constraints(more):
    terms = [
        {"name": "c0", "type": "poisson_continuous_dist", "x": 1 / 0.3**2, "mean": "m"},
        {"name": "c1", "type": "normal_dist", "x": "g1", "mean": 1, "sigma": 0.2},
    ]
    listed = with_modifier(SHAPESYS | {"constraints": ["c0", "c1"]} | more, *terms)
    listed["functions"] = [{"name": "m", "type": "product", "factors": ["g0", 1 / 0.3**2]}]
    poisson = SHAPESYS | {"constraint": "Poisson", "data": {"vals": [0.3, 0]}}
    expected = with_modifier(poisson, terms[1])
    expected["likelihoods"][0]["aux_distributions"] = ["c1"]
    assert_same(listed, expected)
    assert pc.from_pyhf(listed).priors.per_bin_names == {"g0", "g1"}


def test_null_is_no_constraint():
    normsys = {"name": "n", "type": "normsys", "data": {"hi": 1.1, "lo": 0.9}, "parameters": ["p"]}
    assert len(pc.Likelihood(with_modifier(normsys | {"constraints": [None]})).data) == 3
    document = with_modifier(normsys)
    assert len(pc.Likelihood(document).data) == 4
    document["metadata"]["hs3_version"] = "0.3"
    with pytest.raises(pc.InputError, match="'n' has no constraint"):
        pc.Likelihood(document)


@pytest.mark.parametrize(
    ("scheme", "code"),
    [(("add", "poly1", None), 0), (("mult", "exp", None), 1), (("add", "poly2", "poly1"), 2)],
)
def test_interpolation_by_name(scheme, code):
    normsys = {"name": "n", "type": "normsys", "data": {"hi": 1.3, "lo": 0.9}}
    named = dict(zip(("type", "in", "out"), scheme, strict=True))
    assert_same(*(with_modifier(normsys | {"interpolation": each}) for each in (named, code)))


def test_a_histosys_follows_its_scheme_or_is_refused():
    templates = {"hi": {"contents": [50, 20]}, "lo": {"contents": [38, 20]}}
    histosys = {"name": "h", "type": "histosys", "data": templates}
    linear = {"type": "add", "in": "poly1", "out": None}
    likelihood = pc.Likelihood(with_modifier(histosys | {"interpolation": linear}))
    assert likelihood.expected_data([0.5, 0, 0])[0] == pytest.approx(45)
    multiplying = {"type": "mult", "in": "poly6", "out": "exp"}
    with pytest.raises(pc.InputError, match="histosys 'h' has the interpolation"):
        pc.Likelihood(with_modifier(histosys, default_interpolation=multiplying))


def test_absolute_values_of_a_shapesys_are_pointed_out():
    document = with_modifier(SHAPESYS | {"data": {"vals": [4, 2]}})
    axes = [{"name": name, "min": 0, "max": 2} for name in ("g0", "g1")]
    document["domains"] = [{"name": "default_domain", "type": "product_domain", "axes": axes}]
    with pytest.warns(UserWarning, match="'g0' a relative error of 4.*absolute"):
        pc.Likelihood(document)
