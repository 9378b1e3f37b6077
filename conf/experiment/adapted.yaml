defaults:
  - /schema@_here_: adapted
