# @package _global_
# A list holds candidates for the inner validation, and cv=none takes the first candidate.
model:
  type: ccnf
  neurons: [10, 5, 20]
  penalties:
    alpha: [1e-4, 1e-2]
    beta: [0.0, 1e-3]
    theta: [0.5, 0.15, 1.5, 5.0]
  skip: false # add a linear function of the features
  context: false # add each row's degree, and its neighbours' mean features
  form: [smooth, residual] # residual is tried only where the folds leave labels known
  objective: [joint, per_node]
  use_edges: [true, false]
  edges: ${edges}
  preprocess: ${preprocess}
  clip: true # keep predictions within the range of the training labels

# Each stage tries all combinations of its settings, and passes the best values to the next stage.
search:
  - [penalties.theta]
  - [preprocess.*]
  - [objective]
  - [form]
  - [neurons]
  - [skip, context]
  - [edges.*]
  - [penalties.alpha]
  - [penalties.beta]
  - [use_edges]
