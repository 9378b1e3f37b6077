defaults:
  - /schema@_here_: scene15
