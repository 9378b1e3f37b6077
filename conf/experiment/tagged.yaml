defaults:
  - /schema@_here_: tagged
