# Cao et al. 2013, Algorithm 1.
defaults:
  - weak
  - _self_

propagation: paper
metric_rule: paper
correlation: wordnet_raw
n_label_words: null
max_rounds: 5
