# @package _global_
defaults:
  - override /features: columns

data:
  type: table
  path: null
  graph: null # for edges=graph: a table of source, target and optionally weight and type
  missing_values: null # codes for a missing value, such as [-9999]
  columns:
    group: group # null makes all rows one group
    target: target # or several: [valence,arousal]
    position: null # for edges=neighbours: [east,north]
    features: null # by default, every other column, except ids and free text
    categories: null # columns of numbers that are codes, such as [postcode]
    time: time # this column and those below are optional
    node: node
    fold: fold
    subject: subject
    source: source

model:
  clip: false
