# The paper's protocol: outer folds give the scores, and inner ones choose the settings.
folds: 4 # used if the data comes without folds
inner: 2
average: false # also report each metric's mean over the folds
hold_out: auto # groups where there are enough; or else nodes, or blocks of a series
