"""Constant matrices, held as dense or as sparse arrays, whichever multiplies faster."""

from typing import TypeAlias

import numpy as np
from scipy import sparse

from profilecov.arrays import Array

LinearMap: TypeAlias = Array | sparse.csr_array | sparse.csc_array

# SciPy takes as long to make a sparse array, or to choose its kernel, as BLAS takes for some
# thousand entries. Beyond that a sparse entry costs as much as a few dense ones, until the dense
# array leaves the cache.
_ALWAYS_DENSE, _DENSE_FOR_EACH, _MOST_IN_CACHE = 8000, 4, 80_000


def sparse_map(row_sizes: Array, columns: Array, entries: Array, width: int) -> sparse.csr_array:
    """The matrix whose rows have `row_sizes` of the `entries` each, in the given `columns`."""
    index_type = np.int32 if max(len(entries), len(row_sizes), width) < 2**31 else np.int64
    starts = np.zeros(len(row_sizes) + 1, dtype=index_type)
    np.cumsum(row_sizes, out=starts[1:])
    columns = columns.astype(index_type, copy=False)
    return sparse.csr_array((entries, columns, starts), (len(row_sizes), width))


def linear_map(row_sizes: Array, columns: Array, entries: Array, width: int) -> LinearMap:
    """`sparse_map`, or an array where that is small or full enough to be quicker."""
    height = len(row_sizes)
    if height * width > _ALWAYS_DENSE + min(_DENSE_FOR_EACH * len(entries), _MOST_IN_CACHE):
        return sparse_map(row_sizes, columns, entries, width)
    places = np.repeat(np.arange(height) * width, row_sizes) + columns
    dense = np.bincount(places, entries, height * width).astype(float, copy=False)
    return dense.reshape(height, width)


def summing(targets: Array, count: int) -> LinearMap:
    """The matrix that adds each input to its column of `targets`, less those from `count` up."""
    is_real = count > targets.T
    ones = np.ones(np.count_nonzero(is_real))
    return linear_map(is_real.sum(axis=1), targets.T[is_real], ones, count).T
