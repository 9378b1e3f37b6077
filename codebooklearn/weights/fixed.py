"""The weightings that need no labels: equal weights, and inverse document frequency."""

from functools import reduce

import numpy as np
import torch
from torch import Tensor

from codebooklearn.core.arrays import Array
from codebooklearn.core.dense import DenseRows, Rows
from codebooklearn.core.registry import register
from codebooklearn.core.sparse import SparseRows
from codebooklearn.weights.base import WordWeights


@register("equal")
class EqualWeights(WordWeights):
    """Every visual word has a weight of 1, as in the plain bag of words.

    Parameters
    ----------
    n_words : int, default=None
        The size of the codebook. Column c of a vector belongs to word c modulo `n_words`, so a word
        has one weight in all cells of a spatial pyramid. With None, every column has its own
        weight.
    similarity : {"intersection", "dot"}, default="intersection"
        How two vectors are compared: by histogram intersection, Σ min(a, b), which needs
        nonnegative values, or by the dot product, which takes values of any sign.
    device : str, default="auto"
        Where to compute: "cpu", "cuda" or "cuda:n". With "auto", a GPU is used if there is one and
        the input is already on it or is large enough to gain from it.

    Attributes
    ----------
    weights_ : ndarray of shape (n_words,)
        The weight of each word, which is 1.
    n_features_in_ : int
        The number of columns of the training vectors.

    Examples
    --------
    >>> import codebooklearn as cl
    >>> cl.EqualWeights().fit([[2, 0, 1], [0, 3, 1]]).weights_.tolist()
    [1.0, 1.0, 1.0]
    """

    def _learn(self, vectors: Rows, labels: Array, n_words: int) -> Array:
        return np.ones(n_words)


@register("idf")
class IdfWeights(WordWeights):
    """Rare visual words count for more, by their inverse document frequency.

    A word that occurs in n of the N training photos has the weight log((N + 1) / n), which is above
    zero even if every photo has the word. A word that no photo has is weighted as if one had it.

    Parameters
    ----------
    n_words : int, default=None
        The size of the codebook. Column c of a vector belongs to word c modulo `n_words`, so a word
        has one weight in all cells of a spatial pyramid. With None, every column has its own
        weight.
    similarity : {"intersection", "dot"}, default="intersection"
        How two vectors are compared: by histogram intersection, Σ min(a, b), which needs
        nonnegative values, or by the dot product, which takes values of any sign.
    device : str, default="auto"
        Where to compute: "cpu", "cuda" or "cuda:n". With "auto", a GPU is used if there is one and
        the input is already on it or is large enough to gain from it.

    Attributes
    ----------
    weights_ : ndarray of shape (n_words,)
        The weight of each word, which is at least 0.
    n_features_in_ : int
        The number of columns of the training vectors.

    Examples
    --------
    >>> import codebooklearn as cl
    >>> cl.IdfWeights().fit([[2, 0, 1], [0, 3, 1]]).weights_.round(2).tolist()
    [1.1, 1.1, 0.41]
    """

    def _learn(self, vectors: Rows, labels: Array, n_words: int) -> Array:
        def count(part: Rows) -> Tensor:
            if isinstance(part, DenseRows):
                return part.dense().view(len(part), -1, n_words).any(1).sum(0)
            shape = (len(part), n_words)
            present = SparseRows.from_entries(part.rows, part.columns % n_words, shape)
            return torch.bincount(present.columns, minlength=n_words)

        frequencies = reduce(torch.add, vectors.map_chunks(count, self._device_for(vectors)))
        return idf(frequencies, len(vectors))


def idf(frequencies: Tensor, n_photos: int) -> Tensor:
    """Return log((N + 1) / n) for a word in n of N photos. It is above zero even if n = N."""
    return ((n_photos + 1) / frequencies.clamp(min=1).double()).log()
