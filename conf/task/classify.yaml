# @package _global_
defaults:
  - /schema@_here_: classify
  - /features: dense
  - /codebook: auto
  - /encoder: auto
  - /weights: auto
  - /classifier: auto
