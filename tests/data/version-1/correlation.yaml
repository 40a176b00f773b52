{comment: 'Values and their covariance, written by profilecov.'}
---
name: Correlation matrix
description: Correlation matrix, with all sources. Regularised at threshold 4.
keywords:
- name: phrases
  values: [Correlation matrix]
independent_variables:
- header: {name: name}
  values:
  - {value: a}
  - {value: a}
  - {value: '''1-2'}
  - {value: '''1-2'}
- header: {name: name}
  values:
  - {value: a}
  - {value: '''1-2'}
  - {value: a}
  - {value: '''1-2'}
dependent_variables:
- header: {name: Correlation matrix}
  values:
  - {value: 1.02625}
  - {value: 0.96375}
  - {value: 0.96375}
  - {value: 1.02625}
  qualifiers:
  - {name: regularization, value: '{"threshold": 4.0, "modes_raised": 1, "repeat":
      false, "blocks": [], "selected_from": 0, "earlier_threshold": 0.0, "looked_regularized":
      false}'}
---
name: Before regularisation
description: Correlation matrix before regularisation.
keywords:
- name: phrases
  values: [Correlation matrix]
independent_variables:
- header: {name: name}
  values:
  - {value: a}
  - {value: a}
  - {value: '''1-2'}
  - {value: '''1-2'}
- header: {name: name}
  values:
  - {value: a}
  - {value: '''1-2'}
  - {value: a}
  - {value: '''1-2'}
dependent_variables:
- header: {name: Correlation matrix}
  values:
  - {value: 1.0}
  - {value: 0.99}
  - {value: 0.99}
  - {value: 1.0}
