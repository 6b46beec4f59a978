# @package _global_
# The settings of Pao's paper, for model=fisherface|svm|hybrid and any data with classes.
defaults:
  - override /detector: viola_jones
  - override /data: ckplus
