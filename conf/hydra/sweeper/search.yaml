# Optuna minimises the inner validation error that each run returns. Needs the extra "optuna".
defaults:
  - optuna

direction: minimize
n_trials: 30
n_jobs: 2
sampler:
  seed: 0
