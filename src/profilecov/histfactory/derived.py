"""The chain rule: from derivatives by all quantities to derivatives by the parameters.

The likelihood takes a derived quantity y = f(x) as if it were one more parameter. With J = ∂f/∂x,
its gradient g and Hessian H then become g_x + Jᵀg_y and [1 Jᵀ] H [1; J] + Σ_k (g_y)_k ∂²f_k.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from profilecov.arrays import Array
from profilecov.fitting.hessian import Hessian, Layout
from profilecov.fitting.settings import of_fits
from profilecov.histfactory.description import Functions


class Link(NamedTuple):
    """Functions, with the positions of their inputs and outputs among the quantities."""

    functions: Functions
    inputs: Array
    outputs: Array

    def slopes(self, x: Array, weights: Array, nudges: Array | None = None) -> Array:
        """Σ_k w_k ∂f_k/∂x. One that is infinite, as that of √x at 0, is taken `nudges` away."""
        slopes = self.functions.slopes(x, weights)
        for side in (1, -1):
            if nudges is None or not (singular := ~np.isfinite(slopes)).any():
                break
            beside = x + side * singular * nudges[self.inputs, None]
            slopes = np.where(singular, self.functions.slopes(beside, weights), slopes)
        return slopes

    def jacobian(self, quantities: Array, nudges: Array | None = None) -> Array:
        """∂f/∂x at one point, by output and input."""
        points = np.repeat(quantities[self.inputs], len(self.outputs), axis=1)
        return self.slopes(points, np.eye(len(self.outputs)), nudges).T

    def fold(self, hessian: Hessian, jacobian: Array) -> None:
        """Add, in place, to the rows of the inputs what they do through the outputs."""
        corner, edge = hessian.corner, hessian.edge
        inputs, outputs = hessian.layout.columns[self.inputs], hessian.layout.columns[self.outputs]
        edge[:, :, inputs] += edge[:, :, outputs] @ jacobian
        corner[:, inputs] += corner[:, outputs] @ jacobian
        corner[inputs] += jacobian.T @ corner[outputs]


@dataclass(frozen=True)
class Copies:
    """Other quantities over again, for one that acts in two ways or twice on a sample."""

    names: tuple[str, ...]
    inputs: tuple[str, ...]
    sources: tuple[int, ...]

    def values(self, x: Array) -> Array:
        return x[list(self.sources)]

    def slopes(self, x: Array, weights: Array) -> Array:
        return np.eye(len(x))[:, list(self.sources)] @ weights

    def curvature(self, x: Array, weights: Array) -> Array:
        return np.zeros((len(x), len(x)))


@dataclass(frozen=True, eq=False)
class Derived:
    """The quantities that follow the `parameter_count` parameters, in `layout`."""

    parameter_count: int
    layout: Layout
    links: tuple[Link, ...]

    def extend(self, x: Array) -> Array:
        """All quantities, from the parameters."""
        if not self.links:
            return x
        quantities = np.empty((self.layout.count, x.shape[1]))
        quantities[: len(x)] = x
        for functions, inputs, outputs in self.links:
            quantities[outputs] = functions.values(quantities[inputs])
        return quantities

    def pull_back(self, quantities: Array, gradient: Array, nudges: Array | None = None) -> Array:
        """Add, in place, to the slope along each quantity those through what derives from it."""
        for link in reversed(self.links):
            own = quantities[link.inputs], gradient[link.outputs]
            gradient[link.inputs] += link.slopes(*own, nudges)
        return gradient

    def chain(self, quantities: Array, jacobian: Array) -> Array:
        """At one point, the derivatives by the parameters, from rows of those by all quantities."""
        jacobian = jacobian.copy()
        for link in reversed(self.links):
            jacobian[:, link.inputs] += jacobian[:, link.outputs] @ link.jacobian(quantities)
        return jacobian[:, : self.parameter_count]

    def reduce(
        self, quantities: Array, hessian: Hessian, gradient: Array | None, nudges: Array | None
    ) -> Hessian:
        """The Hessian by the parameters; without the pulled-back gradient, less the last term."""
        if not self.links:
            return hessian
        layout, corner, edge = self.layout, hessian.corner, hessian.edge
        for link in reversed(self.links):
            link.fold(hessian, link.jacobian(quantities, nudges))
            if gradient is not None:
                x, weights = quantities[link.inputs, 0], gradient[link.outputs, 0]
                curvature, inputs = (
                    link.functions.curvature(x, weights),
                    layout.columns[link.inputs],
                )
                if nudges is not None:
                    curvature[~np.isfinite(curvature)] = 0.0
                corner[np.ix_(inputs, inputs)] += curvature
        count = self.parameter_count
        kept = np.flatnonzero(layout.shared < count)
        reduced = Layout(count, layout.shared[kept], np.minimum(layout.slots, count))
        return Hessian(reduced, corner[np.ix_(kept, kept)], edge.take(kept, 2), hessian.local)


class Ties(NamedTuple):
    """The terms k (y − t + s)²/2 of the augmented Lagrangian that tie parameters t to formulas y.

    They have the stiffness k and the Lagrange multiplier k s. The fields are the positions of each
    y and t, the rough error of y, and by tie and fit its k and s.
    """

    quantities: Array
    parameters: Array
    errors: Array
    stiffness: Array
    shifts: Array

    @classmethod
    def none(cls) -> "Ties":
        """No ties."""
        nowhere = np.zeros(0, dtype=int)
        return cls(nowhere, nowhere, np.zeros(0), np.zeros((0, 1)), np.zeros((0, 1)))

    def of_fits(self, fits: Array) -> "Ties":
        """Those of some of the fits."""
        stiffness, shifts = of_fits(self.stiffness, fits), of_fits(self.shifts, fits)
        return self._replace(stiffness=stiffness, shifts=shifts)

    def gaps(self, quantities: Array) -> Array:
        """y − t."""
        return quantities[self.quantities] - quantities[self.parameters]
