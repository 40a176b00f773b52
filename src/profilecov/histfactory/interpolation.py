"""pyhf's interpolation codes, with their first two derivatives."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.polynomial.polynomial import polyder

from profilecov.gaussian.arrays import Array

HISTOSYS_CODES = ("code0", "code2", "code4p")
NORMSYS_CODES = ("code1", "code4")
# Where the fit looks for further minima.
GRID = np.array([-2.5, -1.7, -1.1, -0.7, -0.3, 0.3, 0.7, 1.1, 1.7, 2.5])

_POWERS = np.arange(7)


def _with_derivatives(polynomial: Array) -> Array:
    """Coefficients, by rising power, of a polynomial and its first two derivatives."""
    return np.stack([np.append(polyder(polynomial, order), [0.0] * order) for order in range(3)])


_CODE4P = _with_derivatives(np.array([0, 0, 15, 0, -10, 0, 3]) / 8)
_DERIVATIVES = np.stack([_with_derivatives(unit) for unit in np.eye(7)], axis=1)
# Maps the value, slope and curvature at α = 1, then at α = −1, to the coefficients of α … α⁶.
_CODE4 = np.linalg.inv(np.vstack([(_DERIVATIVES @ end**_POWERS)[:, 1:] for end in (1.0, -1.0)]))


def histosys_basis(alpha: Array, code: str) -> Array:
    """u(α) and v(α), where a histosys shifts a yield by u (hi − lo)/2 + v ((hi + lo)/2 − nominal).

    The result is indexed by derivative order (0 to 2), then u or v, then parameter.
    """
    basis = np.zeros((3, 2, len(alpha)))
    size = np.abs(alpha)
    basis[0, 0], basis[1, 0] = alpha, 1.0
    basis[0, 1], basis[1, 1] = size, np.sign(alpha)
    if code == "code4p":
        np.copyto(basis[:, 1], _CODE4P @ np.vander(alpha, 7, increasing=True).T, where=size < 1)
    elif code == "code2":
        # pyhf's code2 jumps at ±1, and is reproduced as it is.
        offset = np.where(alpha > 1, 1.0, 0.0)
        basis[0, 0] -= offset
        basis[0, 1] -= offset
        basis[:, 1] *= 2
        np.copyto(basis[:, 1], [alpha**2, 2 * alpha, np.full(len(alpha), 2.0)], where=size <= 1)
    return basis


@dataclass(frozen=True, eq=False)
class Factors:
    """Factors f(x) of one parameter each: a polynomial where |x| < `reach`, else hi^x or lo^−x.

    A normsys of code4 has reach 1 and one of code1 reach 0. A plain factor x has infinite reach.
    """

    parameters: Array
    coefficients: Array
    derivative_coefficients: Array
    log_hi: Array
    log_lo: Array
    reach: Array

    @classmethod
    def build(cls, normsys: Array, hi: Array, lo: Array, plain: Array, code: str) -> "Factors":
        """The factors of the `normsys` parameters, followed by those of the `plain` ones."""
        count, parameters = len(normsys), np.concatenate([normsys, plain])
        log_hi, log_lo = np.log(hi), np.log(lo)
        up, down = hi * log_hi, lo * log_lo
        coefficients = np.zeros((7, len(parameters)))
        coefficients[0, :count] = coefficients[1, count:] = 1.0
        coefficients[1:, :count] = _CODE4 @ [hi - 1, up, up * log_hi, lo - 1, -down, down * log_lo]
        derivatives = _DERIVATIVES[1:, :, :6].transpose(2, 0, 1).reshape(12, 7) @ coefficients
        reach = np.full(len(parameters), np.inf)
        reach[:count] = 1.0 if code == "code4" else 0.0
        return cls(parameters, coefficients, derivatives.reshape(6, 2, -1), log_hi, log_lo, reach)

    @cached_property
    def on_grid(self) -> Array:
        """Each normsys factor at every α of `GRID`, by factor."""
        count = len(self.log_hi)
        inside = self.coefficients[:, :count].T @ np.vander(GRID, 7, increasing=True).T
        logs = np.where(GRID > 0, self.log_hi[:, None], -self.log_lo[:, None])
        return np.where(np.abs(GRID) < self.reach[:count, None], inside, np.exp(logs * GRID))

    def at(self, x: Array) -> "FactorValues":
        """Evaluate every factor."""
        argument = x[self.parameters]
        values = _horner(self.coefficients, argument)
        beyond = np.flatnonzero(np.abs(argument) >= self.reach)
        far = argument[beyond]
        exponents = np.where(far > 0, self.log_hi[beyond], -self.log_lo[beyond])
        values[beyond] = np.exp(exponents * far)
        return FactorValues(self, argument, values, beyond, exponents)


@dataclass(eq=False)
class FactorValues:
    """The factors at one point."""

    factors: Factors
    argument: Array
    values: Array
    beyond: Array
    exponents: Array

    def relative_derivative(self, order: int) -> Array:
        """f′/f or f″/f."""
        ratio = _horner(self.factors.derivative_coefficients[: 7 - order, order - 1], self.argument)
        ratio /= self.values
        ratio[self.beyond] = self.exponents**order
        return ratio


def _horner(coefficients: Array, x: Array) -> Array:
    # In place, which takes half the time of numpy's polyval.
    total = coefficients[-1] * x
    for coefficient in coefficients[-2:0:-1]:
        total += coefficient
        total *= x
    total += coefficients[0]
    return total
