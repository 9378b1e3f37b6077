defaults:
  - /schema@_here_: kinds
