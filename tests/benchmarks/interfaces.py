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
from functools import partial
from pathlib import Path
from statistics import geometric_mean

import numpy as np
import pyhf
from iminuit.cost import NormalConstraint
from published import DATA, reference, typical_time, workspaces

import profilecov as pc

BACKGROUND, PATCHSET = DATA / "patchset/BkgOnly.json", DATA / "patchset/patchset.json"
WIDTH = ("belle2_tutorial", "cms_ttgamma", "atlas_ttz_unfolding")
ON_WORKSPACES = (
    "check",
    "profile",
    "surrogate",
    "impacts",
    "hypotest",
    "upper-limit",
    "significance",
)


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
        void = likelihood.expected_data(likelihood.inits)[: arguments[2].config.nmaindata] == 0
        backend, note = "numpy" if void.any() else "jax", ""
        theirs = timed_cls(backend, slsqp, *arguments)[1]
        if np.isnan(theirs):
            theirs = timed_cls(backend, Assisted(slsqp), *arguments)[1]
            note = " (pyhf fails to fit with the POI at zero, so that fit is ours)"
        print(f"CLs on {name}: {ours:.6f}, off by {ours - theirs:.1e}{note}", flush=True)
    pyhf.set_backend("numpy")


def constraint():
    """Value and gradient with 500 parameters."""
    root = np.random.default_rng(0).normal(size=(500, 1000))
    covariance, x = pc.Covariance(root @ root.T, np.zeros(500)), np.ones(500).tolist()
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


def in_process(*arguments):
    subprocess.run([sys.executable, *map(str, arguments)], check=True, capture_output=True)


def commands():
    """Every command as a process, beside one that only builds the pyhf model."""
    for name in WIDTH:
        path, poi = workspaces()[name], ("--poi", reference(name)["pois"][0])
        building = f"import json, pyhf; pyhf.Workspace(json.load(open({str(path)!r}))).model()"
        print(f"{name}, pyhf's model: {typical_time(partial(in_process, '-c', building)):.2f} s")
        with tempfile.TemporaryDirectory() as folder:
            result, other = Path(folder, "result.json"), Path(folder, "other.json")
            pc.save(independent(pc.from_pyhf(path, poi[1])), other)
            for arguments in (
                ("run", path, *poi, "-o", result),
                *((command, path, *poi) for command in ON_WORKSPACES),
                ("bins", path, "--postfit"),
                ("many", path, *poi, "--toys", 20),
                *((command, result) for command in ("stability", "breakdown")),
                ("regularize", result, "--repeat"),
                ("combine", result, other),
            ):
                seconds = typical_time(partial(in_process, "-m", "profilecov", *arguments))
                print(f"{name}, {arguments[0]}: {seconds:.2f} s", flush=True)


def independent(joint):
    """Another measurement of the same quantities, with no data or systematics in common."""
    twin = pc.Covariance(joint.profiled.matrix, joint.values, joint.names)
    return pc.JointCovariance.from_shifts(twin, {"own": twin.errors})


def width():
    """Every function, from a likelihood that is already built."""
    for name in WIDTH:
        with tempfile.TemporaryDirectory() as folder:
            likelihood = pc.Likelihood(workspaces()[name])
            for what, job in every_job(likelihood, reference(name)["pois"], Path(folder)).items():
                job()
                print(f"{name}, {what}: {1e3 * typical_time(job, 0.2):.3g} ms", flush=True)


def every_job(likelihood, pois, folder):
    analysis, model = pc.run(likelihood, pois), likelihood.to_pyhf()
    joint, profile, poi = analysis.joint, pc.Profile(likelihood, pois), pois[0]
    cost, rng = pc.ProfiledCost(likelihood, pois), np.random.default_rng(0)
    value = joint.values[0] + 2 * joint.profiled.errors[0]
    jobs = {
        "from_pyhf(model)": lambda: pc.from_pyhf(model, pois, data=likelihood.data),
        "from_pyhf_bins": lambda: pc.from_pyhf_bins(likelihood, postfit=True).profiled,
        "run": lambda: pc.run(likelihood, pois),
        "crosscheck": lambda: pc.crosscheck(likelihood, pois),
        "intervals": lambda: pc.Profile(likelihood, pois).intervals(),
        "surrogate": lambda: pc.surrogate(likelihood, pois),
        "impacts": lambda: pc.impacts(likelihood, pois),
        "hypotest": lambda: pc.hypotest(likelihood, value, poi=poi),
        "upper_limit": lambda: pc.upper_limit(likelihood, poi=poi),
        "significance": lambda: pc.significance(likelihood, poi=poi),
        "10 toys": lambda: pc.fit_many(likelihood, pois, toys=10),
        "breakdown": lambda: joint.breakdown().tables(),
        "ranking": lambda: joint.ranking().order(),
        "propagate": lambda: joint.propagate(lambda x: x**2).profiled,
        "regularize": joint.regularize,
        "scan_thresholds": lambda: pc.stability.scan_thresholds(joint),
        "unstable_directions": lambda: pc.stability.unstable_directions(joint),
        "combine": lambda: pc.combine([joint, independent(joint)]).profiled,
        "constrain": lambda: pc.constrain(model, independent(joint).profiled),
        "ProfiledCost call": lambda: cost(joint.values * rng.uniform(0.9, 1.1)),
        "minuit": likelihood.minuit,
        "to_cabinetry": lambda: pc.to_cabinetry(joint),
        "write_report": lambda: pc.write_report(analysis, folder / "report.html"),
    }
    if len(pois) > 1:
        jobs["contour"] = lambda: profile.contour(*pois[:2])
    for suffix in (".json", ".csv", ".zip"):
        jobs[f"save {suffix}"] = partial(pc.save, joint, folder / f"result{suffix}")
        jobs[f"load {suffix}"] = partial(pc.load, folder / f"result{suffix}")
    return jobs


SECTIONS = (small, constraint, width, commands, hypotest, cls)

if __name__ == "__main__":
    logging.disable(logging.CRITICAL)
    for section in SECTIONS:
        if section.__name__ in sys.argv[1:] or not sys.argv[1:]:
            section()
