defaults:
  - /schema@_here_: synthetic
