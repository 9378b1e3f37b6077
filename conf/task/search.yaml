# @package _global_
defaults:
  - /schema@_here_: ImageSearch
  - /features: keypoints
  - /codebook: graph
