"""Draws the manual's pictures from the example files. Usage: python plots.py [output folder]"""

import io
import sys
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from PIL import Image

import profilecov as pc

examples, folder = Path(__file__).parent, Path(sys.argv[1] if len(sys.argv) > 1 else ".")
folder.mkdir(parents=True, exist_ok=True)
likelihood = pc.Likelihood(examples / "workspace.json")
analysis = pc.run(likelihood, "mu_bin*")


def save(ax, name):
    """Write the figure with a palette, which makes the file a third of the size."""
    picture = io.BytesIO()
    ax.figure.savefig(picture, dpi=100)
    plt.close(ax.figure)
    small = Image.open(picture).convert("RGB").quantize(256, Image.Quantize.MAXCOVERAGE)
    small.save(folder / f"{name}.png", optimize=True)
    print(f"Wrote {folder / name}.png")


predicted = np.array([40, 22, 9, 3.5, 1.1, 0.3])
presentation = pc.Presentation(
    observable=r"$p_\mathrm{T}$",
    observable_units="GeV",
    edges=[0, 50, 100, 150, 200, 300, 400],
    quantity=r"d$\sigma$/d$p_\mathrm{T}$",
    units="fb/GeV",
    scale=predicted,
    groups={"jets": "jet_*", "efficiency": "efficiency_*", "luminosity": "lumi"},
)
labels = {f"mu_bin{number}": rf"$\mu_{number}$" for number in range(1, 7)}
predictions = {"nominal": predicted, "softer": predicted * np.linspace(1.1, 0.85, 6)}
save(pc.plot.measurement(analysis, predictions, presentation=presentation, log=True), "measurement")
save(pc.plot.breakdown(analysis, presentation=presentation), "breakdown")
save(pc.plot.normalizations(analysis, labels=labels), "normalizations")
save(pc.plot.correlation(analysis.joint), "correlation")
save(pc.plot.profile(analysis, "mu_bin1"), "profile")
save(pc.plot.contours(analysis, source=likelihood), "contours")
save(pc.plot.ranking(analysis, "mu_bin1", source=likelihood), "ranking")
save(pc.plot.spectrum(analysis.covariance), "spectrum")

background, patchset = examples / "background.json", examples / "patchset.json"
table = pc.upper_limits(background, patchset)
save(pc.plot.exclusion(table), "exclusion")
limit = pc.upper_limit(background, patchset=patchset, patch_name=table.labels[8])
save(pc.plot.cls(limit), "cls")

_, (left, middle, right) = plt.subplots(1, 3, figsize=(14, 4.2), layout="constrained")
pc.plot.profile(analysis, "mu_bin1", ax=left)
left.set_title("The profile likelihood checks the covariance", fontsize="medium")
pc.plot.contours(analysis, source=likelihood, ax=middle)
pc.plot.spectrum(analysis.covariance, ax=right)
right.set_title("Regularising raises unstable modes", fontsize="medium")
save(left, "overview")
