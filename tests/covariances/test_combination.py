"""Combining measurements."""

import pickle
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from iminuit import Minuit
from models import built, case, factor, rich, sample, workspace
from scipy import linalg

import profilecov as pc


def measurement(names, values, errors, shifts, kappa=1.0):
    stat = pc.Covariance(np.diag(np.square(errors)), values, names)
    return pc.JointCovariance.from_shifts(stat, shifts, kappa=kappa)


def test_equals_blue():
    joints = [
        measurement(["x", "y"], [10, 20], [1, 2], {"lumi": [0.5, 1], "a": [1, -1]}),
        measurement(["y", "z"], [23, 5], [1.5, 1], {"lumi": [2, 0.2], "b": [0.3, 0.4]}),
        measurement(["x"], [8.5], [0.7], {"a": [0.2], "lumi": [0.4]}),
    ]
    shifts = np.array([[0.5, 1, 0], [1, -1, 0], [2, 0, 0.3], [0.2, 0, 0.4], [0.4, 0.2, 0]])
    weight = np.linalg.inv(np.diag(np.square([1, 2, 1.5, 1, 0.7])) + shifts @ shifts.T)
    design, data = np.eye(3)[[0, 1, 1, 2, 0]], np.array([10, 20, 23, 5, 8.5])
    covariance = np.linalg.inv(design.T @ weight @ design)
    values = covariance @ design.T @ weight @ data
    residual = data - design @ values

    combined = pc.combine(joints)
    assert combined.names == ("x", "y", "z")
    np.testing.assert_allclose(combined.profiled, covariance, rtol=1e-12)
    np.testing.assert_allclose(combined.values, values, rtol=1e-12)
    assert combined.compatibility.chi2 == pytest.approx(residual @ weight @ residual, rel=1e-10)
    assert combined.compatibility.ndf == 2
    np.testing.assert_allclose(sum(combined.breakdown().components.values()), covariance)
    stepwise = pc.combine([pc.combine(joints[:2]), joints[2]])
    np.testing.assert_allclose(stepwise.full.select(combined.full.names), combined.full, atol=1e-12)


def linear_fit(design, data, centres):
    """B and two θ, which both the data and their priors measure."""

    def cost(x):
        return np.sum((data - design @ x) ** 2) + np.sum((x[1:] - centres) ** 2)

    minuit = Minuit(cost, np.zeros(3), name=["x", "p", "q"])
    return pc.from_minuit(minuit, "x", priors={"p": (centres[0], 1), "q": (centres[1], 1)})


def test_exact_for_linear_models_whose_data_pull_the_nuisances(rng):
    designs, data, centres = rng.normal(size=(2, 6, 3)), rng.normal(size=(2, 6)), [0.4, -0.2]
    combined = pc.combine(map(linear_fit, designs, data, [centres] * 2))
    rows, targets = np.vstack([*designs, np.eye(3)[1:]]), np.concatenate([*data, centres])
    np.testing.assert_allclose(combined.full, np.linalg.inv(rows.T @ rows), rtol=1e-7)
    np.testing.assert_allclose(combined.full.values, linalg.lstsq(rows, targets)[0], atol=1e-4)
    # The estimates are linear in the data and the centres, which all have unit variance.
    first, second = (np.linalg.pinv(np.vstack([design, np.eye(3)[1:]])) for design in designs)
    response = np.hstack([first[:, :6], -second[:, :6], first[:, 6:] - second[:, 6:]])
    gap = response @ targets
    expected = gap @ np.linalg.solve(response @ response.T, gap)
    assert (combined.compatibility.chi2, combined.compatibility.ndf) == pytest.approx(
        (expected, 3), 1e-3
    )


def test_per_bin_parameters_stay_apart_unless_shared():
    joint = pc.from_pyhf(rich(), ["mu", "nu"])
    repeat = joint._with_origin(data_ids=frozenset(["other events"]))
    apart = pc.combine([joint, repeat])
    assert {"mc_sr[0]@1", "shape[2]@2", "jes"} <= set(apart.nuisance_names)
    assert "Kept apart" in apart.notes[1]
    assert apart.compatibility.chi2 == pytest.approx(0, abs=1e-12)
    together = pc.combine([joint, repeat], shared=["mc_*", "shape"])
    assert together.nuisance_names == joint.nuisance_names
    assert np.all(together.profiled.errors > apart.profiled.errors)
    assert "jes@2" in pc.combine([joint, repeat], separate="jes").nuisance_names


