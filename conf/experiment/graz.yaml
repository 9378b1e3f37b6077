defaults:
  - /schema@_here_: graz
