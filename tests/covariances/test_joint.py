"""The joint covariance, its breakdown, derived quantities and χ²."""

import pickle
from dataclasses import replace

import numpy as np
import pytest
from iminuit import Minuit
from models import built, rich
from scipy import stats

import profilecov as pc
from profilecov import Interval
from profilecov.provenance.verdict import CheckSummary


def random_joint(rng, size=1.0, units=(1, 1, 1), count=5):
    root = rng.normal(size=(3, 6)) * np.c_[list(units)]
    stat = pc.Covariance(root @ root.T, rng.normal(size=3) * units, ["a", "b", "c"])
    shifts, kappa = (
        size * rng.normal(size=(3, count)) * np.c_[list(units)],
        rng.uniform(0.3, 1, count),
    )
    return pc.JointCovariance.from_shifts(stat, shifts, kappa=kappa), stat.matrix, shifts, kappa


@pytest.mark.parametrize("size", [0.01, 1.0, 1000.0])
@pytest.mark.parametrize("units", [(1, 1, 1), (1e-6, 1, 1e6)])
@pytest.mark.parametrize("count", [0, 1, 5])
def test_the_update_is_exact_for_any_shift(rng, size, units, count):
    joint, stat, shifts, kappa = random_joint(rng, size, units, count)
    expected = stat + shifts * kappa**2 @ shifts.T
    np.testing.assert_allclose(joint.profiled, expected, rtol=1e-12)
    np.testing.assert_allclose(joint.full.matrix[:3, 3:], shifts * kappa**2, rtol=1e-12)
    assert joint.full.names == (*"abc", *(f"theta{i}" for i in range(count)))

    scale = np.outer(units, units)
    stat, shifts = stat / scale, shifts / np.c_[list(units)]
    weight = np.linalg.inv(stat)
    inner = np.diag(kappa**-2) + shifts.T @ weight @ shifts
    hessian = np.block([[weight, -weight @ shifts], [-shifts.T @ weight, inner]])
    np.testing.assert_allclose(np.linalg.inv(hessian)[:3, :3] * scale, joint.profiled, rtol=1e-6)
    product = (joint.profiled_hessian * scale) @ (expected / scale)
    np.testing.assert_allclose(product, np.eye(3), atol=1e-8)


def test_one_nuisance_in_closed_form():
    joint = pc.JointCovariance.from_shifts([[1.0]], [1e9], kappa=0.5)
    assert joint.profiled_hessian[0, 0] == pytest.approx(1 / (1 + 0.25e18), rel=1e-12)
    assert joint.nuisance.matrix.tolist() == [[0.25]]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"shifts": np.ones((3, 2))}, "a row for each of 2"),
        ({"shifts": [1, np.nan]}, "must be finite"),
        ({"shifts": [1, 1], "kappa": 0}, "must be positive"),
        ({"shifts": [1, 1], "nuisances": ["x0"]}, "'x0' would name both"),
    ],
)
def test_bad_shifts(options, message):
    with pytest.raises(pc.InputError, match=message):
        pc.JointCovariance.from_shifts(np.eye(2), **options)


@pytest.mark.parametrize("pois", [["nu", "mu"], ["shape[1]", "mu", "jes", "mc_sr[1]"], "*"])
def test_a_fit_splits_into_the_blocks_of_its_hessian(pois):
    likelihood = pc.Likelihood(rich())
    joint = pickle.loads(pickle.dumps(pc.from_pyhf(likelihood, pois)))
    order, split = [likelihood.names.index(name) for name in joint.full.names], len(joint.names)
    hessian = likelihood.hessian(joint.fit.values)[np.ix_(order, order)]
    np.testing.assert_allclose(joint.full, np.linalg.inv(hessian), rtol=1e-8, atol=1e-13)
    np.testing.assert_allclose(joint.stat, np.linalg.inv(hessian[:split, :split]), 1e-8, 1e-13)
    np.testing.assert_allclose(
        joint.shifts, -joint.stat.matrix @ hessian[:split, split:], 1e-8, 1e-12
    )
    np.testing.assert_array_equal(joint.full.matrix, joint.full.matrix.T)


GROUPS = {"jets": "jes", "mc": ["mc_*", "shape"], "mixed": ["eff", "k"]}


