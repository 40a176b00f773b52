"""Sums of costs are right or refused, however they are grouped."""

import numpy as np
import pandas as pd
import pytest
from iminuit import Minuit
from iminuit.cost import CostSum, NormalConstraint
from models import case, factor, normsys, per_bin, sample, workspace

import profilecov as pc

OTHER = NormalConstraint("z", 0, 1)
GROUPINGS = [
    lambda a, b: a + b,
    lambda a, b: sum([a, OTHER, b]),
    lambda a, b: OTHER + a + b,
    lambda a, b: a + (OTHER + b),
    lambda a, b: (OTHER + a) + (OTHER + b),
    lambda a, b: CostSum(OTHER, a, b),
    lambda a, b: (lambda z: z**2) + a + (b + 1.0),
]


def search(observed, systematic="jes"):
    background = sample("b", [100], normsys(systematic, 1.1, 0.9), per_bin("mc", "staterror", [3]))
    return workspace({"sr": ([observed], [sample("s", [20], factor("mu")), background])})


def constraint(spec, pois=None, **options):
    return pc.Constraint(pc.from_pyhf(spec, pois).regularize(), **options)


def full_constraint(spec, **options):
    return pc.Constraint(pc.from_pyhf(spec).full, **options)


@pytest.mark.parametrize("first", [constraint, full_constraint, pc.ProfiledCost])
@pytest.mark.parametrize("second", [constraint, pc.ProfiledCost])
def test_dependent_terms_are_refused(first, second):
    one, other, again = first(search(130)), second(search(120)), second(search(130), separate="*")
    for add in GROUPINGS:
        with pytest.raises(pc.InputError, match="'jes'"):
            add(one, other)
        with pytest.raises(pc.InputError, match="same data"):
            add(one, again)


def test_a_parameter_that_one_term_has_profiled_cannot_be_constrained_by_another():
    tighter = pc.Constraint(pc.Covariance([[0.01]], [0], ["jes"]))
    with pytest.raises(pc.InputError, match="'jes', which term 1 has profiled"):
        constraint(search(130)) + tighter
    total = full_constraint(search(130)) + tighter
    assert Minuit(total, 1, 0, 1).migrad().errors["jes"] == pytest.approx(0.0995, abs=1e-4)


def test_staterrors_of_one_name_are_not_tied():
    one, other = full_constraint(search(130)), search(120, "jer")
    with pytest.raises(pc.InputError, match=r"prior of 'mc\[0\]'.*rename"):
        one + full_constraint(other)
    assert (one + full_constraint(other, rename={"mc[0]": "own"})).npar == 5


def test_independent_terms_add_as_combine_does():
    joints = [pc.from_pyhf(search(130)), pc.from_pyhf(search(120))]
    expected = pc.combine(joints, separate="jes").profiled
    for other in (constraint(search(120), separate="jes"), constraint(search(120, "jer"))):
        minuit = Minuit(pc.Constraint(joints[0]) + other, mu=1).migrad().hesse()
        assert minuit.values[0] == pytest.approx(expected.values[0], abs=5e-3)
        assert minuit.covariance[0, 0] == pytest.approx(expected.matrix[0, 0], 2e-3)


def test_a_typed_covariance_counts_once():
    one, twin = (pc.Covariance([[4.0]], [1], ["a"]) for _ in range(2))
    assert (pc.Constraint(one) + pc.Constraint(twin))(3) == 2
    with pytest.raises(pc.InputError, match="same data"):
        pc.Constraint(one) + pc.Constraint(one, rename={"a": "b"})


def test_any_number_of_functions_join_a_sum():
    cost = pc.Constraint(pc.Covariance(np.eye(2), [1, 2], ["a", "b"]))

    def f(a):
        return a**2

    def g(c, b):
        return (c - b) ** 2

    point = pd.Series({"c": 7.0, "z": 0.0, "b": 5.0, "a": 3.0})
    assert (cost(point), list(cost.grad(point))) == (13, [4, 6])
    for total in (cost + f + g, f + cost + g, g + (f + cost), OTHER + cost + f + g):
        assert total(point) == 26
        minuit = Minuit(total, *np.ones(total.npar)).migrad()
        assert minuit.values["a", "b", "c"] == pytest.approx([0.5, 2, 2], abs=0.02)
    with pytest.raises(pc.InputError, match="'b' is missing"):
        cost({"a": 1})


def test_limits_survive_any_order_of_terms():
    cost, loose = constraint(case("poi-deficit")), NormalConstraint("mu", 0, 100)
    for total in (cost + loose, loose + cost):
        assert Minuit(total, mu=1).migrad().values["mu"] == pytest.approx(0, abs=1e-3)
    elsewhere = pc.Constraint(pc.Covariance([[1.0]], [21], ["mu"], bounds=[(20, 30)]))
    with pytest.raises(pc.InputError, match=r"'mu'.*no value"):
        cost + elsewhere
