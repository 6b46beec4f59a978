type: open_groups
path: null # the folder that holds photos/, to compute the features from the photos
extra: null # a second labels CSV, which every fit trains on and no fold scores
