# Choose the settings and fit, but score no outer fold. This suits a sweeper such as Optuna.
folds: 0
inner: 2
average: false
hold_out: auto
