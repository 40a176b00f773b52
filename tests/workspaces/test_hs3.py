"""Binned HS3, against ROOT's results and against closed forms."""

import contextlib
import copy
import json
import warnings

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from locations import CASES, shared
from models import differences
from scipy import stats

import profilecov as pc

BUILT = CASES.parent / "hs3"
NAMES = [f"built_{name}_root640" for name in ("formula", "gauss_stat", "interp", "modifiers")]
PUBLISHED = {"atlas_ttz_unfolding": "other", "hs3jl_rf515": "hs3"}


def built(name):
    return json.loads((BUILT / f"built_{name}_root640.hs3.json").read_text())


def point(likelihood, **values):
    return np.array(
        [*(dict(zip(likelihood.names, likelihood.inits, strict=True)) | values).values()]
    )


def rise(likelihood, **values):
    return likelihood.nll(point(likelihood, **values)) - likelihood.nll(likelihood.inits)


def counts(document, **values):
    likelihood = pc.Likelihood(document)
    return likelihood.expected_data(point(likelihood, **values))[:2]


def small(*modifiers, aux=(), functions=(), values=(), **channel):
    """One channel: a signal scaled by mu, and a background with these modifiers."""
    axes = [{"name": "x", "min": 0, "max": 2, "nbins": 2}]
    signal = {"contents": [10, 20]}
    background = {"contents": [100, 50], "errors": [10, 4]}
    samples = [
        {"name": "s", "data": signal, "modifiers": [{"name": "mu", "type": "normfactor"}]},
        {"name": "b", "data": background, "modifiers": list(modifiers)},
    ]
    model = {"name": "model_c", "type": "histfactory_dist", "axes": axes, "samples": samples}
    likelihood = {"name": "l", "distributions": ["model_c"], "data": ["d"]}
    return {
        "analyses": [{"name": "a", "likelihood": "l", "parameters_of_interest": ["mu"]}],
        "likelihoods": [{**likelihood, "aux_distributions": [term["name"] for term in aux]}],
        "distributions": [model | channel, *aux],
        "data": [{"name": "d", "type": "binned", "axes": axes, "contents": [115, 68]}],
        "functions": list(functions),
        "parameter_points": [{"name": "default_values", "parameters": list(values)}],
    }


def normsys(name, hi, lo, **more):
    return {"name": name, "type": "normsys", "data": {"hi": hi, "lo": lo}, **more}


def formula(name, expression):
    return {"name": name, "type": "generic_function", "expression": expression}


def const(name, value):
    return {"name": name, "value": value, "const": True}


def gaussian(name, x, mean, sigma):
    return {"name": name, "type": "gaussian_dist", "x": x, "mean": mean, "sigma": sigma}


@pytest.mark.parametrize("name", [*NAMES, *PUBLISHED])
def test_roots_results(name):
    folder = shared("hs3") if name in PUBLISHED else BUILT
    path = (shared(PUBLISHED[name]) if name in PUBLISHED else BUILT) / f"{name}.hs3.json"
    reference = json.loads((folder / f"{name}.reference.json").read_text())
    likelihood = pc.Likelihood(path)
    assert np.array(likelihood.names)[~likelihood.fixed].tolist() == reference["names"]
    assert likelihood.bounds[~likelihood.fixed] == pytest.approx(np.array(reference["bounds"]))
    lowest = rise(likelihood, **dict(zip(reference["names"], reference["values"], strict=True)))
    for entry in reference["points"]:
        found = rise(likelihood, **entry["values"]) - lowest
        assert found == pytest.approx(entry["delta_nll"], abs=1e-8)

    joint = pc.from_pyhf(path)
    full = joint.full.select(reference["names"])
    assert list(joint.names) == reference["pois"]
    assert joint.profiled.matrix == pytest.approx(np.array(reference["profiled"]), rel=1e-4)
    assert full.errors == pytest.approx(reference["errors"], rel=1e-4)
    assert (np.abs(full.values - reference["values"]) < 1e-4 * full.errors).all()


def test_a_constraint_on_formulas_has_its_own_row():
    assert "reg" in pc.from_pyhf(built("formula")).breakdown().components


