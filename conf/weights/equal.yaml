defaults:
  - /schema@_here_: EqualWeights
