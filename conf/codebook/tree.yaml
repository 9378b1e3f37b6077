defaults:
  - /schema@_here_: VocabularyTree
