defaults:
  - /schema@_here_: KMeansCodebook
