{comment: 'Values and their covariance, written by profilecov.'}
---
name: Values
description: Central values. The errors add in quadrature to the total; how the rows
  vary together is given by the matrix.
keywords:
- name: phrases
  values: [Value]
independent_variables:
- header: {name: name}
  values:
  - {value: mu1}
  - {value: mu2}
dependent_variables:
- header: {name: Value}
  values:
  - value: 1.024999999878908
    errors:
    - {symerror: 0.016201852558112736, label: stat}
    - {symerror: 0.2062139828999953, label: lumi_}
    - {symerror: 0.0007499999998284837, label: 'x[0]'}
    - {symerror: 1.106058296338621e-13, label: 'x[1]'}
    - {symerror: 0.03465972529958341, label: regularisation}
  - value: 0.9699999998854044
    errors:
    - {symerror: 0.01581138904597372, label: stat}
    - {symerror: 0.19514884235414123, label: lumi_}
    - {symerror: 7.895081734785615e-14, label: 'x[0]'}
    - {symerror: 0.0009999999997778767, label: 'x[1]'}
    - {symerror: 0.03280653031424122, label: regularisation}
---
name: Covariance matrix
description: Covariance matrix, with all sources. Regularised at threshold 4.
keywords:
- name: phrases
  values: [Covariance matrix]
independent_variables:
- header: {name: name}
  values:
  - {value: mu1}
  - {value: mu1}
  - {value: mu2}
  - {value: mu2}
- header: {name: name}
  values:
  - {value: mu1}
  - {value: mu2}
  - {value: mu1}
  - {value: mu2}
dependent_variables:
- header: {name: Covariance matrix}
  values:
  - {value: 0.0439885658276367}
  - {value: 0.03910535473640808}
  - {value: 0.03910535473640808}
  - {value: 0.03941033912698339}
  qualifiers:
  - {name: regularization, value: '{"threshold": 4.0, "modes_raised": 1, "repeat":
      false, "blocks": [], "selected_from": 0, "earlier_threshold": 0.0, "looked_regularized":
      false}'}
---
name: Before regularisation
description: Covariance matrix before regularisation.
keywords:
- name: phrases
  values: [Covariance matrix]
independent_variables:
- header: {name: name}
  values:
  - {value: mu1}
  - {value: mu1}
  - {value: mu2}
  - {value: mu2}
- header: {name: name}
  values:
  - {value: mu1}
  - {value: mu2}
  - {value: mu1}
  - {value: mu2}
dependent_variables:
- header: {name: Covariance matrix}
  values:
  - {value: 0.04278726926979412}
  - {value: 0.04024242006513214}
  - {value: 0.04024242006513214}
  - {value: 0.038334070695724164}
