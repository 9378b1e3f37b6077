defaults:
  - /schema@_here_: IntersectionKNN
