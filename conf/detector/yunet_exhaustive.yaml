type: yunet_exhaustive
threshold: 0.7
