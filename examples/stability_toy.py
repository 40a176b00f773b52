"""Four points that share one large error, and a correlation that nobody knows.

The toy is from Kassabov, Nocera and Wilson, arXiv:2207.00690.
"""

import numpy as np

import profilecov as pc
from profilecov import stability


def shifts(x, uncorrelated=0.1):
    """A(x): x loosens the last point's correlation with the others, at constant variance."""
    shared = [1, 1, 1, 1 - x]
    own = [0, 0, 0, np.sqrt(1 - (1 - x) ** 2)]
    return np.column_stack([uncorrelated * np.eye(4), shared, own])


def main():
    tight, loose = pc.Covariance.from_root(shifts(0)), pc.Covariance.from_root(shifts(1))
    print(f"With full correlation (x = 0), Z = {tight.stability:.2f}.\n")

    print(f"{'assumed':20}{'true':8}{'mean χ²':>9}{'sampled':>9}")
    rng = np.random.default_rng(1)
    for assumption, assumed, truth, true in [
        ("x = 0", tight, "x = 1", loose),
        ("x = 0, regularised", tight.regularize(4), "x = 1", loose),
        ("x = 1", loose, "x = 0", tight),
    ]:
        result = stability.mean_chi2(assumed=assumed, true=true)
        residuals = stability.sample_residuals(true, 100_000, rng=rng)
        sampled = np.square(assumed.whiten(residuals.T)).sum(axis=0).mean()
        verdict = "harmless" if result.harmless else "misleading"
        print(f"{assumption:20}{truth:8}{result.mean:9.1f}{sampled:9.1f}  {verdict}")

    safest = stability.safest_correlation(shifts, bounds=(0, 2), support=(0, 1))
    print(f"\nIf the truth is anywhere from 0 to 1, it is safest to assume x = {safest.x:.2f}.")


if __name__ == "__main__":
    main()
