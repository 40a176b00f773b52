"""A partial correlation between two nuisance parameters of a pyhf model."""

import json
from pathlib import Path

import pyhf

import profilecov as pc

workspace = pyhf.Workspace(json.loads(Path(__file__).with_name("workspace.json").read_text()))
for correlation in (0.0, 0.9):
    prior = pc.Covariance(
        [[1, correlation], [correlation, 1]], names=["efficiency_1", "efficiency_2"]
    )
    model = pc.constrain(workspace.model(), prior)
    error = pc.from_pyhf(model, "mu_bin1", data=workspace.data(model)).profiled.errors[0]
    print(f"With correlation {correlation}, the error of mu_bin1 is {error:.4f}")
