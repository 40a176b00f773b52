"""Does the fit converge on toys, and does it end as low as MIGRAD from the same start?

python tests/benchmarks/robustness.py [--toys 500] [--compared 50]
"""

import argparse
import time

import numpy as np
from iminuit import Minuit
from published import DATA, workspaces

import profilecov as pc
from profilecov.fitting.surface import Surface


def migrad(likelihood):
    """−2 ln L where MIGRAD ends, given the exact gradient and the same start and bounds."""
    surface = Surface.of(likelihood.objective)
    minuit = Minuit(surface.value, likelihood.inits, grad=surface.gradient)
    minuit.errordef, minuit.strategy, minuit.tol, minuit.errors = 0.5, 0, 1e-2, 0.1
    minuit.limits, minuit.fixed = likelihood.bounds, likelihood.fixed
    return 2 * (minuit.migrad(iterate=1).fval + likelihood.objective.constant)


def report(name, likelihoods, compared):
    count, failures, slowest, excesses = 0, [], 0.0, []
    for count, likelihood in enumerate(likelihoods, 1):
        start = time.perf_counter()
        try:
            fit = likelihood.fit()
        except pc.ProfileCovError as error:
            failures.append(f"  {count}: {error}")
            continue
        slowest = max(slowest, time.perf_counter() - start)
        if count <= compared:
            excesses.append(fit.twice_nll - migrad(likelihood))
    excesses = np.array(excesses)
    print(
        f"| {name} | {count - len(failures)} of {count} | {1e3 * slowest:.0f} | "
        f"{np.sum(excesses > 1e-3)} | {np.sum(excesses < -1e-3)} | {excesses.max():.1e} |",
        *failures,
        sep="\n",
        flush=True,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--toys", type=int, default=500)
    parser.add_argument("--compared", type=int, default=50, help="fits also done by MIGRAD")
    parser.add_argument("--seed", type=int, default=0)
    given = parser.parse_args()
    print("| Workspace | Converged | Slowest (ms) | Above MIGRAD | Below | Largest excess |")
    print("|---|---|---|---|---|---|")
    for name, path in workspaces().items():
        likelihood, rng = pc.Likelihood(path), np.random.default_rng(given.seed)
        best = likelihood.fit().values
        toys = (likelihood.with_data(likelihood.sample(best, rng)) for _ in range(given.toys))
        report(name, toys, given.compared)
    background, patchset = DATA / "patchset/BkgOnly.json", DATA / "patchset/patchset.json"
    names = [row.label for row in pc.fit_many(background, patchset=patchset).rows]
    patched = (pc.Likelihood(background, patchset=patchset, patch_name=name) for name in names)
    report("patchset", patched, len(names))


if __name__ == "__main__":
    main()
