"""Folds, search, optimisers and calibration, independent of Hydra and of run directories.

A run with L-BFGS passes through these modules in turn:

    cross_validation.py  scores each outer fold
    fitter.py            searches, fits and calibrates on one training set
    search.py            lists the candidates of each stage
    solutions.py         selects the parameters that a candidate is warm-started from
    jobs.py              runs all these in lockstep, and collects their minimisation problems
    problems.py          divides the problems into batches, each with one loss function
    trainer.py           runs Lightning's `Trainer` over the batches
    lbfgs.py             advances every problem of a batch by one evaluation

`minimise.py` minimises a single objective, with Adam or with L-BFGS.
"""
