"""Named formulas as the `Functions` of a model, by reverse-mode automatic differentiation.

See Griewank and Walther, Evaluating Derivatives.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from profilecov.arrays import Array
from profilecov.histfactory.formulas.graph import OPERATIONS, Graph
from profilecov.histfactory.formulas.parser import Formula

# BLAS multiplies about ten times as fast as a sparse product does, for each entry.
_DENSE = 0.1
# The shares by which a bound is moved, in turn, until rounding leaves the root a value there.
_INWARDS = np.append(0.0, np.geomspace(2e-16, 1e-8, 14))


class Formulas:
    """Formulas that may use each other. Every name that none of them defines is an input.

    Slopes come from one backward pass, which gives each node n its adjoint a_n = ∂(Σ w f)/∂n.
    The curvature is Σ_n a_n Σ_ij (∂²n/∂u_i∂u_j) ∇u_i ∇u_jᵀ, over the arguments u of each node.

    Attributes
    ----------
    kinked, has_other_kinks
        The inputs that have a kink at zero, and whether there is any other kink.
    domain
        For each input, the bounds beyond which a root has no value.
    """

    def __init__(self, definitions: Mapping[str, Formula]) -> None:
        self.definitions = dict(definitions)
        self.names = tuple(definitions)
        used = {name: None for formula in definitions.values() for name in formula.names}
        self.inputs = tuple(name for name in used if name not in definitions)
        graph = Graph(definitions, self.inputs)
        self._size, self._layers, self._outputs = graph.size, graph.layers, graph.outputs
        self._from_outputs = graph.outputs.T.tocsr()
        is_dense = graph.outputs.nnz > _DENSE * np.prod(graph.outputs.shape)
        self._dense_outputs = graph.outputs.toarray() if is_dense else None
        self._input_nodes = slice(1, 1 + len(self.inputs))
        self.is_linear = not graph.layers
        self.kinked, self.has_other_kinks = self._kinks(graph)
        self.domain = self._domain(graph)

    def _kinks(self, graph: Graph) -> tuple[set[str], bool]:
        """The inputs that have a kink at zero, and whether there is any other kink."""
        inputs = dict(enumerate(self.inputs, 1))
        kinked = [inputs.get(max(a)) if len(a) == 1 else None for (a,) in graph.arguments("abs")]
        return set(filter(None, kinked)), None in kinked or bool(graph.arguments("select"))

    def _domain(self, graph: Graph) -> Array:
        """A row of bounds for each input: the outermost zeros of what is under each root."""
        domain = np.tile([-np.inf, np.inf], (len(self.inputs), 1))
        for node, own, base in graph.roots() if graph.arguments("constant pow") else ():
            zeros = np.sort(base.roots())
            zeros = zeros[np.isreal(zeros)].real
            for end, side in ((0, -1), (-1, 1)):
                if len(zeros) and base.coef[-1] * side ** base.degree() < 0:
                    # Rounding must not make the base negative at the bound.
                    edges = zeros[end] - side * abs(zeros[end]) * _INWARDS
                    with np.errstate(all="ignore"):
                        roots = self._forward(np.tile(edges, (len(domain), 1)))[0][node]
                    limits = sorted([edges[np.isnan(roots).argmin()], -side * np.inf])
                    domain[own - 1] = domain[own - 1].clip(*limits)
        return domain

    def values(self, x: Array) -> Array:
        """f by name and point, for x by input and point. NaN where it is not defined."""
        with np.errstate(all="ignore"):
            nodes = self._forward(x)[0]
            values = None if self._dense_outputs is None else self._dense_outputs @ nodes
            # A dense product spreads a NaN to formulas that do not use it.
            if values is None or not np.isfinite(values).all():
                values = self._outputs @ nodes
        return np.where(np.isinf(values), np.nan, values)

    def slopes(self, x: Array, weights: Array) -> Array:
        """Σ_k w_k ∂f_k/∂x by input and point, for weights by name and point."""
        with np.errstate(all="ignore"):
            return self._backward(self._forward(x)[1], weights)[self._input_nodes]

    def curvature(self, x: Array, weights: Array) -> Array:
        """Σ_k w_k ∂²f_k/∂x∂x at one point, whose x and weights are vectors."""
        count = len(self.inputs)
        total, gradients = np.zeros((count, count)), np.eye(self._size, count, -1)
        with np.errstate(all="ignore"):
            states = self._forward(x[:, None])[1]
            adjoints = self._backward(states, weights[:, None])
            for layer, state in zip(self._layers, states, strict=True):
                operation = OPERATIONS[layer.operation]
                inner = (layer.gather @ gradients).reshape(-1, len(layer.nodes), count)
                for index, slope in operation.first(*state).items():
                    gradients[layer.nodes] += _times(slope, inner[index])
                for (i, j), second in operation.second(*state).items():
                    weighted = _times(_times(adjoints[layer.nodes], second), inner[j])
                    total += _outer_sum(inner[i], weighted)
        return total

    def _forward(self, x: Array) -> tuple[Array, list[tuple[Array, ...]]]:
        """Every node by point, and for each layer its values followed by its arguments."""
        points = x.shape[1]
        nodes = np.ones((self._size, points))
        nodes[self._input_nodes] = x
        states = []
        for layer in self._layers:
            count = len(layer.nodes)
            arguments = (layer.gather @ nodes).reshape(
                layer.gather.shape[0] // count, count, points
            )
            nodes[layer.nodes] = values = OPERATIONS[layer.operation].value(*arguments)
            states.append((values, *arguments))
        return nodes, states

    def _backward(self, states: list[tuple[Array, ...]], weights: Array) -> Array:
        adjoints = self._from_outputs @ weights
        for layer, state in zip(reversed(self._layers), reversed(states), strict=True):
            own = adjoints[layer.nodes]
            passed = np.zeros((len(state) - 1, *own.shape))
            for index, slope in OPERATIONS[layer.operation].first(*state).items():
                passed[index] = _times(own, slope)
            adjoints += layer.scatter @ np.concatenate(passed)
        return adjoints


def _times(a: Any, b: Any) -> Array:
    """A product in which zero wins, so that a NaN stays in the branch or input that it is from."""
    product = a * b
    return np.where((a == 0) | (b == 0), 0.0, product) if np.isnan(product).any() else product


def _outer_sum(a: Array, b: Array) -> Array:
    """aᵀ b, in which zero wins."""
    total = a.T @ b
    if np.isnan(total).any():
        return np.sum([_times(u[:, None], v) for u, v in zip(a, b, strict=True)], axis=0)
    return total
