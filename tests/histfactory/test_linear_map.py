"""The products that go through SciPy's private kernels, against dense ones."""

import numpy as np
import pytest

from profilecov.histfactory.linear_map import scattered_products, sparse_map

RNG = np.random.default_rng(0)
DENSE = RNG.normal(size=(7, 5)) * (RNG.random((7, 5)) < 0.4)
ROWS, COLUMNS = np.nonzero(DENSE)
SPARSE = sparse_map(np.count_nonzero(DENSE, axis=1), COLUMNS, DENSE[ROWS, COLUMNS], 5)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("batch", [(), (0,), (1,), (3,)])
def test_products_equal_the_dense_ones(batch, order):
    for sparse, dense in ((SPARSE, DENSE), (SPARSE.T, DENSE.T)):
        vectors = np.asarray(RNG.normal(size=(dense.shape[1], *batch)), order=order)
        np.testing.assert_allclose(sparse @ vectors, dense @ vectors, atol=1e-14)


def test_a_vector_of_the_wrong_length_never_reaches_the_kernel():
    with pytest.raises(ValueError, match="width 5"):
        SPARSE @ np.ones(4)


def test_scattered_products_add_up_in_their_places():
    x = RNG.normal(size=5)
    found = scattered_products(ROWS, COLUMNS, DENSE[ROWS, COLUMNS], x, 7)
    np.testing.assert_allclose(found, DENSE @ x, atol=1e-14)