def test_the_default_analysis_is_never_the_asimov_one():
    document = built("interp")
    assert pc.Likelihood(document).data[0] == 415
    assert pc.Likelihood(document, measurement="simPdf_asimovData").data[0] == 310
    with pytest.raises(pc.InputError, match="Did you mean 'simPdf_obsData'"):
        pc.Likelihood(document, measurement="obsData")
    del document["analyses"][1]
    with pytest.raises(pc.InputError, match=r"No analysis is on observed.*'simPdf_asimovData'"):
        pc.Likelihood(document)
    document = small()
    document["likelihoods"].append({**document["likelihoods"][0], "name": "l2"})
    document["analyses"].append({"name": "a2", "likelihood": "l2"})
    with pytest.raises(pc.InputError, match=r"More than one.*'a', 'a2'"):
        pc.Likelihood(document)


def test_where_settings_come_from():
    factors = [{"name": name, "type": "normfactor"} for name in ("a", "b", "c", "d")]
    document = small(*factors, values=[{"name": "a", "value": 2, "min": 1, "max": 3}])
    other = [const("a", 7), const("c", 0.5)]
    document["parameter_points"].append({"name": "other", "parameters": other})
    axes = [{"name": "b", "min": 1, "max": 2}, {"name": "d", "min": 3}]
    document["domains"] = [
        {"name": "default_domain", "type": "product_domain", "axes": axes},
        {"name": "other", "type": "product_domain", "axes": [{"name": "mu", "min": 0, "max": 2}]},
    ]
    likelihood = pc.Likelihood(document)
    assert likelihood.inits.tolist() == [2, 1.5, 0.5, 3, 1]
    assert likelihood.fixed.tolist() == [False, False, True, False, False]
    assert likelihood.bounds.tolist() == [[-np.inf, np.inf], [1, 2], [-3, 5], [3, np.inf], [-3, 5]]
    assert pc.Likelihood(document, measurement="a@other").inits[0] == 7


def test_a_stored_conditional_fit_is_pointed_out():
    document = small(normsys("n", 1.1, 0.9), values=[const("alpha_n", 0.3)])
    floating = {"name": "SnSh_AllVars_Nominal", "parameters": [{"name": "alpha_n", "value": 0}]}
    document["parameter_points"].append(floating)
    with pytest.warns(UserWarning, match="'a@SnSh_AllVars_Nominal'"):
        assert pc.Likelihood(document).fixed[0]
    assert not pc.Likelihood(document, measurement="a@SnSh_AllVars_Nominal").fixed[0]


@pytest.mark.parametrize(
    ("p", "linear", "quadratic"),
    [(0.5, 0.15, 0.125), (-0.5, -0.05, -0.075), (2, 0.6, 0.7), (-3, -0.3, -0.1)],
)
def test_additive_normsys_codes(p, linear, quadratic):
    both = small(normsys("p", 1.3, 0.9, interpolation=0), normsys("q", 1.3, 0.9, interpolation=2))
    expected = 10 + 100 * (1 + linear + quadratic)
    assert counts(both, alpha_p=p, alpha_q=p)[0] == pytest.approx(expected)


@pytest.mark.parametrize("code", [1, 4])
@pytest.mark.parametrize("m", [-1.5, -0.4, 0.7, 2])
def test_additive_and_multiplying_codes_act_in_order(code, m):
    adds = normsys("p", 1.3, 0.7, interpolation=0)
    multiplies = normsys("m", 1.2, 0.7, interpolation=code)
    factor = (counts(small(multiplies), alpha_m=m)[0] - 10) / 100
    at = {"alpha_p": 1, "alpha_m": m}
    assert counts(small(adds, multiplies), **at)[0] == pytest.approx(10 + 100 * 1.3 * factor)
    assert counts(small(multiplies, adds), **at)[0] == pytest.approx(10 + 100 * (factor + 0.3))
    assert counts(small(adds), alpha_p=-5)[0] == 10
    likelihood = pc.Likelihood(small(multiplies, adds))
    x = point(likelihood, **at)
    assert likelihood.hessian(x) == pytest.approx(differences(likelihood.gradient, x), rel=1e-6)


def test_only_samples_with_a_histosys_are_clipped():
    templates = {"hi": {"contents": [160, 50]}, "lo": {"contents": [40, 50]}}
    document = small({"name": "h", "type": "histosys", "data": templates})
    assert counts(document, alpha_h=-2).tolist() == [10, 70]
    assert counts(document, mu=-1).tolist() == [90, 30]


def test_a_normsys_of_zero():
    assert counts(small(normsys("n", 2, 0)), alpha_n=-1) == pytest.approx([10, 20])


def constraint_rise(document, **values):
    """The rise of −ln L, less that of the bins."""
    bins = [stats.poisson.logpmf([115, 68], counts(document, **at)).sum() for at in ({}, values)]
    return rise(pc.Likelihood(document), **values) + bins[1] - bins[0]