@pytest.mark.parametrize("groups", [None, GROUPS])
def test_components_are_the_response_to_each_datum(groups):
    likelihood = pc.Likelihood(rich(), asimov=True)
    joint = pc.from_pyhf(likelihood, ["mu", "nu", "lumi"])
    parts = joint.breakdown(groups)
    np.testing.assert_allclose(sum(parts.components.values()), joint.profiled, 1e-10, 1e-16)

    model, _ = built(rich())
    config, data = model.config, likelihood.data
    sets = [(name, config.param_set(name)) for name in config.auxdata_order]
    owners = [n for name, _ in sets for n in config.par_names[config.par_slice(name)]]
    errors = [np.sqrt(s.auxdata) if s.pdf_type == "poisson" else s.width() for _, s in sets]
    errors = np.concatenate([np.sqrt(data[:5]), *errors])

    def refit(shift):
        fit = likelihood.with_data(data + shift).fit()
        return np.array([fit[name] for name in joint.names])

    responses = np.array([(refit(step) - refit(-step)) / 0.02 for step in 0.01 * np.diag(errors)])
    members = {"stat": range(5)}
    members |= {
        g: [5 + owners.index(n) for n in ns if n in owners] for g, ns in parts.members.items()
    }
    for group, rows in members.items():
        expected = responses[list(rows)].T @ responses[list(rows)]
        np.testing.assert_allclose(parts.components[group], expected, rtol=2e-3, atol=1e-9)


def test_freezing_figures_match_refits():
    joint = pc.from_pyhf(rich(), ["mu", "nu"])
    parts = joint.breakdown({**GROUPS, "both": ["xs", "lumi"]} | {"mc": ["mc_*", "shape"]})
    mixed = joint.breakdown({"all": ["jes", "k", "mc_sr[0]", "shape[0]", "shape[2]"]})
    for breakdown in (parts, mixed):
        for group, names in breakdown.members.items():
            model, data = built(rich())
            for name in model.config.par_order:
                part = model.config.par_slice(name)
                entry = model.config.param_set(name)
                entry.suggested_init = joint.fit.values[part].tolist()
                entry.suggested_fixed = [n in names for n in model.config.par_names[part]]
            frozen = pc.from_pyhf(model, ["mu", "nu"], data=data).profiled.matrix
            removed = breakdown.removed_by_freezing[group]
            np.testing.assert_allclose(removed, joint.profiled.matrix - frozen, 1e-6, 1e-12)


def test_bad_groups():
    joint = pc.from_pyhf(rich())
    with pytest.raises(pc.InputError, match="Group 'g': No free nuisance parameter matches 'jez'"):
        joint.breakdown({"g": ["jes", "jez"]})
    with pytest.raises(pc.InputError, match="'jes' is in both 'g' and 'h'"):
        joint.breakdown({"g": "j*", "h": "*es"})
    with pytest.raises(pc.InputError, match="'stat' names the data"):
        joint.breakdown({"stat": "mc*"})


def test_impacts_match_refits():
    likelihood = pc.Likelihood(rich(1e4))
    joint = pc.from_pyhf(likelihood)
    ranking = joint.ranking()
    for column, name in enumerate(ranking.names):
        error = joint.nuisance.errors[column]
        up, down = (likelihood.fit(fixed={name: joint.fit[name] + s * error / 20}) for s in (1, -1))
        assert ranking.impacts[0, column] == pytest.approx(10 * (up["mu"] - down["mu"]), rel=1e-3)
    column = ranking.names.index("lumi")
    assert ranking.pulls[column] == pytest.approx((joint.fit["lumi"] - 1) / 3e-4, abs=1e-9)
    assert ranking.kappas[column] == pytest.approx(joint.nuisance.errors[column] / 3e-4)
    assert np.isnan(ranking.pulls[ranking.names.index("k")])
    assert np.all(np.diff(np.abs(ranking.impacts[0, ranking.order()])) <= 0)


def test_derived_quantities_keep_their_correlations():
    joint = pc.from_pyhf(rich(), ["mu", "nu", "lumi"])
    mu, nu, lumi = joint.values
    derived = joint.propagate(lambda x: {"ratio": x[0] / x[1], "rate": x[0] * x[2]})
    jacobian = np.array([[1 / nu, -mu / nu**2, 0], [lumi, 0, mu]])
    assert derived.names == ("ratio", "rate")
    np.testing.assert_allclose(derived.values, [mu / nu, mu * lumi])
    np.testing.assert_allclose(
        derived.full.matrix[:2, 2:], jacobian @ joint.cross_covariance, 1e-7, 1e-12
    )
    for name, part in joint.breakdown().components.items():
        expected = jacobian @ part @ jacobian.T
        np.testing.assert_allclose(derived.breakdown().components[name], expected, 1e-6, 1e-14)
    total = joint.profiled.propagate([[1, 1, 0]], ["sum"])
    assert total["sum", "sum"] == pytest.approx(joint.profiled.matrix[:2, :2].sum())


