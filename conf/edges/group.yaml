# The paper's similarity edge, plus an edge that pulls each row towards the mean of its group.
defaults:
  - similarity

group:
  type: group
