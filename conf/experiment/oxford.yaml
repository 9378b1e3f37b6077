defaults:
  - /schema@_here_: oxford
