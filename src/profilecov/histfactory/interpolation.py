"""HistFactory's interpolation codes as pyhf has them, with their first two derivatives.

Codes 0 and 1 are piecewise linear and exponential in α, and code 2 is a parabola within ±1. Codes
4p and 4 replace the kink of codes 0 and 1 by a polynomial of degree six within ±1. See Cranmer et
al., CERN-OPEN-2012-016, section 4.1. The last axis counts fits.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.polynomial.polynomial import polyder

from profilecov.arrays import Array
from profilecov.fitting.hessian import rank_within
from profilecov.histfactory.linear_map import LinearMap, linear_map

SHIFT_CODES = ("code0", "code2", "code2-offset", "code4p")
# A factor is a polynomial where |x| is within this reach, and hi^x or lo^−x beyond.
REACHES = {"code1": 0.0, "code4": 1.0, "plain": np.inf}
# Where the fit looks for further minima.
GRID = np.array([-2.5, -1.7, -1.1, -0.7, -0.3, 0.3, 0.7, 1.1, 1.7, 2.5])

_POWERS = np.arange(7)
# Maps the value, slope and curvature at α = 1, then at α = −1, to the coefficients of α … α⁶.
_CODE4 = np.linalg.inv(
    [
        [polyder(unit, order) @ end ** _POWERS[: 7 - order] for unit in np.eye(7)[1:]]
        for end in (1.0, -1.0)
        for order in range(3)
    ]
)


def code4_coefficients(hi: Array, lo: Array) -> Array:
    """The coefficients of α⁰ … α⁶ in a normsys within ±1, with a row for each hi and lo."""
    log_hi, log_lo = np.log(hi), np.log(lo)
    ends = [hi - 1, hi * log_hi, hi * log_hi**2, lo - 1, -lo * log_lo, lo * log_lo**2]
    return np.column_stack([np.ones(len(hi)), (_CODE4 @ ends).T])


def shift_basis(alpha: Array, codes: Mapping[str, Array]) -> tuple[Array, Array]:
    """u(α) and v(α) stacked, and v′(α). `codes` gives the rows that have each code.

    A histosys shifts a yield by u (hi − lo)/2 + v ((hi + lo)/2 − nominal), and u′ is 1.
    """
    found = np.empty((3, *alpha.shape))
    for code, rows in codes.items():
        chosen = rows if len(codes) > 1 else slice(None)
        found[0, chosen], found[1, chosen], found[2, chosen] = _shift_functions(alpha[chosen], code)
    return found[:2], found[2]


def _shift_functions(alpha: Array, code: str) -> tuple[Array, Array, Array]:
    if code == "code0":
        return alpha, np.abs(alpha), np.sign(alpha)
    near = np.minimum(np.maximum(alpha, -1.0), 1.0)
    square = near * near
    if code == "code4p":
        # (15α² − 10α⁴ + 3α⁶)/8 meets |α| at ±1 with two derivatives.
        even = square * (1.875 + square * (0.375 * square - 1.25)) + np.abs(alpha - near)
        return alpha, even, near * (3.75 + square * (2.25 * square - 5.0))
    # pyhf's code2 jumps at ±1, and is reproduced as it is.
    inside, beyond = (
        alpha == near,
        alpha - (near if code == "code2-offset" else np.maximum(near, 0)),
    )
    return np.where(inside, alpha, beyond), np.where(inside, square, 2 * np.abs(beyond)), 2 * near


def shift_bends(alpha: Array, codes: Mapping[str, Array]) -> Array:
    """v″(α)."""
    square, bends = np.minimum(alpha * alpha, 1.0), np.zeros(alpha.shape)
    for code, rows in codes.items():
        if code == "code4p":
            bends[rows] = (3.75 + square * (11.25 * square - 15.0))[rows]
        elif code != "code0":
            bends[rows] = 2.0 * (np.abs(alpha[rows]) <= 1)
    return bends


@dataclass(frozen=True, eq=False)
class Factors:
    """The factors f(x) of whole templates, each of one quantity, whose `reach` it has.

    They stand in a table of `depth` rows, padded with ones, in which each template has some
    columns. So a template's product needs no gathering. Flat arrays below follow that table, and
    `quantity` counts only the quantities that factors have.
    """

    reach: Array
    depth: int
    column_template: Array
    first_columns: Array
    quantity: Array
    coefficients: Array
    log_hi: Array
    log_lo: Array
    is_real: Array

    @classmethod
    def build(
        cls, templates: Array, quantities: Array, hi: Array, lo: Array, reach: Array, count: int
    ) -> "Factors":
        """From the template and quantity of each factor. Those beyond `hi` and `lo` are plain."""
        depth = int(np.clip(len(templates) // (4 * count), 1, 16))
        widths = np.maximum(-(-np.bincount(templates, minlength=count) // depth), 1)
        first_columns, width = np.cumsum(widths) - widths, int(widths.sum())
        order = np.argsort(templates, kind="stable")
        rank = np.empty_like(order)
        rank[order] = rank_within(templates[order])
        places = rank % depth * width + first_columns[templates] + rank // depth
        scalings, plain = places[: len(hi)], places[len(hi) :]

        size = depth * width
        log_hi, log_lo, quantity = np.zeros(size), np.zeros(size), np.zeros(size, dtype=int)
        log_hi[scalings], log_lo[scalings], quantity[places] = np.log(hi), np.log(lo), quantities
        coefficients = np.zeros((size, 7))
        coefficients[:, 0] = 1.0
        coefficients[scalings], coefficients[plain, :2] = code4_coefficients(hi, lo), (0.0, 1.0)
        is_real = np.zeros(size, dtype=bool)
        is_real[places] = True
        column_template = np.repeat(np.arange(count), widths)
        return cls(
            reach[:, None],
            depth,
            column_template,
            first_columns,
            quantity,
            coefficients,
            log_hi,
            log_lo,
            is_real,
        )

    @cached_property
    def template(self) -> Array:
        """The template of each entry of the table."""
        return np.tile(self.column_template, self.depth)

    def _by_quantity(self, entries: Array) -> LinearMap:
        """The matrix with row f of `entries` in the columns k × quantities + (that of f)."""
        count, used = len(self.reach), entries != 0
        columns = self.quantity[:, None] + count * np.arange(entries.shape[1])
        return linear_map(used.sum(axis=1), columns[used], entries[used], count * entries.shape[1])

    @cached_property
    def from_powers(self) -> LinearMap:
        """Maps x⁰ … x⁶ to each f."""
        return self._by_quantity(self.coefficients)

    @cached_property
    def slopes_from_powers(self) -> tuple[LinearMap, LinearMap]:
        """Maps x⁰ … x⁵ to each f′, and its transpose."""
        matrix = self._by_quantity(self.coefficients[:, 1:] * _POWERS[1:])
        return matrix, matrix.T

    def _by_template(self, entries: Array) -> LinearMap:
        """As `_by_quantity`, with the rows of each template added."""
        count, order = len(self.reach), np.argsort(self.template, kind="stable")
        entries, sizes = entries[order], np.bincount(self.template) * entries.shape[1]
        columns = self.quantity[order, None] + count * np.arange(entries.shape[1])
        return linear_map(sizes, columns.ravel(), entries.ravel(), count * entries.shape[1])

    @cached_property
    def logarithms(self) -> LinearMap:
        """Maps the x above and below their reach to each ln f."""
        return self._by_quantity(np.column_stack([self.log_hi, -self.log_lo]))

    @cached_property
    def exponents(self) -> tuple[LinearMap, LinearMap]:
        """Maps the x above and below their reach to ln(each template's factors); its transpose."""
        matrix = self._by_template(np.column_stack([self.log_hi, -self.log_lo]))
        return matrix, matrix.T

    @cached_property
    def on_grid(self) -> tuple[LinearMap, LinearMap]:
        """Sums by quantity: of f(`GRID`) weighted by factor, and of weights by template."""
        reach = self.reach[self.quantity]
        table = np.where(
            np.abs(GRID) < reach,
            self.coefficients @ np.vander(GRID, 7, increasing=True).T,
            np.exp(np.where(GRID > 0, self.log_hi[:, None], -self.log_lo[:, None]) * GRID),
        )
        counted = self.is_real[:, None] & np.isfinite(reach)
        return self._by_quantity(table * counted).T, self._by_template(counted * 1.0).T


class FactorValues:
    """The factors at x, with a row for each of their quantities. `products` are by template."""

    def __init__(self, factors: Factors, x: Array) -> None:
        self._factors, self._x = factors, x
        self._beyond = np.abs(x) >= factors.reach
        self._any_beyond = np.count_nonzero(self._beyond) > 0
        # Beyond its reach a factor's polynomial is taken at zero, where it is 1.
        self._powers = powers = np.empty((7, *x.shape))
        powers[0], powers[1] = 1.0, np.where(self._beyond, 0.0, x) if self._any_beyond else x
        np.multiply(powers[1], powers[1], out=powers[2])
        np.multiply(powers[1:3], powers[2], out=powers[3:5])
        np.multiply(powers[3:5], powers[2], out=powers[5:])
        table = factors.from_powers @ powers.reshape(-1, x.shape[1])
        self._table = table.reshape(factors.depth, -1, x.shape[1])
        columns = np.multiply.reduce(self._table, axis=0)
        self.products = np.multiply.reduceat(columns, factors.first_columns, axis=0)
        if self._any_beyond:
            far = x - powers[1]
            self._sides = np.concatenate([np.maximum(far, 0.0), np.minimum(far, 0.0)])
            self.products *= np.exp(factors.exponents[0] @ self._sides)

    def _over_factors(self, sums: Array) -> Array:
        """For each factor, its template's entry of `sums` divided by its polynomial."""
        ratios = sums.take(self._factors.column_template, 0) / self._table
        return ratios.reshape(-1, sums.shape[1])

    def _moments(self, sums: Array) -> Array:
        moments = self._factors.slopes_from_powers[1] @ self._over_factors(sums)
        return moments.reshape(6, *self._x.shape)

    def gradient(self, sums: Array) -> Array:
        """Σ_templates sums × f′/f, by quantity."""
        gradient = np.add.reduce(self._powers[:6] * self._moments(sums), axis=0)
        if self._any_beyond:
            above, below = (self._factors.exponents[1] @ sums).reshape(2, *self._x.shape)
            np.copyto(gradient, np.where(self._x > 0, above, below), where=self._beyond)
        return gradient

    @cached_property
    def _exponents(self) -> Array:
        """ln(f)/x for the factors beyond their reach, else zero, in a single fit."""
        return self._factors.logarithms @ (self._sides != 0).astype(float).ravel()

    def log_slopes(self) -> Array:
        """f′/f for each factor, in a single fit."""
        slopes = self._factors.slopes_from_powers[0] @ self._powers[:6].ravel()
        slopes /= self._table.ravel()
        if self._any_beyond:
            beyond = self._beyond.ravel()[self._factors.quantity]
            np.copyto(slopes, self._exponents, where=beyond)
        return slopes

    def curvatures(self, sums: Array) -> Array:
        """Σ_templates sums × f″/f by quantity, in a single fit."""
        factors = self._factors
        curvatures = _POWERS[1:6] @ (self._powers[:5] * self._moments(sums)[1:])[:, :, 0]
        if self._any_beyond:
            terms = sums.ravel()[factors.template] * self._exponents**2
            beyond = np.bincount(factors.quantity, terms, len(curvatures))
            np.copyto(curvatures, beyond, where=self._beyond.ravel())
        return curvatures

    def changes_on_grid(self, sums: Array) -> Array:
        """Σ_templates sums × (f(α)/f − 1), by α of `GRID` and quantity; zero for plain factors."""
        factors, ratios = self._factors, self._over_factors(sums)
        if self._any_beyond:
            # This only picks places to look at, and single precision is many times quicker.
            ratios /= np.exp((factors.logarithms @ self._sides).astype(np.float32))
        moved, carried = factors.on_grid
        return (moved @ ratios).reshape(len(GRID), *self._x.shape) - carried @ sums
