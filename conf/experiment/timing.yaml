defaults:
  - /schema@_here_: timing
