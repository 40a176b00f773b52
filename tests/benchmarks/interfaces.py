"""Each interface beside what users would otherwise run.

python tests/benchmarks/interfaces.py [SECTION ...]
"""

import json
import logging
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from statistics import geometric_mean

import numpy as np
import pyhf
from iminuit.cost import NormalConstraint
from peers import pyhf_model, with_jax_hessian
from published import DATA, reference, typical_time, workspaces

import profilecov as pc

BACKGROUND, PATCHSET = DATA / "patchset/BkgOnly.json", DATA / "patchset/patchset.json"


def timed(function):
    start = time.perf_counter()
    result = function()
    return result, time.perf_counter() - start


def compare(what, ours, theirs, peer):
    print(f"{what}: {ours:.3g} s; {peer}: {theirs:.3g} s; ratio {theirs / ours:.1f}", flush=True)
    return theirs / ours


def with_signal():
    for name, path in workspaces().items():
        likelihood = pc.Likelihood(path)
        if likelihood.poi in likelihood.names:
            yield name, likelihood


def tested_value(likelihood):
    """A POI value about 1.5σ above the best fit, where CLs is neither 0 nor 1."""
    joint = pc.from_pyhf(likelihood)
    upper = likelihood.bounds[likelihood.names.index(likelihood.poi), 1]
    return min(joint.fit[likelihood.poi] + 1.5 * joint.profiled.errors[0], 0.9 * upper)


def timed_cls(backend, optimizer, *arguments):
    """The time that `hypotest` takes, and CLs, or NaN if a fit fails."""
    pyhf.set_backend(backend, optimizer, precision="64b")
    start, found = time.perf_counter(), np.nan
    with suppress(pyhf.exceptions.FailedMinimization):
        found = float(pyhf.infer.hypotest(*arguments))
    return time.perf_counter() - start, found


def hypotest():
    """Against pyhf's default optimizer, above 150 parameters. Ours includes compiling."""
    ratios = []
    for name, likelihood in with_signal():
        if not 150 < len(likelihood.names) < 400:  # The largest takes pyhf hours.
            continue
        arguments = (tested_value(likelihood), likelihood.data, likelihood.to_pyhf())
        (ours, _), (theirs, found) = (
            timed_cls("numpy", o, *arguments) for o in (pc.Optimizer(), "scipy")
        )
        if np.isnan(found):
            print(f"hypotest on {name}: {ours:.3g} s; pyhf fails after {theirs:.3g} s", flush=True)
        else:
            ratios.append(compare(f"hypotest on {name}", ours, theirs, "pyhf"))
    print(f"hypotest: {geometric_mean(ratios):.0f} times pyhf")


class Assisted:
    """One of pyhf's optimizers, except for the fit with the POI at zero, which is ours."""

    name = "assisted"

    def __init__(self, optimizer):
        self.optimizer = optimizer

    def minimize(self, objective, data, model, start, bounds, fixed, **flags):
        optimizer = pc.Optimizer() if (model.config.poi_index, 0) in fixed else self.optimizer
        return optimizer.minimize(objective, data, model, start, bounds, fixed, **flags)


def cls():
    """CLs against pyhf with JAX gradients at a tight tolerance."""
    entries = json.loads(PATCHSET.read_text())["patches"][::8]
    names = [entry["metadata"]["name"] for entry in entries]
    patched = ((n, pc.Likelihood(BACKGROUND, patchset=PATCHSET, patch_name=n)) for n in names)
    for name, likelihood in (*with_signal(), *patched):
        arguments = (tested_value(likelihood), likelihood.data, likelihood.to_pyhf())
        ours = timed_cls("numpy", pc.Optimizer(), *arguments)[1]
        slsqp = pyhf.optimize.scipy_optimizer(tolerance=1e-11, maxiter=1000)
        # JAX's gradient is NaN in a bin that has neither events nor a yield.
        void = likelihood.expected_data(likelihood.inits)[: likelihood.model.bin_count] == 0
        backend, note = "numpy" if void.any() else "jax", ""
        theirs = timed_cls(backend, slsqp, *arguments)[1]
        if np.isnan(theirs):
            theirs = timed_cls(backend, Assisted(slsqp), *arguments)[1]
            note = " (pyhf fails to fit with the POI at zero, so that fit is ours)"
        print(f"CLs on {name}: {ours:.6f}, off by {ours - theirs:.1e}{note}", flush=True)
    pyhf.set_backend("numpy")


def check():
    """The check of one B, against one compiled pyhf + JAX fit with its Hessian."""
    import jax

    pyhf.set_backend("jax", precision="64b")
    ratios = []
    for name, path in workspaces().items():
        likelihood, poi = pc.Likelihood(path), reference(name)["pois"][0]
        ours = typical_time(lambda: pc.crosscheck(likelihood, poi, verify=False))  # noqa: B023
        fit = with_jax_hessian(*pyhf_model(path), jax)
        try:
            fit()
        except pyhf.exceptions.FailedMinimization:
            print(f"check on {name}: {ours:.3g} s; pyhf + JAX fails")
            continue
        ratios.append(compare(f"check on {name}", ours, typical_time(fit), "pyhf + JAX"))
    print(f"check: {geometric_mean(ratios):.1f} times faster than a pyhf + JAX fit")
    pyhf.set_backend("numpy")


