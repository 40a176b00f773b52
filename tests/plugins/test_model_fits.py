"""Constraint(model=...) and multiplicative=."""

import pickle
from typing import Annotated

import numpy as np
import pandas as pd
import pytest
from iminuit import Minuit
from iminuit.cost import NormalConstraint
from models import case
from scipy import optimize

import profilecov as pc

POSITION = np.linspace(-1, 1, 5)
DESIGN = np.c_[POSITION**0, POSITION]
NAMES = [f"bin{number}" for number in range(5)]
VALUES = np.array([8.0, 9.4, 9.9, 11.6, 11.7])
FRACTIONS = {"lumi_a": np.array([0.1, 0.1, 0.1, 0, 0]), "lumi_b": np.array([0, 0, 0, 0.2, 0.2])}
TILT = 0.2 * POSITION**2


def line(level: Annotated[float, 0:], slope):
    return level + slope * POSITION


def mean(average):
    return average


def spectrum():
    shifts = {name: fraction * VALUES for name, fraction in FRACTIONS.items()}
    stat = pc.Covariance(0.09 * np.eye(5), VALUES, NAMES)
    return pc.JointCovariance.from_shifts(stat, {**shifts, "tilt": TILT})


def pair():
    values = np.array([8.0, 8.5])
    stat = pc.Covariance(np.diag((0.02 * values) ** 2), values, ["first", "second"])
    return pc.JointCovariance.from_shifts(stat, {"norm": 0.1 * values})


def t0_by_hand(design, weight=0.0, centre=0.0):
    """Linear least squares, iterated, with an optional prior on the first parameter."""
    t0, prior = VALUES, np.diag([weight] + [0.0] * (design.shape[1] - 1))
    for _ in range(100):
        shifts = np.column_stack([TILT, *(fraction * t0 for fraction in FRACTIONS.values())])
        precision = np.linalg.inv(0.09 * np.eye(5) + shifts @ shifts.T)
        covariance = np.linalg.inv(design.T @ precision @ design + prior)
        best = covariance @ (design.T @ precision @ VALUES + prior[0] * centre)
        t0 = design @ best
    return best, np.sqrt(np.diag(covariance)), (t0 - VALUES) @ precision @ (t0 - VALUES)


def fitted(minuit):
    minuit.tol = 1e-5
    return minuit.migrad().hesse()


def test_a_model_is_generalised_least_squares():
    joint = spectrum()
    minuit = fitted(Minuit(pc.Constraint(joint, model=line), level=1, slope=0))
    precision = np.linalg.inv(joint.profiled.matrix)
    covariance = np.linalg.inv(DESIGN.T @ precision @ DESIGN)
    np.testing.assert_allclose(minuit.values, covariance @ DESIGN.T @ precision @ VALUES, 1e-5)
    np.testing.assert_allclose(minuit.covariance, covariance, rtol=1e-3)
    assert (minuit.ndof, minuit.limits["level"]) == (3, (0, np.inf))
    assert minuit.fmin.reduced_chi2 == pytest.approx(joint.chi2(line(*minuit.values)) / 3)


def test_every_form_of_model():
    joint = spectrum()
    expected = joint.chi2(line(10, 2))
    for model in (
        lambda a, b: list(line(a, b)),
        lambda a, b: dict(zip(NAMES, line(a, b), strict=True)),
        lambda a, b: pd.Series(line(a, b), NAMES)[::-1],
    ):
        cost = pc.Constraint(joint, model=model)
        assert cost(10, 2) == cost([10, 2]) == cost({"b": 2, "a": 10}) == pytest.approx(expected)
    vectorial = pc.Constraint(joint, model=lambda par: DESIGN @ par)
    assert Minuit(vectorial, [10, 2]).fcn([10, 2]) == pytest.approx(expected)
    assert pc.Constraint(joint, model=mean)(10) == pytest.approx(joint.chi2([10] * 5))
    assert np.isnan(pc.Constraint(joint, model=mean)(np.nan))


def test_models_that_do_not_fit():
    with pytest.raises(pc.InputError, match="returns 1 numbers for 5"):
        pc.Constraint(spectrum(), model=lambda a: [a])(1)
    with pytest.raises(pc.InputError, match=r"prediction: 'bin1' is missing"):
        pc.Constraint(spectrum(), model=lambda a: {"bin0": a})(1)
    with pytest.raises(pc.InputError, match="arguments name its parameters"):
        pc.Constraint(spectrum(), model=VALUES)


def test_peelles_puzzle():
    plain = Minuit(pc.Constraint(pair(), model=mean), average=8).migrad()
    assert plain.values[0] == pytest.approx(7.87, abs=0.005)
    cost = pc.Constraint(pair(), model=mean, multiplicative="norm")
    minuit = Minuit(cost, average=8).migrad().minos()
    weights = (0.02 * pair().values) ** -2
    average = weights @ pair().values / weights.sum()
    error = np.hypot(weights.sum() ** -0.5, 0.1 * average)
    assert minuit.values[0] == pytest.approx(8.23, abs=0.006) == average
    interval = minuit.merrors[0]
    np.testing.assert_allclose([minuit.errors[0], interval.upper, -interval.lower], error, 1e-3)
    assert pickle.loads(pickle.dumps(cost))(8.0) == cost(8.0)


