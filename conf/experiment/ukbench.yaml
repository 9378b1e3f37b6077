defaults:
  - /schema@_here_: ukbench
