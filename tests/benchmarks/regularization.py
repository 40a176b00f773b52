"""Time `Covariance.regularize` against a full eigendecomposition and rebuild.

Run as `python tests/benchmarks/regularization.py [size]`; the size is 4000 by default.
"""

import sys
import time

import numpy as np

import profilecov as pc

THRESHOLD = 4.0


def full_rebuild(matrix):
    errors = np.sqrt(np.diag(matrix))
    scales = np.outer(errors, errors)
    eigenvalues, vectors = np.linalg.eigh(matrix / scales)
    return (vectors * np.maximum(eigenvalues, THRESHOLD**-2)) @ vectors.T * scales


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


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 4000)
