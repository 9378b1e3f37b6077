# Cai et al. 2010, sections 4.1 and 6.2: random triplets, bootstrapped.
defaults:
  - learnt
  - _self_

sampling: random
c: 3.0e+4
n_triplets: 90000
rounds: 3
