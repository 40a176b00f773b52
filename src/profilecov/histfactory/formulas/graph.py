"""The operations that are not linear, each with its first and second derivatives."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from graphlib import CycleError, TopologicalSorter
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.polynomial import Polynomial
from scipy.sparse import csr_array

from profilecov.errors import InputError, naming
from profilecov.histfactory.formulas.parser import MAX_NESTING, Formula

Combination: TypeAlias = dict[int, float]  # Coefficients by node.
# Beyond this, a polynomial's zeros keep too few digits to be bounds.
_HIGHEST_POWER = 8


class Operation(NamedTuple):
    """A function f of arrays. Its derivatives take f, then the arguments.

    `first` gives ∂f/∂a_i by i, and `second` gives ∂²f/∂a_i∂a_j by (i, j). Zeros are left out.
    """

    value: Callable[..., Any]
    first: Callable[..., Mapping[int, Any]] = lambda *_: {}
    second: Callable[..., Mapping[tuple[int, int], Any]] = lambda *_: {}


def _power_curvature(f: Any, a: Any, b: Any) -> dict[tuple[int, int], Any]:
    mixed = a ** (b - 1) * (1 + b * np.log(a))
    return {
        (0, 0): b * (b - 1) * a ** (b - 2),
        (0, 1): mixed,
        (1, 0): mixed,
        (1, 1): f * np.log(a) ** 2,
    }


OPERATIONS = {
    "times": Operation(
        np.multiply, lambda f, a, b: {0: b, 1: a}, lambda f, a, b: {(0, 1): 1.0, (1, 0): 1.0}
    ),
    "pow": Operation(
        np.power, lambda f, a, b: {0: b * a ** (b - 1), 1: f * np.log(a)}, _power_curvature
    ),
    # A constant exponent needs no logarithm, and so allows a negative base.
    "constant pow": Operation(
        np.power,
        lambda f, a, b: {0: b * a ** (b - 1)},
        lambda f, a, b: {(0, 0): b * (b - 1) * a ** (b - 2)},
    ),
    "exp": Operation(np.exp, lambda f, a: {0: f}, lambda f, a: {(0, 0): f}),
    "log": Operation(np.log, lambda f, a: {0: 1 / a}, lambda f, a: {(0, 0): -1 / a**2}),
    # At zero it takes the slope on the right, along which a fit that starts there can leave.
    "abs": Operation(np.abs, lambda f, a: {0: np.where(a < 0, -1.0, 1.0)}),
    "select": Operation(
        lambda test, a, b: np.where(test != 0, a, b),
        lambda f, test, a, b: {1: test != 0, 2: test == 0},
    ),
    "quotient": Operation(lambda a, b: np.trunc(np.divide(a, b))),
    "<": Operation(np.less),
    "<=": Operation(np.less_equal),
    ">": Operation(np.greater),
    ">=": Operation(np.greater_equal),
    "==": Operation(np.equal),
    "!=": Operation(np.not_equal),
}


class Layer(NamedTuple):
    """Nodes of one operation that do not depend on each other.

    `gather` maps all nodes to the first argument of each, then the second of each, and so on.
    `scatter` is its transpose.
    """

    operation: str
    nodes: np.ndarray
    gather: csr_array
    scatter: csr_array


def in_order(definitions: Mapping[str, Formula]) -> list[str]:
    """The defined names, each after those that it uses."""
    uses = {
        name: [used for used in formula.names if used in definitions]
        for name, formula in definitions.items()
    }
    try:
        order = list(TopologicalSorter(uses).static_order())
    except CycleError as error:
        cycle = [f"'{name}'" for name in reversed(error.args[1])]
        shown = cycle if len(cycle) < 9 else [*cycle[:6], "...", cycle[-1]]
        raise InputError(
            f"The formulas form a cycle: {' uses '.join(shown)}. A quantity cannot be defined by "
            "itself; give the free parameter another name."
        ) from None
    depths: dict[str, int] = {}
    for name in order:
        depths[name] = 1 + max((depths[used] for used in uses[name]), default=0)
        if depths[name] > MAX_NESTING:
            raise InputError(
                f"'{name}' is defined through formulas nested more than {MAX_NESTING} deep. "
                "Shorten the chain."
            )
    return order


class Graph:
    """The layers that compute `definitions`, and the matrix that reads them off the nodes."""

    def __init__(self, definitions: Mapping[str, Formula], inputs: Sequence[str]) -> None:
        self._known = {name: {node: 1.0} for node, name in enumerate(inputs, 1)}
        self._levels = [0] * (1 + len(inputs))
        self._nodes: dict[tuple[object, ...], int] = {}
        self._layers: dict[tuple[int, str], dict[int, Sequence[Combination]]] = defaultdict(dict)
        for name in in_order(definitions):
            with naming(f"The formula for '{name}'"):
                self._known[name] = self._run(definitions[name])
        self.size = len(self._levels)
        self.outputs = self._matrix([self._known[name] for name in definitions])
        self.layers = []
        for (_, operation), nodes in sorted(self._layers.items()):
            gather = self._matrix(
                [a for column in zip(*nodes.values(), strict=True) for a in column]
            )
            self.layers.append(Layer(operation, np.array(list(nodes)), gather, gather.T.tocsr()))

    def arguments(self, operation: str) -> list[Sequence[Combination]]:
        """The arguments of each node of one operation."""
        layers = (nodes for (_, own), nodes in self._layers.items() if own == operation)
        return [arguments for nodes in layers for arguments in nodes.values()]

    def roots(self) -> Iterator[tuple[int, int, Polynomial]]:
        """For each root of a polynomial in one input: its node, the input's, and the polynomial."""
        if self.arguments("select"):  # A condition may guard the root.
            return
        known = {n: ({n}, Polynomial([0, 1])) for n, level in enumerate(self._levels) if not level}
        known[0] = set(), Polynomial([1])
        for (_, operation), nodes in sorted(self._layers.items()):
            for node, arguments in nodes.items() if operation in ("times", "constant pow") else ():
                used = {each for argument in arguments for each in argument}
                if not used <= known.keys():
                    continue
                if len(inputs := set().union(*(known[each][0] for each in used))) != 1:
                    continue
                first, second = (
                    sum((known[each][1] * factor for each, factor in a.items()), Polynomial([0]))
                    for a in arguments
                )
                if operation == "times":
                    known[node] = inputs, first * second
                elif (power := second.coef[0]) > 0 and power % 1:
                    yield node, min(inputs), first.trim()
                elif power in range(_HIGHEST_POWER + 1):
                    known[node] = inputs, first ** int(power)

    def _matrix(self, rows: Sequence[Combination]) -> csr_array:
        columns = np.array([node for row in rows for node in row], dtype=int)
        entries = np.array([value for row in rows for value in row.values()], dtype=float)
        starts = np.cumsum([0, *map(len, rows)])
        return csr_array((entries, columns, starts), shape=(len(rows), self.size))

    def _run(self, formula: Formula) -> Combination:
        stack: list[Combination] = []
        for operation, argument in formula.steps:
            if operation == "number":
                stack.append(_scaled({0: 1.0}, argument))
            elif operation == "name":
                stack.append(self._known[argument])
            else:
                stack[-argument:] = [self._apply(operation, stack[-argument:])]
        return stack[0]

    def _apply(self, operation: str, operands: list[Combination]) -> Combination:
        if operation == "sum":
            total: Combination = defaultdict(float)
            for operand in operands:
                for node, coefficient in operand.items():
                    total[node] += coefficient
            return _scaled(total, 1.0)
        if operation == "product":
            return self._product(operands)
        if all(map(_is_constant, operands)):
            with np.errstate(all="ignore"):
                value = OPERATIONS[operation].value(*(part.get(0, 0.0) for part in operands))
            return _scaled({0: 1.0}, float(value))
        if operation == "pow" and _is_constant(operands[1]):
            base, exponent = operands[0], operands[1].get(0, 0.0)
            if exponent in (0, 1, 2):
                return self._product([base] * int(exponent))
            operation = "constant pow"
        return self._node(operation, operands)

    def _product(self, operands: list[Combination]) -> Combination:
        scale, factors = 1.0, []
        for operand in operands:
            if len(operand) > 1:
                factors.append(operand)
                continue
            node, coefficient = next(iter(operand.items()), (0, 0.0))
            scale *= coefficient
            factors += [{node: 1.0}] if node else []
        factors.sort(key=min)
        while len(factors) > 1:  # In pairs, which keeps the layers few.
            pairs = [factors[start : start + 2] for start in range(0, len(factors), 2)]
            factors = [self._node("times", pair) if len(pair) == 2 else pair[0] for pair in pairs]
        return _scaled(factors[0] if factors else {0: 1.0}, scale)

    def _node(self, operation: str, operands: Sequence[Combination]) -> Combination:
        key = (operation, *(frozenset(operand.items()) for operand in operands))
        if key not in self._nodes:
            level = 1 + max(self._levels[node] for operand in operands for node in operand)
            self._nodes[key] = len(self._levels)
            self._levels.append(level)
            self._layers[level, operation][self._nodes[key]] = operands
        return {self._nodes[key]: 1.0}


def _is_constant(combination: Combination) -> bool:
    return not any(combination)


def _scaled(combination: Combination, factor: float) -> Combination:
    scaled = {node: coefficient * factor for node, coefficient in combination.items()}
    if not all(map(math.isfinite, scaled.values())):
        raise InputError(
            "a constant part of it is not a finite number, as with 1/0 or log(-1). Correct it."
        )
    return {node: coefficient for node, coefficient in scaled.items() if coefficient}
