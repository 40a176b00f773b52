"""What reusing earlier minima saves in pyhf's own limit search, and what a black box's refit costs.

Run: python tests/benchmarks/optimizer_reuse.py WORKSPACE.json
"""

import json
import sys
import time
from pathlib import Path

import numpy as np
import pyhf

import profilecov as pc
from profilecov.likelihoods.blackbox.pyhf_logpdf import pyhf_black_box
from profilecov.likelihoods.building import as_compiled


class Cold:
    """Every fit from its own start."""

    name = "cold"

    def minimize(self, objective, data, pdf, inits, bounds, fixed, return_fitted_val=False):
        likelihood = as_compiled(pdf, data=data)
        held, values = [index for index, _ in fixed], [value for _, value in fixed]
        minimum = likelihood.minimize(likelihood.settings.fixing(held, values, inits))
        return (minimum.x, np.array(2 * minimum.nll)) if return_fitted_val else minimum.x


def main(path):
    workspace = pyhf.Workspace(json.loads(Path(path).read_text()))
    model = workspace.model()
    data, poi = workspace.data(model), model.config.poi_index
    best = pc.from_pyhf(model, data=data)
    values = (best.values[0] + best.profiled.errors[0] * np.linspace(0.5, 3, 21)).clip(max=10)
    for optimizer in (Cold(), pc.Optimizer()):
        pyhf.set_backend("numpy", optimizer)
        start = time.perf_counter()
        last = [pyhf.infer.hypotest(value, data, model) for value in values][-1]
        print(f"{optimizer.name}: {time.perf_counter() - start:.3f} s, last CLs {last:.6f}")

    box = pyhf_black_box(model, data)
    refits = box.refit(box.minimize(), np.array([poi]), values[::5, None])
    print(f"black box: {refits.evaluations / len(refits) / len(box.names):.1f} calls per parameter")


if __name__ == "__main__":
    main(sys.argv[1])
