"""A list of workspaces is their exact combination."""

import itertools
import json

import numpy as np
import pyhf
import pytest
from locations import CASES
from models import case, factor, normsys, per_bin, random_point, rich, sample, workspace

import profilecov as pc

HS3 = CASES.parent / "hs3"


def other(*settings, channel="other", staterror="mc_other"):
    modifiers = (normsys("jes", 1.1, 0.92), normsys("a", 1.05, 0.97))
    samples = [
        sample("s", [40, 10], factor("mu")),
        sample("b", [100, 80], *modifiers, per_bin(staterror, "staterror", [5, 6])),
    ]
    return workspace({channel: ([150, 85], samples)}, settings)


def test_it_is_pyhfs_combination():
    second = other({"name": "mu", "bounds": [[-3, 4]]}, {"name": "jes", "auxdata": [0.2]})
    expected = pyhf.Workspace.combine(pyhf.Workspace(rich()), pyhf.Workspace(second), "outer")
    ours, theirs = pc.Likelihood([rich(), second]), pc.Likelihood(expected)
    assert ours.names == theirs.names
    assert ours.bounds.tolist() == theirs.bounds.tolist()
    assert ours.data.tolist() == theirs.data.tolist()
    assert pc.from_pyhf(ours).full.matrix == pytest.approx(pc.from_pyhf(theirs).full.matrix)


def test_channels_and_per_bin_parameters_stay_apart(rng):
    likelihood = pc.Likelihood([rich(), other(channel="sr", staterror="mc_sr")])
    assert list(likelihood.channels) == ["cr", "sr@1", "sr@2"]
    assert {"mc_sr@1[2]", "mc_sr@2[1]", "mc_cr[0]"} < set(likelihood.names)
    assert likelihood.fit().twice_nll == pytest.approx(
        pc.Likelihood([rich(), other()]).fit().twice_nll
    )
    x = random_point(likelihood, rng)
    assert likelihood.nll(x) == pytest.approx(-likelihood.to_pyhf().logpdf(x, likelihood.data)[0])


def test_any_order_and_grouping():
    parts = [case("staged-combination") for _ in range(4)]
    for part, count in zip(parts, (1200, 1300, 1150, 1250), strict=True):
        part["observations"][0]["data"] = [count]
    expected = pc.from_pyhf(parts)
    for a, b, c, d in itertools.islice(itertools.permutations(parts), 0, None, 7):
        for grouped in (
            [pc.Likelihood([a, b]), pc.Likelihood([c, d])],
            [pc.Likelihood([a, b]), c, d],
        ):
            joint = pc.from_pyhf(grouped)
            assert joint.values == pytest.approx(expected.values)
            assert joint.profiled.errors == pytest.approx(expected.profiled.errors)


def test_hs3_with_pyhf(rng):
    parts = [pc.Likelihood(HS3 / "built_modifiers_root640.hs3.json"), pc.Likelihood(other())]
    both = pc.Likelihood([HS3 / "built_modifiers_root640.hs3.json", other()])
    assert both.bounds[both.names.index("mu")].tolist() == [-5, 10]
    at = dict(zip(both.names, rng.uniform(0.8, 1.2, len(both.names)), strict=True))
    expected = sum(part.nll([at[name] for name in part.names]) for part in parts)
    assert both.nll(list(at.values())) == pytest.approx(expected)


def test_formulas_and_their_constraint_count_once():
    first = json.loads((HS3 / "built_formula_root640.hs3.json").read_text())
    second = json.loads(json.dumps(first).replace("[230]", "[210]").replace("[92, 85", "[90, 80"))
    likelihood = pc.Likelihood([first, second])
    assert len(likelihood.data) == len(pc.Likelihood(first).data) + 4 + 3
    second["functions"][0]["expression"] = "mu2 - 2*mu1"
    with pytest.raises(pc.InputError, match="'d1' is defined differently in workspace 1 and in"):
        pc.Likelihood([first, second])


@pytest.mark.parametrize(
    ("key", "first", "second", "remedy"),
    [
        ("bounds", [[0, 10]], [[0, 5]], (0, 3)),
        ("inits", [1], [2], 1.5),
        ("fixed", True, False, False),
    ],
)
def test_conflicts_name_both_files_and_an_option_settles_them(key, first, second, remedy, tmp_path):
    paths = [tmp_path / "a.json", tmp_path / "b.json"]
    for path, value in zip(paths, (first, second), strict=True):
        path.write_text(json.dumps(other({"name": "mu", key: value}, channel=path.stem)))
    with pytest.raises(pc.InputError, match=rf"'{key}' of parameter 'mu' is .*a.json but .*b.json"):
        pc.Likelihood(paths)
    likelihood = pc.Likelihood(paths, **{key: {"mu": remedy}})
    assert np.array_equal(getattr(likelihood, key)[0], remedy)


def test_conflicting_constraints():
    moved = [other({"name": "jes", "auxdata": [datum]}, channel=str(datum)) for datum in (0, 1)]
    free = workspace({"c": ([5], [sample("s", [5], factor("jes"))])})
    for parts in (moved, [other(), free]):
        with pytest.raises(pc.InputError, match=r"constraint of 'jes' is .* 1 but .* workspace 2"):
            pc.Likelihood(parts)


def test_the_same_channel_twice_must_be_masked():
    second = rich()
    second["observations"][0]["data"][0] += 1
    with pytest.raises(pc.InputError, match="'cr@2' holds the same data as channel 'cr@1'"):
        pc.Likelihood([rich(), second])
    assert list(pc.Likelihood([rich(), second], mask="cr@2").channels) == ["cr@1", "sr@1", "sr@2"]


def test_bad_lists():
    with pytest.raises(pc.InputError, match="empty"):
        pc.Likelihood([])
    with pytest.raises(pc.InputError, match="Workspace 2: This is not a pyhf workspace"):
        pc.Likelihood([rich(), {}])
    with pytest.raises(pc.InputError, match="which one to patch"):
        pc.Likelihood([rich(), other()], patches=[[{"op": "test", "path": "", "value": 1}]])


def test_constraints_of_different_kinds_are_named_in_words():
    constrained = pc.constrain(pc.Likelihood(rich()), pc.Covariance([[0.04]], [1.0], ["mu"]))
    with pytest.raises(pc.InputError, match=r"'mu' is a covariance in .* but absent in"):
        pc.Likelihood([constrained, other()])