@pytest.mark.parametrize(
    ("modifier", "channel", "is_normal"),
    [
        ({}, {}, False),
        ({"constraint": "Gauss"}, {}, True),
        ({"constraint_type": "Poisson"}, {"staterror": {"constraint": "Gauss"}}, True),
    ],
)
def test_the_kind_of_a_staterror(modifier, channel, is_normal):
    document = small({"type": "staterror", **modifier}, **channel)
    expected = 2 if is_normal else 100 * (0.2 - np.log(1.2))
    assert constraint_rise(document, gamma_stat_c_bin_0=1.2) == pytest.approx(expected)


def test_the_errors_of_a_staterror():
    document = small({"type": "staterror"}, staterror={"relThreshold": 0.09})
    assert pc.Likelihood(document).fixed.tolist() == [False, True, False]
    histogram = document["distributions"][0]["samples"][1]["data"]
    histogram["errors"] = [0, 5]
    assert pc.Likelihood(document).data[2:] == pytest.approx([100])
    del histogram["errors"]
    assert pc.Likelihood(document).data[2:] == pytest.approx([100, 50])


def test_a_shapefactor_in_both_spellings():
    zeros = {"name": "f", "type": "shapesys", "data": {"vals": [0, 0]}}
    assert pc.Likelihood(small(zeros)).fixed.tolist() == [True, True, False]
    listed = [{"name": f"gamma_f_bin_{index}", "value": 1} for index in (0, 1)]
    for document in (small(zeros, values=listed), small({"name": "f", "type": "shapefactor"})):
        joint = pc.from_pyhf(document, "gamma_f*", fixed={"mu": 0})
        assert joint.values == pytest.approx([1.15, 1.36])


K = {"name": "k", "type": "normfactor"}
SCALED = {"name": "scaled", "type": "product", "factors": ["k", "tau"]}
SHIFTED = {"name": "shifted", "type": "sum", "summands": ["k", "mu", 3]}


@pytest.mark.parametrize(
    ("terms", "expected"),
    [
        ([gaussian("g", "k", 1, 0.1)], 2),
        ([gaussian("g", "one", "k", "width")], 0.5),
        ([gaussian("g", "k", "mu", "half_width")], 2),
        ([gaussian("g", "k", 1, 0.1), gaussian("h", "k", 1, 0.2)], 2.5),
        ([gaussian("g", "k", 1, 0.1)] * 2, 2),
        ([gaussian("g", "shifted", 5, 0.1)], 2),
        ([{"x": 8.5, "mean": "scaled", "integer": True}], 1.6 - 8 * np.log(1.2)),
        ([{"x": 8.5, "mean": "shifted", "integer": False}], 0.2 - 8.5 * np.log(5.2 / 5)),
        ([{"x": ["one", "mu"], "mean": ["k", 1], "covariances": [[2, 1], [1, 2]]}], 0.04 / 3),
    ],
)
def test_constraint_terms(terms, expected):
    kind = "poisson_dist" if "integer" in terms[0] else "multivariate_normal_dist"
    document = small(
        K,
        aux=[{"name": "t", "type": kind} | term for term in terms],
        functions=[SCALED, SHIFTED, formula("half_width", "width/2")],
        values=[const("one", 1), const("width", 0.2), const("tau", 8)],
    )
    assert constraint_rise(document, k=1.2) == pytest.approx(expected)


def test_a_modifiers_constraint_counts_once_and_others_not_at_all():
    own = gaussian("alpha_nConstraint", "alpha_n", 0, 0.5)
    document = small(normsys("n", 1, 1, constraint_name=own["name"]), normsys("n", 1, 1), aux=[own])
    document["distributions"] += [gaussian("unused", "alpha_n", 0, 1), {"name": "u", "type": "?"}]
    assert constraint_rise(document, alpha_n=1) == pytest.approx(2)
    moved = small(normsys("n", 1, 1), values=[const("nom_alpha_n", 2)])
    assert constraint_rise(moved, alpha_n=2) == pytest.approx(-2)


def test_two_axes():
    document = small()
    axes = [{"name": "x", "edges": [0, 1]}, {"name": "y", "edges": [0, 1, 5]}]
    document["distributions"][0]["axes"] = document["data"][0]["axes"] = axes
    assert counts(document).tolist() == [110, 70]
    document["data"][0]["axes"] = axes[::-1]
    with pytest.raises(pc.InputError, match="other axes"):
        pc.Likelihood(document)


def custom(expression, name="f"):
    return small({"name": name, "type": "custom"}, functions=[formula(name, expression)])


