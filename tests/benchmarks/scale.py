"""Time and memory on generated unfolding workspaces, each size in a process of its own.

    python tests/benchmarks/scale.py [--sizes 500x300 5000x300 20000x300 100x2000]

A size is bins x systematics. There are 8 samples, 50 POIs and a staterror in every bin, and every
systematic has a normsys and a histosys on every sample. Timed: validating, compiling, fitting,
.profiled, .stat and the breakdown. Memory is the peak beyond the parsed workspace.
"""

import argparse
import resource
import subprocess
import sys
import time

import numpy as np
import psutil

import profilecov as pc

POIS, SAMPLES = 50, 8


def generate(bins, systematics, rng):
    """One channel for each POI, with the signal of three neighbouring truth bins in each."""
    size, channels, observations = bins // POIS, [], []
    position = np.linspace(-1, 1, size)
    for channel in range(POIS):
        samples, total = [], 0
        for number in range(SAMPLES):
            is_signal = number < 3
            height = (10, 60, 10)[number] if is_signal else rng.uniform(5, 30)
            nominal = height * np.exp(rng.normal(0, 0.3) * position)
            errors = (0.1 * np.sqrt(nominal)).tolist()
            modifiers = [{"name": f"mc{channel}", "type": "staterror", "data": errors}]
            if is_signal:
                name = f"mu{(channel + number - 1) % POIS}"
                modifiers.append({"name": name, "type": "normfactor", "data": None})
            for index, (norm, slope) in enumerate(rng.normal(0, 0.01, (systematics, 2)).tolist()):
                hi, lo = (nominal * (1 + sign * slope * position) for sign in (1, -0.9))
                shape = {"hi_data": hi.tolist(), "lo_data": lo.tolist()}
                factors = {"hi": 1 + norm, "lo": 1 - norm}
                modifiers.append({"name": f"s{index}", "type": "histosys", "data": shape})
                modifiers.append({"name": f"s{index}", "type": "normsys", "data": factors})
            samples.append({"name": f"x{number}", "data": nominal.tolist(), "modifiers": modifiers})
            total = total + nominal
        channels.append({"name": f"c{channel}", "samples": samples})
        observations.append({"name": f"c{channel}", "data": rng.poisson(total).tolist()})
    measurement = {"name": "m", "config": {"poi": "mu0", "parameters": []}}
    parts = {"channels": channels, "observations": observations, "measurements": [measurement]}
    return {**parts, "version": "1.0.0"}


def measure(size):
    workspace = generate(*map(int, size.split("x")), np.random.default_rng(0))
    from_pyhf, before = pc.from_pyhf, psutil.Process().memory_info().rss
    start = time.perf_counter()
    likelihood = pc.Likelihood(workspace)
    compiled = time.perf_counter()
    joint = from_pyhf(likelihood, "mu*")
    parts = joint.breakdown({"systematics": "s*", "mc": "mc*"})
    closure = np.abs(sum(parts.components.values()) - joint.profiled.matrix).max()
    assert closure < 1e-10
    assert np.all(joint.stat.errors < joint.profiled.errors)
    end = time.perf_counter()
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 - before
    figures = f"{compiled - start:.2f} | {end - compiled:.2f} | {peak / 1e6:.0f}"
    print(f"| {size} | {len(likelihood.names)} | {figures} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--sizes", nargs="+", default=["500x300", "5000x300", "20000x300", "100x2000"]
    )
    parser.add_argument("--child", help=argparse.SUPPRESS)
    given = parser.parse_args()
    if given.child:
        measure(given.child)
        return
    print("| Bins x systematics | Parameters | Compile (s) | Fit and results (s) | Memory (MB) |")
    print("|---|---|---|---|---|", flush=True)
    for size in given.sizes:
        subprocess.run([sys.executable, __file__, "--child", size], check=True, timeout=900)


if __name__ == "__main__":
    main()
