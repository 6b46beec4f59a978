# @package _global_
# Links each row to its k nearest rows, by the coordinates in data.columns.position.
defaults:
  - override /structure: graph

edges:
  neighbours:
    type: neighbours
    k: 8
    scale: null # or a distance, over which the weight falls by a factor of e
    normalised: false
