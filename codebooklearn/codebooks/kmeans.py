"""The flat k-means codebook."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from codebooklearn.codebooks.base import Codebook
from codebooklearn.codebooks.mode_seeking import shared_pool
from codebooklearn.codebooks.vocabulary import Vocabulary, distinct_rows, rounded_like
from codebooklearn.core.arrays import Array, Seed, as_numpy
from codebooklearn.core.distributed import in_shares
from codebooklearn.core.platforms import faiss_is_safe
from codebooklearn.core.registry import register
from codebooklearn.core.sparse import SparseRows
from codebooklearn.core.transfers import to_device
from codebooklearn.kernels.nearest import Vectors, nearest


@register("kmeans")
class KMeansCodebook(Codebook):
    """Visual words are learnt by k-means, and are searched exactly.

    Training runs faiss's k-means loop, except on macOS, over our own exact search on either device.
    Words of byte descriptors, such as SIFT, are rounded to bytes, so that every device assigns a
    descriptor to the same word. Identical words are kept only once.

    Parameters
    ----------
    n_words : int or None, default=2000
        The number of visual words to learn. None means one word for every 64 descriptors, up to
        65,536.
    n_iterations : int, default=10
        The number of k-means iterations.
    samples_per_word : int, default=64
        Training reads a random sample of this many descriptors for each word asked for.
    metric : array-like of shape (n_dims, n_dims), default=None
        A symmetric positive semidefinite (Mahalanobis) matrix M, which makes every squared distance
        (x - y)ᵀ M (x - y). None means Euclidean distance.
    device : str, default="auto"
        Where to compute: "cpu", "cuda" or "cuda:n". With "auto", a GPU is used if there is one and
        the input is already on it or is large enough to gain from it.
    random_state : int, numpy.random.Generator or None, default=0
        The seed of the random draws. The same seed on the same device gives the same result.

    Attributes
    ----------
    words_ : ndarray of shape (n_words_, n_dims)
        The visual words, in the units of the descriptors.
    n_words_ : int
        The number of words learnt, which can be lower than `n_words`.
    n_features_in_ : int
        The number of dimensions of a descriptor, `n_dims`.
    transform_ : DescriptorTransform
        The map from descriptors to the coordinates in which distances are measured.
    vocabulary_ : Vocabulary
        The words in those coordinates, with any coarser layers that the search goes through.

    Examples
    --------
    >>> import codebooklearn as cl
    >>> book = cl.KMeansCodebook(n_words=2).fit([[0.0], [1.0], [10.0], [11.0]])
    >>> book.words_[book.predict([[9.0]])]
    array([[10.5]])
    """

    def __init__(
        self,
        n_words: int | None = 2000,
        *,
        n_iterations: int = 10,
        samples_per_word: int = 64,
        metric: Array = None,
        device: str = "auto",
        random_state: Seed = 0,
    ) -> None:
        self.n_words = n_words
        self.n_iterations = n_iterations
        self.samples_per_word = samples_per_word
        self.metric = metric
        self.device = device
        self.random_state = random_state

    def _learn(self, points: Tensor, n_words: int, rng: np.random.Generator) -> Vocabulary:
        sample, seed = _SharedSample(points), int(rng.integers(2**31))
        kmeans = _faiss_kmeans if faiss_is_safe() else _plain_kmeans
        centres = kmeans(n_words, sample, int(self.n_iterations), seed)
        words = rounded_like(to_device(centres, points.device), points)
        return Vocabulary((Vectors(distinct_rows(words)),))


class _SharedSample:
    """The training points, as a data set for faiss's k-means. Each process assigns some of them."""

    def __init__(self, points: Tensor) -> None:
        self.points = points

    def count(self) -> int:
        return len(self.points)

    def dim(self) -> int:
        return self.points.shape[1]

    def get_subset(self, rows: NDArray[np.int64]) -> NDArray[np.float32]:
        return as_numpy(self.points[to_device(rows, self.points.device)].float())

    def assign_to(self, centres: NDArray[np.float32]) -> tuple[Any, Any, Any]:
        """Return each point's nearest centre and squared distance, and each centre's point sum."""
        words = Vectors(rounded_like(to_device(centres, self.points.device), self.points))
        ids, distances = in_shares(
            lambda rows: nearest(self.points[rows], words, 1), len(self.points)
        )
        sums = shared_pool(SparseRows.of_groups(ids[:, 0], len(centres)), self.points)
        return as_numpy(ids[:, 0]), as_numpy(distances[:, 0]), as_numpy(sums[:, :-1])


def _faiss_kmeans(n_words: int, sample: _SharedSample, n_iterations: int, seed: int) -> Any:
    from faiss.contrib import clustering

    # It prints one line even when it is not verbose. Redirecting the standard output would swallow
    # other threads' lines too, so for this call its module gets faiss's own silent `print`.
    vars(clustering)["print"] = clustering.print_nop
    try:
        return clustering.kmeans(n_words, sample, n_iterations, seed)
    finally:
        vars(clustering).pop("print", None)


def _plain_kmeans(n_words: int, sample: _SharedSample, n_iterations: int, seed: int) -> Any:
    """Run Lloyd's algorithm without faiss. A word without points moves to a random point."""
    rng = np.random.default_rng(seed)
    centres = sample.get_subset(rng.choice(sample.count(), n_words, replace=False))
    for _ in range(n_iterations):
        ids, _, sums = sample.assign_to(centres)
        counts = np.bincount(ids, minlength=n_words).astype(np.float32)
        centres = sums / counts.clip(min=1)[:, None]
        centres[counts == 0] = sample.get_subset(rng.choice(sample.count(), (counts == 0).sum()))
    return centres