def test_conflicting_priors():
    other = rich(2)
    other["measurements"][0]["config"]["parameters"][0]["sigmas"] = [0.02]
    with pytest.raises(
        pc.InputError, match=r"'lumi' has the prior 1 ± 0.03 in measurement 1.*0.02"
    ):
        pc.combine([pc.from_pyhf(rich()), pc.from_pyhf(other)])
    with pytest.raises(pc.InputError, match=r"'k' has no prior in measurement 1"):
        pc.combine([pc.from_pyhf(rich()), measurement(["mu"], [1], [1], {"k": [1]})])


def test_plain_covariances_give_the_weighted_mean():
    combined = pc.combine([pc.Covariance([[1.0]], [1e9]), pc.Covariance([[4.0]], [1e9 + 5])])
    assert (combined.values[0] - 1e9, combined.profiled.matrix[0, 0]) == pytest.approx((1, 0.8))
    assert combined.compatibility.chi2 == pytest.approx(5)


def observing(count):
    spec = case("staged-combination")
    spec["observations"][0]["data"] = [count]
    return spec


@pytest.fixture(scope="module")
def copies():
    return [pc.from_pyhf(observing(count)) for count in (1200, 1300, 1150, 1250)]


def groupings(count):
    """Ways to combine `count` measurements, as nested lists of their positions."""

    @st.composite
    def draw_one(draw):
        items = list(draw(st.permutations(range(count))))
        while len(items) > 1:
            start = draw(st.integers(0, len(items) - 2))
            stop = draw(st.integers(start + 2, len(items)))
            items[start:stop] = [items[start:stop]]
        return items[0]

    return draw_one()


def in_stages(tree, parts, passed=lambda result: result, **options):
    if isinstance(tree, int):
        return passed(parts[tree])
    return passed(
        pc.combine([in_stages(twig, parts, passed, **options) for twig in tree], **options)
    )


def through_file(folder):
    def passed(result):
        pc.save(result, folder / "stage.json")
        return pc.load(folder / "stage.json")

    return passed


@pytest.mark.slow
@settings(max_examples=8)
@given(groupings(4))
@pytest.mark.parametrize(
    ("separate", "expected"), [((), (2.2477, 1.1559)), ("jes", (2.2487, 0.7641))]
)
def test_stages_give_the_published_figures(copies, tmp_path_factory, separate, expected, tree):
    passed = through_file(tmp_path_factory.mktemp("stages"))
    result = in_stages(tree, copies, passed, separate=separate)
    assert (result.values[0], result.profiled.errors[0]) == pytest.approx(expected, abs=1e-4)
    assert set(result.nuisance_names) == set(pc.combine(copies, separate=separate).nuisance_names)


@pytest.fixture(scope="module")
def mixed():
    """Fits with Poisson priors that differ in curvature, and a bound that only some sums reach."""
    fits = [pc.from_pyhf(rich(), ["mu", "nu"])]
    for extra in (7, -11):
        spec = rich()
        for observation in spec["observations"]:
            observation["data"] = [count + extra for count in observation["data"]]
        fits.append(pc.from_pyhf(spec, "mu"))
    deficit = pc.Covariance([[0.04]], [0.0], ["mu"], centre=[-1.0], bounds=[(0, None)])
    table = measurement(["mu", "x"], [3, 1], [1, 1], {"jes": [0.3, 0.2]})
    return [*fits[:2], pc.combine([fits[2], deficit]), table]


@pytest.mark.slow
@settings(max_examples=10)
@given(groupings(4))
@pytest.mark.parametrize("options", [{}, {"shared": "shape"}])
def test_any_order_and_grouping_gives_one_answer(mixed, options, tree):
    expected = pc.combine(mixed, **options).full.select(["mu", "nu", "x", "jes", "lumi"])
    result = in_stages(tree, mixed, lambda part: pickle.loads(pickle.dumps(part)), **options)
    found = result.full.select(expected.names)
    np.testing.assert_allclose(found, expected, atol=1e-10)
    np.testing.assert_allclose(found.values, expected.values, atol=1e-9)
    np.testing.assert_allclose(found.centre, expected.centre, atol=1e-9)


def test_a_name_of_the_users_is_not_taken_for_a_generated_one():
    first, second = (
        measurement(["x"], [value], [1], {"lumi@1": [1], "lumi": [2]}) for value in (1, 2)
    )
    combined = pc.combine([first, second], separate="lumi")
    assert combined.profiled.matrix[0, 0] == pytest.approx(1 + 5 / 2)


