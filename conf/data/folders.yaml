# @package _global_
defaults:
  - override /model: hybrid

data:
  type: folders
  path: null
  classes: null # or a subset, such as [anger,fear,happiness,sadness,surprise]
  subject: null # a regular expression that finds the subject in a picture's path
