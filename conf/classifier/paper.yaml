# Cai et al. 2010, section 6.2: a plain vote.
defaults:
  - knn
  - _self_

voting: votes
hubness: 0
