defaults:
  - /schema@_here_: regions
