defaults:
  - /schema@_here_: IdfWeights
