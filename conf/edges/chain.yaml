# Links each row to the next row of its group, in order of time.
chain:
  type: chain
  lag: 1
  sparsity: false
