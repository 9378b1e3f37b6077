defaults:
  - /schema@_here_: annotation
