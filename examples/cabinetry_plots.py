"""cabinetry's pull, correlation and post-fit plots from our fit. They go into ./figures."""

import json
from pathlib import Path

import cabinetry

import profilecov as pc

workspace = json.loads(Path(__file__).with_name("workspace.json").read_text())
model, data = cabinetry.model_utils.model_and_data(workspace)
results = pc.to_cabinetry(pc.from_pyhf(model, data=data))

cabinetry.visualize.pulls(results)
cabinetry.visualize.correlation_matrix(results, pruning_threshold=0.3)
cabinetry.visualize.data_mc(cabinetry.model_utils.prediction(model, fit_results=results), data)
print("Wrote", *sorted(path.name for path in Path("figures").iterdir()))
