"""Two channels measured apart and combined, beside the fit of both together."""

import json
from pathlib import Path

import profilecov as pc

workspace = json.loads(Path(__file__).with_name("workspace.json").read_text())
signal_region, control_region = workspace["channels"]
# Alone, the signal region cannot tell the background's level from its systematics very well.
parts = [
    pc.from_pyhf({**workspace, "channels": [signal_region]}, "mu_bin*"),
    pc.from_pyhf({**workspace, "channels": [control_region]}, "background_norm"),
]
print(pc.combine(parts), pc.from_pyhf(workspace, ["mu_bin*", "background_norm"]), sep="\n\n")
