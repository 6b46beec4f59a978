# @package _global_
# The recipe of the shipped `smile` model, which starts from `emotion`:
# python train.py experiment=smile data.path=OPEN_GROUPS data.extra=LABELS/extra.csv
defaults:
  - override /features: cnn_colour

# First, pretrain once on the single faces in data.extra.
pretrain:
  lr: 3e-3
  batch_size: 128
  epochs: 40
  weight_decay: 0.1

# Then fine-tune in each fold, on the groups and a sample of the single faces.
optimizer:
  lr: 3e-4
  epochs: 1

model:
  stand_ins: start # in place of cross-fitting, use the pretrained network's predictions
  extra_faces: 4000
