# Later groups may change the defaults of earlier ones; the command line overrides them all.
defaults:
  - _self_
  - cv: nested
  - logger: csv
  - detector: yunet
  - landmarks: mesh
  - optimizer: lbfgs
  - structure: none
  - edges: group
  - features: hrff
  - model: ccnf
  - data: open_groups
  # The groups named "combinations" are declared in combinations.yaml.
  - optional combinations/structure/model: ${structure}_${model}
  - optional combinations/structure/optimizer: ${structure}_${optimizer}
  - optional combinations/features/model: ${features}_${model}
  - experiment: none
  - optional combinations/experiment/model: ${experiment}_${model}
  - optional inferred: choices # the features of init=, and a model that suits them
  - override hydra/job_logging: none
  - override hydra/hydra_logging: default

out: checkpoints/${now:%Y-%m-%d_%H-%M-%S_%f} # a sweep's jobs get numbered folders inside it
seed: 0
init: null # a model to continue from: a name, a file or a run's folder
pretrain: null # to pretrain on data.extra alone, give optimiser settings such as {epochs: 20}
device: auto # CUDA where there is one; or cpu, cuda, cuda:1, mps
devices: 1 # processes that share each batch of optimizer=adam
threads: ${oc.decode:${oc.env:SLURM_CPUS_PER_TASK,null}} # null uses every CPU that torch finds

# Scaling and PCA, fitted inside each fold. A choice of features may override these.
preprocess:
  root: false
  standardise: true
  components: null

hydra:
  output_subdir: null
  hydra_logging:
    loggers:
      matplotlib:
        level: WARNING
  run:
    dir: .
  sweep:
    dir: ${out}
    subdir: ${hydra.job.num}
