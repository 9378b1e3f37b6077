defaults:
  - /schema@_here_: WeaklySupervisedCodebook
