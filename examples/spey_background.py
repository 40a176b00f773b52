"""A simplified likelihood in spey, from the covariance of a workspace's background yields."""

import os
from importlib.util import find_spec
from pathlib import Path

import numpy as np

import profilecov as pc


def main():
    if find_spec("spey") is None:
        print("This example needs spey. Run: pip install spey")
        return
    os.environ["SPEY_CHECKUPDATE"] = "OFF"  # Otherwise importing spey asks the network.
    import spey

    likelihood = pc.Likelihood(Path(__file__).with_name("workspace.json"))
    # The background's normalisation is fitted on the control region, and the known signal is held.
    background = pc.from_pyhf_bins(likelihood, channels="signal_region", fixed={"mu_bin*": 1})
    bins = likelihood.channels["signal_region"]
    simplified = spey.get_backend("default.correlated_background")(
        signal_yields=200 * np.exp(-0.5 * (np.arange(len(bins)) - 6.0) ** 2),
        background_yields=background.values,
        data=likelihood.data[bins],
        covariance_matrix=background.profiled.matrix,
    )
    print(
        f"Upper limit on a bump of 200 events at its peak: mu < {simplified.poi_upper_limit():.2f}"
    )


if __name__ == "__main__":
    main()
