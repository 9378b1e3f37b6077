defaults:
  - options
  - task: classify
