"""The exact profile likelihood of a workspace, beside its Gaussian approximation."""

from pathlib import Path

import profilecov as pc

likelihood = pc.Likelihood(Path(__file__).with_name("workspace.json"))
covariance = pc.from_pyhf(likelihood, "mu_bin1").profiled
exact, gaussian = pc.ProfiledCost(likelihood, "mu_bin1"), pc.Constraint(covariance)
for sigmas in (-2, -1, 1, 2):
    value = covariance.values[0] + sigmas * covariance.errors[0]
    print(f"At {sigmas:+d} sigma: exact {exact(value):.3f}, Gaussian {gaussian(value):.3f}")
