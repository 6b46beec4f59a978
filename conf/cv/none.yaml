# No search and no scores. Each setting takes the first value in its list of candidates.
folds: 0
inner: 0
average: false
hold_out: auto
