"""Comparing histograms: classifiers, the inverted index and geometry."""
