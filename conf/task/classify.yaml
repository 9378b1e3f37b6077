# @package _global_
defaults:
  - /schema@_here_: ImageClassifier
  - /features: dense
  - /codebook: kmeans
  - /weights: auto
  - /classifier: auto
