# @package _global_
# The recipe of the shipped `smile-open` model, which is trained on no FER2013 picture:
# python train.py experiment=smile_open data.path=OPEN_GROUPS data.extra=LABELS/open.csv
defaults:
  - smile

init: null

pretrain:
  lr: 8e-3
  epochs: 52
