# What the six signal strengths of workspace.json stand for. All of it is invented.
observable: $p_T$
observable_units: GeV
edges: [0, 50, 100, 150, 200, 300, 500]
quantity: $\sigma$
units: fb
scale: [120, 85, 40, 18, 9.5, 2.1]
description: Fiducial cross-section in bins of transverse momentum.
keywords:
  reactions: [P P --> Z X]
  cmenergies: [13000]
groups:
  jets: jet_*
  efficiency: efficiency_*
  luminosity: lumi
  background: background_model_*
  simulation: staterror_*
