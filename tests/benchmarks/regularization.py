"""Time `Covariance.regularize` against a full eigendecomposition and rebuild, and our block
Lanczos solver against SciPy's solvers for the same modes.

Run as `python tests/benchmarks/regularization.py [size]`; the size is 4000 by default.
"""

import sys
import time
import warnings

import numpy as np
from scipy import linalg
from scipy.sparse.linalg import LinearOperator, eigsh, lobpcg

import profilecov as pc
from profilecov.gaussian.algebra.spectrum import shifted_cholesky
from profilecov.gaussian.regularization import modes

THRESHOLD = 4.0
FLOOR = THRESHOLD**-2


def full_rebuild(matrix):
    errors = np.sqrt(np.diag(matrix))
    scales = np.outer(errors, errors)
    eigenvalues, vectors = np.linalg.eigh(matrix / scales)
    return (vectors * np.maximum(eigenvalues, THRESHOLD**-2)) @ vectors.T * scales


def by_value(correlation):
    return linalg.eigh(correlation, subset_by_value=(-np.inf, FLOOR), check_finite=False)


def count_and_inverse(correlation):
    """What our solver starts from too: the number of modes, and a shifted inverse."""
    factor = shifted_cholesky(correlation, FLOOR / 4), True

    def solve(columns):
        return linalg.cho_solve(factor, columns, check_finite=False)

    inverse = LinearOperator(correlation.shape, solve, matmat=solve, dtype=float)
    return modes._count_below(correlation, FLOOR), inverse


def shift_invert(correlation):
    count, inverse = count_and_inverse(correlation)
    return eigsh(correlation, count, sigma=-FLOOR / 4, OPinv=inverse, v0=np.ones(len(correlation)))


def preconditioned(correlation):
    count, inverse = count_and_inverse(correlation)
    start = np.random.default_rng(0).standard_normal((len(correlation), count + 4))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # The table shows how far it converged.
        values, vectors = lobpcg(
            correlation, start, M=inverse, largest=False, tol=1e-11, maxiter=200
        )
    low = np.argsort(values)[:count]
    return values[low], vectors[:, low]


SOLVERS = {
    "ours": lambda correlation: modes._few_below(correlation, FLOOR),
    "eigh by value": by_value,
    "eigsh shift-invert": shift_invert,
    "lobpcg": preconditioned,
}


def compare_solvers(size, rng):
    """Equal data sets side by side repeat each eigenvalue, which a single vector can miss."""
    print("\nmatrix              solver              seconds  largest error of the correction")
    cases = {f"{count} modes": example(size, count, rng).correlation for count in (5, 20)}
    cases["4 copies of 3"] = np.kron(np.eye(4), example(size // 4, 3, rng).correlation)
    for case, correlation in cases.items():
        expected = full_rebuild(correlation) - correlation
        for name, solver in SOLVERS.items():
            seconds, found = best_time(solver, correlation, 2)
            error = "declined"
            if found is not None:
                correction = (found[1] * (FLOOR - found[0])) @ found[1].T
                error = f"{np.abs(correction - expected).max():.1e}"
            print(f"{case:20}{name:20}{seconds:7.2f}  {error}")


def example(size, unstable, rng):
    """A dense covariance whose broad spectrum ends just above the floor, but for a few modes."""
    shifts = rng.standard_normal((size, size // 2)) / np.sqrt(size // 2)
    matrix = shifts @ shifts.T + np.diag(rng.uniform(0.05, 0.3, size))
    directions = np.linalg.qr(rng.standard_normal((size, unstable)))[0]
    matrix -= directions @ (directions.T @ matrix)
    matrix -= (matrix @ directions) @ directions.T
    matrix += (directions * rng.uniform(0.001, 0.06, unstable)) @ directions.T
    units = 10 ** rng.uniform(-3, 3, size)
    return pc.Covariance(matrix * np.outer(units, units))


def best_time(function, argument, repeats):
    seconds = []
    for _ in range(repeats):
        start = time.perf_counter()
        result = function(argument)
        seconds.append(time.perf_counter() - start)
    return min(seconds), result


def main(size):
    rng = np.random.default_rng(1)
    print(f"N = {size}, threshold {THRESHOLD:g}; best of two, in seconds")
    print("modes raised  eigh and rebuild  regularize  speed-up  largest difference")
    for unstable in (0, 5, 20):
        covariance = example(size, unstable, rng)
        slow, expected = best_time(full_rebuild, covariance.matrix, 2)
        fast, result = best_time(lambda given: given.regularize(THRESHOLD), covariance, 2)
        scales = np.outer(covariance.errors, covariance.errors)
        difference = np.abs((result.matrix - expected) / scales).max()
        print(
            f"{result.regularization.modes_raised:12}  {slow:16.2f}  {fast:10.2f}  "
            f"{slow / fast:8.1f}  {difference:18.1e}"
        )
    compare_solvers(size, rng)


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 4000)
