"""A measurement as a term of an iminuit fit, and MINOS on the workspace itself."""

from pathlib import Path

from iminuit import Minuit
from iminuit.cost import NormalConstraint

import profilecov as pc

likelihood = pc.Likelihood(Path(__file__).with_name("workspace.json"))
# This likelihood is not quite Gaussian, so its surrogate stands in for it, not its covariance.
measured = pc.surrogate(likelihood, "mu_bin*")

# Another measurement of one bin improves all six, through their correlations.
cost = NormalConstraint("mu_bin1", 0.98, 0.02) + pc.Constraint(measured)
minuit = Minuit(cost, **dict(zip(measured.names, measured.values, strict=True))).migrad()
print(f"Error of mu_bin6: {measured.errors[-1]:.3f} alone, {minuit.errors['mu_bin6']:.3f} now")

interval = likelihood.minuit().minos("mu_bin6").merrors["mu_bin6"]
print(f"MINOS on the workspace: {interval.lower:+.4f} {interval.upper:+.4f}")
