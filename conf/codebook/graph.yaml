defaults:
  - /schema@_here_: GraphCodebook