@pytest.mark.parametrize(
    "view",
    [
        lambda joint: joint.profiled,
        lambda joint: joint.full,
        lambda joint: joint.profiled.regularize(1.1),
        lambda joint: pc.Covariance(joint.regularize()).rename({"mu": "r"}).rename({"r": "mu"}),
        lambda joint: joint.profiled.select("mu").propagate([[1.0]], ["mu"]),
    ],
)
def test_a_covariance_brings_its_nuisance_parameters(copies, tmp_path, view):
    for passed in (lambda part: part, through_file(tmp_path)):
        combined = pc.combine([passed(view(joint)) for joint in copies])
        assert combined.profiled.errors[0] == pytest.approx(1.1559, abs=1e-4)


@pytest.mark.parametrize("suffix", [".csv", ".yaml", ".zip"])
def test_a_covariance_that_lost_them_is_refused(copies, tmp_path, suffix):
    paths = [tmp_path / f"{name}{suffix}" for name in "ab"]
    for joint, path in zip(copies, paths, strict=False):
        pc.save(joint.profiled, path)
    loaded = [pc.load(path) for path in paths]
    with pytest.raises(pc.InputError, match="'jes', which measurement 1 has profiled"):
        pc.combine(loaded)
    plain = [getattr(part, "profiled", part) for part in loaded]
    unrelated = pc.combine([pc.Covariance(cov.matrix, cov.values, cov.names) for cov in plain])
    weights = [joint.profiled.errors[0] ** -2 for joint in copies[:2]]
    assert unrelated.profiled.errors[0] == pytest.approx(sum(weights) ** -0.5)


def test_the_same_data_twice_is_an_error(copies, tmp_path):
    table = measurement(["x"], [1], [1], {"lumi": [1]})
    for pair in (
        [copies[0], copies[0].profiled],
        [copies[0], pc.from_pyhf(observing(1200))],
        [pc.combine(copies[:2]), pc.combine(copies[1:])],
        [table, through_file(tmp_path)(table).rename({"x": "y"})],
    ):
        with pytest.raises(
            pc.InputError, match="Measurement 1 and measurement 2 contain the same data"
        ):
            pc.combine(pair)
    repeated = pc.combine([table, measurement(["x"], [1], [1], {"lumi": [1]})])
    assert repeated.profiled.matrix[0, 0] == pytest.approx(1.5)


def test_the_minimum_respects_the_bounds():
    matrix = np.array([[1.0, 0.6], [0.6, 1.0]])
    deficit = pc.Covariance(matrix, [0, 2.2], centre=[-2, 1], bounds={"x0": (0, None)})
    low = pc.combine([deficit, pc.Covariance(matrix, [1, 1])])
    np.testing.assert_allclose([low.centre, low.values], [[-0.5, 1], [0, 1.3]])
    high = pc.combine([low, pc.Covariance(matrix, [4, 1])])
    np.testing.assert_allclose([high.centre, high.values], [[1, 1], [1, 1]])
    assert high.bounds.tolist() == [[0, np.inf], [-np.inf, np.inf]]


def test_a_nuisance_parameter_pushed_past_its_bound_is_held():
    first = measurement(["x"], [0], [1], {"k": [1]})
    first = replace(first, nuisance_bounds=np.array([[-5.0, 1.0]]))
    combined = pc.combine([first, pc.Covariance([[0.25]], [9], ["x"])])
    assert combined.nuisance_names == ()
    assert combined.values[0] == pytest.approx((1 + 4 * 9) / 5)
    assert combined.profiled.matrix[0, 0] == pytest.approx(1 / 5)


def in_slice(value, **qualifiers):
    return pc.Covariance([[1.0]], [value], ["pt"])._with_origin(qualifiers={"pt": qualifiers})


@settings(max_examples=10)
@given(groupings(3))
def test_slices_with_other_qualifiers_are_other_quantities(tree):
    parts = [in_slice(1, y="0-1", s="13"), in_slice(7, y="1-2", s="13"), in_slice(3, y="0-1")]
    result = in_stages(tree, parts)
    assert dict(zip(result.names, result.values, strict=True)) == pytest.approx(
        {"pt, y 0-1": 2, "pt, y 1-2": 7}
    )
    assert in_stages(tree, parts, shared="pt").values == pytest.approx([11 / 3])


