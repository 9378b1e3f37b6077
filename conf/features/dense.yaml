defaults:
  - /schema@_here_: DenseSIFT