@pytest.mark.parametrize("start", [(10, 2), (0.1, -30)])
def test_t0_is_the_fitted_prediction(start):
    cost = pc.Constraint(spectrum(), model=line, multiplicative="lumi_*")
    best, errors, chi2 = t0_by_hand(DESIGN)
    minuit = fitted(Minuit(cost, *start))
    np.testing.assert_allclose([minuit.values, minuit.errors], [best, errors], rtol=3e-4)
    assert minuit.fval == pytest.approx(chi2, 1e-4)
    np.testing.assert_allclose(pc.from_minuit(minuit, "*").profiled.errors, errors, 1e-4)


def test_t0_knows_of_fixed_parameters_and_other_terms():
    cost = pc.Constraint(spectrum(), model=line, multiplicative="lumi_*")
    free, flat = fitted(Minuit(cost, 10, 0)), Minuit(cost, 10, 0).fixto("slope", 0)
    best, errors, _ = t0_by_hand(DESIGN[:, :1])
    assert pc.from_minuit(flat, "level").values == pytest.approx(best, 1e-4)
    assert (fitted(flat).values[0], flat.errors[0]) == pytest.approx((best[0], errors[0]), 3e-4)
    # The earlier Minuit still has its own t0.
    assert free.minos().merrors[0].upper == pytest.approx(t0_by_hand(DESIGN)[1][0], 2e-3)

    best, errors, _ = t0_by_hand(DESIGN, weight=4.0, centre=12.0)
    inner = pc.Constraint(spectrum(), multiplicative="lumi_*")
    for total in (
        NormalConstraint("level", 12, 0.5) + cost,
        lambda level, slope: inner(line(level, slope)) + 4 * (level - 12) ** 2,
    ):
        minuit = fitted(Minuit(total, level=10, slope=0))
        np.testing.assert_allclose([minuit.values, minuit.errors], [best, errors], rtol=3e-4)


def test_experiments_with_their_own_normalisation_are_not_biased():
    # Equal relative errors make the plain mean right. A floating covariance gives 10.4.
    def experiment(value, source):
        stat = pc.Covariance([[1e-6]], [value], ["x"])
        joint = pc.JointCovariance.from_shifts(stat, {source: [0.1 * value]})
        return pc.Constraint(joint, multiplicative=source)

    minuit = fitted(Minuit(experiment(8, "one") + experiment(12, "other"), x=5))
    assert (minuit.values[0], minuit.errors[0]) == pytest.approx((10, 0.5**0.5), 1e-4)


def test_another_minimiser_gets_the_same():
    cost = pc.Constraint(spectrum(), model=line, multiplicative="lumi_*")
    np.testing.assert_allclose(optimize.minimize(cost, [9, 1]).x, t0_by_hand(DESIGN)[0], 1e-4)


def test_what_cannot_scale():
    with pytest.raises(pc.InputError, match="lumi_a"):
        pc.Constraint(spectrum(), model=line, multiplicative="lumi")
    with pytest.raises(pc.InputError, match="sources"):
        pc.Constraint(pc.Covariance(np.eye(2), [1, 2]), multiplicative="*")
    zero = pc.JointCovariance.from_shifts(pc.Covariance(np.eye(2), [1, 0]), {"n": [0.1, 0.1]})
    with pytest.raises(pc.InputError, match="'x1' is measured as zero"):
        pc.Constraint(zero, multiplicative="n")


def test_the_picture_shows_data_model_and_pulls():
    pyplot = pytest.importorskip("matplotlib.pyplot")
    pyplot.switch_backend("agg")
    figure, joint = pyplot.figure(), spectrum().rename({"bin0": "$a_{"})
    Minuit(pc.Constraint(joint, model=line), 10, 2).visualize()
    figure.canvas.draw()
    above, below = figure.axes[0].child_axes
    np.testing.assert_array_equal(above.lines[0].get_ydata(), VALUES)
    np.testing.assert_array_equal(above.patches[0].get_data().values, line(10, 2))
    pulls = (VALUES - line(10, 2)) / joint.profiled.errors
    np.testing.assert_allclose(below.lines[-1].get_ydata(), pulls)
    pyplot.close(figure)


@pytest.mark.parametrize("measure", [pc.from_pyhf, pc.surrogate])
@pytest.mark.parametrize("start", [-2, 0, 1])
def test_a_model_stops_at_a_pressed_bound_as_limits_do(measure, start):
    measured = measure(case("poi-deficit"))
    limited, walled = pc.Constraint(measured), pc.Constraint(measured, model=lambda k: k)
    expected = Minuit(limited, 1).migrad().minos().merrors[0].upper
    minuit = Minuit(walled, start).migrad().minos()
    assert abs(minuit.values[0]) < 1e-3 * measured.errors[0]
    assert minuit.merrors[0].is_valid
    assert minuit.merrors[0].upper == pytest.approx(expected, rel=0.01)
    # The upper bound, 10, is not pressed on.
    assert [walled(k) for k in (0, 0.5, 11)] == [limited(k) for k in (0, 0.5, 11)]


def test_a_wall_at_an_upper_bound_across_the_parameters():
    matrix, values = np.array([[1, 0.4], [0.4, 1]]), np.array([1.0, 3.0])
    measured = pc.Covariance(matrix, values, centre=values + matrix[0], bounds=[(0, 1), None])
    minuit = Minuit(pc.Constraint(measured, model=lambda x, y: [x - y, x + y]), 0, 0).migrad()
    assert minuit.valid
    assert minuit.values["x"] - minuit.values["y"] == pytest.approx(1, abs=1e-3)
    np.testing.assert_allclose(minuit.values, [2, 1], atol=0.02)
