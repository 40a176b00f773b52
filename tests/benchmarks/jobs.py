"""Limits, scans, toys and impacts beside NextStat, on models that are already built.

    python tests/benchmarks/jobs.py [--workspaces sh4b ...] [--jobs limit ...] [--toys 200]

Each cell is NextStat's time over ours. The last line times every patch of the patchset from its
files; --pyhf adds the same loop through `pyhf.infer` on our `Optimizer`.
"""

import argparse
import json
import time
from contextlib import suppress
from statistics import geometric_mean

import nextstat
import numpy as np
import pyhf
from published import DATA, typical_time, workspaces

import profilecov as pc

BACKGROUND, PATCHSET = DATA / "patchset" / "BkgOnly.json", DATA / "patchset" / "patchset.json"
TARGETED = ("ERJR_300p0_150p0", "atlas_sbottom", "atlas_ttz_4l", "sh4b")
JOBS = ("limit", "scan", "toys", "impacts")


def read(name):
    if name in workspaces():
        return json.loads(workspaces()[name].read_bytes())
    background, patchset = (json.loads(path.read_bytes()) for path in (BACKGROUND, PATCHSET))
    return pyhf.PatchSet(patchset)[name].apply(background)


def jobs(name, toys):
    """For each job, our call and NextStat's."""
    document = read(name)
    ours, theirs = pc.Likelihood(document), nextstat.from_pyhf(json.dumps(document))
    limit = pc.upper_limit(ours)
    lower, upper = ours.bounds[ours.names.index(limit.poi)]
    values = np.linspace(max(lower, 0), min(upper, 1.5 * limit.observed), 21).tolist()
    return {
        "limit": (
            lambda: pc.upper_limit(ours),
            lambda: nextstat.upper_limit(theirs, method="root"),
        ),
        "scan": (
            lambda: pc.Profile(ours, limit.poi).scan(limit.poi, values),
            lambda: nextstat.profile_scan(theirs, values),
        ),
        "toys": (
            lambda: pc.hypotest(ours, 1.0, toys=toys, seed=1),
            lambda: nextstat.hypotest_toys(1.0, theirs, n_toys=toys, seed=1),
        ),
        # NextStat shifts each parameter up and down once, so one pair of shifts is timed.
        "impacts": (lambda: pc.impacts(ours, prefit=False), lambda: nextstat.ranking(theirs)),
    }


def limits_through_pyhf():
    pyhf.set_backend("numpy", pc.Optimizer())
    background = pyhf.Workspace(json.loads(BACKGROUND.read_bytes()))
    for patch in pyhf.PatchSet(json.loads(PATCHSET.read_bytes())):
        workspace = pyhf.Workspace(patch.apply(background))
        model = workspace.model()
        with suppress(ValueError):  # Its search cannot leave the POI's bounds.
            pyhf.infer.intervals.upper_limits.upper_limit(workspace.data(model), model)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workspaces", nargs="+", default=TARGETED)
    parser.add_argument("--jobs", nargs="+", choices=JOBS, default=JOBS)
    parser.add_argument("--toys", type=int, default=200, help="under each hypothesis")
    parser.add_argument("--seconds", type=float, default=1.0, help="to repeat each job for")
    parser.add_argument("--no-patchset", action="store_true")
    parser.add_argument("--pyhf", action="store_true")
    given = parser.parse_args()

    print("| Workspace | " + " | ".join(given.jobs) + " |\n" + "|---" * (len(given.jobs) + 1) + "|")
    ratios = {}
    for name in given.workspaces:
        cells, calls = [], jobs(name, given.toys)
        for job in given.jobs:
            ours = typical_time(calls[job][0], given.seconds)
            try:
                ratios[name, job] = typical_time(calls[job][1], given.seconds) / ours
                cells.append(f"{ratios[name, job]:.1f} ({1e3 * ours:.1f} ms)")
            except (ValueError, RuntimeError):
                cells.append(f"NextStat fails ({1e3 * ours:.1f} ms)")
        print(f"| {name} | " + " | ".join(cells) + " |", flush=True)
    if large := [ratio for (name, _), ratio in ratios.items() if name != "sh4b"]:
        print(f"Geometric mean, sh4b aside: {geometric_mean(large):.1f}")
    print(f"Least: {min(ratios.values(), default=np.nan):.1f}")

    if not given.no_patchset:
        ours = typical_time(lambda: pc.upper_limits(BACKGROUND, PATCHSET), given.seconds)
        print(f"Every patch, from the files: {ours:.2f} s")
        if given.pyhf:
            start = time.perf_counter()
            limits_through_pyhf()
            print(f"Through pyhf.infer: {time.perf_counter() - start:.1f} s")


if __name__ == "__main__":
    main()
