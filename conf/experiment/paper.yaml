# @package _global_
# The settings of Yusufu et al.'s paper. They can be combined with any model and features.
defaults:
  - override /edges: similarity
  - override /detector: viola_jones

cv:
  average: true
