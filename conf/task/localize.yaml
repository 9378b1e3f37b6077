# @package _global_
defaults:
  - /schema@_here_: TagLocalizer
  - /features: dense
  - /codebook: weak
