# @package _global_
# Links the pairs of rows that the table data.graph lists.
# A separate weight is learnt for each value in that table's `type` column.
defaults:
  - override /structure: graph

edges:
  graph:
    type: graph
    sparsity: false
    normalised: false
