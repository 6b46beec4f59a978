# @package _global_
defaults:
  - override /model: hybrid

data:
  type: jaffe
  path: null
  classes: null # or a subset, such as [anger,fear,happiness,sadness,surprise]
