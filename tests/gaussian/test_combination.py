"""Combining measurements."""

import numpy as np
import pytest
from iminuit import Minuit
from models import rich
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
    apart = pc.combine([joint, joint])
    assert {"mc_sr[0]@1", "shape[2]@2", "jes"} <= set(apart.nuisance_names)
    assert "Kept apart" in apart.notes[1]
    assert apart.compatibility.chi2 == pytest.approx(0, abs=1e-12)
    together = pc.combine([joint, joint], shared=["mc_*", "shape"])
    assert together.nuisance_names == joint.nuisance_names
    assert np.all(together.profiled.errors > apart.profiled.errors)
    assert "jes@2" in pc.combine([joint, joint], separate="jes").nuisance_names


def test_conflicting_priors():
    other = rich()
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
