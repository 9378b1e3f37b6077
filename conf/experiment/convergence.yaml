defaults:
  - /schema@_here_: convergence
