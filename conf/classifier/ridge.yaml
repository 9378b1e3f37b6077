defaults:
  - /schema@_here_: IntersectionRidge
