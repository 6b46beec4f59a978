# @package _global_
# A linear model under the CRF. A list holds candidates for the inner validation.
model:
  type: linear
  penalties:
    theta: 0.0 # the penalty on the slopes
  form: [residual, smooth] # residual is tried only where the folds leave labels known
  objective: [joint, per_node]
  use_edges: [true, false]
  edges: ${edges}
  preprocess: ${preprocess}
  clip: true

search:
  - [form, objective]
  - [preprocess.*]
  - [penalties.*]
  - [edges.*]
  - [use_edges]
