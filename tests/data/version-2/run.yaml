comment: "A measurement with its covariance, written by profilecov."
profilecov: |
  {
    "format": "profilecov",
    "version": 2,
    "names": ["mu"],
    "values": [1.0],
    "covariance": [
      [0.03334215055695373]
    ],
    "bounds": [
      [0.0, 10.0]
    ],
    "origin": {
      "data_ids": ["e36821b4b70bcf7b"],
      "had_nuisances": true,
      "per_bin": [],
      "qualifiers": {}
    },
    "check_summary": {
      "verdict": "non-gaussian",
      "reason": "The Gaussian is off by up to 0.49\u03c3: it gives a rise of 4.00 where the profile has 6.19, at mu = 0.6348.",
      "reach": 0.9808466315378923,
      "intervals68": {
        "mu": [0.8331026773740696, 1.200332111236868, false, false]
      },
      "intervals95": {
        "mu": [0.6991525289833835, 1.4303024859586109, false, false]
      }
    },
    "regularization": {
      "threshold": 4.0,
      "modes_raised": 0,
      "repeat": false,
      "blocks": [],
      "selected_from": 0,
      "earlier_threshold": 0.0,
      "looked_regularized": false,
      "scales": [0.18232155812452275],
      "original": null
    },
    "tables": {
      "Values": {
        "text": 2096390688,
        "numbers": 3354924009
      },
      "Intervals": {
        "text": 1470417055,
        "numbers": 3354924009
      },
      "Covariance matrix": {
        "text": 2173972806,
        "numbers": 2998411959
      },
      "Correlation matrix": {
        "text": 1953839118,
        "numbers": 3354924009
      }
    },
    "surrogate": {
      "names": ["mu"],
      "values": [1.0],
      "bounds": [
        [0.0, 10.0]
      ],
      "accuracy": 0.00013194442841646392,
      "worst_error": 0.00013194442841646392,
      "checked": 20,
      "splines": [
        {
          "knots": [0.08700834400097435, 0.15303106488521812, 0.21091612174503704, 0.2586720675516534, 0.2967694271788438, 0.3265688392245386, 0.34962462704190667, 0.36739628174384475, 0.381154130687004, 0.4522050064005847, 0.535761651067509, 0.6348033376003898, 0.7261025032002923, 0.8174016688001948, 0.9087008344000974, 1.0, 1.0912991655999025, 1.1825983311998052, 1.2738974967997077, 1.3651966623996104, 1.5477949935994153, 1.9129916559990257, 2.302768969776168, 2.4175600934266175, 2.5049860932466927, 2.572507984569916, 2.6250484774317338, 2.6925462835533107, 3.0823235973304537],
          "heights": [-120.63534729313179, -82.59179382163775, -57.999495963436836, -41.08042477593276, -29.11895232276961, -20.560223049441326, -14.43246119023115, -10.114274532564004, -7.229088690576102, -4.346253687133571, -3.417694401102723, -2.4887396868734, -1.7528305188687112, -1.1041974095708265, -0.5243166220198875, 0.0, 0.4784758611642888, 0.9184861506978752, 1.3257579501255954, 1.7048274459108888, 2.392309015294335, 3.5524365680001595, 4.568023064622323, 4.834436437681319, 5.044026203472597, 6.00721657929773, 7.33840359582889, 9.396174092442418, 22.662299463806313],
          "slopes": [713.4952230043087, 477.3790774325588, 381.17181541622494, 330.20685243472826, 298.6111752610052, 275.70025578510615, 254.74815275197733, 228.39968195575386, 115.63657276979606, 12.111162516725512, 10.221878800698104, 8.627071403218565, 7.542431657645376, 6.699887898874482, 6.026212749218394, 5.476501309892953, 5.018586087056788, 4.630907747452328, 4.299004548965364, 4.011399167424515, 3.538264508829265, 2.8627999575451843, 2.378230463738206, 2.265306045135164, 5.248704941004326, 21.683692028098704, 28.25637706468579, 32.14371480400265, 33.90070364061929]
        }
      ],
      "inner": [
        [0.2]
      ],
      "factors": [],
      "terms": [],
      "outer": [
        [5.0]
      ],
      "offset": [0.0],
      "data_ids": ["e36821b4b70bcf7b"],
      "nuisances": ["jes"],
      "systematic_errors": [0.18232155812452275],
      "regularized": null
    }
  }
---
name: "Values"
description: "Best-fit values. The errors add in quadrature to the total, and give sizes only: how the rows vary together is in the covariance matrix. The error stat is the spread from the data, unconstrained parameters included. Verdict of the cross-check against the likelihood: non-gaussian. The Gaussian is off by up to 0.49\u03c3: it gives a rise of 4.00 where the profile has 6.19, at mu = 0.6348."
keywords: [{name: "phrases", values: ["Values"]}]
independent_variables:
- header: {name: "name"}
  values:
  - {value: "mu"}
dependent_variables:
- header: {name: "Value"}
  qualifiers: [{name: "Cross-check", value: "non-gaussian"}]
  values:
  - {value: 1.0, errors: [
      {symerror: 0.010049875621120738, label: "stat"},
      {symerror: 0.18232155812452275, label: "jes"}]}
---
name: "Intervals"
description: "Best-fit values with the intervals of the profile likelihood, where -2 ln L has risen by 1 (68%) or by 4 (95%). They are not regularised. Verdict of the cross-check against the likelihood: non-gaussian. The Gaussian is off by up to 0.49\u03c3: it gives a rise of 4.00 where the profile has 6.19, at mu = 0.6348."
keywords: [{name: "phrases", values: ["Intervals"]}]
independent_variables:
- header: {name: "name"}
  values:
  - {value: "mu"}
dependent_variables:
- header: {name: "Value"}
  qualifiers: [{name: "Cross-check", value: "non-gaussian"}, {name: "Confidence level", value: "68%"}]
  values:
  - {value: 1.0, errors: [{asymerror: {minus: -0.16689732262593038, plus: 0.2003321112368679}, label: "total"}]}
- header: {name: "Value"}
  qualifiers: [{name: "Cross-check", value: "non-gaussian"}, {name: "Confidence level", value: "95%"}]
  values:
  - {value: 1.0, errors: [{asymerror: {minus: -0.30084747101661646, plus: 0.43030248595861087}, label: "total"}]}
---
name: "Covariance matrix"
description: "Covariance matrix, with all sources."
keywords: [{name: "phrases", values: ["Covariance matrix"]}]
independent_variables:
- header: {name: "name"}
  values:
  - {value: "mu"}
- header: {name: "name"}
  values:
  - {value: "mu"}
dependent_variables:
- header: {name: "Covariance matrix"}
  values:
  - {value: 0.03334215055695373}
---
name: "Correlation matrix"
description: "Correlation matrix, with all sources."
keywords: [{name: "phrases", values: ["Correlation matrix"]}]
independent_variables:
- header: {name: "name"}
  values:
  - {value: "mu"}
- header: {name: "name"}
  values:
  - {value: "mu"}
dependent_variables:
- header: {name: "Correlation matrix"}
  values:
  - {value: 1.0}