def edited(path, value):
    document = node = small()
    for key in path[:-1]:
        node = node[key]
    node[path[-1]] = value
    return document


@pytest.mark.parametrize(
    ("document", "words"),
    [
        (edited(["data", 0, "type"], "unbinned"), "data set 'd' is of type 'unbinned'"),
        (
            edited(["distributions", 0, "type"], "mixture_dist"),
            "'model_c' is of type 'mixture_dist'",
        ),
        (edited(["analyses", 0, "prior"], "p"), "Analysis 'a'.*unknown key 'prior'"),
        (edited(["data", 0, "contents"], [1]), "Data set 'd' has 1 entries.*2 bins"),
        (edited(["data", 0, "contents"], [1, float("nan")]), "bin 1 is NaN"),
        (small(smoothing={}), "unknown key 'smoothing'"),
        (small({"name": "n", "type": "lumi"}), "[sS]ample 'b', modifier 'n', type is 'lumi'"),
        (small(normsys("n", 1.1, 0.9, interpolation=3)), "modifier 'n', interpolation is 3"),
        (small(normsys("n", 1.1, 0.9, constraint="g")), "no distribution 'g'"),
        (small(normsys("n", 1.1, 0.9, constraint="Const")), "asks for the constraint Const"),
        (small(normsys("n", 1.1, 0.9, constraint_name="g")), "no distribution 'g'"),
        (small(normsys("n", 1.1, 0, interpolation=1)), "sample 'b'.*'alpha_n' is exponential"),
        (small(aux=[{"name": "t", "type": "lognormal_dist"}]), "'t' is of type 'lognormal_dist'"),
        (small(aux=[gaussian("g", 1, 1, "mu")]), "sigma 'mu' floats"),
        (custom("TMath::Exp(mu)"), "Function 'f'.*'TMath' is not a known function"),
        (custom("PI*mu"), "'PI' is neither"),
        (custom("f*mu"), "cycle"),
        (custom("x*mu"), "'x' is an observable"),
        (custom("mu", "f_part0"), "'f_part0' is a piece of a formula"),
        (
            {
                **small(),
                "domains": [
                    {
                        "name": "default_domain",
                        "type": "product_domain",
                        "axes": [{"name": "mu", "min": 2, "max": 1}],
                    }
                ],
            },
            "'mu' has the value.*outside",
        ),
    ],
)
def test_what_is_not_understood_is_refused_by_name(document, words):
    with pytest.raises(pc.InputError, match=words):
        pc.Likelihood(document)


def test_an_unbinned_file_that_root_refuses():
    with pytest.raises(pc.InputError, match=r"combine_long.*no analysis.*'unbinned'"):
        pc.Likelihood(shared("hs3/combine_long_exercise.hs3.json"))


def places(node):
    """Every (container, key) of a document."""
    for key, child in node.items() if isinstance(node, dict) else enumerate(node):
        yield node, key
        if isinstance(child, dict | list) and key != "misc":
            yield from places(child)


SEEDS = [
    built("formula"),
    small(
        K,
        normsys("m", 1.2, 0.7),
        normsys("p", 1.3, 0.7, interpolation=2),
        {"name": "f", "type": "shapesys", "data": {"vals": [0.1, 0]}, "constraint": "Poisson"},
        {"type": "staterror"},
        aux=[
            {"name": "t", "type": "poisson_dist", "x": 8, "mean": "scaled", "integer": True},
            gaussian("g", "shifted", "tau", "width"),
        ],
        functions=[SCALED, SHIFTED, formula("width", "tau > 1 ? 1/tau : 2")],
        values=[const("tau", 8)],
        staterror={"relThreshold": 0.09},
    ),
]
ODD = [None, True, 0, -1, 2.0, 1e300, 1e-300, 10**400, float("nan"), "", "mu", "\ud800", [], {}]


@pytest.mark.slow
@given(st.sampled_from(range(len(SEEDS))), st.randoms(use_true_random=True))
def test_damaged_files_raise_only_our_errors(seed, random):
    document = copy.deepcopy(SEEDS[seed])
    for _ in range(random.randint(1, 3)):
        every = list(places(document))
        (node, key), (other, its) = random.choice(every), random.choice(every)
        alike = [n[k] for n, k in every if type(n[k]) is type(node[key])]
        node[key] = copy.deepcopy(random.choice(random.choice([ODD, ODD, alike, [other[its]]])))
        if random.random() < 0.2:
            del node[key]
    with contextlib.suppress(pc.ProfileCovError), warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)
        assert np.isfinite(pc.from_pyhf(document).values).all()
