"""Constant matrices, held in whichever form multiplies fastest."""

from typing import Any, TypeAlias

import numpy as np
from scipy import sparse

from profilecov.gaussian.arrays import Array

# A dense or a sparse matrix. Both have `@` and `.T`.
LinearMap: TypeAlias = Any


def linear_map(row_sizes: Array, columns: Array, entries: Array, width: int) -> LinearMap:
    """The matrix whose rows have `row_sizes` of the `entries` each, in the given `columns`."""
    height = len(row_sizes)
    # A sparse product costs as much in overhead as some ten thousand dense entries do.
    if height * width < 10_000 + 3 * min(len(entries), 100_000):
        places = np.repeat(np.arange(height) * width, row_sizes) + columns
        dense = np.bincount(places, entries, height * width).astype(float, copy=False)
        return dense.reshape(height, width)
    index_type = np.int32 if max(len(entries), width) < 2**31 else np.int64
    starts = np.zeros(height + 1, dtype=index_type)
    np.cumsum(row_sizes, out=starts[1:])
    columns = columns.astype(index_type, copy=False)
    return sparse.csr_array((entries, columns, starts), (height, width))


def summing(targets: Array, count: int) -> LinearMap:
    """The matrix that adds each of its inputs to one of `count` targets."""
    ones = np.ones(len(targets))
    return linear_map(ones.astype(int), targets, ones, count).T
