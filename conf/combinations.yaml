# Defaults that apply only when two choices meet, declared as FIRST_GROUP/SECOND_GROUP, then
# FIRST_SECOND. train.yaml says at which point each pair of groups is applied.

# On a graph or a map each step factorises a large matrix, so few candidates are tried.
structure/model:
  graph_ccnf:
    model:
      neurons: 10
      penalties: {alpha: 0.0, beta: 0.0, theta: [0.5, 0.05, 3.0]}
      skip: true
      context: true
      form: [residual, smooth]
    search:
      - [penalties.*]
      - [form]
      - [objective]
      - [preprocess.*]
      - [neurons]
      - [skip, context]
      - [edges.*]
      - [use_edges]
  graph_ccrf:
    model:
      penalties: {beta: 0.0}
      form: [residual, smooth]

structure/optimizer:
  graph_lbfgs:
    optimizer: {tolerance: 0.04, least_gain: 5e-5}

features/model:
  # On these six features the inner validation prefers small penalties.
  hrff_ccnf:
    model:
      penalties: {theta: [0.5, 0.15, 0.05, 1.5, 5.0]}
  # The CCNF's neurons sit on the network, and both are trained end to end.
  cnn_ccnf: &deep_ccnf
    model:
      type: deep_ccnf
      neurons: 10
      # Cross-fitting: this many extra networks are trained, each without one part of the faces.
      # The edges and the confidence are fitted on their predictions for the held-out parts.
      stand_ins: 2
      extra_faces: null # how many faces each fit draws from data.extra; by default all
      penalties:
        alpha: 0.0
        beta: 0.0
        theta: 0.1 # on the confidence's weights; the network has optimizer.weight_decay
      objective: per_node # with joint, the edges pull laughing faces in profile to the mean
      use_edges: true
  cnn_colour_ccnf: *deep_ccnf

experiment/model:
  paper_ccnf:
    model: {objective: joint, use_edges: true}
  paper_ccrf:
    model: {objective: joint, use_edges: true, split: half, affine: false}
  pao_fisherface:
    features: {align: detector, normalise: false}
    model: {shrinkage: 0.0}
  pao_hybrid:
    features: {regions: cascades, first: {normalise: false}}
    model: {shrinkage: 0.0}
  pao_svm:
    features: {regions: cascades}
