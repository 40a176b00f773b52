"""Do fits of toys converge, and do they end as low as MIGRAD from the model's start?

python tests/benchmarks/robustness.py [--toys 500] [--compared 50] [--workspaces sh4b ...]

Each toy is fitted twice: in a batch with the others, and by itself.
"""

import argparse

import numpy as np
from iminuit import Minuit
from published import DATA, workspaces

import profilecov as pc
from profilecov.likelihoods.building import as_compiled


def migrad(likelihood):
    """−ln L where MIGRAD ends, given the exact gradient and the same start and bounds."""
    surface, settings = likelihood.surface(), likelihood.settings
    minuit = Minuit(surface.value, settings.inits, grad=surface.gradient)
    minuit.errordef, minuit.strategy, minuit.tol, minuit.errors = 0.5, 0, 1e-2, 0.1
    minuit.limits, minuit.fixed = np.c_[settings.lower, settings.upper], settings.fixed
    return minuit.migrad(iterate=1).fval + surface.constant


def alone(likelihood):
    try:
        return likelihood.minimize().nll
    except pc.FitError:
        return np.nan


def figures(ours, theirs):
    excesses = 2 * (ours[: len(theirs)] - theirs)
    above, below = np.sum(excesses > 1e-3), np.sum(excesses < -1e-3)
    return f"{np.isfinite(ours).sum()} | {above} | {below} | {np.nanmax(excesses):.1e}"


def report(name, likelihoods, compared, batched=None):
    theirs = np.array([migrad(likelihood) for likelihood in likelihoods[:compared]])
    for how, ours in (("batch", batched), ("alone", np.array(list(map(alone, likelihoods))))):
        if ours is not None:
            print(f"| {name} | {how} | {len(ours)} | {figures(ours, theirs)} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--toys", type=int, default=500)
    parser.add_argument("--compared", type=int, default=50, help="fits also done by MIGRAD")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--workspaces", nargs="+", default=[*workspaces(), "patchset"])
    given = parser.parse_args()
    print("| Workspace | Fitted | Fits | Converged | Above MIGRAD | Below | Largest excess |")
    print("|---" * 7 + "|")
    for name in (name for name in given.workspaces if name != "patchset"):
        likelihood, rng = as_compiled(workspaces()[name]), np.random.default_rng(given.seed)
        best = likelihood.minimize()
        toys = likelihood.sample(best.x, rng, given.toys)
        batched = likelihood.refit(best, [], np.zeros((len(toys), 0)), data=toys).nll
        report(name, list(map(likelihood.with_data, toys)), given.compared, batched)
    if "patchset" in given.workspaces:
        background, patchset = DATA / "patchset/BkgOnly.json", DATA / "patchset/patchset.json"
        names = [row.label for row in pc.fit_many(background, patchset=patchset).rows]
        patched = [as_compiled(background, patchset=patchset, patch_name=name) for name in names]
        report("patchset", patched, len(names))


if __name__ == "__main__":
    main()