def test_a_slice_must_say_which_it_is():
    with pytest.raises(pc.InputError, match="measurement 3 does not say which"):
        pc.combine([in_slice(1, y="0-1"), in_slice(7, y="1-2"), in_slice(3)])


def test_qualifiers_of_other_names_leave_the_question_to_the_user():
    parts = [in_slice(1, y="0-1"), in_slice(7, abs_y="1-2")]
    with pytest.raises(pc.InputError, match="by 'y' and another by 'abs_y'"):
        pc.combine(parts)
    assert pc.combine(parts, shared="pt").values == pytest.approx([4])
    assert pc.combine(parts, separate="pt").values == pytest.approx([1, 7])


def test_a_fit_contains_the_data_of_its_constraint(copies):
    model, _ = built(observing(1300))
    constrained = pc.constrain(model, copies[0])
    second = pc.from_pyhf(constrained, "mu", data=[1300, *constrained.config.auxdata])
    with pytest.raises(pc.InputError, match="the same data"):
        pc.combine([copies[0], second])


PRIOR = pc.Covariance([[0.25, 0.1], [0.1, 0.16]], [0.2, -0.1], ["p", "q"])


def search(name, observed):
    factors = [
        {"name": "p", "type": "histosys", "data": {"hi_data": [10100], "lo_data": [9900]}},
        {"name": "q", "type": "histosys", "data": {"hi_data": [10200], "lo_data": [9800]}},
    ]
    samples = [sample("s", [200], factor("mu")), sample("b", [10000], *factors)]
    return pc.Likelihood(workspace({name: ([observed], samples)}))


def constrained_fit(observed, prior=PRIOR, **options):
    return pc.from_pyhf(pc.constrain(search(f"c{observed}", observed), prior, **options))


def test_a_measurement_that_is_the_prior_of_several_fits_counts_once(tmp_path):
    counts = (10150, 10250, 10300)
    fits = [through_file(tmp_path)(constrained_fit(count)) for count in counts]
    together = pc.Likelihood([search(f"c{count}", count) for count in counts])
    exact = pc.from_pyhf(pc.constrain(together, PRIOR))
    for combined in (pc.combine(fits), pc.combine([fits[2], pc.combine(fits[:2])])):
        np.testing.assert_allclose(combined.values, exact.values, atol=2e-3)
        np.testing.assert_allclose(combined.profiled.errors, exact.profiled.errors, rtol=1e-4)
        with pytest.raises(pc.InputError, match="the same data"):
            pc.combine([combined, PRIOR])


def test_a_prior_that_does_not_merge_would_count_twice():
    first, second = constrained_fit(10150), constrained_fit(10250)
    halves = constrained_fit(10150, PRIOR.select("p")), constrained_fit(10250, PRIOR.select("q"))
    for pair, options in (
        ([first, first], {}),
        ([first, second], {"separate": ["p", "q"]}),
        ([first, second.rename({"p": "r", "q": "s"})], {}),
        ([first.stat, second.stat], {}),
        (halves, {}),
    ):
        with pytest.raises(pc.InputError, match="the same data"):
            pc.combine(pair, **options)


@pytest.mark.parametrize("is_listed", [False, True])
def test_minuit_fits_share_a_prior_and_contain_its_data(is_listed):
    def fit(seen):
        def data(x, p, q):
            return (x + p + q - seen) ** 2

        if is_listed:
            minuit = Minuit(lambda x, p, q: data(x, p, q) + PRIOR.chi2([p, q]), 0, 0, 0)
            return pc.from_minuit(minuit, "x", priors=PRIOR)
        return pc.from_minuit(Minuit(pc.Constraint(PRIOR) + data, x=0, p=0, q=0), "x")

    combined = pc.combine([fit(1), fit(2)])
    assert combined.values[0] == pytest.approx(1.5 - PRIOR.values.sum(), abs=1e-4)
    assert combined.profiled["x", "x"] == pytest.approx(0.5 + PRIOR.matrix.sum(), rel=1e-4)
    with pytest.raises(pc.InputError, match="the same data"):
        pc.combine([fit(1), PRIOR])


def test_a_custom_model_contains_the_data_of_its_constraint(copies):
    model = pc.constrain(built(observing(1300))[0], copies[0])
    plain = model.logpdf
    model.logpdf = lambda pars, data: plain(pars, data) + 1
    with pytest.raises(pc.InputError, match="the same data"):
        pc.combine([copies[0], pc.from_pyhf(model, "mu", data=[1300, *model.config.auxdata])])
