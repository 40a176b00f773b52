"""A cabinetry script with `pc.cabinetry` for `cabinetry.fit`. Its plots go into ./figures."""

import json
from pathlib import Path

import cabinetry

import profilecov as pc

workspace = json.loads(Path(__file__).with_name("workspace.json").read_text())
model, data = cabinetry.model_utils.model_and_data(workspace)
poi = model.config.poi_name

results = pc.cabinetry.fit(model, data, minos=poi, goodness_of_fit=True)
down, up = results.minos_uncertainty[poi]
print(f"{poi} = {results.bestfit[model.config.poi_index]:.3f} {up:+.3f} {down:+.3f}")
print(f"Goodness of fit: p = {results.goodness_of_fit:.2f}")
print(f"Significance: {pc.cabinetry.significance(model, data).observed_significance:.1f}")

cabinetry.visualize.pulls(results)
cabinetry.visualize.correlation_matrix(results, pruning_threshold=0.3)
cabinetry.visualize.data_mc(cabinetry.model_utils.prediction(model, fit_results=results), data)
cabinetry.visualize.ranking(pc.cabinetry.ranking(model, data, fit_results=results))
cabinetry.visualize.scan(pc.cabinetry.scan(model, data, poi))
cabinetry.visualize.limit(pc.cabinetry.limit(model, data))
print("Wrote", *sorted(path.name for path in Path("figures").iterdir()))
