defaults:
  - /schema@_here_: segmentation
