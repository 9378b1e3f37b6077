"""Learning from tags: label correlation, propagation, metrics and the EM loop."""
