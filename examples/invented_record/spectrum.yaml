independent_variables:
- header: {name: PT, units: GeV}
  values:
  - {low: 100, high: 150}
  - {low: 150, high: 200}
  - {low: 200, high: 250}
  - {low: 250, high: 300}
  - {low: 300, high: 350}
  - {low: 350, high: 400}
dependent_variables:
- header: {name: DSIG/DPT, units: fb/GeV}
  qualifiers:
  - {name: SQRT(S), value: 13000, units: GeV}
  values:
  - value: 37.3
    errors:
    - {label: stat, symerror: 0.44}
    - {label: jes, symerror: 0.5%}
    - {label: lumi, symerror: 4%}
  - value: 18.83
    errors:
    - {label: stat, symerror: 0.31}
    - {label: jes, symerror: 1.0%}
    - {label: lumi, symerror: 4%}
  - value: 10.69
    errors:
    - {label: stat, symerror: 0.23}
    - {label: jes, symerror: 1.6%}
    - {label: lumi, symerror: 4%}
  - value: 5.504
    errors:
    - {label: stat, symerror: 0.17}
    - {label: jes, symerror: 2.2%}
    - {label: lumi, symerror: 4%}
  - value: 2.975
    errors:
    - {label: stat, symerror: 0.12}
    - {label: jes, symerror: 2.9%}
    - {label: lumi, symerror: 4%}
  - value: 1.598
    errors:
    - {label: stat, symerror: 0.09}
    - {label: jes, symerror: 3.6%}
    - {label: lumi, symerror: 4%}
