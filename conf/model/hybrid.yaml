# @package _global_
defaults:
  - override /features: hog

features:
  first: # the first stage; aligned by the detector, as landmarks cost more than an early exit saves
    type: pixels
    side: 100
    align: detector
    normalise: true

model:
  type: hybrid
  side: ${features.first.side}
  eigenfaces: 100
  shrinkage: 0.05
  C: [3.0, 0.3, 30.0]
  components: 512

search:
  - [C, components]
  - [eigenfaces, shrinkage]