def patchset():
    """All 64 patches, against pyhf + JAX."""
    import jax

    def theirs():
        background = json.loads(BACKGROUND.read_text())
        for patch in pyhf.PatchSet(json.loads(PATCHSET.read_text())):
            workspace = pyhf.Workspace(patch.apply(background), validate=False)
            model = workspace.model(validate=False)
            with_jax_hessian(model, workspace.data(model), jax)()

    ours = typical_time(lambda: pc.fit_many(BACKGROUND, patchset=PATCHSET))
    pyhf.set_backend("jax", precision="64b")
    compare("64 patches", ours, timed(theirs)[1], "pyhf + JAX")
    pyhf.set_backend("numpy")


def ranking():
    """The ranking against one fit of ours, and against cabinetry's refits."""
    import cabinetry

    likelihood = pc.Likelihood(workspaces()["atlas_tttt"])
    joints = iter([pc.from_pyhf(likelihood) for _ in range(50)])
    ours = np.median([timed(lambda: next(joints).ranking().order())[1] for _ in range(50)])
    compare("ranking of atlas_tttt", ours, typical_time(likelihood.fit), "one fit")
    likelihood = pc.Likelihood(workspaces()["sh4b"])
    model, data = likelihood.to_pyhf(), likelihood.data.tolist()
    ours = typical_time(lambda: pc.from_pyhf(model, data=data).ranking().order())
    theirs = timed(lambda: cabinetry.fit.ranking(model, data))[1]
    compare("fit and ranking of sh4b", ours, theirs, "cabinetry")


def constraint():
    """Value and gradient with 500 parameters."""
    root = np.random.default_rng(0).normal(size=(500, 1000))
    covariance, x = pc.Covariance(root @ root.T), np.ones(500).tolist()
    costs = (
        pc.Constraint(covariance),
        NormalConstraint(covariance.names, covariance.values, covariance.matrix),
    )
    compare("value", *(typical_time(lambda c=c: c(*x)) for c in costs), "NormalConstraint")
    compare("gradient", *(typical_time(lambda c=c: c.grad(*x)) for c in costs), "NormalConstraint")


def small():
    """pyhf's two-bin example."""
    model = pyhf.simplemodels.uncorrelated_background([12.0, 11.0], [50.0, 52.0], [3.0, 7.0])
    data = [60, 58, *model.config.auxdata]
    jobs = {
        "fit": ("scipy", lambda: pyhf.infer.mle.fit(data, model)),
        "fit with errors": (
            "minuit",
            lambda: pyhf.infer.mle.fit(data, model, return_uncertainties=True),
        ),
        "hypotest": ("scipy", lambda: pyhf.infer.hypotest(1.0, data, model)),
    }
    for what, (peer, job) in jobs.items():
        times = []
        for optimizer in (pc.Optimizer(), peer):
            pyhf.set_backend("numpy", optimizer)
            times.append(typical_time(job))
        compare(f"two bins, {what}", *times, f"pyhf + {peer}")
    pyhf.set_backend("numpy")


def process():
    """`profilecov run` as a process, against one that only builds the pyhf model."""
    path = workspaces()["atlas_tttt"]
    building = f"import json, pyhf; pyhf.Workspace(json.load(open({str(path)!r}))).model()"
    times = [
        typical_time(
            lambda a=a: subprocess.run([sys.executable, *a], check=True, capture_output=True), 8
        )
        for a in (["-m", "profilecov", "run", path], ["-c", building])
    ]
    compare("profilecov run on atlas_tttt", *times, "building the pyhf model")


def width():
    """Every other function, on a small and a large workspace."""
    for name in ("belle2_tutorial", "atlas_ttz_unfolding"):
        width_on(name, pc.Likelihood(workspaces()[name]), reference(name)["pois"])


def width_on(name, likelihood, pois):
    joint, model = pc.from_pyhf(likelihood, pois), likelihood.to_pyhf()
    cost, rng = pc.ProfiledCost(likelihood, pois), np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as folder:
        jobs = {
            "from_pyhf(model)": lambda: pc.from_pyhf(model, pois, data=likelihood.data),
            "from_pyhf_bins": lambda: pc.from_pyhf_bins(likelihood, postfit=True).profiled,
            "run": lambda: pc.run(likelihood, pois),
            "breakdown": lambda: joint.breakdown().tables(),
            "propagate": lambda: joint.propagate(lambda x: x / x.sum()).profiled,
            "regularize(full)": lambda: joint.full.regularize().regularization.tables(),
            "scan_thresholds(full)": lambda: pc.stability.scan_thresholds(joint.full),
            "combine": lambda: pc.combine([joint, joint]).profiled,
            "constrain": lambda: pc.constrain(model, joint),
            "ProfiledCost call": lambda: cost(joint.values * rng.uniform(0.9, 1.1)),
            "minuit": likelihood.minuit,
            "10 toys": lambda: pc.fit_many(likelihood, pois, toys=10),
        }
        for suffix in (".json", ".csv", ".zip"):
            path = Path(folder) / f"result{suffix}"
            jobs[f"save {suffix}"] = lambda path=path: pc.save(joint, path)
            jobs[f"load {suffix}"] = lambda path=path: pc.load(path)
        for what, job in jobs.items():
            print(f"{name}, {what}: {1e3 * typical_time(job, 0.3):.3g} ms", flush=True)


SECTIONS = (small, constraint, process, width, ranking, hypotest, cls, check, patchset)

if __name__ == "__main__":
    logging.disable(logging.CRITICAL)
    for section in SECTIONS:
        if section.__name__ in sys.argv[1:] or not sys.argv[1:]:
            section()
