# @package _global_
defaults:
  - svr

model:
  type: ccrf
  regressor: svr # or ridge, or [svr,ridge]; none takes a table's columns as predictions
  # The CRF is fitted on predictions for rows that the regressors never saw.
  split: cross # cross-fitting; or half, to give the regressors and the CRF half of the rows each
  affine: true # learn a scale and an offset for each prediction
  penalties:
    alpha: 1e-4
    beta: [0.0, 1e-3]
  form: [smooth, residual] # residual is tried only where the folds leave labels known
  objective: [joint, per_node]
  use_edges: [true, false]
  edges: ${edges}

search:
  - [C, gamma]
  - [preprocess.*]
  - [epsilon]
  - [form, objective]
  - [edges.*]
  - [penalties.*]
  - [use_edges]
