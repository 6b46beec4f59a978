type: lbfgs
# Fits that run as one batch each have their own history, step size and stopping test.
iterations: 500 # at most
tolerance: 1e-4 # stop once an epoch of 20 iterations gains less than this, in nats per row
least_gain: 1e-9 # end an epoch early once a single iteration gains less than this
