type: photos
path: null # a CSV; its image paths are relative to its folder
extra: null # a second labels CSV, which every fit trains on and no fold scores
columns:
  image: image
  x1: x1
  y1: y1
  x2: x2
  y2: y2
  intensity: intensity
  fold: fold # this column and those below are optional
  subject: subject
  source: source
  # The columns below are read with features=cnn.
  eyes_open: eyes_open # 1 open, 0.5 lowered, 0 shut
  eyes_readable: eyes_readable
  mouth_readable: mouth_readable
  is_face: is_face
  at_least: at_least # a lower bound, for a face without an intensity
