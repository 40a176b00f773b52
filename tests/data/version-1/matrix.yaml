{comment: 'Values and their covariance, written by profilecov.'}
---
name: Covariance matrix
description: Covariance matrix, with all sources.
keywords:
- name: phrases
  values: [Covariance matrix]
independent_variables:
- header: {name: name}
  values:
  - {value: x0}
  - {value: x0}
  - {value: x1}
  - {value: x1}
- header: {name: name}
  values:
  - {value: x0}
  - {value: x1}
  - {value: x0}
  - {value: x1}
dependent_variables:
- header: {name: Covariance matrix}
  values:
  - {value: 1.0}
  - {value: 0.5}
  - {value: 0.5}
  - {value: 1.0}
