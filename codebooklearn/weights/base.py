"""The interface that every weighting of words shares."""

from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import TransformerMixin
from sklearn.utils import Tags

from codebooklearn.core.arrays import Array, as_numpy, match_input_type
from codebooklearn.core.dense import Rows
from codebooklearn.core.errors import InputError
from codebooklearn.core.estimator import HistogramEstimator
from codebooklearn.core.transfers import to_device
from codebooklearn.similarity import similarity_named
from codebooklearn.weights.pyramid import count_words, weigh


class WordWeights(TransformerMixin, HistogramEstimator):  # type: ignore[misc]
    """The base class of stages that weight each visual word in the similarity of two photos.

    To write your own weighting, subclass this and define `learn_weights`. The base class converts
    the input, checks the weights and applies them in `transform`. A subclass with parameters of its
    own may also define `check_settings`, to refuse invalid values.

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
    >>> import numpy as np
    >>> import codebooklearn as cl

    This weighting ignores stop words, which here are the words that every photo has.

    >>> class WithoutStopWords(cl.WordWeights):
    ...     def learn_weights(self, vectors, labels, n_words):
    ...         cells = vectors.toarray().reshape(vectors.shape[0], -1, n_words)
    ...         return np.where(cells.any(axis=1).all(axis=0), 0.0, 1.0)
    >>> weights = WithoutStopWords().fit([[2, 0, 1], [0, 3, 1]])
    >>> weights.weights_.tolist()
    [1.0, 1.0, 0.0]
    >>> weights.transform([[1, 2, 3]]).toarray().tolist()
    [[1.0, 2.0, 0.0]]
    """

    stage_group = "weights"
    saved_fields: ClassVar[Any] = ("weights_", "n_features_in_")
    weights_: NDArray[np.float64]
    n_words: int | None = None
    prune: bool = False

    def __init__(
        self, n_words: int | None = None, *, similarity: str = "intersection", device: str = "auto"
    ) -> None:
        self.n_words = n_words
        self.similarity = similarity
        self.device = device

    def learn_weights(self, vectors: Any, labels: NDArray[Any] | None, n_words: int) -> Array:
        """Compute a weight for each visual word. A subclass defines this hook.

        The built-in weightings compute on the device instead, and do not define it.

        Parameters
        ----------
        vectors : scipy CSR matrix of shape (n_images, n_columns)
            A copy of the training vectors. Column c belongs to word c modulo `n_words`.
        labels : ndarray of shape (n_images,) or None
            The labels that were given to `fit`, if any.
        n_words : int
            The number of visual words.

        Returns
        -------
        array-like of shape (n_words,)
            A finite weight of at least 0 for each word.
        """
        raise NotImplementedError(f"{type(self).__name__} must define learn_weights")

    def fit(self, X: Array, y: Array = None) -> Self:
        """Learn the weight of each visual word.

        Parameters
        ----------
        X : array-like, sparse matrix or tensor of shape (n_images, n_columns)
            The histogram, or other encoded vector, of each photo.
        y : array-like of shape (n_images,), default=None
            The label of each photo, for a weighting that uses labels.

        Returns
        -------
        self
            The fitted estimator.
        """
        self.check_settings()
        similarity_named(self.similarity)
        vectors = self._training_histograms(X)
        return self._keep(self._learn(vectors, y, count_words(vectors, self.n_words)), vectors)

    def transform(self, X: Array) -> Array:
        """Scale the vectors so that their plain similarity is the weighted similarity.

        Each column is multiplied by its word's weight for histogram intersection, and by the square
        root of that weight for the dot product.

        Parameters
        ----------
        X : array-like, sparse matrix or tensor of shape (n_images, n_columns)
            The histogram, or other encoded vector, of each photo.

        Returns
        -------
        scipy CSR matrix, ndarray or tensor of shape (n_images, n_columns)
            The weighted vectors, as a tensor if `X` is one. Dense vectors stay dense if
            `similarity` is "dot". If `prune` is set, the columns of words
            whose weight is zero are left out.
        """
        vectors = self._new_histograms(X)
        if vectors is X and (self.weights_ == 1).all():  # inside a model, a copy is not needed
            return X
        weights = to_device(self.weights_.copy(), self._device_for(vectors))
        scales = similarity_named(self.similarity).column_scales(weights)
        return match_input_type(weigh(vectors, scales, self.prune), X)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float32"]
        return tags

    def _learn(self, vectors: Rows, labels: Array, n_words: int) -> Array:
        """Call `learn_weights`. Built-in weightings override this, to stay on the device."""
        given = None if labels is None else as_numpy(labels)
        weights = as_numpy(self.learn_weights(vectors.as_scipy().copy(), given, n_words))
        if weights.shape != (n_words,) or not (np.isfinite(weights) & (weights >= 0)).all():
            raise InputError(
                f"{type(self).__name__}.learn_weights must give {n_words} finite weights of at "
                f"least 0, and gave the shape {weights.shape} or other values"
            )
        return weights

    def _keep(self, weights: Array, vectors: Rows) -> Self:
        self.weights_, self.n_features_in_ = as_numpy(weights).astype(np.float64), vectors.n_columns
        return self
