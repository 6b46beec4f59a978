# @package _global_
defaults:
  - override /optimizer: adam

features:
  type: cnn

# Start from the shipped network that has seen no group photo. init=null trains from scratch.
init: emotion

optimizer:
  lr: 1e-3
  batch_size: 64
  epochs: 15
  steps: 100
  weight_decay: 0.05
  muon: true

cv:
  inner: 0 # a search would multiply the training time, and the model calibrates itself
