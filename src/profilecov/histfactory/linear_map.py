"""Constant matrices, held in whichever form multiplies fastest.

SciPy's sparse classes take longer to choose a kernel than most of our products take to run. So
this file, and no other, calls those private kernels directly.
"""

from typing import NamedTuple, TypeAlias

import numpy as np
from scipy.sparse import _sparsetools

from profilecov.arrays import Array


class SparseMap(NamedTuple):
    """A matrix in compressed rows, or in compressed columns if `by_column`."""

    starts: Array
    places: Array
    entries: Array
    shape: tuple[int, int]
    by_column: bool = False

    @property
    def T(self) -> "SparseMap":
        """The transpose, which shares the arrays."""
        return self._replace(shape=self.shape[::-1], by_column=not self.by_column)

    def __matmul__(self, vectors: Array) -> Array:
        starts, places, entries, (height, width), by_column = self
        if len(vectors) != width:  # The kernels would read beyond the array.
            raise ValueError(f"A matrix of width {width} cannot multiply {len(vectors)} rows.")
        product = np.zeros((height, *vectors.shape[1:]))
        if vectors.size == width:
            kernel = _sparsetools.csc_matvec if by_column else _sparsetools.csr_matvec
            kernel(height, width, starts, places, entries, vectors, product)
        elif product.size:
            kernel = _sparsetools.csc_matvecs if by_column else _sparsetools.csr_matvecs
            kernel(height, width, product.shape[1], starts, places, entries, vectors, product)
        return product


LinearMap: TypeAlias = Array | SparseMap


def sparse_map(row_sizes: Array, columns: Array, entries: Array, width: int) -> SparseMap:
    """The matrix whose rows have `row_sizes` of the `entries` each, in the given `columns`."""
    index_type = np.int32 if max(len(entries), len(row_sizes), width) < 2**31 else np.int64
    starts = np.zeros(len(row_sizes) + 1, dtype=index_type)
    np.cumsum(row_sizes, out=starts[1:])
    columns = columns.astype(index_type, copy=False)
    return SparseMap(starts, columns, entries, (len(row_sizes), width))


def linear_map(row_sizes: Array, columns: Array, entries: Array, width: int) -> LinearMap:
    """`sparse_map`, or an array where that is small or full enough to be quicker."""
    height = len(row_sizes)
    if height * width > 4000 + 4 * min(len(entries), 20_000):
        return sparse_map(row_sizes, columns, entries, width)
    places = np.repeat(np.arange(height) * width, row_sizes) + columns
    dense = np.bincount(places, entries, height * width).astype(float, copy=False)
    return dense.reshape(height, width)


def summing(targets: Array, count: int) -> LinearMap:
    """The matrix that adds each input to its column of `targets`, less those from `count` up."""
    is_real = count > targets.T
    ones = np.ones(np.count_nonzero(is_real))
    return linear_map(is_real.sum(axis=1), targets.T[is_real], ones, count).T


def scattered_products(places: Array, sources: Array, entries: Array, x: Array, size: int) -> Array:
    """`size` sums, to which each of the `entries` times x at its source is added at its place."""
    sums = np.zeros(size)
    _sparsetools.coo_matvec(len(entries), places, sources, entries, x, sums)
    return sums
