defaults:
  - /schema@_here_: localization
