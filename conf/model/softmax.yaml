# @package _global_
# The face network, trained as a classifier.
defaults:
  - override /features: cnn

model:
  type: softmax

search: []
