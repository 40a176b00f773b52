"""What we assume of iminuit's insides. A failure here means that iminuit has changed them."""

import pickle

import numpy as np
import pytest
from iminuit import Minuit
from iminuit.cost import Cost, CostSum, NormalConstraint

from profilecov.likelihoods.iminuit_private import (
    InnerMinuit,
    Sum,
    Summand,
    evaluate_as_fit,
    minuit_call,
    terms_of,
)


class Square(Summand):
    def __init__(self):
        super().__init__({"a": (-1, 5)})

    def _chi2(self, x):
        return (x[0] - 2) ** 2

    def _gradient(self, x):
        return 2 * (x - 2)


def test_a_cost_is_written_by_four_private_methods():
    assert Cost.__abstractmethods__ == {"_value", "_grad", "_has_grad", "_ndata"}
    minuit = Minuit(Square(), a=0).migrad()
    assert (minuit.limits["a"], minuit.ndof, minuit.ngrad > 0) == ((-1, 5), 0, True)
    assert minuit.values["a"] == pytest.approx(2, abs=0.02)


def test_every_sum_with_a_term_of_ours_becomes_ours():
    other = NormalConstraint("a", 0, 1)
    for total in (other + Square(), (other + other) + Square(), CostSum(other, Square(), 1.0)):
        assert type(total) is Sum, "CostSum.__init__ no longer asks its terms for `verbose`"
        for copy in (total, pickle.loads(pickle.dumps(total))):
            assert Minuit(copy, a=0).limits["a"] == (-1, 5), "CostSum sets `_parameters` otherwise"
    assert type(other + other) is CostSum
    total = other + Square()
    assert (total({"a": 3}), total.grad({"a": 3})) == (10, 8), "CostSum no longer uses `_split`"


def test_the_terms_of_a_minuit():
    terms = [NormalConstraint("a", 0, 1), Square()]
    assert terms_of(Minuit(terms[0] + terms[1], a=0)) == terms
    assert terms_of(Minuit(terms[1], a=0)) == terms[1:]


def test_an_inner_minuit_copies_no_covariance():
    assert Minuit(Square(), a=0).migrad().covariance is not None
    assert InnerMinuit(Square(), a=0).migrad().covariance is None


@pytest.mark.parametrize(
    ("act", "minimizes"),
    [
        (Minuit.migrad, True),
        (Minuit.simplex, True),
        (Minuit.scipy, True),
        (Minuit.hesse, False),
        (Minuit.minos, False),
        (lambda minuit: minuit.mnprofile("a", size=3), False),
        (evaluate_as_fit, False),
    ],
)
def test_a_cost_can_tell_which_minuit_calls_it(act, minimizes):
    calls = []

    def chi2(a, b):
        calls.append(minuit_call())
        return a**2 + b**2

    minuit = Minuit(chi2, 1, 1).migrad()
    calls.clear()
    act(minuit)
    assert {(id(call.minuit), call.minimizes) for call in calls} == {(id(minuit), minimizes)}
    assert len({id(call.identity) for call in calls}) == 1
    calls.clear()
    InnerMinuit(chi2, 1, 1).migrad()
    minuit.fcn(np.zeros(2))
    assert set(calls) == {None}
