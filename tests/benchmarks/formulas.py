"""Random models with quadratic formulas against a grid, and the time of a fit with many of them.

python tests/benchmarks/formulas.py [--models 2000] [--first 0] [--jobs fit interval limit defined]
"""

import argparse
import sys
import time
from functools import partial
from pathlib import Path

from published import typical_time

import profilecov as pc

sys.path.insert(0, str(Path(__file__).parents[1] / "helpers"))
from quadratic_models import FAULTS, Quadratic


def count_faults(job, seeds):
    wrong, start = 0, time.perf_counter()
    for seed in seeds:
        model = Quadratic.random(seed)
        try:
            fault = FAULTS[job](model)
        except pc.ProfileCovError as error:
            fault = str(error)
        if fault:
            wrong += 1
            print(f"  {job}, seed {seed}, shape {model.linear.shape}: {fault}", flush=True)
    seconds = time.perf_counter() - start
    print(f"{job}: {wrong} of {len(seeds)} wrong, in {seconds:.0f} s", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", type=int, default=2000)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--jobs", nargs="*", choices=[*FAULTS, "time"], default=[*FAULTS, "time"])
    given = parser.parse_args()
    for job in given.jobs:
        if job in FAULTS:
            count_faults(job, range(given.first, given.first + given.models))
    for size in (1, 3, 20) if "time" in given.jobs else ():
        likelihood = Quadratic.random(given.first, size, 2 * size + 2).likelihood
        jobs = {"from_pyhf": pc.from_pyhf, "Profile": pc.Profile}
        times = {
            name: typical_time(partial(job, likelihood, "c0"), 1) for name, job in jobs.items()
        }
        print(f"{size} coefficients:", ", ".join(f"{n} {1e3 * t:.0f} ms" for n, t in times.items()))


if __name__ == "__main__":
    main()