def test_a_normalised_spectrum_obeys_its_sum_rule():
    shape = pc.from_pyhf(rich(), ["mu", "nu", "k"]).propagate(lambda x: x / x.sum()).profiled
    assert np.abs(shape.matrix.sum(axis=0)).max() < 1e-9 * shape.matrix.max()
    with pytest.raises(pc.InputError, match="regularize"):
        shape.chi2([0.3, 0.3, 0.4])


def test_chi2_equals_the_minimum_over_explicit_nuisances(rng):
    joint, stat, shifts, kappa = random_joint(rng, size=3.0)
    prediction, weight = rng.normal(size=3) * 3, np.linalg.inv(stat)

    def explicit(theta):
        residual = prediction - joint.values - shifts @ theta
        return residual @ weight @ residual + np.sum((theta / kappa) ** 2)

    minuit = Minuit(explicit, np.zeros(5))
    minuit.tol, minuit.strategy = 1e-6, 2
    minuit.migrad().hesse()
    result = joint.compare(prediction)
    assert result.chi2 == pytest.approx(minuit.fval, abs=1e-8)
    np.testing.assert_allclose(result.pulls, minuit.values, atol=1e-4)
    np.testing.assert_allclose(result.kappas, minuit.errors, rtol=1e-4)
    assert result.p_value == pytest.approx(stats.chi2.sf(minuit.fval, 3))
    assert result.n_sigma == pytest.approx((minuit.fval - 3) / np.sqrt(6))


def test_a_group_of_free_normalisations_does_not_read_as_no_effect():
    parts = pc.from_pyhf(rich()).breakdown({"free": "k"})
    additive, freezing = ({row[0]: row[1] for row in table.rows} for table in parts.tables())
    assert additive["free"] == "in stat"
    assert float(freezing["free"]) > 0
    assert "free" not in parts.to_dict()["errors"]


def test_a_labelled_constraint_has_its_own_row():
    joint = pc.JointCovariance.from_shifts(np.eye(1), {"a": [3], "b": [4], "c": [1], "d": [2]})
    joint = joint._with_origin(priors=replace(joint.priors, groups={"a": "smooth", "b": "smooth"}))
    assert set(joint.breakdown().errors) == {"stat", "smooth", "c", "d"}
    errors = {name: error[0] for name, error in joint.breakdown({"mine": "c"}).errors.items()}
    assert errors == pytest.approx({"stat": 1, "mine": 1, "smooth": 5, "other": 2})


def test_cuts_and_new_names_keep_the_pulls():
    def table(rows):
        stat = pc.Covariance(
            np.eye(len(rows)), np.array([1, 5, 2])[rows], np.array(list("abc"))[rows]
        )
        return pc.JointCovariance.from_shifts(stat, {"lumi": np.array([1, 2, 3])[rows]})

    cut = table([0, 1, 2]).select(["c", "a"]).rename({"c": "last", "lumi": "L"})
    found, expected = cut.compare({"a": 0, "last": 0}), table([2, 0]).compare([0, 0])
    assert (found.chi2, found.pulls[0]) == pytest.approx((expected.chi2, expected.pulls[0]))
    assert set(cut.breakdown().errors) == {"stat", "L"}
    np.testing.assert_allclose(cut.regularize(1.5).from_sources("L"), [[9, 3], [3, 1]])


def test_the_summary_of_a_check_follows_the_quantities(tmp_path):
    intervals = {"x0": Interval(0.0, 1.0, True, False), "x1": Interval(-np.inf, 2.0)}
    summary = CheckSummary("at-bound", "A bound.", 1.5, intervals, intervals)
    joint = pc.JointCovariance.from_shifts(np.eye(2), [1, 1])._with_check(summary)
    pc.save(joint, tmp_path / "joint.json")
    assert pc.load(tmp_path / "joint.json").check == summary
    kept = joint.regularize().select("x0").rename({"x0": "mu"})
    assert kept.check.intervals95 == {"mu": intervals["x0"]}
    assert "0.000* to 1.000" in str(kept)
    assert joint.propagate([[1, 1]]).check.intervals95 == {}
