# The paper's edge, which links rows with similar features.
# Features are scaled so that faces lie about 1.4 apart.
similarity:
  type: similarity
  delta: [0.3, 0.1, 1.0]
