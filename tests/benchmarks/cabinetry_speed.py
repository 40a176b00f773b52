"""Each function of `pc.cabinetry` beside cabinetry's own, on a model that is already built.

    python tests/benchmarks/cabinetry_speed.py [--workspace atlas_ttz_4l] [--jobs fit ...]

cabinetry's ranking makes up to four fits for each parameter, which takes very long. So its
fits are counted, a random sample of them is timed, and the total is extrapolated; --sample 0 runs
it whole. Its other functions always run whole: the limit, which comes last, makes some 200 fits.
Our first call on a model also compiles it, and is timed apart.
"""

import argparse
import json
import time
from functools import partial
from pathlib import Path
from statistics import mean, stdev

import cabinetry
import numpy as np
from published import typical_time, workspaces

from profilecov import cabinetry as ours

JOBS = ("fit", "minos", "ranking", "scan", "significance", "limit")


def once(function):
    start = time.perf_counter()
    result = function()
    return time.perf_counter() - start, result


def call(module, job, model, data):
    poi = model.config.poi_name
    if job == "minos":
        return module.fit(model, data, minos=poi, goodness_of_fit=True)
    if job == "scan":
        # cabinetry refuses to pass a bound, as its default range may.
        lower, upper = model.config.suggested_bounds()[model.config.poi_index]
        return module.scan(model, data, poi, par_range=(max(lower, 0.5), min(upper, 1.5)))
    return getattr(module, job)(model, data)


def figure(job, result, poi):
    """One number by which to see that both did the same."""
    return {
        "fit": lambda: result.bestfit[result.labels.index(poi)],
        "minos": lambda: result.minos_uncertainty[poi][1],
        "ranking": lambda: np.abs(result.postfit_up).max(),
        "scan": lambda: result.delta_nlls[0],
        "significance": lambda: result.observed_significance,
        "limit": lambda: result.observed_limit,
    }[job]()


def extrapolated_ranking(model, data, size):
    """The time of cabinetry's ranking, from its first fit and a sample of the others, and how."""
    config = model.config
    first, nominal = once(lambda: cabinetry.fit.fit(model, data))
    widths = cabinetry.model_utils.prefit_uncertainties(model)
    shifts = np.array([widths, -widths, nominal.uncertainty, -nominal.uncertainty])
    shifts[:, config.poi_index] = 0
    fits, times = np.argwhere(shifts), []
    for kind, index in np.random.default_rng(0).permutation(fits)[: max(size, 2)]:
        inits, fixed = config.suggested_init(), config.suggested_fixed()
        value = nominal.bestfit[index] + shifts[kind, index]
        inits[index], fixed[index] = np.clip(value, *config.suggested_bounds()[index]), True
        refit = partial(cabinetry.fit.fit, model, data, init_pars=inits, fix_pars=fixed)
        times.append(once(refit)[0])
    error = len(fits) * stdev(times) / len(times) ** 0.5
    how = f"EXTRAPOLATED from {len(times)} of its {len(fits)} refits, ± {error:.2g} s"
    return first + len(fits) * mean(times), how


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workspace", default="atlas_ttz_4l", help="a name or a path")
    parser.add_argument("--jobs", nargs="+", choices=JOBS, default=JOBS)
    parser.add_argument("--sample", type=int, default=20, help="refits of the ranking to time")
    parser.add_argument("--seconds", type=float, default=1.0, help="to repeat our calls for")
    given = parser.parse_args()
    path = Path(given.workspace)
    document = json.loads((path if path.is_file() else workspaces()[given.workspace]).read_bytes())

    print("| Job | Ours | With compiling | cabinetry | Ratio | With compiling | Results |")
    print("|---" * 7 + "|")
    for job in given.jobs:
        call(ours, job, *cabinetry.model_utils.model_and_data(document))  # Loads our modules.
        model, data = cabinetry.model_utils.model_and_data(document)
        cold, result = once(partial(call, ours, job, model, data))
        warm = typical_time(partial(call, ours, job, model, data), given.seconds)
        poi = model.config.poi_name
        note = f"{figure(job, result, poi):.4f}"
        if job == "ranking" and given.sample:
            theirs, how = extrapolated_ranking(model, data, given.sample)
            note += f"; cabinetry's time is {how}"
        else:
            theirs, result = once(partial(call, cabinetry.fit, job, model, data))
            note += f" and {figure(job, result, poi):.4f}"
        times = f"{1e3 * warm:.1f} ms | {1e3 * cold:.1f} ms | {theirs:.2f} s"
        print(
            f"| {job} | {times} | {theirs / warm:.0f} | {theirs / cold:.0f} | {note} |", flush=True
        )


if __name__ == "__main__":
    main()
