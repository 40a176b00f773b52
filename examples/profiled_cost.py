"""The exact profile likelihood of a workspace, beside its surrogate and its parabola."""

from pathlib import Path

import profilecov as pc

likelihood = pc.Likelihood(Path(__file__).with_name("workspace.json"))
covariance = pc.from_pyhf(likelihood, "mu_bin1").profiled
costs = {
    "exact": pc.ProfiledCost(likelihood, "mu_bin1"),
    "surrogate": pc.Constraint(pc.surrogate(likelihood, "mu_bin1")),
    "Gaussian": pc.Constraint(covariance),
}
for sigmas in (-2, -1, 1, 2):
    value = covariance.values[0] + sigmas * covariance.errors[0]
    print(
        f"At {sigmas:+d} sigma:", ", ".join(f"{n} {cost(value):.3f}" for n, cost in costs.items())
    )
