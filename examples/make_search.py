"""Generates background.json and patchset.json: an invented search for a pair of heavy particles.

Each decays to a lighter, invisible one. Heavier parents are rarer, and a larger difference in mass
moves the signal to the later bins, where there is less background.
"""

import json
import sys
from pathlib import Path

import numpy as np
import pyhf


def normsys(name, size):
    return {"name": name, "type": "normsys", "data": {"hi": 1 + size, "lo": 1 - size}}


def make_background():
    normalisation = {"name": "k_top", "type": "normfactor", "data": None}
    shape = {"hi_data": [82, 38, 17, 8.5], "lo_data": [78, 32, 13, 5.5]}
    top = [
        normalisation,
        normsys("transfer", 0.08),
        {"name": "jes", "type": "histosys", "data": shape},
        {"name": "mc", "type": "staterror", "data": [3.0, 2.0, 1.2, 0.8]},
    ]
    channels = {
        "signal_region": [
            {"name": "top", "data": [80, 35, 15, 7], "modifiers": top},
            {"name": "diboson", "data": [20, 12, 7, 4], "modifiers": [normsys("diboson", 0.3)]},
        ],
        "control_region": [{"name": "top", "data": [400], "modifiers": [normalisation]}],
    }
    return {
        "channels": [{"name": name, "samples": samples} for name, samples in channels.items()],
        "observations": [
            {"name": "signal_region", "data": [104, 45, 26, 13]},
            {"name": "control_region", "data": [412]},
        ],
        "measurements": [{"name": "search", "config": {"poi": "mu", "parameters": []}}],
        "version": "1.0.0",
    }


def make_patch(parent, child):
    gap = parent - child
    shares = np.exp(-0.5 * (np.arange(4) - gap / 150) ** 2)
    events = 70 * (500 / parent) ** 5 * gap / (gap + 200)
    modifiers = [{"name": "mu", "type": "normfactor", "data": None}, normsys("acceptance", 0.1)]
    yields = np.round(events * shares / shares.sum(), 3).tolist()
    signal = {"name": "signal", "data": yields, "modifiers": modifiers}
    return {
        "metadata": {"name": f"m{parent}_{child}", "values": [parent, child]},
        "patch": [{"op": "add", "path": "/channels/0/samples/0", "value": signal}],
    }


def make_patchset(background):
    masses = [(parent, child) for parent in range(400, 900, 100) for child in range(0, 400, 100)]
    metadata = {
        "description": "Invented signals",
        "digests": {"sha256": pyhf.utils.digest(background)},
        "labels": ["m_parent", "m_child"],
        "references": {"hepdata": "ins0000000"},
    }
    patches = [make_patch(*pair) for pair in masses]
    return {"metadata": metadata, "patches": patches, "version": "1.0.0"}


if __name__ == "__main__":
    folder, background = Path(sys.argv[1] if len(sys.argv) > 1 else "."), make_background()
    for name, document in (("background", background), ("patchset", make_patchset(background))):
        (folder / f"{name}.json").write_text(json.dumps(document) + "\n")
        print(f"Wrote {folder / name}.json")
