comment: An invented measurement, for the manual of profilecov. No experiment made it.
---
name: Table 1
description: Invented differential cross-section in transverse momentum.
keywords:
- {name: observables, values: [DSIG/DPT]}
data_file: spectrum.yaml
---
name: Table 2
description: Statistical correlations between the bins of Table 1.
keywords:
- {name: observables, values: [CORR]}
data_file: correlations.yaml
