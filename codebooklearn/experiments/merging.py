"""The universal visual dictionary of Winn et al. 2005, made by merging pairs of words.

Each class is a Gaussian over the square roots of a histogram's bins. A bin's worth is how much
likelier its values are under the classes' Gaussians than under one for all, and the pair whose
merger loses the least worth is merged, again and again.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

_PRIOR_COUNT, _PRIOR_VARIANCE = 5, 1e-3  # each variance is shrunk as by this many such values

Floats = NDArray[np.floating[Any]]


def merge_words(histograms: Floats, labels: NDArray[Any], n_kept: int) -> Floats:
    """Return a matrix of words x merged words, with a 1 where a word is part of a merged one."""
    bins, members = histograms.astype(np.float32), np.eye(histograms.shape[1])
    classes = np.equal.outer(np.unique(labels), labels).astype(np.float32)
    worths, is_open = _worths(bins, classes), np.ones(len(members), bool)

    def gains_of(word: int) -> Floats:
        gains = np.full(len(worths), -np.inf)
        merged = _worths(bins[:, is_open] + bins[:, [word]], classes)
        gains[is_open] = merged - worths[is_open] - worths[word]
        gains[word] = -np.inf
        return gains

    gains = np.array([gains_of(word) for word in range(len(worths))])
    while is_open.sum() > n_kept:
        kept, gone = divmod(int(gains.argmax()), len(gains))
        bins[:, kept] += bins[:, gone]
        members[:, kept] += members[:, gone]
        worths[kept], is_open[gone] = _worths(bins[:, [kept]], classes)[0], False
        gains[gone] = gains[:, gone] = -np.inf
        gains[kept] = gains[:, kept] = gains_of(kept)
    return members[:, is_open]


def _worths(bins: Floats, classes: Floats) -> Floats:
    roots = np.sqrt(bins)

    def log_likelihoods(groups: Floats) -> Any:
        sizes = groups.sum(1, keepdims=True)
        scatters = groups @ bins - np.square(groups @ roots) / sizes
        variances = (scatters + _PRIOR_COUNT * _PRIOR_VARIANCE) / (sizes + _PRIOR_COUNT)
        return -(sizes * np.log(variances)).sum(0) / 2

    worths: Floats = log_likelihoods(classes) - log_likelihoods(classes.sum(0, keepdims=True))
    return worths
