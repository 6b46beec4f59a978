# @package _global_
defaults:
  - override /features: hog

model:
  type: svm
  C: [3.0, 0.3, 30.0]
  components: 512 # principal components of the descriptor; a few hundred faces lose nothing

search:
  - [C, components]
