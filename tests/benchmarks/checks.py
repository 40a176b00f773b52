"""The time of `run` and of a scan, beside another version of profilecov.

    python tests/benchmarks/checks.py [--against OTHER/src] [--only sh4b] [--quantities 10 100]

Each version is timed in a process of its own, from the file to the result, with pyhf imported.
The generated unfolding has two bins for each parameter of interest, and 30 systematics.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
from functools import partial

import numpy as np
from published import reference, typical_time, workspaces

import profilecov as pc

SYSTEMATICS = 30


def unfolding(quantities, rng):
    """Each truth bin feeds its own two bins and its neighbours', over one background."""
    centres = np.arange(2 * quantities) / 2 - 0.25
    yields = {f"mu{i}": 2000 * np.exp(-2 * (centres - i) ** 2) for i in range(quantities)}
    samples = [
        {
            "name": name,
            "data": np.where(signal > 1, signal, 0).tolist(),
            "modifiers": [{"name": name, "type": "normfactor", "data": None}],
        }
        for name, signal in yields.items()
    ]
    background = rng.uniform(300, 600, len(centres))
    modifiers = [{"name": "mc", "type": "staterror", "data": (0.03 * background).tolist()}]
    for index, slopes in enumerate(rng.normal(0, 0.02, (SYSTEMATICS, len(centres)))):
        hi, lo = ((background * (1 + sign * slopes)).tolist() for sign in (1, -0.9))
        shape = {"hi_data": hi, "lo_data": lo}
        modifiers.append({"name": f"s{index}", "type": "histosys", "data": shape})
    samples.append({"name": "background", "data": background.tolist(), "modifiers": modifiers})
    counts = rng.poisson(np.sum([sample["data"] for sample in samples], axis=0))
    return {
        "channels": [{"name": "all", "samples": samples}],
        "observations": [{"name": "all", "data": counts.tolist()}],
        "measurements": [{"name": "m", "config": {"poi": "mu0", "parameters": []}}],
        "version": "1.0.0",
    }


def scan(likelihood, name, values):
    return pc.Profile(likelihood, name).scan(name, values)


def measure(given):
    """Seconds by job, for whichever version is on the path."""
    pc.run(unfolding(2, np.random.default_rng(0)), "mu*")
    times = {}
    for name, path in workspaces().items():
        if given.only and name not in given.only:
            continue
        pois = reference(name)["pois"]
        times[f"run, {name}"] = typical_time(partial(pc.run, path, pois))
        if hasattr(pc, "Profile"):
            likelihood = pc.Likelihood(path)
            values = np.linspace(*pc.Profile(likelihood, pois[0]).interval(pois[0], 2), 21)
            times[f"scan of 21, {name}"] = typical_time(partial(scan, likelihood, pois[0], values))
    for count in given.quantities:
        spec = unfolding(count, np.random.default_rng(0))
        times[f"unfolding, {count} quantities"] = typical_time(partial(pc.run, spec, "mu*"))
    return times


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--against", help="the src folder of the version to compare with")
    parser.add_argument("--only", nargs="+", help="names of workspaces")
    parser.add_argument("--quantities", nargs="*", type=int, default=[10, 100])
    parser.add_argument("--child", action="store_true", help=argparse.SUPPRESS)
    given = parser.parse_args()
    ours, theirs = measure(given), {}
    if given.child:
        print(json.dumps(ours))
        return
    if given.against:
        command = [sys.executable, __file__, *sys.argv[1:], "--child"]
        environment = {**os.environ, "PYTHONPATH": given.against}
        theirs = json.loads(subprocess.check_output(command, env=environment, timeout=3600))
    print("| Job | This version (s) | The other (s) |\n|---|---|---|")
    for job, seconds in ours.items():
        print(f"| {job} | {seconds:.3g} | {theirs.get(job, np.nan):.3g} |")
    if ratios := [ours[job] / theirs[job] for job in theirs if job.startswith("run")]:
        print(
            f"\nrun takes {statistics.geometric_mean(ratios):.2f} times as long (geometric mean)."
        )


if __name__ == "__main__":
    main()
