"""The minimisers on functions that have nothing to do with HistFactory."""

from dataclasses import dataclass

import numpy as np
import pytest
from scipy.optimize import rosen, rosen_der, rosen_hess

from profilecov.fitting.hessian import Hessian
from profilecov.fitting.objective import Objective, Point, Points
from profilecov.fitting.search import minimize, refit
from profilecov.fitting.settings import Settings


class Valleys(Points):
    def __init__(self, x):
        self._x, self.values = x, rosen(x)

    @property
    def gradients(self):
        return np.column_stack([rosen_der(column) for column in self._x.T])


class Valley(Valleys, Point):
    def __init__(self, x):
        super().__init__(x[:, None])
        self.x, self.value = x, rosen(x)

    @property
    def gradient(self):
        return rosen_der(self.x)

    def hessian(self, *, exact=True):
        return Hessian.from_dense(rosen_hess(self.x))

    def moved(self, x):
        return Valley(x)


@dataclass
class Rosenbrock(Objective):
    names: tuple = ("a", "b")
    at = Valley
    at_many = Valleys


def settings(upper=5.0):
    return Settings.checked(("a", "b"), [-1.2, 1.0], [(-5, upper), (-5, 5)], [False, False])


@pytest.mark.parametrize(("upper", "expected"), [(5.0, (1, 1)), (0.5, (0.5, 0.25))])
def test_the_careful_fitter(upper, expected):
    assert minimize(Rosenbrock(), settings(upper)).x == pytest.approx(expected, abs=1e-7)


def test_nearby_fits_give_the_profile_and_its_slope():
    best, held = minimize(Rosenbrock(), settings()), np.linspace(-2, 3, 11)
    minima = refit(Rosenbrock(), best, [0], held[:, None], settings())
    # b follows a² up to its bound of 5.
    stopped = np.maximum(held**2 - 5, 0)
    assert minima.nll == pytest.approx((1 - held) ** 2 + 100 * stopped**2, abs=1e-8)
    assert minima.gradient[:, 0] == pytest.approx(2 * (held - 1) + 400 * held * stopped, abs=2e-3)
