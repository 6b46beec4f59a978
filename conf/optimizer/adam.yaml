type: adam
lr: 0.1
batch_size: 2048 # rows, on average; groups stay whole
epochs: 5 # at least
steps: 300 # at least
weight_decay: 0.0
muon: false # true updates a network's kernels with Muon, which learns faster
