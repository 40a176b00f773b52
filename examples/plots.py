"""Draws the manual's pictures from workspace.json. Usage: python plots.py [output folder]"""

import sys
from pathlib import Path

import matplotlib.pyplot as plt

import profilecov as pc

folder = Path(sys.argv[1] if len(sys.argv) > 1 else ".")
folder.mkdir(parents=True, exist_ok=True)
likelihood = pc.Likelihood(Path(__file__).with_name("workspace.json"))
analysis = pc.run(likelihood, "mu_bin*")


def save(ax, name):
    ax.figure.savefig(folder / f"{name}.png", dpi=100)
    plt.close(ax.figure)
    print(f"Wrote {folder / name}.png")


save(pc.plot.correlation(analysis.joint), "correlation")
save(pc.plot.profile(analysis.check, "mu_bin1"), "profile")
save(pc.plot.contours(analysis, source=likelihood), "contours")
save(pc.plot.ranking(analysis.joint, "mu_bin1"), "ranking")
save(pc.plot.spectrum(analysis.covariance), "spectrum")

_, (left, middle, right) = plt.subplots(1, 3, figsize=(14, 4.2), layout="constrained")
pc.plot.profile(analysis.check, "mu_bin1", ax=left).set_title("MIGRAD checks the covariance")
pc.plot.contours(analysis, source=likelihood, ax=middle)
pc.plot.spectrum(analysis.covariance, ax=right).set_title("Regularising raises unstable modes")
save(left, "overview")
