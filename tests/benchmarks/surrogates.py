"""The surrogate's accuracy, and the time to build and to call it.

    python tests/benchmarks/surrogates.py [--only PATTERN] [--sizes 10 25 50 100] [--points 400]

It takes each shared workspace with its reference parameters of interest, three small cases, and
generated unfoldings with the given numbers of bins. The errors are in σ, at points with a rise of
at most 9 that are chosen without the surrogate. Building is timed from a finished fit.
"""

import argparse
import json
import sys
import time
import timeit
from fnmatch import fnmatch
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1] / "helpers"))

from locations import CASES, SHARED
from surrogate_points import errors_in_sigma, points_within_reach, unfolding

import profilecov as pc


def sources(sizes):
    for reference in sorted((SHARED / "reference").glob("*.json")):
        pois = json.loads(reference.read_text())["pois"]
        yield reference.stem, SHARED / "workspaces" / reference.name, pois
    yield "curved-valley", CASES / "curved-valley.json", ["a", "b"]
    yield "two-pois-one-on-bound", CASES / "two-pois-one-on-bound.json", ["mu1", "mu2"]
    yield "two-branches", CASES / "two-branches.json", ["mu"]
    for size in sizes:
        yield f"unfolding-{size}", unfolding(size), "mu*"


def measured(source, pois, count):
    profile = pc.Profile(source, pois)
    gaussian = profile._profiler.expansion.joint().profiled
    start = time.perf_counter()
    surrogate = pc.surrogate(profile)
    building = time.perf_counter() - start
    points, rises = points_within_reach(profile, count, np.random.default_rng(1))
    ours = errors_in_sigma(surrogate.chi2(points), rises)
    parabola = [gaussian.chi2(point) - gaussian.chi2(gaussian.values) for point in points]
    call, exact = (
        min(timeit.repeat(lambda f=f: f(points[0]), number=number, repeat=3)) / number
        for f, number in ((surrogate.chi2, 200), (profile, 2))
    )
    return (
        f"{len(profile):4}{len(surrogate.to_document()['terms']):6}"
        f"{np.quantile(errors_in_sigma(parabola, rises), 0.95):9.3f}"
        f"{np.quantile(ours, 0.95):8.4f}{ours.max():8.4f}{surrogate.accuracy:8.4f}"
        f"{building:9.3f}{1e6 * call:9.0f}{exact / call:9.0f}"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="*")
    parser.add_argument("--sizes", type=int, nargs="*", default=[10, 25, 50, 100])
    parser.add_argument("--points", type=int, default=400)
    arguments = parser.parse_args()
    print(f"{'':22}   n terms Gaussian     95%   worst  stated  build/s  call/µs speed-up")
    for name, source, pois in sources(arguments.sizes):
        if fnmatch(name, arguments.only):
            print(f"{name:22}{measured(source, pois, arguments.points)}", flush=True)


if __name__ == "__main__":
    main()
