"""Generates workspace.json: an invented spectrum, unfolded in six bins with 36 systematics.

Many events and a few large shared systematics make the six signal strengths so strongly
correlated that regularisation has something to do.
"""

import json
import sys
from pathlib import Path

import numpy as np

TRUTH_BINS, BINS = 6, 12


def factor(name, kind="normfactor"):
    return {"name": name, "type": kind, "data": None}


def normsys(name, size):
    data = {"hi": round(1 + size, 4), "lo": round(1 / (1 + size), 4)}
    return {"name": name, "type": "normsys", "data": data}


def histosys(name, nominal, relative):
    hi, lo = ((nominal * (1 + sign * relative)).round(2).tolist() for sign in (1, -1))
    return {"name": name, "type": "histosys", "data": {"hi_data": hi, "lo_data": lo}}


def sample(name, nominal, modifiers, channel):
    errors = (0.2 * np.sqrt(nominal)).round(3).tolist()
    staterror = {"name": f"staterror_{channel}", "type": "staterror", "data": errors}
    return {"name": name, "data": nominal.tolist(), "modifiers": [*modifiers, staterror]}


def make_workspace(rng):
    position = np.linspace(-1, 1, BINS)

    def shapes(size, *families):
        return {
            f"{family}_{number}": np.polyval(rng.normal(0, size, 3), position)
            for family, count in families
            for number in range(1, count + 1)
        }

    jets = shapes(0.002, ("jet_scale", 10), ("jet_resolution", 4))
    theory = shapes(0.01, ("background_model", 6))
    efficiencies = {f"efficiency_{number}": rng.uniform(0.004, 0.02) for number in range(1, 16)}
    common = [factor("lumi", "lumi"), *(normsys(*entry) for entry in efficiencies.items())]

    def with_shapes(nominal, *families):
        return [histosys(name, nominal, shape) for f in families for name, shape in f.items()]

    signal_region = []
    for number, centre in enumerate(np.linspace(-0.9, 0.9, TRUTH_BINS), 1):
        response = np.exp(-0.5 * ((position - centre) / 0.12) ** 2)
        nominal = (30_000 * np.exp(-0.6 * centre) * response / response.sum()).round(2)
        modifiers = [factor(f"mu_bin{number}"), *common, *with_shapes(nominal, jets)]
        signal_region.append(sample(f"signal_bin{number}", nominal, modifiers, "signal_region"))
    channels = {"signal_region": signal_region, "control_region": []}
    for (channel, samples), events in zip(channels.items(), (1500, 6000), strict=True):
        nominal = (events * np.exp(-position)).round(2)
        modifiers = [factor("background_norm"), *common, *with_shapes(nominal, jets, theory)]
        samples.append(sample("background", nominal, modifiers, channel))

    lumi = {"auxdata": [1.0], "sigmas": [0.025], "inits": [1.0], "bounds": [[0.8, 1.2]]}
    config = {"poi": "mu_bin1", "parameters": [{"name": "lumi", **lumi}]}
    return {
        "channels": [{"name": name, "samples": samples} for name, samples in channels.items()],
        "observations": [
            {"name": name, "data": rng.poisson(np.sum([s["data"] for s in samples], 0)).tolist()}
            for name, samples in channels.items()
        ],
        "measurements": [{"name": "unfolding", "config": config}],
        "version": "1.0.0",
    }


if __name__ == "__main__":
    path = Path(sys.argv[1] if len(sys.argv) > 1 else "workspace.json")
    path.write_text(json.dumps(make_workspace(np.random.default_rng(1))) + "\n")
    print(f"Wrote {path}")
