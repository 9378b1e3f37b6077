defaults:
  - /schema@_here_: KorniaSIFT
