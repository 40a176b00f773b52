"""A test statistic along μ, interpolated between fits."""

import math
from bisect import bisect_left
from itertools import pairwise
from typing import NamedTuple

from profilecov.gaussian.arrays import Array

# A slope of −ln L that is only what a fit leaves.
_FLAT = 1e-3


class Node(NamedTuple):
    """A fit at one μ: its −ln L, the slope of the profile, and all parameters."""

    value: float
    nll: float
    slope: float
    x: Array


class Rise:
    """The rise q of −2 ln L above its minimum, `origin`, for μ beyond that minimum.

    For a parabola of width σ and a slope g at the minimum, which a bound may leave, √(q + g²σ²) is
    a straight line. So that root is what Hermite polynomials through the `nodes` follow.
    """

    def __init__(self, origin: Node, sigma: float, nodes: dict[float, Node]) -> None:
        self._offset = (max(origin.slope, 0.0) * sigma) ** 2
        beyond = (nodes[value] for value in sorted(nodes) if value > origin.value)
        self._nodes = [origin, *beyond]
        self.values = [node.value for node in self._nodes]
        self._roots = [
            math.sqrt(max(2 * (node.nll - origin.nll), 0.0) + self._offset) for node in self._nodes
        ]
        self._slopes = [
            node.slope / root if root else 0.0
            for node, root in zip(self._nodes, self._roots, strict=True)
        ]
        self._slopes[0] = 1 / sigma

    def __call__(self, value: float) -> float:
        """q at μ = `value`."""
        right = bisect_left(self.values, value)
        return max(self._root(value, right) ** 2 - self._offset, 0.0) if right else 0.0

    def _root(self, value: float, right: int) -> float:
        values, roots, slopes, left = self.values, self._roots, self._slopes, right - 1
        if right == len(values) or math.isinf(roots[right]):
            # Between a fit and a μ that cannot explain the data, the search proceeds by halving.
            if right < len(values) and 2 * value > values[left] + values[right]:
                return math.inf
            if math.isinf(roots[left]):
                return math.inf
            return roots[left] + max(slopes[left], 0.0) * (value - values[left])
        if math.isinf(roots[left]):
            return roots[right] if value == values[right] else math.inf
        width = values[right] - values[left]
        share, chord = (value - values[left]) / width, roots[right] - roots[left]
        late = chord - slopes[right] * width
        # The slope at the origin is only a guess, so the first piece is a parabola without it.
        early = slopes[left] * width - chord if left else late
        bend = (1 - share) * (early * (1 - share) + late * share)
        return max(roots[left] + share * (chord + bend), 0.0)

    def distance(self, value: float) -> float:
        """How far `value` is from the nearest μ at which q is known."""
        if value <= self.values[0]:
            return 0.0
        return min((abs(value - fitted) for fitted in self.values[1:]), default=math.inf)

    def dips(self) -> list[float]:
        """Where the slopes of neighbouring fits say that q has a further minimum."""
        return [
            left.value + (right.value - left.value) * left.slope / (left.slope - right.slope)
            for left, right in pairwise(self._nodes[1:])
            if left.slope < -_FLAT and right.slope > _FLAT
        ]

    def start(self, value: float) -> Array:
        """Where to start a fit at `value`."""
        nodes = [node for node in self._nodes if math.isfinite(node.nll)]
        if len(nodes) == 1:
            return nodes[0].x
        right = min(max(bisect_left([node.value for node in nodes], value), 1), len(nodes) - 1)
        before, after = nodes[right - 1], nodes[right]
        share = (value - before.value) / (after.value - before.value)
        return before.x + min(share, 2.0) * (after.x - before.x)
