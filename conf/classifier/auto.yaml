# No estimator: ridge and kNN are compared on held-out photos.
