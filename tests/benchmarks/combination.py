"""How close a combination of two halves of a workspace's channels comes to the whole fit.

python tests/benchmarks/combination.py
"""

import json

import numpy as np
from published import reference, workspaces

import profilecov as pc


def half(workspace, pois, first):
    """The joint covariance of every other channel."""
    likelihood = pc.Likelihood({**workspace, "channels": workspace["channels"][first::2]})
    return pc.from_pyhf(likelihood, [poi for poi in pois if poi in likelihood.names])


print("| Workspace | Largest shift (σ) | Largest change in error | χ² / N |\n|---|---|---|---|")
for name, path in workspaces().items():
    workspace, pois = json.loads(path.read_text()), reference(name)["pois"]
    if len(workspace["channels"]) < 2:
        continue
    whole = pc.from_pyhf(workspace, pois).profiled
    try:
        combined = pc.combine(half(workspace, pois, first) for first in (0, 1))
    except pc.ProfileCovError as error:
        print(f"| {name} | {error} |")
        continue
    ours, agreement = combined.profiled.select(pois), combined.compatibility
    shift = np.abs((ours.values - whole.values) / whole.errors).max()
    change = np.abs(ours.errors / whole.errors - 1).max()
    print(f"| {name} | {shift:.2f} | {change:.1%} | {agreement.chi2:.1f} / {agreement.ndf} |")
