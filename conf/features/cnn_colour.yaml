# @package _global_
defaults:
  - cnn

features:
  type: cnn_colour
