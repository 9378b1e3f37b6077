defaults:
  - /schema@_here_: CodewordWeights
