defaults:
  - /schema@_here_: KeypointSIFT
