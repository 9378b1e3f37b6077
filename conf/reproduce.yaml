defaults:
  - options
  - experiment: null
