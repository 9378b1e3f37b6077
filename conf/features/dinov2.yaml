defaults:
  - /schema@_here_: DINOv2
