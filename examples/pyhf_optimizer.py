"""pyhf's own inference on the compiled likelihood: only the line that sets the backend changes."""

import pyhf

import profilecov as pc

pyhf.set_backend("numpy", pc.Optimizer())

model = pyhf.simplemodels.uncorrelated_background([12.0, 11.0], [50.0, 52.0], [3.0, 7.0])
data = [60, 58, *model.config.auxdata]
value, error = pyhf.infer.mle.fit(data, model, return_uncertainties=True)[model.config.poi_index]
print(f"mu = {value:.3f} +- {error:.3f}")
print(f"CLs at mu = 2: {pyhf.infer.hypotest(2.0, data, model):.4f}")
